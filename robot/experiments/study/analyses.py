"""The questions of a study: for each, which observations answer it, and by which columns."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.experiments.study.statistics import correlate, holm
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
    """Of its cell."""


def rows_of(cells: Sequence[StudyCellResult]) -> list[Row]:
    """With each DRTest model's changes from its original."""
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
    name: str
    text: str
    design: str
    xs: Sequence[str]
    ys: Sequence[str]
    chooses: Callable[[Row], bool]
    series: Callable[[Row], str] | None = None
    """If given, a coefficient is taken within each of these of each run."""

    def pairs(self) -> Iterator[tuple[str, str]]:
        if self.xs == self.ys:
            return itertools.combinations(self.xs, 2)
        return itertools.product(self.xs, self.ys)

    def among(self, rows: Sequence[Row]) -> list[Row]:
        runs = {(row.model, row.seed) for row in rows if row.design == self.design}
        return [row for row in rows if (row.model, row.seed) in runs and self.chooses(row)]


def _of(*designs: str) -> Callable[[Row], bool]:
    return lambda row: row.design in designs


_CHANGES, _GAINS = _each(_ROBUSTNESS, "change"), _each(CRITERIA, "gain")
_OF_CHECKPOINTS = (*_LOSSES, *CRITERIA, *_ESTIMATED)
QUESTIONS = (
    Question(
        "drtest-values", "Are models with more coverage more robust?",
        "drtest", (*CRITERIA, *_LOSSES), _ROBUSTNESS, _of("original", "drtest"),
    ),
    Question(
        "drtest-changes", "When retraining raises coverage, does it raise robustness?",
        "drtest", _each((*CRITERIA, *_LOSSES), "change"), _CHANGES, _of("drtest"),
    ),
    Question(
        "drtest-gains", "Do tests that add more coverage make a more robust model?",
        "drtest", _GAINS, _CHANGES, _of("drtest"),
    ),
    Question(
        "drtest-metrics", "Do the metrics of a suite, or of a retraining, foretell robustness?",
        "drtest", (*GROUPS["suite"], *GROUPS["retraining"]), _CHANGES, _of("drtest"),
    ),
    Question(
        "drtest-suites", "Which suites add coverage?",
        "drtest", tuple(GROUPS["suite"]), _GAINS, _of("drtest"),
    ),
    Question(
        "growth", "As a training set grows in coverage, does its model grow in robustness?",
        "growth", ("tests", *CRITERIA), (*ATTACKED, "frozen_accuracy"), _of("growth"),
        lambda row: row.case,
    ),
    Question(
        "criteria-piled", "Do the criteria agree as tests pile up?",
        "criteria", ("tests", *CRITERIA), ("tests", *CRITERIA),
        lambda row: (row.design, row.case) == ("criteria", "piled up"), lambda row: "",
    ),
    Question(
        "criteria-alone", "Do the criteria rank suites of one size alike?",
        "criteria", CRITERIA, CRITERIA,
        lambda row: row.design == "criteria" and row.case != "piled up", lambda row: "",
    ),
    Question(
        "hardening-within", "What follows robustness along one hardening run?",
        "hardening", _OF_CHECKPOINTS, ATTACKED, _of("hardening"), lambda row: "",
    ),
    Question(
        "hardening-pooled", "What follows robustness over all checkpoints, originals included?",
        "hardening", _OF_CHECKPOINTS, ATTACKED, _of("original", "hardening"),
    ),
    Question(
        "hardening-last", "What tells which hardened model is the more robust?",
        "hardening", _OF_CHECKPOINTS, ATTACKED,
        lambda row: row.design == "hardening" and row.is_last,
    ),
)  # fmt: skip
BY_NAME = {question.name: question for question in QUESTIONS}


def column(rows: Sequence[Row], name: str) -> Array:
    """NaN where it is undefined."""
    return np.array([row.values.get(name) for row in rows], float)


def independent_runs(
    cells: Sequence[StudyCellResult], rows: Sequence[Row], within: bool = False
) -> Array:
    """A number for each row's run. The seeds of a given model share its weights, so they are one.

    What happens `within` the seeds of a sole model can still be tested, for that model alone.
    """
    built = {one.cell.model for one in cells if one.cell.design == "original" and one.model}
    apart = within and len({row.model for row in rows}) == 1
    names = [f"{row.seed if apart or row.model in built else ''} {row.model}" for row in rows]
    return np.unique(names, return_inverse=True)[1]


def analyse(cells: Sequence[StudyCellResult], method: Coefficient) -> tuple[Analysis, ...]:
    everything, analyses = rows_of(cells), []
    for question in QUESTIONS:
        if not (rows := question.among(everything)):
            continue
        runs, series = independent_runs(cells, rows, bool(question.series)), None
        if question.series:
            series = np.array([f"{row.seed} {question.series(row)}" for row in rows])
        found = [
            correlate((x, y), column(rows, x), column(rows, y), runs, method, series)
            for x, y in question.pairs()
        ]
        analyses.append(
            Analysis(
                name=question.name,
                question=question.text,
                pooling="within" if question.series else "across",
                correlations=holm(found),
            )
        )
    return tuple(analyses)
