"""The tables and figures of a comparison in which the methods test a model that stands still."""

from collections.abc import Iterator, Sequence

import numpy as np

from robot.metrics.criteria import CRITERIA
from robot.report.document import Figure, Table, View
from robot.report.drawing import COLOURS, Axes, Chart, around, frame, line_style, literal
from robot.report.text import estimate
from robot.results.testing import Role, Testing, TestingRow

MEASURES: dict[str, str] = {
    "seeds_broken": "Seeds broken",
    "class_pairs": "Class pairs",
    **{str(name): f"Coverage, {name.upper()}" for name in CRITERIA},
    "failures_found": "Failures found",
}
OUTSIDE = "*"
_COUNTS = "seeds_broken", "class_pairs", "tknp"


def tables(testing: Testing) -> list[Table]:
    found = []
    budget = f"{testing.seconds:g} s" if testing.seconds else f"{testing.passes:,} passes"
    for model, rows in _by_model(testing, "generator").items():
        keys, lines = _measures(rows), []
        for row in rows:
            name = f"{row.name} {OUTSIDE}" if row.figures.get("outside_ball") else row.name
            lines.append([name, *(_mean(row, key) for key in keys)])
        seeds = max(row.figures.get("seeds", 0) for row in rows)
        title = f"Testing the {model} model: {seeds:,.0f} images, {budget}"
        heads = ["Generator", *map(_head, keys)]
        found.append(Table(title, heads, lines, (), View.MOST, "dense"))
    if by_model := _by_model(testing, "selector"):
        by_selector = zip(*by_model.values(), strict=True)
        lines = [[own[0].name, *(_mean(row, "apfd") for row in own)] for own in by_selector]
        lines.append(["(tests that fail, %)", *map(_failing, by_model.values())])
        heads = ["Selector", *(f"{model.capitalize()} model" for model in by_model)]
        title = "How early selectors rank failures: APFD %"
        found.append(Table(title, heads, lines, (), View.MOST, "dense"))
    return [first._replace(notes=list(_legend(testing))) for first in found[:1]] + found[1:]


def _by_model(testing: Testing, role: Role) -> dict[str, list[TestingRow]]:
    rows = [row for row in testing.rows if row.role == role]
    return {row.model: [other for other in rows if other.model == row.model] for row in rows}


def _measures(rows: Sequence[TestingRow]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.curves))


def _head(key: str) -> str:
    name = key.upper() if key in CRITERIA else MEASURES[key]
    return name if key in _COUNTS else f"{name} %"


def _mean(row: TestingRow, key: str) -> str:
    return estimate(row.figures.get(key), row.intervals.get(key), is_share=key not in _COUNTS)


def _failing(rows: Sequence[TestingRow]) -> str:
    shares = (row.figures["failures"] / row.figures["tests"] for row in rows if row.seeds)
    return estimate(next(shares, None), None)


def _legend(testing: Testing) -> Iterator[str]:
    yield (
        "Seeds broken: a count, among the held-out images that the model gets right. Class pairs: "
        "distinct (true, wrong) classes among the failures. APFD is 50% for a random order, and "
        "higher if failures come first; a selector by FOL or loss knows each test's label."
    )
    if testing.hardened_by:
        yield f"The hardened model is that of {testing.hardened_by}."
    if any(row.figures.get("outside_ball") for row in testing.rows):
        yield f"{OUTSIDE} Its figures include tests outside the ball."


def figures(testing: Testing) -> Iterator[Figure]:
    note = "The mean over the random seeds."
    budget = ("Seconds", testing.seconds) if testing.seconds else ("Model passes", testing.passes)
    for model, rows in _by_model(testing, "generator").items():
        for key in _measures(rows):
            chart = Chart(_curves, rows, key, *budget)
            yield Figure(f"{MEASURES[key]}, {model} model", chart, note)
    note += " The area under a curve is its APFD."
    for model, rows in _by_model(testing, "selector").items():
        if _measures(rows):
            chart = Chart(_curves, rows, "failures_found", "Share of the tests taken", 1)
            yield Figure(f"Failures found by selectors, {model} model", chart, note)


def _curves(axes: Axes, rows: Sequence[TestingRow], key: str, unit: str, whole: float) -> None:
    frame(axes, unit, MEASURES[key], "" if key in _COUNTS else "y")
    for at, row in enumerate(rows):
        if curve := row.curves.get(key):
            style = line_style(at, at // len(COLOURS))
            axes.plot(np.linspace(0, whole, len(curve)), curve, label=literal(row.name), **style)
    if key not in (*_COUNTS, "failures_found"):
        axes.set_ylim(around(value for row in rows for value in row.curves.get(key, ())))
