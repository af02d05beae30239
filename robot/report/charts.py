"""The report's charts, as SVG, with text drawn as outlines."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import numpy as np

from robot.base.records import Array
from robot.report.text import plain
from robot.results import CurvePoint, Hardening
from robot.results.proofs import Bracket

_COLOURS = {"Before": "#8a8f98", "After": "#1f6feb", "Model": "#1f6feb"}


class Chart:
    axes: Any
    svg = pdf = b""


def literal(text: str) -> str:
    """A label that Matplotlib neither reads as a formula nor hides."""
    text = plain(text).replace("$", r"\$")
    text = text if len(text) <= 40 else f"...{text[-37:]}"
    return f" {text}" if text.startswith("_") else text


@contextmanager
def chart(
    x_label: str,
    y_label: str,
    percentages: Literal["x", "y", ""] = "y",
    height: float = 3.3,
    width: float = 4.8,
    with_pdf: bool = False,
) -> Iterator[Chart]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # It announces its font cache.
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    with matplotlib.rc_context({"svg.hashsalt": "robot", "font.size": 10, "pdf.fonttype": 42}):
        figure, drawn = Figure((width, height), layout="constrained"), Chart()
        axes = drawn.axes = figure.subplots()
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis=percentages or "y", color="#e6e8eb")
        axes.set_axisbelow(True)
        if percentages:
            axes.set(**{f"{percentages}lim": (-0.02, 1.02)})
            axes.locator_params(axis=percentages, steps=[1, 2, 5, 10])
            getattr(axes, f"{percentages}axis").set_major_formatter(PercentFormatter(1, decimals=0))
        yield drawn
        if labels := axes.get_legend_handles_labels()[1]:
            columns = max(min(len(labels), 62 // (max(map(len, labels)) + 6)), 1)
            columns = len(labels) if sum(map(len, labels)) <= 36 and len(labels) <= 4 else columns
            figure.set_figheight(height + 0.2 * ((len(labels) - 1) // columns))
            figure.legend(loc="outside upper center", ncols=columns, frameon=False, columnspacing=1)
        drawn.svg = _saved(figure, "svg", Date=None, Creator=None)
        if with_pdf:
            figure.set_layout_engine("none")  # It has just been laid out.
            drawn.pdf = _saved(figure, "pdf", CreationDate=None)


def _saved(figure: Any, kind: str, **metadata: None) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A name may lie beyond the font's glyphs.
        figure.savefig(buffer, format=kind, metadata=metadata)
    return buffer.getvalue()


def rounds(result: Hardening) -> bytes:
    numbers = [report.round for report in result.history]
    with chart("Round", "Share of validation images") as drawn:
        for label, key, colour in (
            ("Clean", "clean_accuracy", "#1a7f37"),
            ("Proved", "proved", "#8250df")
            if result.after.proof
            else ("Frozen set", "frozen_accuracy", "#8a8f98"),
            ("Coarse grid" if result.threat else "FGSM+PGD", "robustness", "#1f6feb"),
        ):
            values = np.array([getattr(report, key) for report in result.history], float)
            drawn.axes.plot(numbers, values, "o-", color=colour, label=label, markersize=4)
        stronger = {r.round: check for r in result.history if (check := r.stronger_check)}
        for number, check in stronger.items():
            label = (
                check.attack.capitalize().replace("Grid", "Refined")
                if number == max(stronger)
                else ""
            )
            marker = "D" if check.passed else "v"
            drawn.axes.plot(number, check.robustness, marker, color="#8250df", label=label)
        drawn.axes.axhline(result.target, color="#cf222e", linestyle="--", label="Target")
        drawn.axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return drawn.svg


def radius_curves(curves: Mapping[str, Sequence[CurvePoint]], eps: float | None) -> bytes:
    """Without an `eps`, over the shares of a range of natural changes."""
    with chart("Share of the range" if eps is None else "Radius", "Robustness") as drawn:
        for label, points in curves.items():
            radii, colour = [point.eps for point in points], _COLOURS[label]
            shares = [point.robustness for point in points]
            drawn.axes.plot(radii, shares, "o-", color=colour, label=label, markersize=4)
            lows, highs = zip(*(point.interval for point in points), strict=True)
            drawn.axes.fill_between(radii, lows, highs, color=colour, alpha=0.15, linewidth=0)
        drawn.axes.locator_params(axis="x", nbins=5)
        if eps is not None:
            drawn.axes.axvline(eps, color="#57606a", linestyle=":", label="Radius of the verdict")
    return drawn.svg


def brackets(found: Sequence[Bracket]) -> bytes:
    """A bar for each radius. True robustness ends somewhere in its grey part."""
    places, left = np.arange(len(found)), np.zeros(len(found))
    height = 1.3 + 0.4 * len(found)
    with chart("Share of the images", "Radius", "x", height, width=9.6) as drawn:
        for key, colour in (("proved", "#1a7f37"), ("undecided", "#d0d4da"), ("broken", "#cf222e")):
            shares = np.array([getattr(one, key) for one in found])
            bars = drawn.axes.barh(places, shares, 0.7, left, color=colour, label=key.capitalize())
            labels = [f"{share:.1%}" * int(share > 0.055) for share in shares]
            ink = "black" if key == "undecided" else "white"
            drawn.axes.bar_label(bars, labels, label_type="center", color=ink)
            left = left + shares
        drawn.axes.set_yticks(places, [f"{one.eps:.4g}" for one in found])
        drawn.axes.invert_yaxis()
    return drawn.svg


def fol_distributions(values: Mapping[str, Array]) -> bytes:
    logs = {label: np.log10(np.nan_to_num(fol).clip(1e-8, 1e8)) for label, fol in values.items()}
    everything = np.concatenate(list(logs.values()))
    edges = np.linspace(np.floor(everything.min()), np.floor(everything.max()) + 1, 30)
    with chart("FOL (log scale; the first bar includes all below)", "Tests", "") as drawn:
        for label, log in logs.items():
            drawn.axes.hist(10**log, 10**edges, color=_COLOURS[label], alpha=0.65, label=label)
        drawn.axes.set_xscale("log")
    return drawn.svg
