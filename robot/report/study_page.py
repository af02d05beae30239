"""A study's `report.html`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robot.base.errors import amount
from robot.base.files import write_file
from robot.experiments.study.analyses import BY_NAME, Row, column, rows_of
from robot.report import study as tables
from robot.report.charts import chart
from robot.report.page import data_uri, render
from robot.results.study import Analysis, Correlation, Study
from robot.runs import rundir

_SCATTERS = 2


def write_study_report(run: rundir.RunFolder, result: Study) -> Path:
    rows, models = rows_of(result.cells), [cell.cell.model for cell in result.cells]
    sections = [
        {
            "analysis": analysis,
            "note": _note(analysis),
            "heat_map": data_uri("svg+xml", _heat_map(analysis)),
            "scatters": [
                (tables.describe_pair(pair), data_uri("svg+xml", _scatter(analysis, pair, rows)))
                for pair in _to_plot(analysis)
            ],
        }
        for analysis in result.analyses
    ]
    page = render(
        "study",
        run,
        result=result,
        tone="bad" if result.status == "incomplete" else "neutral",
        overview=tables.overview(result),
        sections=sections,
        details=tables.figure_tables(result).values(),
        failures=[tables.cell_line(cell, models) for cell in result.cells if cell.error],
    )
    write_file(run / rundir.REPORT, page)
    return run / rundir.REPORT


def _note(analysis: Analysis) -> str:
    fullest = max(analysis.correlations, key=lambda pair: pair.n)
    how = "The mean of each run's own coefficient" if analysis.pooling == "within" else "Pooled"
    return f"{how}; n up to {fullest.n}, from {amount(fullest.runs, 'run')}."


def _to_plot(analysis: Analysis) -> list[Correlation]:
    """The strongest, and along a hardening run always FOL, whatever it shows."""
    ranked = tables.strongest(analysis)
    of_fol = [pair for pair in ranked if pair.x == "fol" and analysis.name.startswith("hardening")]
    return list(dict.fromkeys([*of_fol[:1], *ranked]))[:_SCATTERS]


def _heat_map(analysis: Analysis) -> bytes:
    pairs = analysis.correlations
    xs, ys = (list(dict.fromkeys(getattr(pair, axis) for pair in pairs)) for axis in "xy")
    grid = np.full((len(ys), len(xs)), np.nan)
    with chart("", "", "", height=1.1 + 0.34 * len(ys), width=9.8) as drawn:
        axes = drawn.axes
        for pair in pairs:
            place, value = (xs.index(pair.x), ys.index(pair.y)), pair.coefficient
            grid[place[::-1]] = np.nan if value is None else value
            missing = "const." if pair.note.startswith("constant") else "n/a"
            axes.text(
                *place,
                missing if value is None else f"{value:.2f}" + "*" * pair.is_significant,
                ha="center",
                va="center",
                fontsize=8 if len(xs) > 14 else 9,
                fontweight="bold" if pair.is_significant else "normal",
                color="white" if abs(value or 0) > 0.6 else "#1f2328",
            )
        axes.imshow(grid, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="none")
        across = [tables.column_name(key).replace(" ", "\n") for key in xs]
        axes.set_xticks(range(len(xs)), across, fontsize=8 if len(xs) > 12 else 10)
        axes.set_yticks(range(len(ys)), list(map(tables.column_name, ys)))
        axes.grid(False)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    return drawn.svg


def _scatter(analysis: Analysis, pair: Correlation, everything: Sequence[Row]) -> bytes:
    """A colour for each run, and a line through each series that is ordered."""
    question = BY_NAME[analysis.name]
    rows = question.among(everything)
    runs, groups = (
        list(dict.fromkeys((r.model, r.seed) for r in rows)),
        dict[tuple[int, str], list[Row]](),
    )
    for row in rows:
        series = question.series(row) if question.series else ""
        groups.setdefault((runs.index((row.model, row.seed)), series), []).append(row)
    is_ordered = question.series and analysis.name != "criteria-alone"
    with chart(tables.column_name(pair.x), tables.column_name(pair.y), "", height=2.9) as drawn:
        for (run, _), own in groups.items():
            points = column(own, pair.x), column(own, pair.y)
            style = {"color": f"C{run % 10}", "marker": "os^D"[run // 10 % 4], "markersize": 4}
            drawn.axes.plot(*points, linewidth=0.6 if is_ordered else 0, alpha=0.8, **style)
        values = column(rows, pair.x)
        if 0 < 100 * np.nanmin(values) < np.nanmax(values):
            drawn.axes.set_xscale("log")
    return drawn.svg
