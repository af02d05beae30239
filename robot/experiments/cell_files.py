"""One cell of a comparison, with its files. A worker gets a copy of this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robot.data.archives import save_arrays
from robot.experiments.cells import CellRunner
from robot.experiments.plan import Plan
from robot.experiments.scoring import CellScorer
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.models.saving import ModelWriter
from robot.results import Cell, CellResult
from robot.results.comparison import Point
from robot.subject.subject import Subject

STATE = "state.npz"
"""The classifier's state, kept for the one cell whose model the methods go on to test."""


@dataclass
class ComparisonRunner:
    subject: Subject
    writer: ModelWriter
    plan: Plan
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
        subject, recipe = self.subject, self.plan.recipe
        if not self._cells:
            retrainer = self.retrainer or Retrainer(
                subject.classifier, subject.train, recipe, subject.emit, self.set_up
            )
            self._cells = CellRunner(
                subject.under_test, self.plan, self.generators, self.selectors, retrainer,
                self.rate, self.scorer, subject.emit, self.on_point,
            )  # fmt: skip
        result, model = self._cells.run(cell), self.writer.write(own, "model")["model"]
        if cell == self.reference:
            state = subject.classifier.get_state()
            save_arrays(own / STATE, {}, {str(at): np.asarray(one) for at, one in enumerate(state)})
        notes = tuple(subject.classifier.notes)
        return result.but(model=Path(*model.parts[-3:]).as_posix(), notes=notes)
