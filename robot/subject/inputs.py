"""The model and the data as the user handed them over, and how each is read."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

from robot.base.errors import RobotError, blame, missing
from robot.data import named
from robot.data.dataset import Dataset, Request
from robot.data.loading import load_dataset
from robot.models import hub
from robot.models.inputs import InputShape
from robot.models.loading import check_model_source, load_model
from robot.models.model import Model
from robot.models.notes import read_notes
from robot.models.speed import Speed
from robot.results.events import Advanced, Listener, Stage, ignore
from robot.subject.settings import DataSettings, ModelSettings

ENOUGH_TO_JUDGE = 50
"""Fewer images than this say little about how a model should be fed."""
_OPENING_SHARE = 0.025


class SeedSuite(NamedTuple):
    """A suite whose seeds stand in for the data. It knows how the model that made it was fed."""

    weights_sha256: str | None
    convention: Mapping[str, Any] | None


@dataclass(frozen=True)
class Inputs:
    """In `model` and `data`, an object from Python stands in the place of a path or a name."""

    model: ModelSettings
    data: DataSettings
    seconds: float
    """The time that the whole command plans to take."""
    emit: Listener = ignore
    trusted: bool = False
    """Whether a model's file may run code."""
    warnings: Sequence[str] = ()
    """What is wrong with the settings, and belongs in the briefing."""
    seed_suite: SeedSuite | None = None

    def with_model(self, **changes: Any) -> Self:
        return replace(self, model=self.model.but(**changes))

    def check(self, with_model: bool = True, may_be_deployed: bool = False) -> None:
        """Refuse whatever can be refused in an instant, before the engine starts."""
        for source in (self.data.data, *self.data.given_apart.values()):
            if isinstance(source, str) and source not in named.NAMES and not os.path.exists(source):
                raise missing("data", source, named.NAMES)
        if with_model:
            check_model_source(self.model.model, self.model.weights, self.trusted, may_be_deployed)
            for peer in self.model.peer_models:
                check_model_source(peer, None, self.trusted)

    def affordable(self, speed: Speed, passes: int, usual: int) -> int:
        """Return the images for an opening check that takes so many `passes` for each."""
        return speed.affords(_OPENING_SHARE * self.seconds, passes, usual, 32)

    def read_model(self) -> Model:
        self.emit(Stage("loading the model"))
        model, size = self.model, self.data.image_size
        return load_model(model.model, model.weights, model.imports, self.trusted, size)

    def read_data(self, shape: InputShape, loaded: Model | None = None) -> Dataset:
        """Read the data in the shape that the model takes. A `Dataset` has been read already."""
        source: Any = self.data.data
        if isinstance(source, Dataset):
            return source
        # For a KerasHub preset, --image-size is the size of its preprocessor, and not of the data.
        size = None if shape.resizing and hub.is_preset(self.model.model) else self.data.image_size
        if size and shape.size and size != shape.size:
            raise RobotError("--image-size must be the model's own, {}x{}.".format(*shape.size))
        stated = dict(self.model) | dict(self.data) | shape._asdict()
        stated |= {"size": size or shape.size, "resize_arrays": size is not None}
        if self.seed_suite:  # A suite's labels are already the numbers of the model's outputs.
            stated["background"] = None
        elif loaded:
            notes = read_notes(self.model.model, self.model.weights)
            stated["remembered_classes"] = notes.class_order
            with blame("The model's labels cannot be read"):
                stated["label_lists"] = list(loaded.label_lists())
        known = {one.name: stated[one.name] for one in fields(Request) if one.name in stated}
        request = Request(**known, on_progress=_progress(self.emit))
        self.emit(Stage("reading the data"))
        return load_dataset(source, request, self.data.given_apart)


def _progress(emit: Listener) -> Callable[[str, int, int], None]:
    """Return a function that reports progress, and begins a stage when its name or size is new."""
    stage = None

    def advance(name: str, done: int, total: int) -> None:
        nonlocal stage
        if stage != (name, total):
            stage = name, total
            emit(Stage(name, total or None))
        emit(Advanced(done))

    return advance
