"""One cell of a study: train or load its model, and put a design to it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from robot.base.errors import RobotError
from robot.experiments.grid import cell_name
from robot.experiments.study import designs, plan
from robot.experiments.study.bench import StudiedModel
from robot.models.accuracy import NearChanceError
from robot.models.saving import ModelWriter
from robot.report.study import describe_cell
from robot.results.events import Advanced, Event, Passes, Stage
from robot.results.study import StudyCell, StudyCellResult
from robot.settings.schema import IN_MEMORY, Config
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
        config = config.but(
            **{key: Config.model_fields[key].default for key in (*OF_A_TRAINED_MODEL, "imports")}
        )
        objects = {key: value for key, value in objects.items() if key != "preprocess"}
        objects["model"] = trained
    elif model in objects.get("models", {}):
        objects["model"] = objects["models"][model]
    return replace(
        inputs, config=config.but(model=IN_MEMORY if "model" in objects else model), objects=objects
    )


class Ready(NamedTuple):
    job: Job
    writer: ModelWriter | None
    """If any design retrains it."""

    @classmethod
    def of(cls, inputs: Inputs, model: str, trained: Path | None = None) -> Self:
        try:
            job = prepare(inputs_for(inputs, model, trained), "validation", False)
        except NearChanceError:
            if not trained:
                raise
            raise RobotError(
                f"{model} is near chance after training. Start a new study with more "
                "train.epochs, another train.learning_rate or a greater width."
            ) from None
        study = inputs.config.study
        retrains = any(study.applies(d, model) for d in study.designs if d != "criteria")
        return cls(job, job.ready_to_retrain(inputs.config.unfreeze) if retrains else None)


@dataclass
class StudyRunner:
    """Holds one run at a time, for as long as the cells are about it. A worker gets a copy."""

    own_models: dict[str, Ready]
    inputs: Inputs
    generators: Mapping[str, Any]
    selector: Any
    _held: dict[tuple[str, int], tuple[Ready, StudiedModel]] = field(default_factory=dict)
    _title: str = ""

    def __call__(self, cell: StudyCell, own: Path) -> StudyCellResult:
        began, config, model = time.perf_counter(), self.inputs.config, None
        self._title = describe_cell(cell, config.study.models)
        inputs = replace(self.inputs, config=config.but(seed=cell.seed), emit=self._emit)
        trained = own.with_name(cell_name(cell.original())) / TRAINED
        if cell.model not in self.own_models:
            if cell.design == "original":
                (model := trained).unlink(missing_ok=True)
                recipe = plan.recipe_of(cell.model, config)
                train(replace(inputs, config=inputs.config.but(train=recipe)), trained)
            elif not trained.exists():
                raise RobotError("Its original model could not be trained.")
        for _, bench in self._held.values():
            bench.reset()
        if cell.run not in self._held:
            self._held.clear()
            ready = self.own_models.get(cell.model) or Ready.of(inputs, cell.model, trained)
            self._held[cell.run] = ready, self._bench(ready.job, inputs.config)
        (job, writer), bench = self._held[cell.run]
        bench.notes.clear()
        observations = tuple(designs.observe(bench, cell))
        if writer and observations and cell.design == "hardening":
            model = writer.write(own, "model")["model"]
        return StudyCellResult(
            cell=cell,
            observations=observations,
            notes=tuple(dict.fromkeys([*bench.notes, *job.classifier.notes])),
            seconds=round(time.perf_counter() - began, 1),
            model=model and Path(*model.parts[-3:]).as_posix(),
        )

    def _bench(self, job: Job, config: Config) -> StudiedModel:
        held_out = job.splits[config.split or "test"].sample(samples_of(config))
        evaluator = replace(job.evaluator, seed=config.seed, emit=self._emit)
        return StudiedModel(
            job.subject(), held_out, job.scored, evaluator, config, self.generators,
            self.selector, self._emit,
        )  # fmt: skip

    def _emit(self, event: Event) -> None:
        """Progress only. A line for every round and epoch would bury those of the cells."""
        if isinstance(event, Stage):
            self.inputs.emit(replace(event, name=f"{self._title}: {event.name}"))
        elif isinstance(event, Advanced | Passes):
            self.inputs.emit(event)
