"""A comparison's verdict, in words."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from robot.experiments import summary
from robot.results import Row
from robot.results.comparison import Figures, Method

_NAMED_AT_MOST = 4
_FEWEST_CYCLES = 10
"""A cell overspends by up to one cycle, and needs several for the ramp."""


class Findings(NamedTuple):
    verdict: str
    advice: tuple[str, ...]
    winner: Method | None


def findings(
    groups: summary.Groups, before: Figures, may_use_frozen_set: bool, attack: str
) -> Findings:
    by_frozen_set = may_use_frozen_set and before.frozen_accuracy is not None
    key = "frozen_accuracy" if by_frozen_set else "robustness"
    figure = "frozen-set accuracy" if by_frozen_set else f"robustness under {attack}"
    contests, lines, winners = summary.like_with_like(groups), [], []
    for contest in contests:
        rows = {method: summary.row_of(method, cells) for method, cells in contest.items()}
        leaders = [rows[method] for method in summary.leaders(contest, key, before.samples)]
        line, has_won = _judge(leaders, len(rows), key, figure, before)
        cycles = {m: summary.values_of(cells, "cycles") or [inf] for m, cells in contest.items()}
        hastiest = min(cycles, key=lambda method: min(cycles[method]))
        if (fewest := min(cycles[hastiest])) < _FEWEST_CYCLES:
            line, has_won = (
                f"No winner: the budget is too small to be equal. It gave {_name(hastiest)} "
                f"{fewest} of the {_FEWEST_CYCLES} cycles that every cell needs.",
                False,
            )
        winners += [Method.of(leaders[0])] * has_won
        lines.append(f"{_setting(list(rows))}: {line}" if len(contests) > 1 else line)
    fresh = [v for cells in groups.values() for v in summary.values_of(cells, "robustness")]
    if by_frozen_set and fresh:
        lines.append(
            f"Frozen-set accuracy says nothing about a new attack: under {attack}, the most robust "
            f"of these models keeps {max(fresh):.1%}."
        )
    if len(contests) > 1:
        verdict = (
            f"By {figure}, {len(winners) or 'none'} of the {len(contests)} settings of budget and "
            f"share kept {'have' if len(winners) > 1 else 'has'} a winner."
        )
        return Findings(verdict, tuple(lines), None)
    return Findings(lines[0], tuple(lines[1:]), winners[0] if winners else None)


def _setting(methods: Sequence[Method]) -> str:
    keeping = [f"keeping {100 * m.keep:g}%" for m in methods if m.selector != "all"]
    return ", ".join(filter(None, [methods[0].describe_budget(), *keeping[:1]])).capitalize()


def _judge(
    leaders: Sequence[Row], entrants: int, key: str, figure: str, before: Figures
) -> tuple[str, bool]:
    best, *rivals = leaders
    if (value := getattr(best, key)) is None:
        return "No winner: no cell finished.", False
    lead = f"{_name(best)} has the highest {figure}, {value:.1%}"
    if entrants == 1:
        return f"{_name(best)} reaches {value:.1%} {figure}.", False
    if not best.reliable:
        return f"No winner: {lead}, but that fails the self-checks.", False
    if best.seeds < 2:
        return f"No winner: {lead}, but one seed cannot tell methods apart.", False
    if unfinished := [row for row in rivals if row.failed and row.seeds < 2]:
        return f"No winner: {lead}, but the cells of {_name(unfinished[0])} failed.", False
    if rivals:
        names = ", ".join(map(_name, rivals[:_NAMED_AT_MOST]))
        more = len(rivals) - _NAMED_AT_MOST
        others = f"{names} and {more} more" if more > 0 else names
        return f"No winner: {lead}, but {best.seeds} seeds do not tell it from {others}.", False
    cost = f"clean accuracy goes from {before.clean_accuracy:.1%} to {best.clean_accuracy:.1%}"
    return f"{lead}, and {best.seeds} seeds tell it from every other; {cost}.", True


def _name(method: Method) -> str:
    return f"{method.generator}/{method.selector}"
