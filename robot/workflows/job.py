"""A model and its data, ready for work, and the lines that say how they were understood."""

import functools
import hashlib
import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, flag_of, list_names
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.bounds.prover import Prover
from robot.data.dataset import Dataset, Split, SplitName
from robot.data.splits import Splits, lacking_classes
from robot.engine.keras_internals import all_layers
from robot.evaluation.measure import Evaluator
from robot.evaluation.trial import Failure
from robot.methods.subject import Subject
from robot.metrics.loss import FolForm
from robot.models import hub, loading
from robot.models.accuracy import clean_accuracy_or_refuse
from robot.models.adapter import Classifier
from robot.models.batching import batch_size
from robot.models.saving import ModelWriter
from robot.models.shapes import input_shape
from robot.models.speed import Speed
from robot.models.training_record import TrainingRecord
from robot.results.core import DataUse
from robot.results.events import Listener, Notice, Passes, Stage, Understood
from robot.settings.schema import Config, DefaultRadii
from robot.threats.balls import Threat
from robot.threats.natural import NaturalChanges
from robot.workers import Workers
from robot.workflows import data_use
from robot.workflows.held_out import History, signs_of_memory, splits_for
from robot.workflows.inputs import ENOUGH_TO_JUDGE, Inputs, describe_device
from robot.workflows.peers import describe_model, load_peers

REPORT_SAMPLES = 200
"""Images behind the report's radius curve and FOL distribution."""


@dataclass
class Job:
    loaded: loading.LoadedModel
    classifier: Classifier
    splits: Splits
    scored: Split
    """The split that this job's decisions or figures come from."""
    scored_name: str
    evaluator: Evaluator
    class_names: tuple[str, ...]
    understood: dict[str, str]
    provenance: dict[str, str]
    emit: Listener
    seen: Split
    """The training images, or all of a single split."""
    peers: tuple[Classifier, ...]
    fol_form: FolForm
    dataset: Dataset
    threat: Threat | NaturalChanges
    data_use: DataUse
    speed: Speed
    record: TrainingRecord | None
    """Of the training that robot has given the model before."""
    warnings: list[str] = field(default_factory=list)

    def subject(self) -> Subject:
        is_cut = len(self.data_use.splits) > 1 and "train" in self.splits.parts
        return Subject(self.classifier, self.splits["train"] if is_cut else self.seen, self.peers)

    def identity(self) -> dict[str, str]:
        """What a resumed run must find unchanged."""
        hashes = {"model": "weights_sha256", "data": "data_sha256", "peer model": "peers_sha256"}
        found = {
            name: self.provenance[key] for name, key in hashes.items() if key in self.provenance
        }
        train = self.splits.parts.get("train")
        weights = b"" if not train or train.weights is None else train.weights.tobytes()
        found["set of sample weights"] = hashlib.sha256(weights).hexdigest()
        if resizing := input_shape(self.classifier.model).resizing:
            found["preprocessor"] = resizing.rule
        layers = loading.layer_fingerprint(self.classifier.model)
        return found | {
            "architecture": layers,
            "input convention": self.classifier.inputs.describe(),
        }

    def ready_to_retrain(
        self, unfreeze: bool, *more_keys: Array, folder: Path | None = None
    ) -> ModelWriter:
        """`more_keys` are of images beside the training split that it will train on.

        A run that resumes keeps the record of them that its `folder` holds.
        """
        if not unfreeze and not self.classifier.model.trainable_weights:
            raise RobotError("Every layer of the model is frozen. Pass --unfreeze to train them.")
        trained, classifier = (self.splits["train"].keys, *more_keys), self.classifier
        record = TrainingRecord.of(trained, self.scored.keys, self.record)
        classifier.record = record.as_in(folder) if folder else record
        classifier.given_weights = self.provenance["weights_sha256"]
        classifier.threat = _stored_threat(self.threat)
        self.emit(Stage("checking that the model saves and reloads"))
        writer = ModelWriter(
            self.loaded, self.classifier, self.scored.images(slice(self.speed.affords(0, 3, 16, 2)))
        )
        self.warn(*writer.notes)
        for layer in all_layers(self.classifier.model) if unfreeze else []:
            layer.trainable = True
        return writer

    def warn(self, *texts: str) -> None:
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.emit(Notice(text))

    def brief(self, notes: Sequence[str] = (), **more: str) -> None:
        self.understood |= more
        self.emit(Understood(self.understood))
        pending, self.warnings = [*self.warnings, *notes], []
        self.warn(*pending)

    @property
    def doubts(self) -> list[Doubt]:
        """The guesses that could change a verdict. An encoding changes only names."""
        return [n for n in self.warnings if isinstance(n, Doubt) and n.about != "the encoding"]

    def refuse_doubts(self, tries_rivals: bool = False) -> None:
        """Before a verdict that passes or fails the model."""
        doubts = [one for one in self.doubts if not (tries_rivals and one.rivals)]
        if doubts:
            topics = " and ".join(dict.fromkeys(doubt.about for doubt in doubts))
            raise RobotError(f"A guess about {topics} cannot decide a pass. {' '.join(doubts)}")

    def report_radii(self) -> list[float]:
        radii = {self.threat.eps * share for share in (0, 0.25, 0.5, 0.75, 1, 1.25)}
        is_capped = isinstance(self.threat, NaturalChanges) or self.threat.norm == "linf"
        return sorted(radius for radius in radii if radius <= 1 or not is_capped)

    @functools.cached_property
    def prover(self) -> Prover:
        """Raises `RobotError` for a model that cannot be bounded."""
        prover, few = Prover(self.classifier, self.scored.shape), self.scored.sample(8)
        prover.by_intervals(few.images(), few.labels, self.ball)
        return prover

    @property
    def ball(self) -> Threat:
        """For the commands and options that take no other threat."""
        assert isinstance(self.threat, Threat)
        return self.threat


def prepare(
    inputs: Inputs,
    scored_name: SplitName | None,
    eps_is_default: bool,
    usual: SplitName = "test",
    reported: SplitName | None = None,
) -> Job:
    """With no `scored_name`, the `usual` split is scored, or all of a single split.

    A job that retrains decides by the scored split, and names the split that is `reported`.
    """
    config, loaded = inputs.config, inputs.read_model()
    shape = input_shape(loaded.model)
    dataset = inputs.read_data(shape)
    data_sha256, hashes = dataset.fingerprint(), loading.hashes(loaded)
    others = () if reported else ("source", "baseline", "baseline_source")
    models = ["model", *(key for key in others if inputs.source(key) is not None)]
    history = History(inputs, models, hashes["weights_sha256"])
    splits, chosen = splits_for(inputs, dataset, data_sha256, history, scored_name, usual, reported)
    scored, name = chosen.parts[chosen.scored], chosen.scored
    config.threat.check_fits(scored.shape)
    count = 4 * max(batch_size(math.prod(scored.shape)), 32)
    seen = splits.parts.get("train", scored) if len(dataset.given) > 1 else _only(dataset)
    fitted, range_origin = inputs.fit(loaded, shape, dataset, seen.sample(count))
    names = dataset.class_names[: fitted.classes]
    names += tuple(map(str, range(len(names), fitted.classes)))
    assert fitted.speed
    classifier = fitted.classifier
    classifier.runner.on_batch = lambda images: inputs.emit(Passes(images))
    enough = max(count, min(10 * fitted.classes, 4 * count))  # To see two classes swapped.
    enough = inputs.affordable(fitted.speed, 2, enough)
    sample = (scored if len(scored) >= 50 else max(scored, seen, key=len)).sample(enough)
    inputs.emit(Stage("measuring clean accuracy", len(sample) * (1 + (scored.shape[2] == 3)), True))
    if inputs.seed_suite and len(sample) < ENOUGH_TO_JUDGE:  # A suite may hold only hard seeds.
        accuracy = float(np.mean(fitted.classifier.predict(sample.images()) == sample.labels))
    else:
        accuracy = clean_accuracy_or_refuse(fitted, sample.images(), sample.labels, names)
    sample_name = name if len(scored) >= min(50, len(seen)) else "of the given"
    used = chosen.parts, chosen.sources, reported or name, chosen.left_out
    account = data_use.account(dataset, *used)
    notes = [*loaded.notes, *dataset.notes, *chosen.notes, *inputs.unless_stated(fitted.notes)]
    is_held_out = (reported or scored_name or usual) != "train" and name != "train"
    if is_held_out and not (inputs.seed_suite or config.held_out):
        notes += signs_of_memory(classifier, sample)
    own_threat = _stored_threat(config.threat)
    if eps_is_default and not config.natural_changes:
        notes += _other_threats(history.threats, config)
    notes += lacking_classes(chosen.parts, names) if reported else []
    classifier.mixed_precision, classifier.upright = bool(config.mixed_precision), config.upright
    layout = "" if shape.layout == "channels last" else f", {shape.layout}"
    understood = {
        "model": describe_model(loaded, classifier),
        "input": f"{'x'.join(map(str, scored.shape))}{layout}, range "
        f"{classifier.inputs.describe()} ({range_origin}){hub.describe_preprocessor(loaded.model)}",
        **data_use.opening_lines(config, account, chosen.origin),
        "classes": f"{len(names)}: {list_names(names)}",
        "threat": describe_threat(config, eps_is_default, own_threat in history.threats.values()),
        "accuracy": f"{accuracy:.1%} clean, on {len(sample):,} {sample_name} images",
        "device": describe_device(inputs.config.mixed_precision),
    }
    provenance = {
        **versions(),
        **hashes,
        "data_sha256": data_sha256,
    }
    peers = load_peers(inputs, dataset, seen.sample(count), names, notes)
    if peers:
        understood["peers"] = ", ".join(name for name, _ in peers)
        provenance["peers_sha256"] = " ".join(loading.fingerprint(peer.model) for _, peer in peers)
    evaluator = Evaluator(
        classifier,
        config.threat,
        config.seed,
        names,
        inputs.emit,
        "testing",
        config.rules.random_fgsm,
    )
    return Job(
        loaded, classifier, splits, scored, name, evaluator, names, understood, provenance,
        inputs.emit, seen, tuple(peer for _, peer in peers), config.fol_form, dataset,
        config.threat, account, fitted.speed, history.of_model, notes,
    )  # fmt: skip


def _stored_threat(threat: Threat | NaturalChanges) -> dict[str, Any]:
    return {key: value for key, value in threat_keys(threat).items() if value}


def _other_threats(threats: Mapping[str, Mapping[str, Any]], config: Config) -> list[Doubt]:
    """A default radius is a guess, if one of the models was hardened against something else."""
    is_chosen = "norm" in config.model_fields_set
    return [
        Doubt.of(
            "the threat",
            f"No radius was given, so {config.threat.describe()} was taken",
            f"But {flag_of(key)} was hardened against {Config.parse(own).threat.describe()}",
            "Pass --eps or --threat",
        )
        for key, own in threats.items()
        if own != _stored_threat(config.threat)
        and not (is_chosen and key == "model" and own.get("norm") != config.norm)
    ]


def _only(dataset: Dataset) -> Split:
    return next(iter(dataset.given.values()))


def describe_threat(config: Config, eps_is_default: bool, is_models_own: bool = False) -> str:
    if config.natural_changes:
        return f"{config.threat.describe()}, searched by {config.level.title}"
    if is_models_own:
        return f"{config.threat.describe()}, at which it was hardened"
    usual = getattr(DefaultRadii(), config.norm) == config.ball.eps
    origin = f", the {'default' if usual else 'preset radius'}; --eps sets another"
    return config.threat.describe() + origin * eps_is_default


def threat_keys(threat: Threat | NaturalChanges) -> dict[str, Any]:
    """Those of a result."""
    if isinstance(threat, NaturalChanges):
        return {"norm": None, "eps": None, "threat": threat.as_mapping()}
    return {"norm": threat.norm, "eps": threat.eps}


def describe_workers(workers: Workers | None) -> dict[str, str]:
    return {"workers": workers.describe()} if workers else {}


def versions() -> dict[str, str]:
    return {"robot": version("robot-dl"), **engine.versions(), "python": platform.python_version()}


def gallery(failures: Sequence[Failure]) -> dict[str, Array]:
    keys = ("seeds", "tests", "labels", "predictions")
    return {key: np.array([failure[at] for failure in failures]) for at, key in enumerate(keys)}
