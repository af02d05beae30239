"""What the user handed over, read and checked: the start of every job."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from robot import engine
from robot.base import usercode
from robot.base.errors import RobotError, blame, list_names, missing
from robot.base.guesses import Doubt
from robot.data import named
from robot.data.dataset import Dataset, Request, Split, SplitName
from robot.data.loading import load_dataset
from robot.engine.keras_internals import is_from_applications
from robot.hardening.pacing import planned_seconds
from robot.models import fitting, hub
from robot.models.faithfulness import check_against_predict
from robot.models.inputs import InputConvention
from robot.models.loading import (
    LoadedModel,
    check_model_source,
    fingerprint,
    load_model,
    load_weights,
)
from robot.models.notes import read_notes
from robot.models.shapes import InputShape
from robot.models.speed import Speed, speed_of
from robot.results.events import Advanced, Listener, Passes, Stage
from robot.runs.suitefile import Origin
from robot.settings.named_code import modules_in
from robot.settings.schema import CONVENTION, IN_MEMORY, Config
from robot.workers import Placement

OF_A_TRAINED_MODEL = ("weights", *CONVENTION)
ENOUGH_TO_JUDGE = 50
"""Fewer images than this say little about how a model should be fed."""
_CONVENTIONS = 9
"""The most that a trial tries."""
_OPENING_SHARE = 0.025


@dataclass(frozen=True)
class Inputs:
    config: Config
    emit: Listener
    objects: Mapping[str, Any] = field(default_factory=dict)
    """What Python passed in place of a path or a name, by the setting that it stands for."""
    trust_model: bool = False
    seed_suite: Origin | None = None
    """The suite whose seeds stand in for the data."""

    placement: Placement = field(default_factory=Placement)
    started: float = field(default_factory=lambda: time.perf_counter())
    """When the command did."""

    def __post_init__(self) -> None:
        engine.prefer(self.config.backend, self.config.accelerate)

    @property
    def needs_trust(self) -> bool:
        """Whether its stored settings will work only with `--trust-model`."""
        return self.trust_model or bool(modules_in(self.config.model_dump()))

    def unless_stated(self, notes: Sequence[str]) -> list[str]:
        """An order that the user has stated is no guess, though another may do better."""
        config = self.config
        channels = config.channel_order or config.baseline_channel_order
        stated = {"the class order": config.classes, "the channel order": channels}
        return [str(one) if stated.get(getattr(one, "about", "")) else one for one in notes]

    def source(self, key: str) -> Any:
        value = getattr(self.config, key)
        if value == IN_MEMORY and key not in self.objects:
            raise RobotError(f"The {key} was a Python object. Pass it again, from Python.")
        source = self.objects.get(key, value)
        is_former = self.config.former_mnist_best and isinstance(source, str)
        return "mnist-strided" if is_former and source == "mnist-best" else source

    def check_sources(self, with_model: bool = True, may_be_deployed: bool = False) -> None:
        """Whatever can be refused in an instant is, before the engine starts."""
        for key in ("data", "validation_data", "test_data"):
            source = self.source(key)
            if isinstance(source, str) and source not in named.NAMES and not os.path.exists(source):
                raise missing("data", source, named.NAMES)
        if with_model:
            model, weights = self.source("model"), self.config.weights
            check_model_source(model, weights, self.trust_model, may_be_deployed)
            for peer in self.peer_sources():
                check_model_source(peer, None, self.trust_model)

    def peer_sources(self) -> Sequence[Any]:
        peers: Sequence[Any] = self.objects.get("peer_models", self.config.peer_models)
        if "peer_models" not in self.objects and IN_MEMORY in peers:
            raise RobotError("The peer models were Python objects. Pass them again, from Python.")
        return peers

    def read_model(self) -> LoadedModel:
        self.emit(Stage("loading the model"))
        config = self.config
        options = config.weights, config.imports, self.trust_model, config.image_size
        return load_model(self.source("model"), *options)

    @property
    def data_size(self) -> tuple[int, int] | None:
        """For a preset, `--image-size` is that of its preprocessor, and not of the data."""
        is_preset = hub.is_preset(self.config.model)
        return None if is_preset else self.config.image_size

    def read_data(self, shape: InputShape) -> Dataset:
        config = self.config
        if isinstance(dataset := self.source("data"), Dataset):
            return dataset
        size = self.data_size if shape.resizing else config.image_size
        if size and shape.size and size != shape.size:
            raise RobotError("--image-size must be the model's own, {}x{}.".format(*shape.size))
        stage = None

        def advance(name: str, done: int, total: int) -> None:
            nonlocal stage
            if stage != (name, total):
                stage = name, total
                self.emit(Stage(name, total or None))
            self.emit(Advanced(done))

        def on_download(name: str, received: int, size: int) -> None:
            advance(f"downloading {name}", received, size)

        request = Request(
            size=size or shape.size,
            channels=shape.channels,
            flat=shape.flat,
            outputs=shape.outputs,
            resize_arrays=size is not None,
            resizing=shape.resizing,
            value_range=config.data_range,
            model_range=config.input_range,
            mean=config.mean,
            std=config.std,
            classes=config.classes,
            label_column=config.label_column,
            encoding=config.encoding,
            transparency=config.transparency,
            upright=config.upright,
            on_decoded=partial(advance, "decoding images"),
        )
        names: tuple[SplitName, ...] = ("validation", "test")
        sources = {name: self.source(f"{name}_data") for name in names}
        held_out = {name: source for name, source in sources.items() if source is not None}
        self.emit(Stage("reading the data"))
        return load_dataset(self.source("data"), request, held_out, on_download)

    def fit(
        self, loaded: LoadedModel, shape: InputShape, dataset: Dataset, sample: Split
    ) -> tuple[fitting.Fitted, str]:
        """The adapter for this model and data, and where its input range came from."""
        self.emit(Stage("trying the model on the data"))
        convention, origin = self._convention(loaded, shape)
        images, model = sample.images(), loaded.model
        if not model.built:
            fitting.fit_head(model, convention, images)
            if self.config.weights:
                load_weights(model, Path(self.config.weights))
        fitted = fitting.fit_head(model, convention, images)
        _check_classes(dataset, fitted, hub.is_preset(self.source("model")), loaded)
        speed = speed_of(fitted.classifier, images)
        if not origin and self.seed_suite and len(sample) < ENOUGH_TO_JUDGE:
            raise RobotError(
                "The suite has too few seeds to find this model's input range from. Pass "
                "--input-range LOW HIGH, or --data."
            )
        if not origin:
            freedoms = self.config.guess_standardisation, not self.config.channel_order
            count = self.affordable(speed, _CONVENTIONS, len(images))
            self.emit(Stage("finding the model's input range", _CONVENTIONS * count, True))
            fitted.classifier.runner.on_batch = lambda done: self.emit(Passes(done))
            fitted = fitting.fit_convention(
                fitted, images[:count], sample.labels[:count], *freedoms
            )
            is_stated = convention.mean or convention.std or convention.preprocess
            origin = "its range found by clean loss" if is_stated else "found by clean loss"
        if hub.preprocessor_of(model) is not None and (convention.std or convention.preprocess):
            fitted.notes.append("The model's own preprocessor runs after the one that you stated.")
        if not loaded.deployed:
            check_against_predict(fitted.classifier, images)
        return replace(fitted, speed=speed), origin

    def affordable(self, speed: Speed, passes: int, usual: int) -> int:
        """Images for one of the opening checks, which takes so many `passes` for each."""
        seconds = _OPENING_SHARE * planned_seconds(self.config.max_minutes)
        return speed.affords(seconds, passes, usual, 32)

    def _convention(self, loaded: LoadedModel, shape: InputShape) -> tuple[InputConvention, str]:
        config, preprocess = self.config, self.source("preprocess")
        if isinstance(preprocess, str):
            preprocess = usercode.import_object(preprocess)
        stated = config.input_range or config.mean or config.std or preprocess
        notes = read_notes(self.source("model"), config.weights)
        if notes.preprocess and not stated:
            raise RobotError(
                f"The model was trained with --preprocess ({notes.preprocess}), which its file "
                "cannot hold. Pass that flag again, with any --input-range, --mean and --std."
            )
        stored = None if stated else notes.convention
        origin = "stored in the model" if stored else "as stated" if config.input_range else ""
        seed_suite = None if stated or stored else self.seed_suite
        if (
            seed_suite
            and seed_suite.convention
            and seed_suite.weights_sha256 == fingerprint(loaded.model)
        ):
            with blame(f"{config.suite} is damaged"):
                stored, origin = (
                    InputConvention.from_stored(seed_suite.convention),
                    "stored in the suite",
                )
        low, high = config.input_range or (0, 1)
        if not origin and not stated and loaded.deployed and loaded.deployed.input_range:
            (low, high), origin = loaded.deployed.input_range, "as its integer input spans"
        if not origin and not (config.mean or config.std):
            is_8_bit = (
                is_from_applications(preprocess)
                if preprocess
                else hub.takes_8_bit_range(loaded.model)
            )
            (low, high), origin = (
                ((0, 255), "as its preprocessing takes") if is_8_bit else ((0, 1), "")
            )
        given = InputConvention(
            low=low, high=high, mean=config.mean, std=config.std, preprocess=preprocess
        )
        convention = replace(stored or given, layout=shape.layout)
        if config.channel_order:
            convention = replace(convention, bgr=config.channel_order == "bgr")
        return convention, origin


def _check_classes(
    dataset: Dataset, fitted: fitting.Fitted, is_preset: bool, loaded: LoadedModel
) -> None:
    names, outputs = dataset.class_names, fitted.classes
    if is_preset and (not loaded.has_head or (dataset.named_classes and len(names) != outputs)):
        raise RobotError(
            f"{loaded.name} has no head for these {len(names)} classes. robot harden fits one; "
            "with --max-rounds 0 it does only that, and saves it as original.keras."
        )
    doubts = " ".join(note for note in dataset.notes if isinstance(note, Doubt))
    highest = max(int(split.labels.max()) for split in dataset.given.values())
    if fitted.classifier.head == "one logit" and highest > 1:
        raise RobotError(
            f"The model has one linear output, but the data has {highest + 1} classes. "
            "Regression models are not supported."
        )
    if dataset.named_classes and len(names) != outputs:
        raise RobotError(
            f"The data has {len(names)} classes ({list_names(names)}), but the model has "
            f"{outputs}. Remove stray classes, or list all of the model's, in its order, with "
            f"--classes. {doubts}".strip()
        )
    if highest >= outputs:
        raise RobotError(
            f"{dataset.largest_label}: the label {highest} is out of range for a model with "
            f"{outputs} classes, 0 to {outputs - 1}. To map other numbers, list them in the "
            "model's order with --classes."
        )


def describe_device(mixed_precision: bool | None) -> str:
    return engine.describe() + ", retraining in bfloat16" * bool(mixed_precision)
