"""The second part of `compare`: the methods test the original model and a hardened one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, amount
from robot.base.records import Array
from robot.data.archives import load_arrays
from robot.data.dataset import Split
from robot.experiments import grid, plan, summary
from robot.experiments.testing import TestingRunner
from robot.methods.subject import bound
from robot.models.neurons import neurons_of
from robot.report import comparison as tables
from robot.results import Cell
from robot.results.events import Notice
from robot.results.testing import Tested, Testing, TestingCellResult
from robot.runs import rundir
from robot.settings.schema import Config
from robot.workers import Workers
from robot.workflows.compare_cells import STATE
from robot.workflows.job import Job

_FOLDER = "testing"


def reference_cell(config: Config, run: rundir.RunFolder) -> Cell | None:
    """Once a cell's model has been kept for testing, it stays the one, whatever the grid gains."""
    kept = (cell for cell in plan.cells(config) if _state_of(cell, run).exists())
    return next(kept, plan.reference_cell(config)) if config.compare.testing.share else None


def _state_of(cell: Cell, run: rundir.RunFolder) -> Path:
    return run / rundir.CELLS / grid.cell_name(cell) / STATE


def run_testing(
    job: Job,
    config: Config,
    run: rundir.RunFolder,
    methods: Mapping[str, Mapping[str, Any]],
    original: Sequence[Array],
    images: Split,
    workers: Workers | None,
) -> Testing:
    """Runs the cells that are missing. The classifier holds the `original` state afterwards."""
    job.classifier.set_state(original)
    reference, options = reference_cell(config, run), config.compare.testing
    assert reference
    weights: dict[Tested, Sequence[Array]] = {"original": original}
    made_by = None
    if (state := _state_of(reference, run)).exists():
        weights["hardened"], made_by = list(load_arrays(state)[1].values()), state.parent.name
    else:
        job.warn(f"Testing leaves out the hardened model, since {reference.name} has left none.")
    selectors = {name: one for name, one in methods["selectors"].items() if _suits(job, name, one)}
    cells, folder = plan.testing_cells(config, made_by, list(selectors)), run / _FOLDER
    done = {c: found for c in cells if (found := grid.finished(folder, c, TestingCellResult))}
    runner = TestingRunner(
        job.subject(), config, images.sample(options.samples), methods["generators"], selectors,
        weights, options.criteria if _has_neurons(job) else (), job.emit,
    )  # fmt: skip
    if missing := [cell for cell in cells if cell not in done]:
        job.emit(Notice(f"Testing: {amount(len(missing), 'short cell')}.", is_warning=False))
    for result in grid.Grid(folder, runner, TestingCellResult, workers).results(
        missing, lambda cell: cell.name if cell.role == "generator" else (cell.model, cell.seed)
    ):
        done[result.cell] = result
        if result.error:
            job.emit(Notice(tables.testing_line(result)))
    results = tuple(done[cell] for cell in cells)
    return Testing(
        **plan.testing_budget(config)._asdict(),
        hardened_by=f"{reference.name}, seed {reference.seed}" if made_by else None,
        rows=tuple(summary.testing_rows(results)),
        cells=results,
    )


def _has_neurons(job: Job) -> bool:
    try:
        neurons_of(job.classifier, job.scored.images(slice(1)))
    except RobotError as error:
        job.warn(f"Testing leaves out coverage. {error}")
        return False
    return True


def _suits(job: Job, name: str, selector: Any) -> bool:
    try:
        bound(selector, job.subject())
    except RobotError as error:
        job.warn(f"Testing leaves out the selector {name}. {error}")
        return False
    return True
