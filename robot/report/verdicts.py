"""A result in words: the verdict, what stood in the way, and the flag to try."""

import math
from collections.abc import Iterable, Sequence

from robot.base.errors import amount, duration, list_names, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.levels import PROOF, STANDARD, level_of
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.results import Audit, ClassResult, Interval, Measurement, Round, StopReason
from robot.results.core import Forecast
from robot.results.metrics import Changes
from robot.results.release import Difference, Export
from robot.threats.natural import NaturalChanges
from robot.threats.protocol import ThreatModel

BLIND = "the self-checks show that those attacks cannot search this model"


def attack_name(attack: str) -> str:
    """For a sentence, from the `label` of a level or of a single attack."""
    return level_of(attack).title


def span(interval: Interval) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def points(change: Difference) -> str:
    low, high = change.interval
    return f"{100 * change.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def figure(measured: Measurement, threat: ThreatModel, split: str, available: int = 0) -> str:
    level, images = level_of(measured.attack), f"{measured.samples:,} {split} images"
    if available > measured.samples:
        images += f", drawn at random from {available:,},"
    under = f"{level.title} at {threat.describe()}"
    if isinstance(threat, NaturalChanges):
        under = f"{threat.describe()}, searched by {level.title}"
    elif level.opening.label == "queries":
        under += ", which is a weaker test than one with gradients"
    return f"{measured.robustness:.1%} of {images} stay correct under {under}"


def bracket(measured: Measurement, threat: ThreatModel, split: str) -> str:
    assert measured.proof
    hurried = f" (time ran out on {measured.proof.unfinished:,})" * bool(measured.proof.unfinished)
    return (
        f"{measured.proof.proved:.1%} of {measured.samples:,} {split} images are proved correct at "
        f"{threat.describe()}; {measured.proof.broken:.1%} are wrong or fall to "
        f"{attack_name(measured.attack)}, and {measured.proof.undecided:.1%} are undecided{hurried}"
    )


def of_export(export: Export) -> str:
    robustness = export.conversion.robustness
    doubt = "" if export.reliable else f", but {BLIND}"
    return (
        f"The {export.kind} file keeps {robustness.model:.1%} of {export.conversion.samples:,} "
        f"test images under {attack_name(export.attack)}, and the Keras model "
        f"{robustness.other:.1%} of the same{doubt}."
    )


def short_exports(exports: Sequence[Export], target: float) -> list[str]:
    """For each file that conversion has taken below the target, or has made surely worse."""
    advice = []
    for one in exports:
        robustness, clean = one.conversion.robustness, one.conversion.clean_accuracy
        if min(robustness.interval[1], clean.interval[1]) < 0 or (
            robustness.model < target <= robustness.other
        ):
            advice.append(
                f"Conversion to {one.kind} changed robustness by {points(robustness)} points and "
                f"clean accuracy by {points(clean)}."
            )
    return advice


def weak_classes(classes: Iterable[ClassResult], aim: float) -> str:
    """A sentence, with a space before it, on the classes that keep under half of `aim`.

    A class that was measured twice counts with its lower figure.
    """
    weak: dict[str, float] = {}
    for one in sorted(classes, key=lambda one: one.robustness):
        if one.robustness < aim / 2 and one.interval[1] < aim:
            weak.setdefault(one.name, one.robustness)
    names = list_names([f"'{name}' ({figure:.0%})" for name, figure in weak.items()])
    return f" Robustness is far lower in the class{'es' * (len(weak) > 1)} {names}." * bool(weak)


def goal(recipe: Recipe) -> str:
    """The requirement of a hardening run."""
    judge = "frozen-set accuracy" if recipe.rules.judges_by_frozen_set else "robustness"
    attack = recipe.level.title
    confirmed = ", confirmed by the cascade" if recipe.confirms_by_cascade else ""
    limits = f"{100 * recipe.max_accuracy_drop:g} points of clean accuracy"
    if recipe.max_class_drop is not None:
        limits += f", and {100 * recipe.max_class_drop:g} in any one class"
    if recipe.proves:
        return f"{share(recipe.target)} of the images proved correct, losing at most {limits}"
    return f"{share(recipe.target)} {judge} under {attack}{confirmed}, losing at most {limits}"


def of_hardening(
    reason: StopReason,
    judged_by: str,
    recipe: Recipe,
    after: Measurement,
    threat: ThreatModel,
    audit: Audit | None,
    saved: Round,
) -> str:
    """The outcome, and then the test figures, that of the strongest attack first."""
    met, target, by_cascade = reason == "met", recipe.target, audit.robustness if audit else None
    reached = after.robustness if by_cascade is None else by_cascade
    outcome = "met" if met else "not met"
    if judged_by == "frozen-set":
        outcome += " by frozen-set accuracy, which is not robustness"
    elif reason == "refuted":
        outcome += ", since the test images refute what the validation images showed"
    elif reason == "few_images":
        outcome += ", since there are too few validation images to confirm it"
    elif recipe.confirms_by_cascade and not met and stopping.cascade_check(saved, recipe):
        outcome += ", since the cascade did not confirm it on the validation images"
    elif judged_by == "fgsm+pgd" and met and not recipe.confirms_by_cascade:
        outcome += " on the validation split" * (after.robustness < target)
        outcome += " under FGSM+PGD, with no confirmation sought" * (by_cascade is not None)
    else:
        outcome += " and confirmed" * (met and recipe.confirms_by_cascade)
        reached = after.proof.proved if after.proof else reached
        outcome += " on the validation split" * (met == (reached < target))
    stated = _on_test_images(after, threat, audit)
    if judged_by == "frozen-set" and after.frozen_accuracy is not None:
        stated = f"on the test split it is {after.frozen_accuracy:.1%}, while {stated}"
    weak = weak_classes(
        (*after.classes, *(audit.classes if audit else ())), min(target, after.robustness)
    )
    return f"Target of {share(target)} {outcome}: {stated}.{weak}"


def _on_test_images(after: Measurement, threat: ThreatModel, audit: Audit | None) -> str:
    if after.proof:
        return bracket(after, threat, "test")
    stated, blind = figure(after, threat, "test"), BLIND
    if audit and audit.robustness is not None:
        images = f"{audit.samples:,} test images"
        if audit.samples < after.samples:
            images = f"the test images, going by {audit.samples:,} of them,"
        stated = (
            f"{audit.robustness:.1%} of {images} stay correct under the cascade at "
            f"{threat.describe()}, and {after.robustness:.1%} of {after.samples:,} under FGSM+PGD"
        )
        blind = BLIND.replace("those attacks", "FGSM and PGD")
    elif audit:
        stated = f"the cascade had time for too few test images to give a figure; {stated}"
    stated += f", but {blind}" * (not after.reliable)
    return stated + ", which are too few images to go by" * (after.samples < FEWEST_IMAGES)


def sacrificed_classes(
    before: Measurement, after: Measurement, limit: float | None = None
) -> list[str]:
    """Classes that lost over half of their clean test accuracy, or more than the user's `limit`."""
    return [
        f"Clean accuracy on class '{old.name}' fell from {old.clean_accuracy:.1%} to "
        f"{new.clean_accuracy:.1%} of its {new.samples:,} test images."
        for old, new in zip(before.classes, after.classes, strict=True)
        if (drop := round(old.clean_accuracy - new.clean_accuracy, 9))
        > (1 if limit is None else limit)
        or (old.samples >= 20 and drop > max(old.clean_accuracy / 2, 0.2))
    ]


def obstacles(
    reason: StopReason,
    history: Sequence[Round],
    recipe: Recipe,
    resume: str,
    frozen: int,
    class_names: Sequence[str],
) -> list[str]:
    """Why a run missed its target. `frozen` counts the weights that cannot train."""
    original, last = history[0], history[-1]
    best = history[stopping.best_round(history, recipe)]
    sturdiest = history[stopping.best_round(history, recipe, within_limit=False)]
    advice = [_why_it_stopped(reason, last, recipe, resume)]
    if reason in ("few_images", "refuted"):
        return advice
    checks = ((r.round, stopping.cascade_check(r, recipe) or r.confirmation) for r in history)
    doubted = [(number, check) for number, check in checks if check]
    if doubted and doubted[-1][1].passed and recipe.confirms_by_cascade:
        advice.append(
            f"Round {doubted[-1][0]} passed under FGSM+PGD, but time ran out to confirm it."
        )
    if doubted and not doubted[-1][1].passed and reason != "useless_gradients":
        number, level_check = doubted[-1]
        if level_check.reliable:
            advice.append(
                f"Round {number} passed under {recipe.level.opening.title}, but "
                f"{attack_name(level_check.attack)} left at most {level_check.robustness:.1%} of "
                f"the validation images, which is not surely {share(recipe.target)} or more."
            )
        else:
            advice.insert(0, _distrust(number, recipe, resume))
    if last.round and not last.tests_made:
        advice.insert(0, f"Round {last.round} made no tests at all. Try another --generator.")
    if stopping.excess_drop(sturdiest, original, recipe):
        drop = original.clean_accuracy - sturdiest.clean_accuracy
        advice.append(
            f"Round {sturdiest.round} reached {stopping.judged(sturdiest, recipe):.1%} but lost "
            f"{100 * drop:.1f} points of clean accuracy, over the limit of "
            f"{100 * recipe.max_accuracy_drop:g}; it is saved beside the result as most-robust. "
            f"To allow that, start again with --max-accuracy-drop {math.ceil(100 * drop) / 100:g}"
        )
    elif any(stopping.class_excess(sturdiest, original, recipe)):
        drop, name = max(zip(stopping.class_drops(sturdiest, original), class_names, strict=False))
        advice.append(
            f"Round {sturdiest.round} reached {stopping.judged(sturdiest, recipe):.1%} but lost "
            f"{100 * drop:.1f} points of clean accuracy on class '{name}', over the limit of "
            f"{100 * (recipe.max_class_drop or 0):g}; it is saved beside the result as "
            f"most-robust. To allow that, start again with --max-class-drop "
            f"{math.ceil(100 * drop) / 100:g}"
        )
    elif not best.beats_constant:
        advice.append("The model does no better than always answering with the commonest class.")
    elif best.lower_bound < recipe.target <= stopping.judged(best, recipe):
        advice.append(
            f"Validation reached {stopping.judged(best, recipe):.1%}, but its lower bound, "
            f"{best.lower_bound:.1%}, is what must reach the target. More validation images "
            "narrow that margin."
        )
    if recipe.proves:
        advice.append("Rounds are judged by intervals alone. robot certify may prove more.")
    if recipe.target > original.clean_accuracy:
        advice.append(
            f"Robustness cannot exceed clean accuracy, which was {original.clean_accuracy:.1%} on "
            "the validation images."
        )
    if frozen:
        advice.append(
            f"{frozen:,} weights are frozen, and a frozen layer cannot learn to "
            "ignore an attack. Start again with --unfreeze"
        )
    return advice


def unfinished_annealing(history: Sequence[Round], recipe: Recipe, resume: str) -> list[str]:
    """For a run that met its target when the budget ran out."""
    done, planned = history[-1].round, recipe.anneal_rounds
    if done >= planned:
        return []
    budget = f" --max-rounds {planned}" if recipe.max_rounds < planned else ""
    if recipe.max_minutes:
        budget += f" --max-minutes {math.ceil(2 * recipe.max_minutes * planned / max(done, 1))}"
    return [
        f"The budget cut annealing short, after {done} of {planned} rounds. To finish it: "
        f"{resume}{budget}"
    ]


def of_forecast(forecast: Forecast) -> str:
    is_proved = forecast.attack == PROOF.name
    size, opening = "radius", "interval bounds" if is_proved else level_of(forecast.attack).title
    smaller = f"--eps {forecast.radius or 0:.3g}"
    if forecast.attack != STANDARD.label and not is_proved:
        size, smaller = "range", f"{forecast.radius or 0:.0%} of the range"
    if forecast.seconds is None:
        text = f"By the trend so far, the target is out of reach at this {size}."
    else:
        under = (
            f" under {opening}, and stronger attacks will ask for more"
            * forecast.before_stronger_attacks
        )
        beyond = "" if forecast.within_budget else " That is beyond the budget."
        away = f"about {duration(forecast.seconds)} away"
        text = f"By the trend so far, the target is {away}{under}.{beyond}"
    if forecast.radius and not forecast.within_budget:
        text += f" At {smaller} the model has it already, under {opening}."
    elif forecast.seconds is None and forecast.tried_radii:
        text += f" Nor has the model shown it at an eighth of the {size}."
    return text


def _why_it_stopped(reason: StopReason, last: Round, recipe: Recipe, resume: str) -> str:
    if reason == "few_images":
        return (
            f"Confirming a target takes {FEWEST_IMAGES} validation images. Pass more, or accept "
            f"the unconfirmed figure: {resume} --no-confirm"
        )
    if reason == "refuted":
        return (
            "The validation images may be easier than the test images, or an export may have lost "
            "robustness. Check both, or train on towards a higher --target."
        )
    if reason == "callback":
        return f"A callback stopped the run after round {last.round}."
    if (
        reason in ("max_rounds", "max_minutes", "plateau")
        and 0 < recipe.anneal_rounds <= last.round
    ):
        return (
            "Annealing is over, so more rounds would run at a hundredth of the learning rate. "
            f"Start again with --set anneal_rounds={2 * recipe.anneal_rounds} "
            f"--max-rounds {max(2 * recipe.anneal_rounds, recipe.max_rounds)}"
        )
    if reason == "max_rounds":
        more = max(2 * recipe.max_rounds, 10, recipe.anneal_rounds)
        return (
            f"The budget of {last.round} round(s) ran out. To go on: {resume} --max-rounds {more}"
        )
    if reason == "max_minutes":
        minutes = recipe.max_minutes or 0
        return (
            f"The budget of {minutes:g} minute(s) ran out. To go on: {resume} "
            f"--max-minutes {max(2 * minutes, 5):g}"
        )
    is_a_ball = recipe.level.opening is STANDARD.opening
    size = "--eps" if is_a_ball else "--threat"
    if reason == "plateau":
        return (
            f"There was no progress in {amount(recipe.patience, 'round')}. Try a smaller {size}, "
            "a lower "
            f"--learning-rate or more data, or go on: {resume} --set patience={3 * recipe.patience}"
        )
    if reason == "unstable":
        return (
            f"Training broke down {recipe.max_setbacks + 1} time(s), even with gentler settings. "
            f"Try a smaller {size}{', or --generator pgd for tests with more steps' * is_a_ball}."
        )
    return _distrust(last.round, recipe, resume)


def _distrust(number: int, recipe: Recipe, resume: str) -> str:
    opening = f"Round {number} reached the target under the attacks, but {BLIND}."
    if recipe.level.steps:
        return f"{opening} Pass the model without any final rounding or argmax."
    if recipe.rules.judges_by_frozen_set:
        return f"{opening} Start again with --protocol fresh --attack strong"
    return f"{opening} To judge by stronger ones: {resume} --attack strong"


def changes_in_words(changes: Changes, split: str = "test") -> str:
    images = "image" if changes.fixed == 1 else "images"
    text = (
        f"Retraining fixed {changes.fixed:,} clean {images} and broke {changes.broken:,}, of "
        f"{changes.samples:,} {split} images."
    )
    if changes.ccv is None:
        return text
    return (
        f"{text} Where both models are right, confidence in the true class moved by "
        f"{100 * changes.ccv:.1f} points on average."
    )
