"""From cells to rows: means over seeds, with their intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from robot.evaluation.levels import CASCADE
from robot.experiments.plan import is_control
from robot.results import CellResult, Interval, Row
from robot.results.comparison import Figures, Method, Verdicts
from robot.results.testing import Tester, TestingCellResult, TestingRow

SHARES = (
    "robustness", "frozen_accuracy", "clean_accuracy", "outside_ball", "standard_robustness",
    "cascade_robustness", "dropped_by_feedback",
)  # fmt: skip
COUNTS = ("tests_per_second", "seeds_broken", "tests_made", "tests_kept")

Groups = Mapping[Method, Sequence[CellResult]]


def by_method(cells: Sequence[CellResult]) -> Groups:
    groups: dict[Method, list[CellResult]] = {}
    for result in cells:
        groups.setdefault(Method.of(result.cell), []).append(result)
    return groups


def shares_of(figures: Figures | None, strongest: Verdicts | None) -> dict[str, Any]:
    """What was measured of one model, under the keys of a row."""
    found = dict(figures or ())
    if strongest:
        found["standard_robustness"] = strongest.standard_robustness
        if strongest.attack == CASCADE.label:
            found["cascade_robustness"] = strongest.robustness
    return found


def figures_of(cell: CellResult) -> dict[str, Any]:
    work = dict(cell.work or ()) | {"dropped_by_feedback": cell.dropped_by_feedback}
    return shares_of(cell.figures, cell.strongest) | work


def values_of(cells: Sequence[CellResult], key: str) -> list[float]:
    return [value for cell in cells if (value := figures_of(cell).get(key)) is not None]


def over_seeds(
    values: Sequence[float], highest: float = math.inf, lowest: float = 0.0
) -> Interval | None:
    """Student's two-sided 95% interval of the mean."""
    from scipy import stats

    if len(values) < 2:
        return None
    mean, half = np.mean(values), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return max(float(mean - half), lowest), min(float(mean + half), highest)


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


def is_reliable(cells: Sequence[CellResult]) -> bool:
    """Whether the figures of the strongest attack pass the self-checks."""
    return all(one.reliable for cell in cells if (one := cell.strongest or cell.figures))


def _means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: float(np.mean([t[name] for t in tables if name in t])) for name in names}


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


def testing_rows(cells: Sequence[TestingCellResult]) -> Iterator[TestingRow]:
    groups: dict[Tester, list[TestingCellResult]] = {}
    for result in cells:
        tester = Tester(**{key: getattr(result.cell, key) for key in Tester.model_fields})
        groups.setdefault(tester, []).extend([] if result.error else [result])
    for tester, own in groups.items():
        figures = _means([one.figures for one in own])
        curves = {
            key: [c.curves[key] for c in own if key in c.curves] for o in own for key in o.curves
        }
        yield TestingRow(
            **dict(tester),
            seeds=len(own),
            figures=figures,
            intervals={
                key: over_seeds([one.figures[key] for one in own if key in one.figures])
                for key in figures
            },
            curves={key: tuple(np.mean(each, axis=0).tolist()) for key, each in curves.items()},
        )
