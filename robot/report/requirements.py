"""Each requirement with its result, and the verdict of `evaluate` that follows from them."""

from collections.abc import Iterator, Sequence

from robot.base.errors import list_names, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.gate import Gate
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.report import verdicts
from robot.report.text import span
from robot.report.verdicts import points
from robot.results import Audit, ClassResult, Measurement, Round, StopReason
from robot.results.core import ThreatResult
from robot.results.release import Baseline, Difference, Export, Requirement

_AGAINST = "against the baseline"
_UNRELIABLE = ", but the figure fails its self-checks"
_UNSEEN_LOSS = 0.1
"""A baseline gate needs enough images to rule out a loss of this much beyond the tolerance."""


def shortfall(gate: Gate, reached: float, images: int, floor: float, is_whole: bool = True) -> str:
    """Say why a share that reaches `floor` does not confirm it, or return nothing if it does."""
    if reached >= floor and is_whole and gate.has_too_few(images):
        return f", but fewer than {FEWEST_IMAGES} images confirm nothing"
    if reached >= floor > (least := gate.least(reached, images)):
        return f", but so many images show only that it is at least {least:.1%}"
    return ""


def of_evaluation(
    measured: Measurement, gate: Gate, baseline: Baseline | None, class_names: Sequence[str]
) -> tuple[Requirement, ...]:
    listed, doubt = [], "" if measured.reliable else _UNRELIABLE

    def of_share(
        name: str, where: str, one: Measurement | ClassResult | ThreatResult | None, floor: float
    ) -> Requirement:
        demand = f"Robustness of at least {share(floor)}{where}"
        if not one:
            return _requirement(name, demand, "no image of this class was tested", False)
        is_whole = not isinstance(one, ClassResult)
        fault = doubt or shortfall(gate, one.robustness, one.samples, floor, is_whole)
        found = f"{one.robustness:.1%} of {one.samples:,} images{fault}"
        return _requirement(name, demand, found, one.robustness >= floor and not fault)

    if gate.require is not None:
        listed.append(of_share("robustness", "", measured, gate.require))
    for one in measured.threats:
        if (floor := gate.require_threat.get(one.name)) is not None:
            listed.append(of_share(f"threat {one.name}", f" under {one.threat}", one, floor))
    if baseline:
        listed += _against(baseline, gate, doubt)
    if (floor := gate.require_class) is not None:
        classes = {one.name: one for one in measured.classes}
        for name in class_names:
            where = f" in class '{name}'"
            listed.append(of_share(f"class {name}", where, classes.get(name), floor))
    return tuple(listed)


def _requirement(name: str, demand: str, found: str, passed: bool) -> Requirement:
    return Requirement(name=name, demand=demand, found=found, passed=passed)


def _is_open(baseline: Baseline, figure: Difference, gate: Gate) -> bool:
    """Whether the images can show neither that the model is worse, nor that it is not."""
    is_wide = figure.interval[0] < -baseline.tolerance - _UNSEEN_LOSS
    is_unsure = gate.has_too_few(baseline.samples) or (gate.confirms and is_wide)
    return is_unsure and not baseline.is_worse(figure)


def _against(baseline: Baseline, gate: Gate, doubt: str) -> Iterator[Requirement]:
    unit = "point" if baseline.tolerance == 0.01 else "points"
    limit = f"surely below the baseline's by over {100 * baseline.tolerance:g} {unit}"
    for name, figure, fault in (
        ("clean accuracy", baseline.clean_accuracy, ""),
        ("robustness", baseline.robustness, doubt),
    ):
        if not fault and _is_open(baseline, figure, gate):
            fault = ", on too few images to tell"
        found = f"{figure.model:.1%} against {figure.other:.1%}: {points(figure)} points{fault}"
        passed = not fault and not baseline.is_worse(figure)
        yield _requirement(f"{name} {_AGAINST}", f"{name.capitalize()} not {limit}", found, passed)
    found = f"Worse in {_classes(lost)}" if (lost := baseline.lost_classes) else "None is"
    yield _requirement(f"classes {_AGAINST}", f"No class {limit}", found, not lost)


def _classes(names: Sequence[str]) -> str:
    return list_names([f"class '{name}'" for name in names])


def verdict(
    measured: Measurement,
    stated: str,
    gate: Gate,
    listed: Sequence[Requirement],
    baseline: Baseline | None,
) -> str:
    """Word the verdict, with any missed requirement first. `stated` gives the figure."""
    missed = [one.name for one in listed if not one.passed]
    opening, fault = "", "" if measured.reliable else f", but {verdicts.BLIND}"
    if gate.require is not None:
        outcome = "not met" if "robustness" in missed else "met"
        opening = f"Requirement of {share(gate.require)} {outcome}: "
        fault = fault or shortfall(gate, measured.robustness, measured.samples, gate.require)
    elif fault:
        opening = "Unreliable: "
    weak = verdicts.weak_classes(measured.classes, measured.robustness)
    is_bad = {f"{opening}{stated}{fault}.{weak}": "robustness" in missed or not measured.reliable}
    if baseline:
        is_bad[_of_baseline(baseline, gate)] = any(name.endswith(_AGAINST) for name in missed)
    for name, least in gate.require_threat.items():
        outcome = "not met" if (is_missed := f"threat {name}" in missed) else "met"
        is_bad[f"The requirement of {share(least)} under {name} alone is {outcome}."] = is_missed
    if (floor := gate.require_class) is not None:
        short = [name.removeprefix("class ") for name in missed if name.startswith("class ")]
        outcome = f"is not met in {_classes(short)}" if short else "is met"
        is_bad[f"The floor of {share(floor)} for every class {outcome}."] = bool(short)
    text = " ".join(sorted(is_bad, key=lambda sentence: not is_bad[sentence]))
    return text if len(is_bad) == 1 else f"{'Failed' if missed else 'Passed'}. {text}"


def _of_baseline(baseline: Baseline, gate: Gate) -> str:
    figures = {"clean accuracy": baseline.clean_accuracy, "robustness": baseline.robustness}
    changes = " and ".join(f"{name} changes by {points(one)}" for name, one in figures.items())
    worse = [name for name, one in figures.items() if baseline.is_worse(one)]
    if baseline.lost_classes:
        worse.append(_classes(baseline.lost_classes))
    if worse:
        return f"It is worse than the baseline in {' and '.join(worse)}. Overall, {changes} points."
    if any(_is_open(baseline, one, gate) for one in figures.values()):
        return f"There are too few images to compare it with the baseline: {changes} points."
    return f"It is not shown to be worse than the baseline: {changes} points."


def of_hardening(
    history: Sequence[Round], saved: int, recipe: Recipe, reason: StopReason
) -> Iterator[Requirement]:
    """Judge the round that was `saved` on the validation images, as the run itself did."""
    original, report = history[0], history[saved]
    met, check = reason in ("met", "refuted"), report.confirmation
    is_checked = recipe.confirms_by_cascade and check and check.target == recipe.target
    passed = check.passed if check and is_checked else met
    measure = "Frozen-set accuracy" if recipe.follows_paper else "Robustness"
    under, reached = recipe.level.opening.title, stopping.judged(report, recipe)
    bound = report.lower_bound
    if recipe.proves:
        measure, under = "A proved share", "intervals and CROWN"
    elif check and recipe.level.steps:
        under, reached, bound = recipe.level.title, check.robustness, check.lower_bound
    demand = f"{measure} of at least {share(recipe.target)}, with a margin for chance"
    found = f"{reached:.1%} of the validation images under {under}"
    yield _requirement("robustness", demand, f"{found}, with a lower bound of {bound:.1%}", passed)

    demand = f"A loss of at most {100 * recipe.max_accuracy_drop:g} points of clean accuracy"
    found = f"From {original.clean_accuracy:.1%} to {report.clean_accuracy:.1%}"
    passed = not stopping.excess_drop(report, original, recipe)
    yield _requirement("clean accuracy", demand, f"{found} of the validation images", passed)

    if recipe.max_class_drop is not None:
        demand = f"A loss of at most {100 * recipe.max_class_drop:g} points in any class"
        worst = max([0, *stopping.class_drops(report, original)])
        passed = not any(stopping.class_excess(report, original, recipe))
        yield _requirement("each class", demand, f"The largest is {100 * worst:.1f} points", passed)

    if recipe.confirms_by_cascade:
        found = "Not checked"
        if check := stopping.cascade_check(report, recipe):
            found = f"{'' if check.passed else 'At most '}{check.robustness:.1%} of the validation"
            found += f" images, with a lower bound of {check.lower_bound:.1%}"
        yield _requirement("confirmation", "The target also holds under the cascade", found, met)


def on_test_images(
    recipe: Recipe, after: Measurement, audit: Audit | None, exports: Sequence[Export]
) -> list[Requirement]:
    """Test images steer nothing, but a whole interval below the target refutes it."""
    intervals = {"the model": (audit and audit.interval) or after.interval}
    if not recipe.proves:
        intervals |= {f"the {one.kind} file": one.interval for one in exports}
    return [
        Requirement(
            name=f"{name} on test images",
            demand=f"The test images do not put {name} surely below {share(recipe.target)}",
            found=f"Its robustness there is {span(interval)}%",
            passed=interval[1] >= recipe.target,
        )
        for name, interval in intervals.items()
        if recipe.is_strict
    ]
