"""One cell of a study: train or load its model, and put a design to it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robot.config.schema import IN_MEMORY, Config
from robot.errors import RobotError
from robot.events import Advanced, Event, Passes, Stage
from robot.experiments.study import designs, plan
from robot.experiments.study.bench import Bench
from robot.reporting.study import describe_cell
from robot.results.study import StudyCell, StudyCellResult
from robot.workflows.inputs import OF_A_TRAINED_MODEL, Inputs
from robot.workflows.job import Job, prepare
from robot.workflows.train import train

TRAINED = "model.keras"
_USUAL_SAMPLES = 1000


def samples_of(config: Config) -> int:
    return config.samples or _USUAL_SAMPLES


def inputs_for(inputs: Inputs, model: str, trained: Path | None = None) -> Inputs:
    """As if `model` were the only one. An architecture is read from where it was `trained`."""
    config, objects = inputs.config, dict(inputs.objects)
    if plan.recipe_of(model, config):
        config = config.but(**{key: Config.model_fields[key].default for key in OF_A_TRAINED_MODEL})
        objects = {key: value for key, value in objects.items() if key != "preprocess"}
        objects["model"] = trained
    elif model in objects.get("models", {}):
        objects["model"] = objects["models"][model]
    return replace(
        inputs, config=config.but(model=IN_MEMORY if "model" in objects else model), objects=objects
    )


@dataclass
class StudyRunner:
    """Holds one model at a time, for as long as the cells are about it."""

    inputs: Inputs
    generators: Mapping[str, Any]
    selector: Any
    _held: dict[tuple[str, int], tuple[Job, Bench]] = field(default_factory=dict)
    _title: str = ""

    def __call__(self, cell: StudyCell, own: Path, original: Path) -> StudyCellResult:
        """`original` is the folder of the run's first cell."""
        began, config, model = time.perf_counter(), self.inputs.config, None
        self._title = describe_cell(cell, config.study.models)
        inputs = replace(self.inputs, config=config.but(seed=cell.seed), emit=self._emit)
        if recipe := plan.recipe_of(cell.model, config):
            if cell.design == "original":
                model = own / TRAINED
                model.unlink(missing_ok=True)
                train(replace(inputs, config=inputs.config.but(train=recipe)), model)
            elif not (original / TRAINED).exists():
                raise RobotError("Its original model could not be trained.")
        if cell.run not in self._held:
            self._held.clear()
            self._held[cell.run] = self._bench(inputs_for(inputs, cell.model, original / TRAINED))
        job, bench = self._held[cell.run]
        bench.reset()
        bench.notes.clear()
        retrains = cell.design not in ("original", "criteria")
        writer = job.ready_to_retrain(config.unfreeze) if retrains else None
        observations = tuple(designs.BY_NAME[cell.design](bench))
        if writer and observations and cell.design == "hardening":
            model = writer.write(own, "model")["model"]
        return StudyCellResult(
            cell=cell,
            observations=observations,
            notes=tuple(dict.fromkeys([*bench.notes, *job.classifier.notes])),
            seconds=round(time.perf_counter() - began, 1),
            model=model and Path(*model.parts[-3:]).as_posix(),
        )

    def _bench(self, inputs: Inputs) -> tuple[Job, Bench]:
        config, job = inputs.config, prepare(inputs, "validation", eps_is_default=False)
        held_out = job.splits[config.split or "test"].sample(samples_of(config))
        return job, Bench(
            job.subject(), held_out, job.scored, job.examiner, config, self.generators,
            self.selector, self._emit,
        )  # fmt: skip

    def _emit(self, event: Event) -> None:
        """Progress only. A line for every round and epoch would bury those of the cells."""
        if isinstance(event, Stage):
            self.inputs.emit(replace(event, name=f"{self._title}: {event.name}"))
        elif isinstance(event, Advanced | Passes):
            self.inputs.emit(event)
