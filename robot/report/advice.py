"""What stood in the way of a hardening run, what it cost, and the flag to try next."""

import math
from collections.abc import Iterator, Sequence

from robot.base.errors import amount, duration, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.levels import CASCADE, PROOF, STANDARD, level_named
from robot.hardening import front, stopping
from robot.hardening.recipe import Recipe
from robot.report.verdicts import BLIND, attack_name, flag_for, points
from robot.results import Forecast, Measurement, Point, Round, StopReason
from robot.results.release import Export

_ROUNDS_WITHOUT_GROWTH = 3


def obstacles(
    reason: StopReason,
    history: Sequence[Round],
    recipe: Recipe,
    resume: str,
    frozen: int,
    class_names: Sequence[str],
) -> Iterator[str]:
    """Say why a run missed its target. `frozen` counts the weights that cannot train."""
    original, last = history[0], history[-1]
    stopped = _why_it_stopped(reason, last, recipe, resume)
    if reason in ("few_images", "refuted"):
        yield stopped
        return
    if last.round and not last.tests_made:
        yield f"Round {last.round} made no tests at all. Try another --generator."
    checks = ((r.round, stopping.cascade_check(r, recipe) or r.confirmation) for r in history[::-1])
    number, check = next(((number, check) for number, check in checks if check), (0, None))
    has_failed = check and not check.passed and reason != "useless_gradients"
    if check and has_failed and not check.reliable:
        yield _distrust(number, recipe, resume)
    yield stopped
    if check and check.passed and recipe.confirms_by_cascade:
        yield f"Round {number} passed under FGSM+PGD, but time ran out to confirm it."
    if check and has_failed and check.reliable:
        yield (
            f"Round {number} passed under {recipe.level.opening.title}, but "
            f"{attack_name(check.attack)} left at most {check.robustness:.1%} of the validation "
            f"images, which is not surely {share(recipe.target)} or more."
        )
    if recipe.find_eps:
        return
    yield from _limit_in_the_way(history, recipe, class_names)
    if recipe.proves:
        yield "Rounds are judged without branching. robot certify may prove more."
    if recipe.target > original.clean_accuracy:
        yield (
            f"Robustness cannot exceed clean accuracy, which was {original.clean_accuracy:.1%} on "
            "the validation images."
        )
    if frozen:
        yield (
            f"{frozen:,} weights are frozen, and a frozen layer cannot learn to ignore an attack. "
            "Start again with --unfreeze"
        )


def _limit_in_the_way(
    history: Sequence[Round], recipe: Recipe, class_names: Sequence[str]
) -> Iterator[str]:
    original, best = history[0], history[stopping.best_round(history, recipe)]
    sturdiest = history[stopping.best_round(history, recipe, within_limit=False)]

    def too_costly(drop: float, where: str, limit: float, flag: str) -> str:
        return (
            f"Round {sturdiest.round} reached {stopping.judged(sturdiest, recipe):.1%} but lost "
            f"{100 * drop:.1f} points of clean accuracy{where}, over the limit of {100 * limit:g}; "
            "it is saved beside the result as most-robust. To allow that, start again with "
            f"{flag} {math.ceil(100 * drop) / 100:g}"
        )

    if stopping.excess_drop(sturdiest, original, recipe):
        drop = original.clean_accuracy - sturdiest.clean_accuracy
        yield too_costly(drop, "", recipe.max_accuracy_drop, "--max-accuracy-drop")
    elif any(stopping.class_excess(sturdiest, original, recipe)):
        drop, name = max(zip(stopping.class_drops(sturdiest, original), class_names, strict=False))
        limit = recipe.max_class_drop or 0
        yield too_costly(drop, f" on class '{name}'", limit, "--max-class-drop")
    elif not best.beats_constant:
        yield "The model does no better than always answering with the commonest class."
    elif best.lower_bound < recipe.target <= (reached := stopping.judged(best, recipe)):
        more = "More validation images narrow"
        if recipe.proves:
            more = "CROWN takes only a sample, and more time or strong_samples narrows"
        yield (
            f"Validation reached {reached:.1%}, but its lower bound, {best.lower_bound:.1%}, is "
            f"what must reach the target. {more} that margin."
        )


def _why_it_stopped(reason: StopReason, last: Round, recipe: Recipe, resume: str) -> str:
    is_a_ball, annealing = recipe.level.opening is STANDARD.opening, recipe.anneal_rounds
    smaller = "Try a smaller --eps" if is_a_ball else "Try a smaller --threat"
    match reason:
        case "few_images":
            return (
                f"Confirming a target takes {FEWEST_IMAGES} validation images. Pass more, or "
                f"accept the unconfirmed figure: {resume} --no-confirm"
            )
        case "refuted":
            return (
                "The validation images may be easier than the test images, or an export may have "
                "lost robustness. Check both, or train on towards a higher --target."
            )
        case "callback":
            return f"A callback stopped the run after round {last.round}."
        case "max_rounds" | "max_minutes" | "plateau" if 0 < annealing <= last.round:
            return (
                "Annealing is over, so more rounds would run at a hundredth of the learning rate. "
                f"Start again with --set anneal_rounds={2 * annealing} "
                f"--max-rounds {max(2 * annealing, recipe.max_rounds)}"
            )
        case "max_rounds":
            more = f"--max-rounds {max(2 * recipe.max_rounds, 10, annealing)}"
            return f"The budget of {last.round} round(s) ran out. To go on: {resume} {more}"
        case "max_minutes":
            minutes = recipe.max_minutes or 0
            more = f"--max-minutes {max(2 * minutes, 5):g}"
            return f"The budget of {minutes:g} minute(s) ran out. To go on: {resume} {more}"
        case "plateau":
            return (
                f"There was no progress in {amount(recipe.patience, 'round')}. {smaller}, a lower "
                f"--learning-rate or more data, or go on: {resume} "
                f"--set patience={3 * recipe.patience}"
            )
        case "unstable":
            broke = f"Training broke down {recipe.max_setbacks + 1} time(s)"
            deeper = ", or --generator pgd for tests with more steps" if is_a_ball else ""
            return f"{broke}, even with gentler settings. {smaller}{deeper}."
    return _distrust(last.round, recipe, resume)


def _distrust(number: int, recipe: Recipe, resume: str) -> str:
    opening = f"Round {number} reached the target under the attacks, but {BLIND}."
    if recipe.level.steps:
        return f"{opening} Pass the model without any final rounding or argmax."
    if recipe.follows_paper:
        return f"{opening} Start again with --protocol fresh --attack strong"
    return f"{opening} To judge by stronger ones: {resume} --attack strong"


def unfinished_annealing(history: Sequence[Round], recipe: Recipe, resume: str) -> Iterator[str]:
    """Advise a run that met its target, but whose budget ran out before annealing was over."""
    done, planned = history[-1].round, recipe.anneal_rounds
    if recipe.max_rounds < planned:
        resume += f" --max-rounds {planned}"
    if recipe.max_minutes:
        resume += f" --max-minutes {math.ceil(2 * recipe.max_minutes * planned / max(done, 1))}"
    if done < planned:
        cut = f"The budget cut annealing short, after {done} of {planned} rounds."
        yield f"{cut} To finish it: {resume}"


def growing_radius(last: int, saved: int, recipe: Recipe, resume: str) -> Iterator[str]:
    """Advise a run of `--eps auto` whose best round is among its last."""
    more = f"--max-rounds {last + 5}"
    if recipe.max_minutes and last < recipe.max_rounds:
        more = f"--max-minutes {max(3 * recipe.max_minutes, 5):g}"
    if last - saved < min(recipe.patience, _ROUNDS_WITHOUT_GROWTH):
        yield f"The budget ended while the radius could still grow. To go on: {resume} {more}"


def of_forecast(forecast: Forecast, is_last: bool = False) -> str:
    """After the last round, nothing is left to say about the end of the budget."""
    opening = "bounds" if forecast.attack == PROOF.name else attack_name(forecast.attack)
    size, smaller = "radius", f"--eps {forecast.radius or 0:.3g}"
    if forecast.attack not in (STANDARD.label, PROOF.name):
        size, smaller = "range", f"{forecast.radius or 0:.0%} of the range"
    soonest, latest = forecast.soonest or forecast.seconds, forecast.latest
    if soonest is None:
        text = f"By the trend so far, the goal is out of reach at this {size}."
    elif latest is None:
        text = f"The goal is at least {duration(soonest)} away, and may be out of reach."
    else:
        times = dict.fromkeys(map(duration, (soonest, latest)))
        text = f"The goal is {' to '.join(times)} away."
    if forecast.robustness and forecast.accuracy_drop and not is_last:
        (low, high), (least, most) = forecast.robustness, forecast.accuracy_drop
        text += (
            f" When the budget ends, expect {low:.0%} to {high:.0%} under {opening}, at a loss of "
            f"{round(100 * max(least, 0))} to {round(100 * max(most, 0))} points of accuracy."
        )
    if forecast.radius and not forecast.within_budget:
        text += (
            f" At {smaller}, the trained rounds have the target's robustness under {opening} "
            "already, whatever their accuracy."
        )
    return text


def offers(points: Sequence[Point], recipe: Recipe, export: str) -> Iterator[str]:
    """Say what a run that missed its target has to give, within its limit and beyond."""
    if not (chosen := front.offers(points, recipe)):
        return
    under, shares = f"{recipe.level.opening.title} alone", [one.robustness for one in chosen]
    if len(audited := [one.audited for one in chosen if one.audited is not None]) == len(chosen):
        under, shares = level_named(CASCADE.name, recipe.threat).title, audited
    listed = "; ".join(
        f"{robust:.0%} for a loss of {max(100 * one.accuracy_drop, 0):.1f} points of accuracy"
        for one, robust in zip(chosen, shares, strict=True)
    )
    yield (
        f"On validation images under {under}, the run can offer a robustness of {listed}. The "
        f"report plots the choices. To write and test one: {export} {flag_for(chosen[-1])}"
    )


def short_exports(exports: Sequence[Export], target: float) -> Iterator[str]:
    """Name each file that conversion has taken below the target, or has made surely worse."""
    for one in exports:
        robustness, clean = one.conversion.robustness, one.conversion.clean_accuracy
        is_worse = min(robustness.interval[1], clean.interval[1]) < 0
        if is_worse or robustness.model < target <= robustness.other:
            yield (
                f"Conversion to {one.kind} changed robustness by {points(robustness)} points and "
                f"clean accuracy by {points(clean)}."
            )


def sacrificed_classes(
    before: Measurement, after: Measurement, limit: float | None = None
) -> Iterator[str]:
    """Name each class that lost over half of its clean test accuracy, or more than `limit`."""
    for old, new in zip(before.classes, after.classes, strict=True):
        drop = round(old.clean_accuracy - new.clean_accuracy, 9)
        is_halved = old.samples >= 20 and drop > max(old.clean_accuracy / 2, 0.2)
        if is_halved or (limit is not None and drop > limit):
            yield (
                f"Clean accuracy on class '{old.name}' fell from {old.clean_accuracy:.1%} to "
                f"{new.clean_accuracy:.1%} of its {new.samples:,} test images."
            )
