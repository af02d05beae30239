"""The figures of a study: for each question, a heat map and two scatter plots."""

from collections.abc import Iterator, Sequence

import numpy as np

from robot.base.errors import amount
from robot.experiments.study.analyses import BY_NAME, Row, column
from robot.report.document import Figure
from robot.report.drawing import Axes, Chart, frame
from robot.results.study import Analysis, Correlation

_NAMES = {
    "robustness": "robustness",
    "robustness_area": "robustness area",
    "clean_accuracy": "clean",
    "frozen_accuracy": "frozen-set accuracy",
    "lipschitz_log10": "log Lipschitz",
    "audit_standard": "audit: FGSM+PGD",
    "audit_strong": "audit: strong",
    "distance_linf": "distance Linf",
    "distance_l2": "distance L2",
    "tests": "tests",
    "weights": "weights",
}


def column_name(key: str) -> str:
    for suffix in ("change", "gain"):
        if key.endswith(f"_{suffix}"):
            return f"{column_name(key.removesuffix(f'_{suffix}'))} {suffix}"
    if key.startswith("accuracy_on_"):
        return key.removeprefix("accuracy_").replace("_", " ", 2)
    return _NAMES.get(key) or key.upper().replace("_", " ").replace("LINF", "Linf")


def strongest(analysis: Analysis) -> list[Correlation]:
    """Rank the defined correlations: first those that are significant, and then by size."""
    defined = [one for one in analysis.correlations if one.coefficient is not None]
    return sorted(defined, key=lambda one: (not one.is_significant, -abs(one.coefficient or 0)))


def figures(analysis: Analysis, rows: Sequence[Row]) -> Iterator[Figure]:
    fullest = max(analysis.correlations, key=lambda pair: pair.n)
    how = "The mean of each run's own coefficient" if analysis.pooling == "within" else "Pooled"
    note = f"{analysis.name}. {how}; n up to {fullest.n}, from {amount(fullest.runs, 'run')}."
    chart = Chart(_heat_map, analysis.correlations)
    yield Figure(analysis.question, chart, note, f"Heat map of {analysis.name}", layout="dense")
    ranked = strongest(analysis)
    if BY_NAME[analysis.name].design == "hardening":  # FOL is plotted, whatever it shows.
        ranked = [pair for pair in ranked if pair.x == "fol"][:1] + ranked
    for pair in list(dict.fromkeys(ranked))[:2]:
        p = "no test" if pair.corrected_p is None else f"corrected p {pair.corrected_p:.2g}"
        note = f"{pair.coefficient:+.2f}, {p}, n {pair.n} from {amount(pair.runs, 'run')}"
        yield Figure("", Chart(_scatter, analysis.name, pair, rows), note, "Scatter plot")


def _heat_map(axes: Axes, pairs: Sequence[Correlation]) -> None:
    xs, ys = (list(dict.fromkeys(getattr(pair, axis) for pair in pairs)) for axis in "xy")
    frame(axes, "", "", "", (9.8, 1.1 + 0.34 * len(ys)))
    grid, size = np.full((len(ys), len(xs)), np.nan), 8 if len(xs) > 14 else 9
    for pair in pairs:
        x, y, value = xs.index(pair.x), ys.index(pair.y), pair.coefficient
        text = "const." if pair.note.startswith("constant") else "n/a"
        if value is not None:
            grid[y, x], text = value, f"{value:.2f}{'*' if pair.is_significant else ''}"
        ink = "white" if abs(value or 0) > 0.6 else "#1f2328"
        weight = "bold" if pair.is_significant else "normal"
        axes.text(x, y, text, ha="center", va="center", size=size, weight=weight, color=ink)
    axes.imshow(grid, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="none")
    across = [column_name(key).replace(" ", "\n") for key in xs]
    axes.set_xticks(range(len(xs)), across, fontsize=8 if len(xs) > 12 else 10)
    axes.set_yticks(range(len(ys)), list(map(column_name, ys)))
    axes.grid(False)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


def _scatter(axes: Axes, name: str, pair: Correlation, everything: Sequence[Row]) -> None:
    """Give each run its own colour, and draw a line through each series that is ordered."""
    frame(axes, column_name(pair.x), column_name(pair.y), "", (4.8, 2.9))
    question = BY_NAME[name]
    rows = question.among(everything)
    runs = list(dict.fromkeys((row.model, row.seed) for row in rows))
    groups: dict[tuple[int, str], list[Row]] = {}
    for row in rows:
        series = question.series(row) if question.series else ""
        groups.setdefault((runs.index((row.model, row.seed)), series), []).append(row)
    width = 0.6 if question.series and name != "criteria-alone" else 0
    for (run, _), own in groups.items():
        style = {"color": f"C{run % 10}", "marker": "os^D"[run // 10 % 4], "markersize": 4}
        axes.plot(column(own, pair.x), column(own, pair.y), linewidth=width, alpha=0.8, **style)
    axes.locator_params(axis="x", nbins=5)
    values = column(rows, pair.x)
    if 0 < 100 * np.nanmin(values) < np.nanmax(values):
        axes.set_xscale("log")
