"""From cells to rows, and to what the seeds allow one to say about them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from robot.experiments.plan import is_control
from robot.results import CellResult, Interval, Row
from robot.results.comparison import Method

SHARES = ("robustness", "frozen_accuracy", "clean_accuracy", "outside_ball")
COUNTS = ("tests_per_second", "seeds_broken", "tests_made", "tests_kept")

Groups = Mapping[Method, Sequence[CellResult]]


def by_method(cells: Sequence[CellResult]) -> Groups:
    groups: dict[Method, list[CellResult]] = {}
    for result in cells:
        groups.setdefault(Method.of(result.cell), []).append(result)
    return groups


def values_of(cells: Sequence[CellResult], key: str) -> list[float]:
    found = ({**dict(cell.figures or ()), **dict(cell.work or ())}.get(key) for cell in cells)
    return [value for value in found if value is not None]


def over_seeds(values: Sequence[float], highest: float = math.inf) -> Interval | None:
    """Student's two-sided 95% interval of the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    mean, half = np.mean(values), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return max(float(mean - half), 0.0), min(float(mean + half), highest)


def row_of(method: Method, cells: Sequence[CellResult]) -> Row:
    figures = [cell.figures for cell in cells if cell.figures]
    values = {key: values_of(cells, key) for key in (*SHARES, *COUNTS)}
    medians = [{name: fol[len(fol) // 2] for name, fol in one.fol.items()} for one in figures]
    means = {key: float(np.mean(found)) if found else None for key, found in values.items()}
    return Row(
        **dict(method),
        **means,
        control=is_control(method),
        seeds=len(figures),
        failed=len(cells) - len(figures),
        leaves_ball=any(values_of(cells, "leaves_ball")),
        reliable=all(one.reliable for one in figures),
        intervals={
            key: over_seeds(found, 1.0 if key in SHARES else math.inf)
            for key, found in values.items()
        },
        replay=_means([one.replay for one in figures]),
        median_fol=_means(medians),
    )


def _means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: float(np.mean([t[name] for t in tables if name in t])) for name in names}


def clearly_above(first: Sequence[float], second: Sequence[float], samples: int) -> bool:
    """Welch's two-sided test at 5% over seeds, and a gap that `samples` images can resolve.

    The second part matters when the seeds hardly differ, as when both methods stay at zero.
    """
    from scipy import stats

    if min(len(first), len(second)) < 2:
        return False
    means = np.array([np.mean(first), np.mean(second)])
    if means[0] - means[1] <= 1.96 * math.sqrt((means * (1 - means)).sum() / samples):
        return False
    spreads = [max(float(np.std(values, ddof=1)), 1e-9) for values in (first, second)]
    test = stats.ttest_ind_from_stats(
        means[0], spreads[0], len(first), means[1], spreads[1], len(second), equal_var=False
    )
    return bool(test.pvalue < 0.05)


def leaders(groups: Groups, key: str, samples: int) -> list[Method]:
    """The highest mean, then every method that it is not clearly above.

    A claim that must hold against each of the others needs no correction for their number.
    """
    values = {method: values_of(cells, key) for method, cells in groups.items()}
    ranked = sorted(values, key=lambda method: -np.mean(values[method] or [-1]))
    return [m for m in ranked if not clearly_above(values[ranked[0]], values[m], samples)]


def like_with_like(groups: Groups) -> list[Groups]:
    """Methods with one budget and one share kept. Those that keep everything join each share."""
    shares = dict.fromkeys(method.keep for method in groups if method.selector != "all") or [1.0]
    return [
        {
            method: cells
            for method, cells in groups.items()
            if method.describe_budget() == budget
            and (method.keep == keep or method.selector == "all")
        }
        for budget in dict.fromkeys(method.describe_budget() for method in groups)
        for keep in shares
    ]
