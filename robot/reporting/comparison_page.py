"""A comparison's `report.html`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.files import write_file
from robot.experiments import summary
from robot.hardening.protocols import PROTOCOLS
from robot.reporting import comparison as tables
from robot.reporting.charts import chart, literal
from robot.reporting.page import data_uri, render
from robot.results import CellResult, Comparison, Row
from robot.results.comparison import Method
from robot.store import rundir

_COLOURS = ("#1f6feb", "#d1600a", "#1a7f37", "#8250df", "#cf222e", "#0891b2", "#9a6700", "#bf3989")
_DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_FIGURES = {"robustness": "Robustness", "frozen_accuracy": "Frozen-set accuracy"}


def write_comparison_report(run: rundir.RunFolder, result: Comparison) -> Path:
    rows = [row for row in result.rows if row.seeds]
    charts = _Charts(result, rows).all() if rows else []
    page = render(
        "comparison",
        run,
        result=result,
        tone="bad" if result.status == "incomplete" else "good" if result.winner else "neutral",
        main=tables.main_table(result),
        legend=tables.legend(result),
        details=tables.detail_tables(result),
        charts=[(title, note, data_uri("svg+xml", svg)) for title, note, svg in charts],
        failures=[tables.cell_line(cell, result.rows) for cell in result.cells if cell.error],
    )
    write_file(run / rundir.REPORT, page)
    return run / rundir.REPORT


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

    def all(self) -> list[tuple[str, str, bytes]]:
        found, split = [], self._result.split
        some = "Each method at its largest budget and share kept. " * (
            len(self._fullest) < len(self._rows)
        )
        for key, name in _FIGURES.items():
            note = f"On {split} images: each seed, the mean and its 95% interval."
            found.append((name, note, self._dots(key, name)))
        for key, name in _FIGURES.items():
            note = (
                f"{some}On validation images, under FGSM+PGD: the mean and the range of the seeds."
            )
            found.append((f"{name} on the way", note, self._curves(key, name)))
        axes: dict[str, Callable[[Row], float]] = {
            "Budget": _budget,
            "Share kept": lambda row: row.keep,
        }
        for axis, place in axes.items():
            if (
                len({place(row) for row in self._rows if axis == "Budget" or row.selector != "all"})
                > 1
            ):
                for key, name in _FIGURES.items():
                    svg = self._along(axis, place, key, name)
                    found.append((f"{name} by {axis.lower()}", f"Means on {split} images.", svg))
        for attack in ("fgsm", "pgd"):
            note = "New tests that fail on each model. A curve further left has smaller FOL."
            found.append((f"FOL of {attack.upper()} tests", note, self._fol(attack)))
        return found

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

    def _dots(self, key: str, name: str) -> bytes:
        with chart(name, "", percentages="x", height=0.9 + 0.26 * len(self._rows)) as drawn:
            for at, row in enumerate(self._rows):
                colour, values = self._style(row)["color"], summary.values_of(self._of(row), key)
                if span := row.intervals[key]:
                    drawn.axes.plot(
                        span, [at, at], color=colour, alpha=0.3, linewidth=6, solid_capstyle="butt"
                    )
                drawn.axes.plot(values, [at] * len(values), "|", color=colour)
                drawn.axes.plot(
                    np.array([getattr(row, key)], float), [at], "o", color=colour, markersize=5
                )
            drawn.axes.set_yticks(range(len(self._rows)), list(map(self._label, self._rows)))
            drawn.axes.set_ylim(len(self._rows) - 0.5, -0.5)
        return drawn.svg

    def _curves(self, key: str, name: str) -> bytes:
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
        return drawn.svg

    def _along(self, axis: str, place: Callable[[Row], float], key: str, name: str) -> bytes:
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
                text = literal(f"{top.generator}/{top.selector}")
                drawn.axes.plot(
                    list(map(place, line)), values, marker="o", label=text, **self._style(top)
                )
        return drawn.svg

    def _fol(self, attack: str) -> bytes:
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
        return drawn.svg


def _budget(row: Row) -> float:
    return row.seconds or row.passes or 0
