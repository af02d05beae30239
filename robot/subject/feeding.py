"""Fit a loaded model to its data: find its classes and the way in which it must be fed."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robot.base import usercode
from robot.base.errors import MisfitError, RobotError, blame, list_names
from robot.base.guesses import Doubt
from robot.data.dataset import Dataset, Split
from robot.engine.keras_internals import is_from_applications
from robot.models import fitting, hub
from robot.models.adapter import Classifier
from robot.models.conventions import fit_convention
from robot.models.deployed import Deployed
from robot.models.faithfulness import check_against_predict
from robot.models.inputs import InputConvention, InputShape
from robot.models.loading import load_weights
from robot.models.model import Model, Trainable, fingerprint
from robot.models.notes import read_notes
from robot.models.speed import Speed, speed_of
from robot.results.events import Passes, Stage
from robot.subject.inputs import ENOUGH_TO_JUDGE, Inputs

_CONVENTIONS = 9
"""A trial tries at most so many ways to feed the model."""


class Fed(NamedTuple):
    """A model that is ready to classify the data's images."""

    loaded: Model
    fitted: fitting.Fitted
    range_origin: str
    """Where its input range came from, in a few words."""
    speed: Speed
    class_names: tuple[str, ...]

    @property
    def classifier(self) -> Classifier:
        return self.fitted.classifier

    def describe(self) -> str:
        name, head = self.loaded.name, self.classifier.head
        if isinstance(self.loaded, Deployed):
            return f"{name}: {self.loaded.describe()}, giving {head}"
        return f"{name}: {self.loaded.model.count_params():,} weights, output {head}"

    def describe_range(self) -> str:
        return f"range {self.classifier.inputs.describe()} ({self.range_origin})"

    def describe_input(self, images: Split) -> str:
        layout = self.classifier.inputs.layout
        shape = "x".join(map(str, images.shape))
        shape += "" if layout == "channels last" else f", {layout}"
        return f"{shape}, {self.describe_range()}{hub.describe_preprocessor(self.loaded.model)}"

    def warnings(self, inputs: Inputs) -> list[str]:
        """Return the warnings from the trial. One about an order that was stated is no `Doubt`."""
        stated = {
            "the class order": inputs.data.classes,
            "the channel order": inputs.model.channel_order,
        }
        notes = self.fitted.notes
        return [str(note) if stated.get(getattr(note, "about", "")) else note for note in notes]


def feed(inputs: Inputs, loaded: Model, shape: InputShape, dataset: Dataset, sample: Split) -> Fed:
    """Try the model on the `sample`, and search for its input range unless that is known."""
    inputs.emit(Stage("trying the model on the data"))
    settings, images, model = inputs.model, sample.images(), loaded.model
    file = loaded if isinstance(loaded, Deployed) else None
    port = file.input if file and file.input.dtype.kind != "f" else None
    convention, origin = _known_convention(inputs, loaded)
    declared = file.declared if file and not origin and convention == InputConvention() else None
    if declared and (not port or port.holds(*declared.extremes(sample.shape))):
        convention, origin = declared, "as its metadata declares"
    convention = replace(convention, layout=shape.layout)
    if settings.channel_order:
        convention = replace(convention, bgr=settings.channel_order == "bgr")
    elif file and file.declares_bgr:
        convention = replace(convention, bgr=True)
    if not model.built:
        fitting.fit_head(model, convention, images)
        if settings.weights:
            load_weights(model, Path(settings.weights))
    fitted = fitting.fit_head(model, convention, images)
    if port and origin and not port.holds(*(fed := convention.extremes(sample.shape))):
        raise RobotError(
            f"The model would be fed {fed[0]:.4g}..{fed[1]:.4g}, but its {port.dtype} input spans "
            f"{port.span[0]:.4g}..{port.span[1]:.4g}. Check --input-range, --mean and --std."
        )
    _check_classes(dataset, fitted, hub.is_preset(settings.model), loaded)
    speed = speed_of(fitted.classifier, images)
    if not origin:
        if inputs.seed_suite and len(sample) < ENOUGH_TO_JUDGE:
            raise RobotError(
                "The suite has too few seeds to find this model's input range from. Pass "
                "--input-range LOW HIGH, or --data."
            )
        freedoms = settings.guess_standardisation, not settings.channel_order, port
        count = inputs.affordable(speed, _CONVENTIONS, len(images))
        inputs.emit(Stage("finding the model's input range", _CONVENTIONS * count, True))
        fitted.classifier.runner.on_batch = lambda done: inputs.emit(Passes(done))
        fitted = fit_convention(fitted, images[:count], sample.labels[:count], *freedoms)
        is_stated = convention.mean or convention.std or convention.preprocess
        origin = "its range found by clean loss" if is_stated else "found by clean loss"
    if hub.preprocessor_of(model) is not None and (convention.std or convention.preprocess):
        fitted.notes.append("The model's own preprocessor runs after the one that you stated.")
    if isinstance(loaded, Trainable):
        check_against_predict(fitted.classifier, images)
    fitted.classifier.runner.on_batch = lambda done: inputs.emit(Passes(done))
    names = dataset.class_names[: fitted.classes]
    names += tuple(map(str, range(len(names), fitted.classes)))
    return Fed(loaded, fitted, origin, speed, names)


def _known_convention(inputs: Inputs, loaded: Model) -> tuple[InputConvention, str]:
    """Return the convention and its origin, which is empty if the range is still to be found."""
    settings, suite = inputs.model, inputs.seed_suite
    preprocess: Any = settings.preprocess
    if isinstance(preprocess, str):
        preprocess = usercode.import_object(preprocess)
    given = InputConvention(mean=settings.mean, std=settings.std, preprocess=preprocess)

    def within(low: float, high: float) -> InputConvention:
        return replace(given, low=low, high=high)

    if settings.input_range:
        return within(*settings.input_range), "as stated"
    if settings.mean or settings.std:
        return given, ""
    if preprocess:
        is_8_bit = is_from_applications(preprocess)
        return (within(0, 255), "as its preprocessing takes") if is_8_bit else (given, "")
    notes = read_notes(settings.model, settings.weights)
    if notes.preprocess:
        raise RobotError(
            f"The model was trained with --preprocess ({notes.preprocess}), which its file "
            "cannot hold. Pass that flag again, with any --input-range, --mean and --std."
        )
    if notes.convention:
        return notes.convention, "stored in the model"
    if suite and suite.convention and suite.weights_sha256 == fingerprint(loaded.model):
        with blame(f"{inputs.data.suite} is damaged"):
            return InputConvention.from_stored(suite.convention), "stored in the suite"
    if hub.takes_8_bit_range(loaded.model):
        return within(0, 255), "as its preprocessing takes"
    return given, ""


def _check_classes(
    dataset: Dataset, fitted: fitting.Fitted, is_preset: bool, loaded: Model
) -> None:
    names, outputs = dataset.class_names, fitted.classes
    are_other_classes = dataset.named_classes and len(names) != outputs
    if is_preset and (not loaded.has_head or are_other_classes):
        raise RobotError(
            f"{loaded.name} has no head for these {len(names)} classes. robot harden fits one; "
            "with --max-rounds 0 it does only that, and saves it as original.keras."
        )
    highest = max(int(split.labels.max()) for split in dataset.given.values())
    if fitted.classifier.head == "one logit" and highest > 1:
        raise RobotError(
            f"The model has one linear output, but the data has {highest + 1} classes. "
            "Regression models are not supported."
        )
    if are_other_classes:
        doubts = " ".join(note for note in dataset.notes if isinstance(note, Doubt))
        if len(names) + 1 == outputs:
            doubts += " If the other output is a background, pass --background first or last."
        raise RobotError(
            f"The data has {len(names)} classes ({list_names(names)}), but the model has "
            f"{outputs}. Remove stray classes, or list all of the model's, in its order, with "
            f"--classes. {doubts.strip()}".strip()
        )
    if highest >= outputs:
        raise MisfitError(
            f"{dataset.largest_label}: the label {highest} is out of range for a model with "
            f"{outputs} classes, 0 to {outputs - 1}. To map other numbers, list them in the "
            "model's order with --classes."
        )
