"""The tables of a release, which the terminal, the report and the Markdown summary share."""

from collections.abc import Iterator
from statistics import fmean

from robot.report import proofs
from robot.report.tables import Table
from robot.report.text import percent
from robot.report.verdicts import attack_name, points
from robot.results import Certification, Evaluation, Hardening, Result
from robot.results.release import Conversion, Corruptions, Paired

_MOST_CLASSES = 10
_MOST_IMAGES = 10
_FATES = {"robust": "robust", "broken": "falls to attack", "wrong": "wrong when clean"}
_CHANGE = "Change in points (95% interval)"


def requirements(result: Result) -> Table:
    """Of many classes that pass, only the number."""
    listed = result.requirements
    passing = [one for one in listed if one.passed and one.name.startswith("class ")]
    hidden = passing if len(passing) > _MOST_CLASSES else []
    names = {one.name for one in hidden}
    rows = [
        (one.demand, one.found, "met" if one.passed else "NOT MET")
        for one in listed
        if one.name not in names
    ]
    rows += [(f"That floor in {len(hidden):,} classes", "", "met")] * bool(hidden)
    return Table("Requirements", ("Requirement", "Found", "Result"), rows)


def beside_others(result: Evaluation | Hardening | Certification) -> Iterator[Table]:
    """The model beside its source and its baseline, exported files beside it, or its proofs."""
    if isinstance(result, Certification):
        yield proofs.table(result.brackets)
        return
    if isinstance(result, Hardening):
        for one in result.exports:
            under = f"{one.conversion.samples:,} test images under {attack_name(one.attack)}"
            yield _conversion(f"The {one.kind} file, on {under}", one.conversion)
        return
    if result.conversion:
        yield _conversion("What conversion cost", result.conversion)
    if baseline := result.baseline:
        heads = "Figure", "Model", "Baseline", _CHANGE, "Gained", "Lost"
        yield Table("Against the baseline", heads, _figures(baseline))
        yield _classes(baseline)
        if baseline.changed:
            yield _changed(baseline)
    if result.corruptions:
        yield _corruptions(result.corruptions)


def _figures(paired: Paired) -> list[tuple[str, ...]]:
    named = {"Clean accuracy": paired.clean_accuracy, "Robustness": paired.robustness}
    return [
        (name, percent(one.model), percent(one.other), points(one), str(one.gained), str(one.lost))
        for name, one in named.items()
    ]


def _conversion(title: str, conversion: Conversion) -> Table:
    rows = [row[:4] for row in _figures(conversion)]
    rows.append(("Agreement, clean", percent(conversion.agreement), "", ""))
    rows.append(("Agreement, attacked", percent(conversion.agreement_under_attack), "", ""))
    return Table(title, ("Figure", "File", "Keras", _CHANGE), rows)


def _classes(paired: Paired) -> Table:
    worst = sorted(
        paired.classes,
        key=lambda one: min(one.robustness.difference, one.clean_accuracy.difference),
    )
    rows = [
        (one.name, f"{one.samples:,}", points(one.clean_accuracy), points(one.robustness))
        for one in worst[:_MOST_CLASSES]
    ]
    heads = "Class", "Images", "Clean accuracy", "Robustness"
    return Table("Change by class in points, the worst first", heads, rows)


def _changed(paired: Paired) -> Table:
    shown = paired.changed[:_MOST_IMAGES]
    rows = [(one.place, one.label, _FATES[one.other], _FATES[one.model]) for one in shown]
    title = f"Images that changed, the worst first: {len(shown):,} of {len(paired.changed):,}"
    return Table(title, ("Image", "Class", "Baseline", "Model"), rows)


def _corruptions(found: Corruptions) -> Table:
    rows = [
        (name, *map(percent, shares), percent(fmean(shares)))
        for name, shares in found.accuracy.items()
    ]
    rows.append(("all", *[""] * 5, percent(found.mean)))
    if found.baseline_mean is not None:
        rows.append(("all, baseline", *[""] * 5, percent(found.baseline_mean)))
    title = "Average accuracy under corruptions, by severity (not a worst case)"
    return Table(title, ("Corruption", *"12345", "Mean"), rows)
