"""The second part of `compare`: the methods test the original model and a hardened one."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, amount
from robot.base.records import Array
from robot.data.archives import load_arrays
from robot.data.dataset import Split
from robot.experiments import grid, summary
from robot.experiments.cell_files import STATE
from robot.experiments.plan import Plan
from robot.experiments.testing import TestingRunner
from robot.methods.subject import bound
from robot.metrics.criteria import CoverageOptions
from robot.models.neurons import neurons_of
from robot.results import Cell
from robot.results.events import Notice
from robot.results.testing import Tested, Testing, TestingCellResult
from robot.runs import rundir
from robot.subject.subject import Subject
from robot.workers import Workers

_FOLDER = "testing"


def reference_cell(plan: Plan, run: rundir.RunFolder) -> Cell | None:
    """Once a cell's model has been kept for testing, it stays the one, whatever the grid gains."""
    kept = (cell for cell in plan.cells() if _state_of(cell, run).exists())
    return next(kept, plan.reference_cell()) if plan.grid.testing.share else None


def _state_of(cell: Cell, run: rundir.RunFolder) -> Path:
    return run / rundir.CELLS / grid.cell_name(cell) / STATE


def run_testing(
    subject: Subject,
    plan: Plan,
    coverage: CoverageOptions,
    run: rundir.RunFolder,
    methods: Mapping[str, Mapping[str, Any]],
    original: Sequence[Array],
    images: Split,
    workers: Workers | None,
    on_failure: Callable[[TestingCellResult], None],
) -> Testing:
    """Runs the cells that are missing. The classifier holds the `original` state afterwards."""
    subject.classifier.set_state(original)
    reference, options = reference_cell(plan, run), plan.grid.testing
    assert reference
    weights: dict[Tested, Sequence[Array]] = {"original": original}
    made_by = None
    if (state := _state_of(reference, run)).exists():
        weights["hardened"], made_by = list(load_arrays(state)[1].values()), state.parent.name
    else:
        subject.briefing.warn(
            f"Testing leaves out the hardened model, since {reference.name} has left none."
        )
    selectors = {
        name: one for name, one in methods["selectors"].items() if _suits(subject, name, one)
    }
    cells, folder = plan.testing_cells(made_by, list(selectors)), run / _FOLDER
    done = {c: found for c in cells if (found := grid.finished(folder, c, TestingCellResult))}
    runner = TestingRunner(
        subject.under_test, plan.recipe, coverage, images.sample(options.samples),
        methods["generators"], selectors, weights,
        options.criteria if _has_neurons(subject) else (), subject.emit,
    )  # fmt: skip
    if missing := [cell for cell in cells if cell not in done]:
        subject.emit(Notice(f"Testing: {amount(len(missing), 'short cell')}.", is_warning=False))
    for result in grid.Grid(folder, runner, TestingCellResult, workers).results(
        missing, lambda cell: cell.name if cell.role == "generator" else (cell.model, cell.seed)
    ):
        done[result.cell] = result
        if result.error:
            on_failure(result)
    results = tuple(done[cell] for cell in cells)
    return Testing(
        **plan.testing_budget()._asdict(),
        hardened_by=f"{reference.name}, seed {reference.seed}" if made_by else None,
        rows=tuple(summary.testing_rows(results)),
        cells=results,
    )


def _has_neurons(subject: Subject) -> bool:
    try:
        neurons_of(subject.classifier, subject.scored.images(slice(1)))
    except RobotError as error:
        subject.briefing.warn(f"Testing leaves out coverage. {error}")
        return False
    return True


def _suits(subject: Subject, name: str, selector: Any) -> bool:
    try:
        bound(selector, subject.under_test)
    except RobotError as error:
        subject.briefing.warn(f"Testing leaves out the selector {name}. {error}")
        return False
    return True
