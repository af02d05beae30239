"""One cell of a study: train or load its model, and put a design to it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from robot.base.errors import RobotError
from robot.experiments.grid import cell_name
from robot.experiments.study import designs
from robot.experiments.study.bench import StudiedModel
from robot.experiments.study.plan import StudyPlan
from robot.hardening.clean_training import train_new_model
from robot.models.accuracy import NearChanceError
from robot.models.saving import ModelWriter
from robot.results.events import Advanced, Event, Passes, Stage
from robot.results.study import StudyCell, StudyCellResult
from robot.subject.inputs import Inputs
from robot.subject.opening import open_subject
from robot.subject.settings import OF_A_TRAINED_MODEL
from robot.subject.split_choice import Use
from robot.subject.subject import Subject

USUAL_SAMPLES = 1000


class Ready(NamedTuple):
    subject: Subject
    writer: ModelWriter | None
    """A model that no design retrains has no writer."""

    @classmethod
    def of(cls, inputs: Inputs, plan: StudyPlan, model: str) -> Self:
        subject, study = open_subject(inputs, plan.recipe, Use("validation")), plan.study
        retrains = any(study.applies(one, model) for one in study.designs if one != "criteria")
        return cls(subject, subject.ready_to_retrain(inputs.model.unfreeze) if retrains else None)


@dataclass
class StudyRunner:
    """It holds one run at a time, for as long as the cells are about it. A worker gets a copy."""

    plan: StudyPlan
    inputs: Inputs
    given_models: Mapping[str, Ready]
    generators: Mapping[str, Any]
    selector: Any
    titles: Mapping[StudyCell, str]
    _held: dict[tuple[str, int], tuple[Ready, StudiedModel]] = field(default_factory=dict)
    _title: str = ""

    def __call__(self, cell: StudyCell, own: Path) -> StudyCellResult:
        began, self._title, model = time.perf_counter(), self.titles[cell], None
        for_new_models = self.inputs.model.without(*OF_A_TRAINED_MODEL, "imports")
        trained = own.with_name(cell_name(cell.original())) / "model.keras"
        inputs = replace(self.inputs, model=for_new_models.but(model=trained), emit=self._emit)
        if recipe := self.plan.recipe_of(cell.model):
            if cell.design == "original":
                (model := trained).unlink(missing_ok=True)
                train_new_model(inputs, recipe, cell.seed, trained)
            elif not trained.exists():
                raise RobotError("Its original model could not be trained.")
        for _, bench in self._held.values():
            bench.reset()
        if cell.run not in self._held:
            self._held.clear()
            self._held[cell.run] = self._open(cell, inputs)
        (subject, writer), bench = self._held[cell.run]
        bench.notes.clear()
        observations = tuple(designs.observe(bench, cell))
        if writer and observations and cell.design == "hardening":
            model = writer.write(own, "model")["model"]
        return StudyCellResult(
            cell=cell,
            observations=observations,
            notes=tuple(dict.fromkeys([*bench.notes, *subject.classifier.notes])),
            seconds=round(time.perf_counter() - began, 1),
            model=model and Path(*model.parts[-3:]).as_posix(),
        )

    def _open(self, cell: StudyCell, inputs: Inputs) -> tuple[Ready, StudiedModel]:
        plan = replace(self.plan, recipe=self.plan.recipe.but(seed=cell.seed))
        try:
            ready = self.given_models.get(cell.model) or Ready.of(inputs, plan, cell.model)
        except NearChanceError:
            raise RobotError(
                f"{cell.model} is near chance after training. Start a new study with more "
                "train.epochs, another train.learning_rate or a greater width."
            ) from None
        subject, data = ready.subject, inputs.data
        held_out = subject.splits[data.split or "test"].sample(data.samples or USUAL_SAMPLES)
        evaluator = replace(plan.recipe.evaluator(subject), emit=self._emit)
        return ready, StudiedModel(
            subject.under_test, held_out, subject.scored, evaluator, plan, self.generators,
            self.selector, self._emit,
        )  # fmt: skip

    def _emit(self, event: Event) -> None:
        """Pass on progress only. A line for every round and epoch would bury those of the cells."""
        if isinstance(event, Stage):
            self.inputs.emit(replace(event, name=f"{self._title}: {event.name}"))
        elif isinstance(event, Advanced | Passes):
            self.inputs.emit(event)
