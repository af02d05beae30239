"""Each requirement with its result, and the verdict of `evaluate` that follows from them."""

from collections.abc import Iterator, Sequence

from robot.base.errors import list_names, share
from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.gate import Gate
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.report import verdicts
from robot.report.verdicts import points
from robot.results import Audit, ClassResult, Measurement, Round, StopReason
from robot.results.release import Baseline, Difference, Export, Requirement

_AGAINST = "against the baseline"
_UNRELIABLE = ", but the figure fails its self-checks"
_UNSEEN_LOSS = 0.1
"""A baseline gate needs enough images to rule out a loss of this much beyond the tolerance."""


def shortfall(gate: Gate, reached: float, images: int, floor: float, is_whole: bool = True) -> str:
    """Why a share that reaches `floor` does not confirm it, or else nothing."""
    if reached >= floor and is_whole and gate.has_too_few(images):
        return f", but fewer than {FEWEST_IMAGES} images confirm nothing"
    if reached >= floor > (least := gate.least(reached, images)):
        return f", but so many images show only that it is at least {least:.1%}"
    return ""


def of_evaluation(
    measured: Measurement, gate: Gate, baseline: Baseline | None, class_names: Sequence[str]
) -> tuple[Requirement, ...]:
    found, doubt = [], "" if measured.reliable else _UNRELIABLE

    def of_share(name: str, one: Measurement | ClassResult | None, floor: float) -> Requirement:
        is_whole = one is measured
        demand = f"Robustness of at least {share(floor)}" + f" in class '{name}'" * (not is_whole)
        text, passed = "no image of this class was tested", False
        if one:
            fault = doubt or shortfall(gate, one.robustness, one.samples, floor, is_whole)
            text = f"{one.robustness:.1%} of {one.samples:,} images{fault}"
            passed = one.robustness >= floor and not fault
        name = name if is_whole else f"class {name}"
        return Requirement(name=name, demand=demand, found=text, passed=passed)

    if gate.require is not None:
        found.append(of_share("robustness", measured, gate.require))
    if baseline:
        found += _against(baseline, gate, doubt)
    if gate.require_class is not None:
        classes = {one.name: one for one in measured.classes}
        found += [of_share(name, classes.get(name), gate.require_class) for name in class_names]
    return tuple(found)


def _is_open(baseline: Baseline, figure: Difference, gate: Gate) -> bool:
    is_wide = figure.interval[0] < -baseline.tolerance - _UNSEEN_LOSS
    is_unsure = gate.has_too_few(baseline.samples) or (gate.confirms and is_wide)
    return is_unsure and not baseline.is_worse(figure)


def _against(baseline: Baseline, gate: Gate, doubt: str) -> Iterator[Requirement]:
    limit = f"{100 * baseline.tolerance:g} point{'s' * (baseline.tolerance != 0.01)}"
    for name, figure, fault in (
        ("clean accuracy", baseline.clean_accuracy, ""),
        ("robustness", baseline.robustness, doubt),
    ):
        fault = fault or ", on too few images to tell" * _is_open(baseline, figure, gate)
        yield Requirement(
            name=f"{name} {_AGAINST}",
            demand=f"{name.capitalize()} not surely below the baseline's by over {limit}",
            found=f"{figure.model:.1%} against {figure.other:.1%}: {points(figure)} points{fault}",
            passed=not fault and not baseline.is_worse(figure),
        )
    yield Requirement(
        name=f"classes {_AGAINST}",
        demand=f"No class surely below the baseline's by over {limit}",
        found=f"Worse in {_classes(baseline.lost_classes)}" if baseline.lost_classes else "None is",
        passed=not baseline.lost_classes,
    )


def _classes(names: Sequence[str]) -> str:
    return list_names([f"class '{name}'" for name in names])


def verdict(
    measured: Measurement,
    stated: str,
    gate: Gate,
    listed: Sequence[Requirement],
    baseline: Baseline | None,
) -> str:
    """Its sentences, those about a missed requirement first. `stated` gives the figure."""
    missed = [one.name for one in listed if not one.passed]
    opening, fault = "", f", but {verdicts.BLIND}" * (not measured.reliable)
    if gate.require is not None:
        opening = f"Requirement of {share(gate.require)} {'not ' * ('robustness' in missed)}met: "
        fault = fault or shortfall(gate, measured.robustness, measured.samples, gate.require)
    elif fault:
        opening = "Unreliable: "
    weak = verdicts.weak_classes(measured.classes, measured.robustness)
    parts = {f"{opening}{stated}{fault}.{weak}": "robustness" in missed or not measured.reliable}
    if baseline:
        parts[_of_baseline(baseline, gate)] = any(name.endswith(_AGAINST) for name in missed)
    if (floor := gate.require_class) is not None:
        short = [name.removeprefix("class ") for name in missed if name.startswith("class ")]
        outcome = f"is not met in {_classes(short)}" if short else "is met"
        parts[f"The floor of {share(floor)} for every class {outcome}."] = bool(short)
    lead = ["Failed." if missed else "Passed."] * (len(parts) > 1)
    return " ".join([*lead, *sorted(parts, key=lambda part: not parts[part])])


def _of_baseline(baseline: Baseline, gate: Gate) -> str:
    figures = {"clean accuracy": baseline.clean_accuracy, "robustness": baseline.robustness}
    changes = " and ".join(f"{name} changes by {points(one)}" for name, one in figures.items())
    worse = [name for name, one in figures.items() if baseline.is_worse(one)]
    worse += [_classes(baseline.lost_classes)] * bool(baseline.lost_classes)
    if worse:
        return f"It is worse than the baseline in {' and '.join(worse)}. Overall, {changes} points."
    if any(_is_open(baseline, one, gate) for one in figures.values()):
        return f"There are too few images to compare it with the baseline: {changes} points."
    return f"It is not shown to be worse than the baseline: {changes} points."


def of_hardening(
    history: Sequence[Round], saved: int, recipe: Recipe, reason: StopReason
) -> tuple[Requirement, ...]:
    """Of the round that was `saved`. They are judged on validation images, as the run was."""
    original, report = history[0], history[saved]
    met, level_check = reason in ("met", "refuted"), report.confirmation
    if recipe.confirms_by_cascade and level_check and level_check.target == recipe.target:
        met_opening = level_check.passed
    else:
        met_opening = met
    check = level_check if recipe.level.steps and not recipe.proves else None
    figure = check or report
    measure = "Frozen-set accuracy" if recipe.rules.judges_by_frozen_set else "Robustness"
    under = recipe.level.title if check else recipe.level.opening.title
    if recipe.proves:
        measure, under = "A proved share", "interval bounds"
    reached = check.robustness if check else stopping.judged(report, recipe)
    found = [
        Requirement(
            name="robustness",
            demand=f"{measure} of at least {share(recipe.target)}, with a margin for chance",
            found=f"{reached:.1%} of the validation images under {under}, with a lower bound of "
            f"{figure.lower_bound:.1%}",
            passed=met_opening,
        ),
        Requirement(
            name="clean accuracy",
            demand=f"A loss of at most {100 * recipe.max_accuracy_drop:g} points of clean accuracy",
            found=f"From {original.clean_accuracy:.1%} to {report.clean_accuracy:.1%} of the "
            "validation images",
            passed=not stopping.excess_drop(report, original, recipe),
        ),
    ]
    if recipe.max_class_drop is not None:
        worst = max([0, *stopping.class_drops(report, original)])
        found.append(
            Requirement(
                name="each class",
                demand=f"A loss of at most {100 * recipe.max_class_drop:g} points in any class",
                found=f"The largest is {100 * worst:.1f} points",
                passed=not any(stopping.class_excess(report, original, recipe)),
            )
        )
    if recipe.confirms_by_cascade:
        cascade = stopping.cascade_check(report, recipe)
        found.append(
            Requirement(
                name="confirmation",
                demand="The target also holds under the cascade",
                found=f"{'' if cascade.passed else 'At most '}{cascade.robustness:.1%} of the "
                f"validation images, with a lower bound of {cascade.lower_bound:.1%}"
                if cascade
                else "Not checked",
                passed=met,
            )
        )
    return tuple(found)


def on_test_images(
    recipe: Recipe, after: Measurement, audit: Audit | None, exports: Sequence[Export]
) -> tuple[Requirement, ...]:
    """Test images steer nothing, but a whole interval below the target refutes it."""
    intervals = {"the model": (audit and audit.interval) or after.interval}
    if not recipe.proves:
        intervals |= {f"the {one.kind} file": one.interval for one in exports}
    return tuple(
        Requirement(
            name=f"{name} on test images",
            demand=f"The test images do not put {name} surely below {share(recipe.target)}",
            found=f"Its robustness there is {verdicts.span(interval)}%",
            passed=interval[1] >= recipe.target,
        )
        for name, interval in intervals.items()
        if recipe.is_strict
    )
