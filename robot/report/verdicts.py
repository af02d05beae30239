"""The sentences of a verdict. Each names the attack, the threat and the images behind it."""

from collections.abc import Iterable

from robot.base.errors import blame, list_names, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.levels import STANDARD, level_of
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.results import (
    Audit,
    ClassResult,
    Exported,
    Hardening,
    Measurement,
    Point,
    Round,
    StopReason,
)
from robot.results.core import Result
from robot.results.metrics import Changes
from robot.results.proofs import FROM_BRANCHES
from robot.results.release import Difference, Export
from robot.threats.balls import Ball
from robot.threats.spelling import read_threat
from robot.threats.threat import Threat

_LARGE_RADIUS = 0.08
"""A smaller radius is usually given in levels of 255."""
BLIND = "the self-checks show that those attacks cannot search this model"


def threat_of(result: Result) -> Threat:
    if result.norm and not result.threat:
        return Ball(result.norm, result.eps or 0.0)
    with blame("The result is for a threat that has not been registered"):
        return read_threat(result.threat)


def opening_name(label: str) -> str:
    """Name the opening of a level as a heading or a legend does."""
    name = level_of(label).opening.title.removeprefix("a ")
    return name[0].upper() + name[1:]


def attack_name(label: str) -> str:
    """Return what a sentence calls the level or the attack that a result calls `label`."""
    return level_of(label).title


def size_of(threat: Threat, size: float) -> str:
    """Write a size of the threat as `--eps` takes it, or as a share of the range."""
    if not threat.ball:
        return f"{size:.0%} of the {threat.size_name}"
    is_in_levels = threat.ball.norm == "linf" and threat.eps < _LARGE_RADIUS
    return f"{255 * size:.3g}/255" if is_in_levels else f"{size:.3g}"


def flag_for(point: Point) -> str:
    """Return the flag by which `robot export` takes this point."""
    return f"--{point.name}"


def points(change: Difference) -> str:
    low, high = change.interval
    return f"{100 * change.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"


def figure(measured: Measurement, threat: Threat, split: str, available: int = 0) -> str:
    level, images = level_of(measured.attack), f"{measured.samples:,} {split} images"
    if available > measured.samples:
        images += f", drawn at random from {available:,},"
    under = f"{level.title} at {threat.describe()}"
    if threat.searches:
        under = f"{threat.describe()}, searched by {level.title}"
    elif level.opening.label == "queries":
        under += ", which is a weaker test than one with gradients"
    return f"{measured.robustness:.1%} of {images} stay correct under {under}"


def bracket(measured: Measurement, threat: Threat, split: str) -> str:
    proof = measured.proof
    assert proof
    hurried = f" (time ran out on {proof.unfinished:,})" if proof.unfinished else ""
    more = f" or to {FROM_BRANCHES}" * any(one.attack == FROM_BRANCHES for one in measured.steps)
    return (
        f"{proof.proved:.1%} of {measured.samples:,} {split} images are proved correct at "
        f"{threat.describe()}; {proof.broken:.1%} are wrong or fall to "
        f"{attack_name(measured.attack)}{more}, and {proof.undecided:.1%} are undecided{hurried}"
    )


def of_export(export: Export) -> str:
    robustness = export.conversion.robustness
    doubt = "" if export.reliable else f", but {BLIND}"
    return (
        f"The {export.kind} file keeps {robustness.model:.1%} of {export.conversion.samples:,} "
        f"test images under {attack_name(export.attack)}, and the Keras model "
        f"{robustness.other:.1%} of the same{doubt}."
    )


def of_choice(kind: str, point: Point | None, drop: float | None) -> str:
    """Say what an exported file holds, in a sentence that ends with a space."""
    if not point:
        return f"The {kind} file holds the model as it was given. "
    text = f"The {kind} file holds {point.name}"
    text += "" if point.round else ", which is the original model and not hardened"
    if drop is None:
        return f"{text}. "
    change = f"{'loses' if drop >= 0 else 'gains'} {100 * abs(drop):.1f} points of clean accuracy"
    return f"{text}, and {change} on the validation images. "


def of_target(file: Exported, run: Hardening) -> str:
    """Say if a file falls short of its run's target, in a sentence that starts with a space."""
    if file.robustness >= run.target or threat_of(file) != threat_of(run):
        return ""
    how = "surely below" if file.interval[1] < run.target else "below, or just at,"
    return f" Its robustness is {how} the run's target of {share(run.target)}."


def weak_classes(classes: Iterable[ClassResult], aim: float) -> str:
    """Name the classes that keep under half of `aim`, in a sentence that starts with a space.

    A class that was measured twice counts with its lower figure.
    """
    weak: dict[str, str] = {}
    for one in sorted(classes, key=lambda one: one.robustness):
        if one.robustness < aim / 2 and one.interval[1] < aim:
            weak.setdefault(one.name, f"'{one.name}' ({one.robustness:.0%})")
    noun = "classes" if len(weak) > 1 else "class"
    names = list_names(list(weak.values()))
    return f" Robustness is far lower in the {noun} {names}." if weak else ""


def goal(recipe: Recipe) -> str:
    """State the requirement of a hardening run."""
    judge = "frozen-set accuracy" if recipe.follows_paper else "robustness"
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
    threat: Threat,
    audit: Audit | None,
    saved: Round,
) -> str:
    """State the outcome, and then the test figures, that of the strongest attack first."""
    met, target, by_cascade = reason == "met", recipe.target, audit.robustness if audit else None
    outcome, stated = "met" if met else "not met", _on_test_images(after, threat, audit)
    if judged_by == "frozen-set":
        outcome += " by frozen-set accuracy, which is not robustness"
        if after.frozen_accuracy is not None:
            stated = f"on the test split it is {after.frozen_accuracy:.1%}, while {stated}"
    elif reason == "refuted":
        outcome += ", since the test images refute what the validation images showed"
    elif reason == "few_images":
        outcome += ", since there are too few validation images to confirm it"
    elif not met and stopping.cascade_check(saved, recipe):
        outcome += ", since the cascade did not confirm it on the validation images"
    elif judged_by == STANDARD.label and met and not recipe.confirms_by_cascade:
        outcome += " on the validation split" if after.robustness < target else ""
        outcome += "" if by_cascade is None else " under FGSM+PGD, with no confirmation sought"
    else:
        reached = after.robustness if by_cascade is None else by_cascade
        met_on_test = (after.proof.proved if after.proof else reached) >= target
        outcome += " and confirmed" if met and recipe.confirms_by_cascade else ""
        outcome += " on the validation split" if met != met_on_test else ""
    classes = *after.classes, *(audit.classes if audit else ())
    weak = weak_classes(classes, min(target, after.robustness))
    if recipe.find_eps and met:
        weak = f" That is the largest radius that the run found.{weak}"
    return f"Target of {share(target)} {outcome}: {stated}.{weak}"


def _on_test_images(after: Measurement, threat: Threat, audit: Audit | None) -> str:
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
    if not after.reliable:
        stated += f", but {blind}"
    if after.samples < FEWEST_IMAGES:
        stated += ", which are too few images to go by"
    return stated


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
