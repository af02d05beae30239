"""The figures of a measured model."""

from collections.abc import Mapping, Sequence

import numpy as np

from robot.base.records import Array
from robot.hardening.front import on_front
from robot.report.document import Figure
from robot.report.drawing import Axes, Chart, frame, literal
from robot.report.verdicts import attack_name, opening_name
from robot.results import Hardening, Measurement, Point

_GREY, _BLUE, _GREEN, _PURPLE, _RED = "#8a8f98", "#1f6feb", "#1a7f37", "#8250df", "#cf222e"
_STAGES = {"Before": _GREY, "After": _BLUE, "Model": _BLUE}


def rounds(result: Hardening) -> Figure:
    def draw(axes: Axes) -> None:
        frame(axes, "Round", "Share of validation images")
        lines = {"clean_accuracy": ("Clean", _GREEN)}
        if result.after.proof:
            lines["proved"] = "Proved", _PURPLE
        else:
            lines["frozen_accuracy"] = "Frozen set", _GREY
        lines["robustness"] = opening_name(result.after.attack), _BLUE
        for key, (label, colour) in lines.items():
            points = np.array([(one.round, getattr(one, key)) for one in result.history], float)
            axes.plot(*points.T, "o-", color=colour, label=label, markersize=4)
        stronger = {one.round: check for one in result.history if (check := one.stronger_check)}
        for at, check in stronger.items():
            name = check.attack.capitalize()
            marker, label = "D" if check.passed else "v", name if at == max(stronger) else ""
            axes.plot(at, check.robustness, marker, color=_PURPLE, label=label)
        axes.axhline(result.target, color=_RED, linestyle="--", label="Target")
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)

    note = (
        "A diamond marks a stronger check that passed, and a triangle the upper bound at which one "
        "gave up."
    )
    note = "Rounds are proved without branching." if result.after.proof else note
    note += (
        f" The saved model is {'a blend' if result.blend else 'that'} of round {result.best_round}."
    )
    shows = "Clean accuracy, frozen-set accuracy and robustness in each round, against the target"
    return Figure("Path over rounds", Chart(draw), note, shows)


def reaches(result: Hardening) -> Figure:
    """Plot the search of `--eps auto`."""

    def draw(axes: Axes) -> None:
        frame(axes, "Round", "Radius", "")
        numbers, reach, trained = np.array([(r.round, r.reach, r.radius) for r in result.history]).T
        axes.plot(numbers[1:], trained[1:], "o-", color=_GREY, label="Trained at", markersize=4)
        axes.plot(numbers, reach, "o-", color=_BLUE, label="Holds the target", markersize=4)
        axes.plot(result.best_round, result.eps, "D", color=_PURPLE, label="Verdict")
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)

    note = (
        "The blue line is under FGSM+PGD, or the cascade where that found far more. Of the "
        "rounds within the limit on clean accuracy, the "
        f"saved one, round {result.best_round}, went furthest."
    )
    return Figure("The search for the radius", Chart(draw), note)


def front(result: Hardening) -> Figure:
    def draw(axes: Axes) -> None:
        frame(axes, "Points of clean accuracy lost", f"Robustness, {opening}")
        figures = {one: (one.clean_accuracy, one.robustness) for one in result.front}
        best = on_front(figures)
        axes.plot(*_places(best), color=_BLUE, linewidth=1, alpha=0.5)
        kinds = {
            "Round": ([one for one in figures if not one.blend], "o", _BLUE),
            "Blend": ([one for one in figures if one.blend], "s", _GREEN),
        }
        for label, (some, marker, colour) in kinds.items():
            if some:
                errors = np.abs([np.subtract(one.interval, one.robustness) for one in some]).T
                style = {"color": colour, "label": label, "markersize": 5, "elinewidth": 0.6}
                axes.errorbar(*_places(some), errors, fmt=marker, **style)
        for one in figures:
            if (one.round, one.blend) == (result.best_round, result.blend):
                ring = {"markerfacecolor": "none", "markersize": 12, "color": _PURPLE}
                axes.plot(*_places([one]), "o", label="Saved", **ring)
        if audited := [one.but(robustness=one.audited) for one in figures if one.audited]:
            axes.plot(*_places(audited), "D", color=_PURPLE, label="Stronger check", markersize=5)
        axes.axhline(result.target, color=_RED, linestyle="--", label="Target")
        axes.set_ylim(-0.02, min(max(result.target, best[-1].interval[1]) + 0.08, 1.02))

    opening = opening_name(result.after.attack)
    note = (
        "These figures are on validation images, and a stronger attack will lower them. robot "
        "export writes any point, and tests it with one."
    )
    shows = "Robustness against the loss of clean accuracy, for each point that the run kept"
    return Figure("The trade-off", Chart(draw), note, shows)


def _places(points: Sequence[Point]) -> tuple[list[float], list[float]]:
    return [100 * one.accuracy_drop for one in points], [one.robustness for one in points]


def radius_curves(stages: Mapping[str, Measurement], eps: float | None) -> Figure:
    """Plot robustness by radius or, without an `eps`, by the share of a natural change's range."""
    curves = {label: one.curve for label, one in stages.items() if one.curve}

    def draw(axes: Axes) -> None:
        frame(axes, "Share of the range" if eps is None else "Radius", "Robustness")
        for label, curve in curves.items():
            radii, shares, *band = np.array([(p.eps, p.robustness, *p.interval) for p in curve]).T
            axes.plot(radii, shares, "o-", color=_STAGES[label], label=label, markersize=4)
            axes.fill_between(radii, *band, color=_STAGES[label], alpha=0.15, linewidth=0)
        axes.locator_params(axis="x", nbins=5)
        if eps is not None:
            axes.axvline(eps, color="#57606a", linestyle=":", label="Radius of the verdict")

    point = list(curves.values())[-1][0]
    note = f"Under {attack_name(point.attack)} on {point.samples:,} images, with 95% intervals."
    return Figure(f"Robustness by {'range' if eps is None else 'radius'}", Chart(draw), note)


def by_threat(stages: Mapping[str, Measurement]) -> Figure:
    last = list(stages.values())[-1]
    names = [*(literal(one.threat) for one in last.threats), "Every threat"]

    def draw(axes: Axes) -> None:
        height = 0.8 / len(stages)
        frame(axes, "Robustness", "", "x", (8, 1 + 0.15 * len(names) * (1 + len(stages))))
        for at, (label, measured) in enumerate(stages.items()):
            figures = [(one.robustness, *one.interval) for one in measured.threats]
            shares, *ends = np.array([*figures, (measured.robustness, *measured.interval)]).T
            places = np.arange(len(names)) - 0.4 + (at + 0.5) * height
            errors = np.abs(np.subtract(ends, shares))
            axes.barh(places, shares, height, xerr=errors, color=_STAGES[label], label=label)
        axes.axvline(last.clean_accuracy, color=_GREEN, linestyle="--", label="Clean accuracy")
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()

    note = (
        f"Each threat alone, and then their union, on {last.samples:,} images with 95% intervals."
    )
    return Figure("Robustness by threat", Chart(draw), note, layout="")


def fol_distributions(stages: Mapping[str, Array], attack: str) -> Figure:
    def draw(axes: Axes) -> None:
        frame(axes, "FOL (log scale; the first bar includes all below)", "Tests", "")
        logs = {name: np.log10(np.nan_to_num(fol).clip(1e-8, 1e8)) for name, fol in stages.items()}
        decades = np.floor(np.concatenate(list(logs.values())))
        edges = np.logspace(decades.min(), decades.max() + 1, 30)
        for label, log in logs.items():
            axes.hist(10**log, edges, color=_STAGES[label], alpha=0.65, label=label)
        axes.set_xscale("log")

    note = (
        f"Of {attack} tests on {max(map(len, stages.values()))} images: how much loss an attacker "
        "could still gain from each, to first order."
    )
    return Figure("First-order loss", Chart(draw), note)
