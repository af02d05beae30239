"""A comparison's charts, each as SVG and as PDF."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from robot.evaluation.levels import level_of
from robot.experiments import summary
from robot.hardening.protocols import PROTOCOLS
from robot.report import charts, testing
from robot.report import comparison as tables
from robot.report.charts import Chart, literal
from robot.results import CellResult, Comparison, Row
from robot.results.comparison import Method
from robot.results.testing import Testing, TestingRow

_COLOURS = ("#1f6feb", "#d1600a", "#1a7f37", "#8250df", "#cf222e", "#0891b2", "#9a6700", "#bf3989")
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_ON_THE_WAY = {"robustness": "Robustness", "frozen_accuracy": "Frozen-set accuracy"}
_MEAN = "The mean over the random seeds."

chart = functools.partial(charts.chart, with_pdf=True)


class Figure(NamedTuple):
    title: str
    note: str
    drawn: Chart


def hardening_figures(result: Comparison) -> list[Figure]:
    rows = [row for row in result.rows if row.seeds]
    return list(_Charts(result, rows).all()) if rows else []


def testing_figures(tested: Testing) -> Iterator[Figure]:
    unit = "Seconds" if tested.seconds else "Model passes"
    for model, rows in testing.rows_of(tested, "generator").items():
        for key in dict.fromkeys(key for row in rows for key in row.curves):
            drawn = _testing_curves(rows, key, unit, tested.seconds or tested.passes or 0)
            yield Figure(f"{testing.MEASURES[key]}, {model} model", _MEAN, drawn)
    for model, rows in testing.rows_of(tested, "selector").items():
        if any(row.curves for row in rows):
            drawn = _testing_curves(rows, "failures_found", "Share of the tests taken", 1)
            note = f"{_MEAN} The area under a curve is its APFD."
            yield Figure(f"Failures found by selectors, {model} model", note, drawn)


def _testing_curves(rows: Sequence[TestingRow], key: str, unit: str, whole: float) -> Chart:
    is_share = testing.is_share(key)
    with chart(unit, testing.MEASURES[key], "y" if is_share else "") as drawn:
        for at, row in enumerate(rows):
            if curve := row.curves.get(key):
                turn, colour = divmod(at, len(_COLOURS))
                style = {"color": _COLOURS[colour], "linestyle": _DASHES[turn % len(_DASHES)]}
                places = np.linspace(0, whole, len(curve))
                drawn.axes.plot(places, curve, label=literal(row.name), **style)
        if is_share and key != "failures_found":
            drawn.axes.set_ylim(_around([v for row in rows for v in row.curves.get(key, ())]))
    return drawn


def _around(shares: Sequence[float]) -> tuple[float, float]:
    """An axis for shares that differ little."""
    return max(min(shares, default=0) - 0.05, -0.02), min(max(shares, default=1) + 0.05, 1.02)


class _Charts:
    def __init__(self, result: Comparison, rows: Sequence[Row]) -> None:
        self._result, self._rows = result, rows
        self._cells = summary.by_method([cell for cell in result.cells if cell.figures])
        self._generators = list(dict.fromkeys(row.generator for row in rows))
        self._selectors = list(dict.fromkeys(row.selector for row in rows))
        # One line for each generator and selector: that with the most budget and tests.
        ranked = sorted(rows, key=lambda row: (_budget(row), row.keep))
        fullest = {(row.generator, row.selector): row for row in ranked}.values()
        self._fullest = [row for row in rows if row in fullest]

    def all(self) -> Iterator[Figure]:
        split, columns = self._result.split, tables.robustness_columns(self._result)
        final = {key: f"Robustness, {attack}" for key, attack in reversed(columns.items())}
        final["frozen_accuracy"] = _ON_THE_WAY["frozen_accuracy"]
        for key, name in final.items():
            note = f"On {split} images: each seed, the mean and its 95% interval."
            yield Figure(name, note, self._dots(key, name))
        opening = level_of(self._result.attack).opening.title
        note = f"On validation images, under {opening}: the mean and the range of the seeds."
        if len(self._fullest) < len(self._rows):
            note = f"Each method at its largest budget and share kept. {note}"
        for key, name in _ON_THE_WAY.items():
            yield Figure(f"{name} on the way", note, self._curves(key, name))
        axes: dict[str, Callable[[Row], float]] = {
            "Budget": _budget,
            "Share kept": lambda row: row.keep,
        }
        for axis, place in axes.items():
            varied = {place(row) for row in self._rows if axis == "Budget" or row.selector != "all"}
            for key, name in final.items() if len(varied) > 1 else ():
                drawn = self._along(axis, place, key, name)
                yield Figure(f"{name} by {axis.lower()}", f"Means on {split} images.", drawn)
        for attack in ("fgsm", "pgd"):
            note = "New tests that fail on each model. A curve further left has smaller FOL."
            yield Figure(f"FOL of {attack.upper()} tests", note, self._fol(attack))

    def _style(self, row: Row) -> dict[str, Any]:
        alone = len(self._generators) == 1
        by_selector = self._selectors.index(row.selector)
        colour = by_selector if alone else self._generators.index(row.generator)
        dashes = (
            sorted({other.keep for other in self._rows}, reverse=True).index(row.keep)
            if alone
            else by_selector
        )
        return {
            "color": _COLOURS[colour % len(_COLOURS)],
            "linestyle": _DASHES[dashes % len(_DASHES)],
        }

    def _label(self, row: Row) -> str:
        return literal(tables.label(row, self._rows))

    def _of(self, row: Row) -> Sequence[CellResult]:
        return self._cells[Method.of(row)]

    def _dots(self, key: str, name: str) -> Chart:
        with chart(name, "", percentages="x", height=0.9 + 0.26 * len(self._rows)) as drawn:
            for at, row in enumerate(self._rows):
                colour, values = self._style(row)["color"], summary.values_of(self._of(row), key)
                if span := row.intervals.get(key):
                    drawn.axes.plot(
                        span, [at, at], color=colour, alpha=0.3, linewidth=6, solid_capstyle="butt"
                    )
                drawn.axes.plot(values, [at] * len(values), "|", color=colour)
                drawn.axes.plot(
                    np.array([getattr(row, key)], float), [at], "o", color=colour, markersize=5
                )
            shown = [value for line in drawn.axes.lines for value in line.get_xdata()]
            drawn.axes.set_xlim(_around(list(filter(np.isfinite, shown))))
            drawn.axes.locator_params(axis="x", nbins=5)
            drawn.axes.set_yticks(range(len(self._rows)), list(map(self._label, self._rows)))
            drawn.axes.set_ylim(len(self._rows) - 0.5, -0.5)
        return drawn

    def _curves(self, key: str, name: str) -> Chart:
        unit = "epochs" if PROTOCOLS[self._result.protocol].keeps_all_tests else "budget"
        with chart(f"Share of the {unit}", name) as drawn:
            for row in self._fullest:
                curves = [(self._result.start, *cell.curve) for cell in self._of(row)]
                values = np.array([[getattr(p, key) for p in curve] for curve in curves], float)
                done, style = [point.done for point in curves[0]], self._style(row)
                drawn.axes.plot(
                    done, values.mean(axis=0), marker=".", label=self._label(row), **style
                )
                low, high = values.min(axis=0), values.max(axis=0)
                drawn.axes.fill_between(
                    done, low, high, color=style["color"], alpha=0.1, linewidth=0
                )
        return drawn

    def _along(self, axis: str, place: Callable[[Row], float], key: str, name: str) -> Chart:
        unit = "" if axis != "Budget" else " in seconds" if self._rows[0].seconds else " in passes"
        with chart(axis + unit, name) as drawn:
            for top in self._fullest:
                same = [
                    r
                    for r in self._rows
                    if (r.generator, r.selector) == (top.generator, top.selector)
                ]
                line = sorted(
                    (r for r in same if r.keep == top.keep or _budget(r) == _budget(top)), key=place
                )
                line = [r for r in line if r is top or place(r) != place(top)]
                values = np.array([getattr(row, key) for row in line], float)
                text = literal(top.name)
                drawn.axes.plot(
                    list(map(place, line)), values, marker="o", label=text, **self._style(top)
                )
        return drawn

    def _fol(self, attack: str) -> Chart:
        styles = {tuple(self._style(row).values()) for row in self._rows}
        rows = self._rows if len(styles) == len(self._rows) else self._fullest
        lines = [("no retraining", [self._result.before], {"color": "#1f2328"})]
        for row in rows:
            lines.append(
                (
                    self._label(row),
                    [c.figures for c in self._of(row) if c.figures],
                    self._style(row),
                )
            )
        with chart("FOL (log scale)", "Share of tests at or below") as drawn:
            for text, models, style in lines:
                if percentiles := [one.fol[attack] for one in models if attack in one.fol]:
                    mean = np.mean(percentiles, axis=0).clip(min=1e-3)
                    drawn.axes.semilogx(mean, np.linspace(0, 1, len(mean)), label=text, **style)
        return drawn


def _budget(row: Row) -> float:
    return row.seconds or row.passes or 0
