"""`Subject`: a model, its data and a threat, ready for work."""

import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.bounds.prover import Prover
from robot.data.dataset import Dataset, Split
from robot.data.splits import Splits
from robot.engine.keras_internals import all_layers
from robot.methods.binding import SubjectView
from robot.models import loading
from robot.models.adapter import Classifier
from robot.models.inputs import input_shape
from robot.models.model import Model, Trainable
from robot.models.saving import ModelWriter
from robot.models.speed import Speed, speed_of
from robot.models.training_record import TrainingRecord
from robot.models.twin.trainable import OnnxTwin, with_gradients
from robot.results.events import Listener, Stage
from robot.subject.briefing import Briefing
from robot.threats.balls import Ball
from robot.threats.settings import stored_threat
from robot.threats.threat import Threat


@dataclass
class Subject:
    """What every command computes from. `open_subject` makes it."""

    loaded: Model
    classifier: Classifier
    speed: Speed
    record: TrainingRecord | None
    """The images that robot has trained the model on before."""

    dataset: Dataset
    splits: Splits
    train: Split
    """The training split, or all of the data where that is scored whole."""
    for_trials: Split
    """The images that a model is tried on: the training split, or a single split whole."""
    scored: Split
    """The command's decisions or figures come from this split."""
    scored_name: str
    class_names: tuple[str, ...]

    threat: Threat
    briefing: Briefing
    peers: tuple[Classifier, ...] = ()

    @property
    def emit(self) -> Listener:
        return self.briefing.emit

    @property
    def view(self) -> SubjectView:
        """Generators and selectors get only this part, which holds no held-out image."""
        return SubjectView(self.classifier, self.train, self.peers)

    @property
    def ball(self) -> Ball:
        """The threat, for the commands and options that take no other than a ball."""
        assert self.threat.ball
        return self.threat.ball

    @property
    def weights_sha256(self) -> str:
        return self.briefing.provenance["weights_sha256"]

    @functools.cached_property
    def prover(self) -> Prover:
        """The model's prover. Reading it raises `RobotError` if the model cannot be bounded."""
        prover, few = Prover(self.classifier, self.scored.shape), self.scored.sample(8)
        prover.by_intervals(few.images(), few.labels, self.ball)
        return prover

    def trainable(self, to_train: bool = False) -> "Subject":
        """Return the subject with the twin of a float ONNX file in the place of that file."""
        if isinstance(self.loaded, Trainable):
            return self
        images = self.for_trials.images(slice(128))
        loaded, classifier = with_gradients(self.loaded, self.classifier, images, to_train)
        return replace(
            self, loaded=loaded, classifier=classifier, speed=speed_of(classifier, images)
        )

    def as_shipped(self) -> Classifier:
        """Return what a quoted figure must attack: the present weights, as their file runs."""
        if not isinstance(self.loaded, OnnxTwin):
            return self.classifier
        return self.loaded.as_shipped(self.classifier, self.for_trials.images(slice(16)))

    def identity(self) -> dict[str, str]:
        """Return what a resumed run must find unchanged, by the name that a refusal gives it."""
        known, model = self.briefing.provenance, self.classifier.model
        hashes = {"model": "weights_sha256", "data": "data_sha256", "peer model": "peers_sha256"}
        found = {name: known[key] for name, key in hashes.items() if key in known}
        weights = b"" if self.train.weights is None else self.train.weights.tobytes()
        found["set of sample weights"] = hashlib.sha256(weights).hexdigest()
        if resizing := input_shape(model).resizing:
            found["preprocessor"] = resizing.rule
        found["architecture"] = loading.layer_fingerprint(model)
        found["input convention"] = self.classifier.inputs.describe()
        return found

    def ready_to_retrain(
        self, unfreeze: bool, *more_keys: Array, folder: Path | None = None
    ) -> ModelWriter:
        """Note which images the model will train on, and check that it can be saved afterwards.

        `more_keys` are those of images beside the training split. A run that resumes keeps the
        record that its `folder` holds.
        """
        classifier = self.classifier
        if not unfreeze and not classifier.model.trainable_weights:
            raise RobotError("Every layer of the model is frozen. Pass --unfreeze to train them.")
        trained = self.splits["train"].keys, *more_keys
        record = TrainingRecord.of(trained, self.scored.keys, self.record)
        classifier.record = record.as_in(folder) if folder else record
        classifier.given_weights = self.weights_sha256
        classifier.threat = stored_threat(self.threat)
        self.emit(Stage("checking that the model saves and reloads"))
        images = self.scored.images(slice(self.speed.affords(0, 3, 16, 2)))
        writer = ModelWriter(self.loaded, classifier, images)
        self.briefing.warn(*writer.notes)
        is_twin = isinstance(self.loaded, OnnxTwin)  # What it freezes cannot be written back.
        for layer in all_layers(classifier.model) if unfreeze and not is_twin else []:
            layer.trainable = True
        return writer

    def take_radius(self, radius: float) -> None:
        """Go on at the radius that hardening has found, which a saved model then remembers."""
        self.threat = self.threat.with_size(radius)
        self.classifier.threat = stored_threat(self.threat)
        self.briefing.lines["threat"] = f"{self.threat.describe()}, found while training"

    def closing_briefing(self) -> Briefing:
        """Return the briefing, with whatever the classifier has noticed during the work."""
        self.briefing.warn(*self.classifier.notes)
        return self.briefing
