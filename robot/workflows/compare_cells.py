"""One cell of a comparison, with its files. A worker gets a copy of this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robot.data.archives import save_arrays
from robot.experiments.cells import CellRunner
from robot.experiments.scoring import CellScorer
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.models.saving import ModelWriter
from robot.results import Cell, CellResult
from robot.results.comparison import Point
from robot.settings.schema import Config
from robot.workflows.job import Job

STATE = "state.npz"
"""The classifier's state, kept for the one cell whose model the methods go on to test."""


@dataclass
class ComparisonRunner:
    job: Job
    writer: ModelWriter
    config: Config
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    set_up: SetUp
    rate: float
    reference: Cell | None
    """The cell whose model the methods go on to test."""
    scorer: CellScorer
    retrainer: Retrainer | None
    """One that is compiled already, which cannot leave its process."""
    on_point: Callable[[Cell, Point], None] | None
    _cells: CellRunner | None = None

    def __call__(self, cell: Cell, own: Path) -> CellResult:
        job = self.job
        if not self._cells:
            subject = job.subject()
            retrainer = self.retrainer or Retrainer(
                job.classifier, subject.train, self.config, job.emit, self.set_up
            )
            self._cells = CellRunner(
                subject, self.config, self.generators, self.selectors, retrainer, self.rate,
                self.scorer, job.emit, self.on_point,
            )  # fmt: skip
        result, model = self._cells.run(cell), self.writer.write(own, "model")["model"]
        if cell == self.reference:
            state = job.classifier.get_state()
            save_arrays(own / STATE, {}, {str(at): np.asarray(one) for at, one in enumerate(state)})
        notes = tuple(job.classifier.notes)
        return result.but(model=Path(*model.parts[-3:]).as_posix(), notes=notes)
