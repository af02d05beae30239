"""The grid runner, on cells that need no model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from robot import RobotError
from robot.experiments.grid import Experiment, Grid, cell_name, outcome_of
from robot.results.events import Notice, ignore
from robot.results.study import StudyCell, StudyCellResult
from robot.workers import Workers

ORIGINAL = StudyCell(design="original", model="m", seed=0)
CELLS = [ORIGINAL.but(design="growth"), ORIGINAL, ORIGINAL.but(design="contest")]


class Copying(Experiment):
    """An original writes a file, and each other cell reports what it finds there."""

    result_type = StudyCellResult

    def __init__(self, failing=None):
        self.failing, self.ran = failing, []

    def builds_on(self, cell):
        return [] if cell == ORIGINAL else [ORIGINAL]

    def run(self, cell, own):
        self.ran.append(cell.design)
        if cell.design == self.failing:
            raise ValueError("no")
        if cell == ORIGINAL:
            own.mkdir(parents=True)
            (own / "file").write_text("text")
        text = (own.with_name(cell_name(ORIGINAL)) / "file").read_text()
        return StudyCellResult(cell=cell, notes=[text])


def complete(experiment, workers=None):
    events, logged = [], []
    grid = Grid(experiment, Path("run"), workers, events.append)
    results = grid.complete(CELLS, lambda result: result.cell.design, logged.append)
    assert sorted(logged, key=lambda result: CELLS.index(result.cell)) == list(results)
    return results, [(one.text, one.is_warning) for one in events if isinstance(one, Notice)]


def test_a_failed_cell_stops_no_other_and_is_the_only_one_to_run_again():
    results, lines = complete(Copying(failing="growth"))
    assert [result.error for result in results] == ["ValueError: no", None, None]
    assert lines == [
        ("Cell 1/3  original", False),
        ("Cell 2/3  growth", True),
        ("Cell 3/3  contest", False),
    ]
    assert outcome_of(results, ["Rest."], "resume") == {
        "status": "incomplete",
        "advice": ("Rest.", "1 of 3 cells failed. To run them again: resume"),
    }
    [traceback] = Path("run/cells").glob("*/traceback.txt")

    results, lines = complete(again := Copying())
    assert (again.ran, traceback.exists()) == (["growth"], False)
    assert lines == [("Resuming after 2 finished cells.", False), ("Cell 3/3  growth", False)]
    assert outcome_of(results, [], "resume") == {"status": "done", "advice": ()}


def test_a_quiet_experiment_announces_only_its_failures():
    experiment = Copying(failing="contest")
    experiment.is_quiet = True
    assert complete(experiment)[1] == [("Cell 3/3  contest", True)]


def test_files_travel_from_a_worker_and_to_the_cells_that_build_on_them():
    with ThreadPoolExecutor(1) as executor:
        results, _ = complete(Copying(), Workers(executor, ignore))
    assert [result.notes for result in results] == [("text",)] * 3
    assert Path("run/cells", cell_name(ORIGINAL), "file").exists()


def test_a_damaged_result_is_named():
    complete(Copying())
    Path("run/cells", cell_name(ORIGINAL), "result.json").write_text("{")
    with pytest.raises(RobotError, match="is damaged"):
        complete(Copying())


def test_a_folder_keeps_the_name_that_stored_runs_gave_it():
    assert cell_name(ORIGINAL) == "m_original_seed0_2f4738"
    assert cell_name(ORIGINAL.but(model="../\udcff.keras")).startswith("-keras_original_seed0_")
