"""Each requirement with its result, and the verdict of `evaluate` that follows from them."""

from collections.abc import Iterator, Sequence

from robot.base.errors import list_names
from robot.config.schema import Config
from robot.hardening import stopping
from robot.reporting import verdicts
from robot.reporting.verdicts import points, share
from robot.results import Measurement, Round
from robot.results.release import Baseline, Requirement
from robot.threats.protocol import ThreatModel

_AGAINST = "against the baseline"
_UNRELIABLE = ", but the figure fails its self-checks"


def of_evaluation(
    measured: Measurement, config: Config, baseline: Baseline | None, class_names: Sequence[str]
) -> tuple[Requirement, ...]:
    found, doubt = [], "" if measured.reliable else _UNRELIABLE
    if config.require is not None:
        found.append(
            Requirement(
                name="robustness",
                demand=f"Robustness of at least {share(config.require)}",
                found=f"{measured.robustness:.1%} of {measured.samples:,} images{doubt}",
                passed=measured.reliable and measured.robustness >= config.require,
            )
        )
    if baseline:
        found += _against(baseline, doubt)
    if (floor := config.require_class) is not None:
        classes = {one.name: one for one in measured.classes}
        for name in class_names:
            one = classes.get(name)
            found.append(
                Requirement(
                    name=f"class {name}",
                    demand=f"Robustness of at least {share(floor)} in class '{name}'",
                    found=f"{one.robustness:.1%} of {one.samples:,} images{doubt}"
                    if one
                    else "no image of this class was tested",
                    passed=bool(one and measured.reliable and one.robustness >= floor),
                )
            )
    return tuple(found)


def _against(baseline: Baseline, doubt: str) -> Iterator[Requirement]:
    for name, figure, fault in (
        ("clean accuracy", baseline.clean_accuracy, ""),
        ("robustness", baseline.robustness, doubt),
    ):
        limit = f"{100 * baseline.tolerance:g} point{'s' * (baseline.tolerance != 0.01)}"
        yield Requirement(
            name=f"{name} {_AGAINST}",
            demand=f"{name.capitalize()} not surely below the baseline's by over {limit}",
            found=f"{figure.model:.1%} against {figure.other:.1%}: {points(figure)} points{fault}",
            passed=not fault and not baseline.is_worse(figure),
        )


def verdict(
    measured: Measurement,
    threat: ThreatModel,
    split: str,
    config: Config,
    listed: Sequence[Requirement],
    baseline: Baseline | None,
) -> str:
    """Its sentences, those about a missed requirement first."""
    missed = [one.name for one in listed if not one.passed]
    opening = verdicts.of_evaluation(measured, threat, split, config.require)
    parts = {opening: "robustness" in missed or not measured.reliable}
    if baseline:
        parts[_of_baseline(baseline)] = any(name.endswith(_AGAINST) for name in missed)
    if (floor := config.require_class) is not None:
        short = [
            f"class '{name.removeprefix('class ')}'" for name in missed if name.startswith("class ")
        ]
        outcome = f"is not met in {list_names(short)}" if short else "is met"
        parts[f"The floor of {share(floor)} for every class {outcome}."] = bool(short)
    if len(parts) == 1:
        return opening
    return " ".join(
        ["Failed." if missed else "Passed.", *sorted(parts, key=lambda p: not parts[p])]
    )


def _of_baseline(baseline: Baseline) -> str:
    figures = {"clean accuracy": baseline.clean_accuracy, "robustness": baseline.robustness}
    changes = " and ".join(f"{name} changes by {points(one)}" for name, one in figures.items())
    if worse := [name for name, one in figures.items() if baseline.is_worse(one)]:
        return f"It is worse than the baseline in {' and '.join(worse)}: {changes} points."
    return f"It is not shown to be worse than the baseline: {changes} points."


def of_hardening(
    history: Sequence[Round], saved: int, config: Config, met: bool, confirmed: bool | None
) -> tuple[Requirement, ...]:
    """Of the round that was `saved`. They are judged on validation images, as the run was."""
    original, report = history[0], history[saved]
    check = report.confirmation if config.level.steps and not config.proves else None
    figure = check or report
    measure = "Frozen-set accuracy" if config.rules.judges_by_frozen_set else "Robustness"
    under = config.level.title if check else config.level.opening.title
    if config.proves:
        measure, under = "A proved share", "interval bounds"
    reached = check.robustness if check else stopping.judged(report, config)
    found = [
        Requirement(
            name="robustness",
            demand=f"{measure} of at least {share(config.target)}, with a margin for chance",
            found=f"{reached:.1%} of the validation images under {under}, with a lower bound of "
            f"{figure.lower_bound:.1%}",
            passed=met,
        ),
        Requirement(
            name="clean accuracy",
            demand=f"A loss of at most {100 * config.max_accuracy_drop:g} points of clean accuracy",
            found=f"From {original.clean_accuracy:.1%} to {report.clean_accuracy:.1%} of the "
            "validation images",
            passed=not stopping.excess_drop(report, original, config),
        ),
    ]
    if config.max_class_drop is not None:
        worst = max([0, *stopping.class_drops(report, original)])
        found.append(
            Requirement(
                name="each class",
                demand=f"A loss of at most {100 * config.max_class_drop:g} points in any class",
                found=f"The largest is {100 * worst:.1f} points",
                passed=not any(stopping.class_excess(report, original, config)),
            )
        )
    if config.confirms_by_cascade:
        cascade = stopping.cascade_check(report, config)
        found.append(
            Requirement(
                name="confirmation",
                demand="The target also holds under the cascade",
                found=f"{'' if cascade.passed else 'At most '}{cascade.robustness:.1%} of the "
                f"validation images, with a lower bound of {cascade.lower_bound:.1%}"
                if cascade
                else "Not checked",
                passed=bool(confirmed),
            )
        )
    return tuple(found)
