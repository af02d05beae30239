"""The questions of a study: for each, which observations answer it, and by which columns."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.experiments.significance import holm
from robot.experiments.study.statistics import correlate
from robot.metrics.criteria import CRITERIA
from robot.results.metrics import GROUPS, Values
from robot.results.study import Analysis, Coefficient, StudyCellResult

ATTACKED = ("robustness", "robustness_area")
_ESTIMATED = (*GROUPS["clever"], "lipschitz_log10")
_ROBUSTNESS = (*ATTACKED, *_ESTIMATED)
_LOSSES = ("fol", "zol")


def _each(names: Sequence[str], suffix: str) -> tuple[str, ...]:
    return tuple(f"{name}_{suffix}" for name in names)


class Row(NamedTuple):
    design: str
    model: str
    seed: int
    case: str
    step: int
    values: Values
    is_last: bool
    """The observation is the last of its cell."""


def rows_of(cells: Sequence[StudyCellResult]) -> list[Row]:
    """Return a row for each observation. DRTest's also hold the changes from the original."""
    originals = {
        result.cell.run: result.observations[0].values
        for result in cells
        if result.cell.design == "original" and result.observations
    }
    rows = []
    for result in cells:
        for seen in result.observations:
            values, cell = dict(seen.values), result.cell
            for key in (*CRITERIA, *_LOSSES, *_ROBUSTNESS) if cell.design == "drtest" else ():
                old, new = originals.get(cell.run, {}).get(key), values.get(key)
                values[f"{key}_change"] = None if old is None or new is None else new - old
            is_last = seen is result.observations[-1]
            rows.append(Row(cell.design, *cell.run, seen.case, seen.step, values, is_last))
    return rows


class Question(NamedTuple):
    text: str
    design: str
    xs: Sequence[str]
    ys: Sequence[str]
    only: Callable[[Row], bool] = lambda row: True
    with_originals: bool = False
    series: Callable[[Row], str] | None = None
    """If it is given, a coefficient is taken within each such series of each run."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        if self.xs == self.ys:
            return itertools.combinations(self.xs, 2)
        return itertools.product(self.xs, self.ys)

    def among(self, rows: Sequence[Row]) -> list[Row]:
        runs = {(row.model, row.seed) for row in rows if row.design == self.design}
        designs = (self.design, "original") if self.with_originals else (self.design,)
        own = (row for row in rows if row.design in designs and (row.model, row.seed) in runs)
        return list(filter(self.only, own))


def _whole_run(row: Row) -> str:
    return ""


_MEASURES, _SIZES = (*CRITERIA, *_LOSSES), ("tests", *CRITERIA)
_CHANGES, _GAINS = _each(_ROBUSTNESS, "change"), _each(CRITERIA, "gain")
_OF_ROUNDS = "hardening", (*_LOSSES, *CRITERIA, *_ESTIMATED), ATTACKED
BY_NAME = {
    "drtest-values": Question(
        "Are models with more coverage more robust?",
        "drtest",
        _MEASURES,
        _ROBUSTNESS,
        with_originals=True,
    ),
    "drtest-changes": Question(
        "When retraining raises coverage, does it raise robustness?",
        "drtest",
        _each(_MEASURES, "change"),
        _CHANGES,
    ),
    "drtest-gains": Question(
        "Do tests that add more coverage make a more robust model?", "drtest", _GAINS, _CHANGES
    ),
    "drtest-metrics": Question(
        "Do the metrics of a suite, or of a retraining, foretell robustness?",
        "drtest",
        (*GROUPS["suite"], *GROUPS["retraining"]),
        _CHANGES,
    ),
    "drtest-suites": Question("Which suites add coverage?", "drtest", [*GROUPS["suite"]], _GAINS),
    "growth": Question(
        "As a training set grows in coverage, does its model grow in robustness?",
        "growth",
        _SIZES,
        (*ATTACKED, "frozen_accuracy"),
        series=lambda row: row.case,
    ),
    "criteria-piled": Question(
        "Do the criteria agree as tests pile up?",
        "criteria",
        _SIZES,
        _SIZES,
        only=lambda row: row.case == "piled up",
        series=_whole_run,
    ),
    "criteria-alone": Question(
        "Do the criteria rank suites of one size alike?",
        "criteria",
        CRITERIA,
        CRITERIA,
        only=lambda row: row.case != "piled up",
        series=_whole_run,
    ),
    "hardening-within": Question(
        "What follows robustness along one hardening run?", *_OF_ROUNDS, series=_whole_run
    ),
    "hardening-pooled": Question(
        "What follows robustness over all checkpoints, originals included?",
        *_OF_ROUNDS,
        with_originals=True,
    ),
    "hardening-last": Question(
        "What tells which hardened model is the more robust?",
        *_OF_ROUNDS,
        only=lambda row: row.is_last,
    ),
}


def column(rows: Sequence[Row], name: str) -> Array:
    """Return the rows' values under this name, with NaN where one is undefined."""
    return np.array([row.values.get(name) for row in rows], float)


def independent_runs(
    cells: Sequence[StudyCellResult], rows: Sequence[Row], within: bool = False
) -> Array:
    """Number each row's run. The seeds of a given model share its weights, so they are one run.

    What happens `within` the seeds of a sole model can still be tested, for that model alone.
    """
    built = {one.cell.model for one in cells if one.cell.design == "original" and one.model}
    apart = within and len({row.model for row in rows}) == 1
    names = [f"{row.seed if apart or row.model in built else ''} {row.model}" for row in rows]
    return np.unique(names, return_inverse=True)[1]


def analyse(cells: Sequence[StudyCellResult], method: Coefficient) -> tuple[Analysis, ...]:
    everything, analyses = rows_of(cells), []
    for name, question in BY_NAME.items():
        if not (rows := question.among(everything)):
            continue
        runs, series = independent_runs(cells, rows, bool(question.series)), None
        if question.series:
            series = np.array([f"{row.seed} {question.series(row)}" for row in rows])
        found = {
            (x, y): correlate((x, y), column(rows, x), column(rows, y), runs, method, series)
            for x, y in question.pairs()
        }
        corrected = holm({pair: one.p for pair, one in found.items() if one.p is not None})
        analysis = Analysis(
            name=name,
            question=question.text,
            pooling="within" if question.series else "across",
            correlations=tuple(one.but(corrected_p=corrected.get(at)) for at, one in found.items()),
        )
        analyses.append(analysis)
    return tuple(analyses)
