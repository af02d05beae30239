"""The report's charts, as SVG. No text of the user's goes into one."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from robot.records import Array
from robot.results import CurvePoint, Hardening

_COLOURS = {"Before": "#8a8f98", "After": "#1f6feb", "Model": "#1f6feb"}


class _Chart:
    axes: Any
    svg = b""


@contextmanager
def _chart(x_label: str, y_label: str, percentages: bool = True) -> Iterator[_Chart]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It announces its font cache.
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    with matplotlib.rc_context({"svg.hashsalt": "robot", "font.size": 10}):
        figure, chart = Figure((4.8, 3.3), layout="constrained"), _Chart()
        axes = chart.axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e6e8eb")
        axes.set_axisbelow(True)
        if percentages:
            axes.set_ylim(-0.02, 1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        yield chart
        figure.legend(loc="outside upper center", ncols=4, frameon=False, columnspacing=1)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        chart.svg = buffer.getvalue()


def rounds(result: Hardening) -> bytes:
    numbers = [report.round for report in result.history]
    with _chart("Round", "Share of validation images") as chart:
        for label, key, colour in (
            ("Clean", "clean_accuracy", "#1a7f37"),
            ("Frozen set", "frozen_accuracy", "#8a8f98"),
            ("Robust", "robustness", "#1f6feb"),
        ):
            values = np.array([getattr(report, key) for report in result.history], float)
            chart.axes.plot(numbers, values, "o-", color=colour, label=label, markersize=4)
        chart.axes.axhline(result.target, color="#cf222e", linestyle="--", label="Target")
        chart.axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return chart.svg


def radius_curves(curves: Mapping[str, Sequence[CurvePoint]], eps: float) -> bytes:
    with _chart("Radius", "Robustness") as chart:
        for label, points in curves.items():
            radii, colour = [point.eps for point in points], _COLOURS[label]
            shares = [point.robustness for point in points]
            chart.axes.plot(radii, shares, "o-", color=colour, label=label, markersize=4)
            lows, highs = zip(*(point.interval for point in points), strict=True)
            chart.axes.fill_between(radii, lows, highs, color=colour, alpha=0.15, linewidth=0)
        chart.axes.axvline(eps, color="#57606a", linestyle=":", label="Radius of the verdict")
    return chart.svg


def fol_distributions(values: Mapping[str, Array]) -> bytes:
    logs = {label: np.log10(np.nan_to_num(fol).clip(1e-8, 1e8)) for label, fol in values.items()}
    everything = np.concatenate(list(logs.values()))
    edges = np.linspace(np.floor(everything.min()), np.floor(everything.max()) + 1, 30)
    with _chart("FOL (log scale; the first bar includes all below)", "Tests", False) as chart:
        for label, log in logs.items():
            chart.axes.hist(10**log, 10**edges, color=_COLOURS[label], alpha=0.65, label=label)
        chart.axes.set_xscale("log")
    return chart.svg
