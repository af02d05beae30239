"""The cells of a study. Each trains or loads its model, and puts one design to it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError
from robot.base.guesses import concerning
from robot.data.splits import lacking_classes, three_splits
from robot.experiments.grid import Experiment, cell_name, from_run_folder
from robot.experiments.study import designs
from robot.experiments.study.bench import StudyBench
from robot.experiments.study.plan import StudyPlan
from robot.hardening.clean_training import train_new_model
from robot.models.accuracy import NearChanceError
from robot.models.inputs import InputShape, input_shape
from robot.results.events import Advanced, Event, Passes, Stage
from robot.results.study import StudyCell, StudyCellResult
from robot.subject.briefing import Briefing
from robot.subject.inputs import Inputs
from robot.subject.opening import open_subject
from robot.subject.settings import OF_A_TRAINED_MODEL
from robot.subject.split_choice import Use

USUAL_SAMPLES = 1000


@dataclass
class Observing(Experiment[StudyCell, StudyCellResult]):
    """It holds the bench of one run, which is a model under a seed, until the cells move on."""

    plan: StudyPlan
    inputs: Inputs
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    titles: Mapping[StudyCell, str]

    result_type = StudyCellResult

    def __post_init__(self) -> None:
        self._given: dict[str, StudyBench] = {}
        self._held: dict[tuple[str, int], StudyBench] = {}
        self._title = ""

    def prepare(self, sources: Mapping[str, Any], briefing: Briefing) -> dict[str, str]:
        """Read the data once, and try each trained model on it. Return the hashes of them all."""
        inputs = self.inputs
        if sources:
            first = inputs.with_model(model=next(iter(sources.values())))
            loaded = first.read_model()
            dataset = first.read_data(input_shape(loaded.model), loaded)
        else:
            dataset = inputs.read_data(InputShape())
        splits, classes = three_splits(dataset), dataset.class_names
        splits.require("train", "validation", "test")
        splits.parts["train"] = splits["train"].sample(self.plan.study.train_samples)
        # The first note on a single split warns that a given model may have trained on it.
        notes = splits.notes[1:] if len(dataset.given) == 1 and not sources else splits.notes
        briefing.warn(*dataset.notes, *notes, *lacking_classes(splits.parts, classes))
        briefing.add_data(inputs.data.data, dataset, splits, inputs.data.split or "test", classes)
        dataset = replace(dataset, given=dict(splits.parts.items()), notes=[])
        dataset = replace(dataset, sources=dict(splits.sources.items()))
        data = inputs.data.but(data=dataset, validation_data=None, test_data=None)
        inputs, hashes = replace(inputs, data=data), {"data": dataset.fingerprint()}
        for name, source in sources.items():
            self._title = name
            try:
                bench = self._given[name] = self._open(name, inputs.with_model(model=source))
            except RobotError as error:
                raise RobotError(str(error) if name in str(error) else f"{name}: {error}") from None
            hashes[f"model {name}"] = bench.subject.weights_sha256
            briefing.warn(*(concerning(name, one) for one in bench.subject.briefing.warnings))
        self.inputs = replace(inputs, model=inputs.model.without(*OF_A_TRAINED_MODEL, "imports"))
        return hashes

    def builds_on(self, cell: StudyCell) -> Sequence[StudyCell]:
        return () if cell.design == "original" else (cell.original(),)

    def run(self, cell: StudyCell, own: Path) -> StudyCellResult:
        began, self._title, kept = time.perf_counter(), self.titles[cell], None
        trained = own.with_name(cell_name(cell.original())) / "model.keras"
        if cell.design == "original" and (recipe := self.plan.recipe_of(cell.model)):
            (kept := trained).unlink(missing_ok=True)
            train_new_model(replace(self.inputs, emit=self._emit), recipe, cell.seed, trained)
        for bench in self._held.values():
            bench.reset()
        if cell.run not in self._held:
            self._held.clear()
            bench = self._given.get(cell.model) or self._open_trained(cell.model, trained)
            self._held[cell.run] = replace(bench, recipe=bench.recipe.but(seed=cell.seed))
        bench = self._held[cell.run]
        bench.notes.clear()
        observations = tuple(designs.observe(bench, cell))
        if bench.writer and observations and cell.design == "hardening":
            kept = bench.writer.write(own, "model")["model"]
        return StudyCellResult(
            cell=cell,
            observations=observations,
            notes=tuple(dict.fromkeys([*bench.notes, *bench.classifier.notes])),
            seconds=round(time.perf_counter() - began, 1),
            model=kept and from_run_folder(kept),
        )

    def _open_trained(self, name: str, path: Path) -> StudyBench:
        if not path.exists():
            raise RobotError("Its original model could not be trained.")
        try:
            return self._open(name, self.inputs.with_model(model=path))
        except NearChanceError:
            raise RobotError(
                f"{name} is near chance after training. Start a new study with more "
                "train.epochs, another train.learning_rate or a greater width."
            ) from None

    def _open(self, name: str, inputs: Inputs) -> StudyBench:
        plan, writer = self.plan, None
        subject = open_subject(replace(inputs, emit=self._emit), plan.recipe, Use("validation"))
        if set(plan.study.designs_for(name)) - {"criteria"}:  # That design retrains nothing.
            writer = subject.ready_to_retrain(inputs.model.unfreeze)
        methods = self.generators, self.selectors
        images = inputs.data.split or "test", inputs.data.samples or USUAL_SAMPLES
        return StudyBench(subject, plan.recipe, *methods, *images, plan, writer)

    def _emit(self, event: Event) -> None:
        """Pass on progress only. A line for every round and epoch would bury those of the cells."""
        if isinstance(event, Stage):
            self.inputs.emit(replace(event, name=f"{self._title}: {event.name}"))
        elif isinstance(event, Advanced | Passes):
            self.inputs.emit(event)
