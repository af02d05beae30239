"""The tables that a release is signed off by: its requirements, and the model beside others."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from robot.report.document import Cell, Rows, Table, View
from robot.report.text import number, percent
from robot.report.verdicts import attack_name, points
from robot.results import Certification, Evaluation, Hardening
from robot.results.proofs import Bracket
from robot.results.release import Baseline, Conversion, Corruptions, Paired

_MOST_ROWS = 10
_FATES = {"robust": "robust", "broken": "falls to attack", "wrong": "wrong when clean"}
_CHANGE = "Change in points (95% interval)"


def requirements(result: Evaluation | Hardening | Certification) -> Table:
    """List the requirements. Where many classes pass their floor, one row counts them."""
    passing = {one for one in result.requirements if one.passed and one.name.startswith("class ")}
    counted = passing if len(passing) > _MOST_ROWS else set()
    rows: Rows = [
        (one.demand, one.found, "met" if one.passed else Cell("NOT MET", "failed"))
        for one in result.requirements
        if one not in counted
    ]
    if counted:
        rows.append((f"That floor in {len(counted):,} classes", "", "met"))
    # On a terminal, the verdict says enough about one requirement, or about those of `harden`.
    is_a_gate = isinstance(result, Evaluation) and len(result.requirements) > 1
    views = View.ALL if is_a_gate else View.SUMMARY | View.PAGE
    return Table("Requirements", ("Requirement", "Found", "Result"), rows, views=views)


def beside_others(result: Evaluation | Hardening | Certification) -> Iterator[Table]:
    """Set the model beside its proofs, its exported files, or its source and its baseline."""
    if isinstance(result, Certification):
        yield _proofs(result.brackets)
    elif isinstance(result, Hardening):
        for one in result.exports:
            under = f"{one.conversion.samples:,} test images under {attack_name(one.attack)}"
            yield _conversion(f"The {one.kind} file, on {under}", one.conversion)
    else:
        if result.conversion:
            yield _conversion("What conversion cost", result.conversion)
        if result.baseline:
            yield from _against(result.baseline)
        if result.corruptions:
            yield _corruptions(result.corruptions)


def _proofs(brackets: Sequence[Bracket]) -> Table:
    rows = []
    for one in brackets:
        shares = map(percent, (one.proved, one.undecided, one.broken))
        rows.append((number(one.eps), *shares, *(f"{n:,}" for n in one.proved_by.values())))
    methods = (name.title().replace("Crown", "CROWN") for name in brackets[0].proved_by)
    heads = "Radius", "Proved", "Undecided", "Broken", *methods
    title = f"Each of {brackets[0].samples:,} images is proved (and how), broken or neither"
    return Table(title, heads, rows, views=View.ALL)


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
    return Table(title, ("Figure", "File", "Keras", _CHANGE), rows, views=View.ALL)


def _against(baseline: Baseline) -> Iterator[Table]:
    heads: Sequence[str] = "Figure", "Model", "Baseline", _CHANGE, "Gained", "Lost"
    yield Table("Against the baseline", heads, _figures(baseline), views=View.ALL)
    worst = sorted(
        baseline.classes,
        key=lambda one: min(one.robustness.difference, one.clean_accuracy.difference),
    )
    rows = [
        (one.name, f"{one.samples:,}", points(one.clean_accuracy), points(one.robustness))
        for one in worst[:_MOST_ROWS]
    ]
    heads = "Class", "Images", "Clean accuracy", "Robustness"
    yield Table("Change by class in points, the worst first", heads, rows, views=View.MOST)
    if shown := baseline.changed[:_MOST_ROWS]:
        rows = [(one.place, one.label, _FATES[one.other], _FATES[one.model]) for one in shown]
        title = f"Images that changed, the worst first: {len(shown)} of {len(baseline.changed):,}"
        yield Table(title, ("Image", "Class", "Baseline", "Model"), rows, views=View.MOST)


def _corruptions(found: Corruptions) -> Table:
    rows = [(name, *map(percent, (*own, fmean(own)))) for name, own in found.accuracy.items()]
    for name, mean in (("all", found.mean), ("all, baseline", found.baseline_mean)):
        if mean is not None:
            rows.append((name, *[""] * 5, percent(mean)))
    title = "Average accuracy under corruptions, by severity (not a worst case)"
    return Table(title, ("Corruption", *"12345", "Mean"), rows, views=View.MOST)
