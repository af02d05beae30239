"""One cell of a comparison, with its files. A worker gets a copy of this."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot.classifier.saving import ModelWriter
from robot.config.schema import Config
from robot.experiments.cells import CellRunner
from robot.experiments.scoring import CellScorer
from robot.hardening.retraining import Retrainer
from robot.results import Cell, CellResult
from robot.workflows.job import Job


@dataclass
class ComparisonRunner:
    job: Job
    writer: ModelWriter
    config: Config
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    rate: float
    scorer: CellScorer
    retrainer: Retrainer | None
    """One that is compiled already, which cannot leave its process."""
    _cells: CellRunner | None = None

    def __call__(self, cell: Cell, own: Path) -> CellResult:
        job = self.job
        if not self._cells:
            subject = job.subject()
            retrainer = self.retrainer or Retrainer(
                job.classifier, subject.train, self.config, job.emit
            )
            self._cells = CellRunner(
                subject, self.config, self.generators, self.selectors, retrainer, self.rate,
                self.scorer, job.emit,
            )  # fmt: skip
        result, model = self._cells.run(cell), self.writer.write(own, "model")["model"]
        notes = tuple(job.classifier.notes)
        return result.but(model=Path(*model.parts[-3:]).as_posix(), notes=notes)
