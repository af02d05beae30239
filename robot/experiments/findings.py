"""A comparison's verdict, in words."""

from collections.abc import Sequence
from itertools import combinations
from math import inf
from typing import NamedTuple

from robot.base.errors import amount
from robot.evaluation.levels import Level
from robot.experiments import paired, summary
from robot.results import Row
from robot.results.comparison import Contrast, Figures, Method

_NAMED_AT_MOST = 4
_FEWEST_CYCLES = 10
"""A cell overspends by up to one cycle, and needs several for the ramp."""


class Measure(NamedTuple):
    """What the rows are ranked by."""

    key: str
    level: Level
    """The attack of the run that is quoted with it."""

    @property
    def words(self) -> str:
        is_frozen = self.key == "frozen_accuracy"
        return "frozen-set accuracy" if is_frozen else f"robustness under {self.level.title}"


class Findings(NamedTuple):
    verdict: str
    advice: tuple[str, ...] = ()
    winner: Method | None = None
    contrasts: tuple[Contrast, ...] = ()
    seeds_needed: int | None = None


def findings(groups: summary.Groups, before: Figures, measure: Measure) -> Findings:
    contests = summary.like_with_like(groups)
    found = [_contest(contest, before, measure) for contest in contests]
    closing = []
    fresh = [v for cells in groups.values() for v in summary.values_of(cells, "robustness")]
    if measure.key == "frozen_accuracy" and fresh:
        closing.append(
            f"Frozen-set accuracy says nothing about a new attack: under {measure.level.title}, "
            f"the most robust of these models keeps {max(fresh):.1%}."
        )
    if len(found) == 1:
        return found[0]._replace(advice=(*found[0].advice, *closing))
    winners = sum(bool(one.winner) for one in found)
    verdict = (
        f"By {measure.words}, {winners or 'none'} of the {len(found)} settings of budget and "
        f"share kept {'have' if winners > 1 else 'has'} a winner."
    )
    lines = [
        f"{_setting(list(contest))}: {' '.join([one.verdict, *one.advice])}"
        for contest, one in zip(contests, found, strict=True)
    ]
    contrasts = tuple(contrast for one in found for contrast in one.contrasts)
    return Findings(verdict, (*lines, *closing), contrasts=contrasts)


def _setting(methods: Sequence[Method]) -> str:
    keeping = [f"keeping {100 * m.keep:g}%" for m in methods if m.selector != "all"]
    return ", ".join(filter(None, [methods[0].describe_budget(), *keeping[:1]])).capitalize()


def _contest(contest: summary.Groups, before: Figures, measure: Measure) -> Findings:
    """Of methods with one budget and one share kept."""
    rows = [summary.row_of(m, contest[m]) for m in paired.ranked(contest, measure.key)]
    best, contrasts = rows[0], tuple(paired.contrasts(contest, measure.key))
    order = _change_of_order(rows, measure)
    if (value := getattr(best, measure.key)) is None:
        return Findings("No winner: no cell finished.")
    lead = f"{best.name} has the highest {measure.words}, {value:.1%}"
    if level := [row.name for row in rows[1:] if _is_level(getattr(row, measure.key), value)]:
        lead += f", level with {_listed(level)}"
    if obstacle := _too_few_cycles(contest):
        return Findings(f"No winner: {obstacle}.", order, contrasts=contrasts)
    if len(rows) == 1:
        return Findings(f"{best.name} reaches {value:.1%} {measure.words}.")
    if not value:
        return Findings(f"No winner: no method has any {measure.words}.", contrasts=contrasts)
    if obstacle := _obstacle(contest, rows, contrasts):
        return Findings(f"No winner: {lead}, but {obstacle}.", order, contrasts=contrasts)
    if unclear := [one for one in contrasts if not paired.is_clear(one)]:
        names = _listed([one.rival.name for one in unclear])
        advice, needed = _what_would_settle(unclear, best.seeds)
        verdict = f"No winner: {lead}, but {best.seeds} seeds do not tell it from {names}."
        return Findings(verdict, (advice, *order), None, contrasts, needed)
    cost = f"clean accuracy goes from {before.clean_accuracy:.1%} to {best.clean_accuracy:.1%}"
    verdict = f"{lead}, and {best.seeds} seeds tell it from every other; {cost}."
    return Findings(verdict, order, Method.of(best), contrasts)


def _is_level(one: float | None, other: float) -> bool:
    return one is not None and abs(one - other) < 1e-9


def _too_few_cycles(contest: summary.Groups) -> str:
    cycles = {m: min(summary.values_of(cells, "cycles") or [inf]) for m, cells in contest.items()}
    hastiest = min(cycles, key=cycles.__getitem__)
    return (
        f"the budget is too small to be equal. It gave {hastiest.name} {cycles[hastiest]} of the "
        f"{_FEWEST_CYCLES} cycles that every cell needs"
    ) * (cycles[hastiest] < _FEWEST_CYCLES)


def _obstacle(contest: summary.Groups, rows: Sequence[Row], contrasts: Sequence[Contrast]) -> str:
    """Why no test can name a winner, if none can."""
    best, *rivals = rows
    if not summary.is_reliable(contest[Method.of(best)]):
        return "that fails the self-checks"
    if best.seeds < 2:
        return "one seed cannot tell methods apart"
    tested = {one.rival for one in contrasts if one.p is not None}
    untested = [row for row in rivals if Method.of(row) not in tested]
    return f"the cells of {untested[0].name} failed" if untested else ""


def _what_would_settle(unclear: Sequence[Contrast], seeds: int) -> tuple[str, int | None]:
    counts = [max(one.seeds_needed, seeds + 1) for one in unclear if one.seeds_needed]
    reachable = [one for one in unclear if one.seeds_needed]
    images = ", on more images" * any(one.needs_more_images for one in reachable)
    if tied := [one.rival.name for one in unclear if not one.seeds_needed]:
        rest = f"; about {max(counts)} would from the rest{images}" if counts else ""
        text = f"Even {paired.MOST_SEEDS:,} seeds would hardly tell it from {_listed(tied)}{rest}."
        return text, None
    return (
        f"About {max(counts)} seeds would settle it{images}, if the gaps are as measured.",
        max(counts),
    )


def _change_of_order(rows: Sequence[Row], measure: Measure) -> tuple[str, ...]:
    """`rows` are in the order of the stronger attack."""
    if not measure.level.steps or measure.key == "frozen_accuracy":
        return ()
    weak = {row.name: row.standard_robustness or 0 for row in rows}
    known = [row for row in rows if row.standard_robustness is not None]
    swapped = [
        f"{lower.name} above {upper.name}"
        for upper, lower in combinations(known, 2)
        if weak[lower.name] > weak[upper.name] + 1e-9
        and not _is_level(getattr(upper, measure.key), getattr(lower, measure.key))
    ]
    opening = measure.level.opening.title
    if not swapped:
        return (f"{opening[0].upper()}{opening[1:]} gives the same order.",) * (len(known) > 1)
    return (
        f"The order changes: unlike {measure.level.title}, {opening} puts "
        f"{_listed(swapped, 'pair')}.",
    )


def _listed(names: Sequence[str], unit: str = "") -> str:
    shown, more = ", ".join(names[:_NAMED_AT_MOST]), len(names) - _NAMED_AT_MOST
    rest = amount(more, f"more {unit}") if unit else f"{more} more"
    return f"{shown} and {rest}" if more > 0 else shown
