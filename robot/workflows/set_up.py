"""The user's training set-up, from the settings, with a word about whatever is not honoured."""

import math
import re
from typing import Any

import numpy as np

from robot.base import usercode
from robot.base.errors import RobotError, blame, suggest
from robot.base.randomness import stream
from robot.base.records import Array
from robot.engine import keras
from robot.hardening.pacing import planned_seconds
from robot.hardening.set_up import Optimiser, SetUp, UsersAugmentation
from robot.models.loading import LoadedModel
from robot.models.precision import is_faster_in_bfloat16
from robot.models.random_layers import own_augmentation
from robot.models.recognise import recognise
from robot.results.events import Stage
from robot.settings.schema import Config
from robot.threats.balls import Threat
from robot.workflows.inputs import Inputs, describe_device
from robot.workflows.job import Job

_MOSTLY = 0.9
_TRIAL_SHARE = 0.01
_CROSS_ENTROPY = "crossentropy"


def set_up_for(inputs: Inputs, job: Job, knows_seeds: bool) -> SetUp:
    """`knows_seeds` says whether each test is trained on while its seed is still at hand.

    The warnings wait in `job.warnings` for its briefing.
    """
    config, train = inputs.config, job.splits["train"]
    augmentation = _imported(inputs.source("augmentation"))
    if augmentation is not None:
        example = train.images(slice(8))
        augmentation = UsersAugmentation(augmentation, job.classifier.inputs, example)
    optimiser = _optimiser(_imported(inputs.source("optimizer")), config)
    job.warnings += [*optimiser.notes, *_of_own_loss(inputs.source("model"), job.loaded)]
    if train.weights is not None and not knows_seeds:
        job.warnings.append("Each test gets its class's mean sample weight, and not its seed's.")
    if any(part.weights is not None for name, part in job.splits.parts.items() if name != "train"):
        job.warnings.append(
            "Sample weights count in training. In every figure, each image counts once."
        )
    model = job.classifier.model
    frozen = 1 - sum(np.prod(w.shape) for w in model.trainable_weights) / max(
        model.count_params(), 1
    )
    if 1 > frozen > _MOSTLY and not config.unfreeze:
        job.warnings.append(
            f"{frozen:.1%} of the weights are frozen, and a new head cannot make frozen features "
            "robust. Pass --unfreeze to train them."
        )
    class_weight = _class_weight_of(config, job.class_names, train.labels)
    had_frozen_share = "fine_tuning.frozen_share" in config.retired
    return SetUp(optimiser, class_weight, augmentation, had_frozen_share)


def with_choices_made(config: Config, job: Job, set_up: SetUp) -> Config:
    """The settings, with whatever they leave open chosen for this model, data and machine."""
    classifier, augment = job.classifier, config.augment
    _, tuning = set_up.choices(config, classifier.model)
    if set_up.augmentation:  # The user has chosen.
        augment = augment.but(shift=augment.shift or 0.0, flip=bool(augment.flip))
    job.emit(Stage("choosing the augmentation and the precision"))
    count = job.speed.affords(_TRIAL_SHARE * planned_seconds(config.max_minutes), 3, 1000, 64)
    classifier.reseed(stream(0, "augmentation"))
    augment, mixed = augment.settled(classifier, job.scored.sample(count)), config.mixed_precision
    if mixed is None:
        images = job.scored.images(slice(config.cycle_seeds))
        mixed = _outweighs_rounding(job) and is_faster_in_bfloat16(classifier, images)
    classifier.mixed_precision = mixed
    job.understood["device"] = describe_device(mixed)
    return config.but(fine_tuning=tuning, augment=augment, mixed_precision=mixed)


def _outweighs_rounding(job: Job) -> bool:
    """bfloat16 holds a bright pixel to half a level in 255, which would blur a smaller change."""
    if not isinstance(threat := job.threat, Threat):
        return True
    pixels = 1 if threat.norm == "linf" else math.prod(job.scored.shape)
    return threat.eps / math.sqrt(pixels) >= 1 / 255


def describe_training(config: Config, set_up: SetUp, job: Job, rate: float | None = None) -> str:
    optimiser, tuning = set_up.choices(config, job.classifier.model)
    rate, train = rate or config.learning_rate or optimiser.rate, job.subject().train
    own = own_augmentation(job.classifier, train.shape).names
    parts = {
        optimiser.describe() + (f" at {rate:g}" if rate else ""): True,
        f"warm-up of {tuning.warmup} updates": tuning.warmup,
        "BatchNorm frozen": tuning.batchnorm == "frozen",
        f"bounds on {config.share_for_bounds or 0:.0%} of the margin": config.share_for_bounds,
        "sample weights": train.weights is not None,
        "class weights": set_up.class_weight is not None,
        "flips": config.augment.flip,
        "shifts": config.augment.shift,
        f"the model's {' and '.join(own)} before the fuzzing": own,
        "your augmentation": set_up.augmentation,
    }
    return ", ".join(text for text, applies in parts.items() if applies)


def _imported(source: Any) -> Any:
    is_code = isinstance(source, str) and usercode.is_reference(source)
    return usercode.import_object(source) if is_code else source


def _optimiser(given: Any, config: Config) -> Optimiser:
    options = config.optimizer_options
    if given is None and not options:
        return Optimiser()
    if given is not None and not isinstance(given, str):
        if options:
            raise RobotError("optimizer_options is for an optimiser given by name, not an object.")
        return Optimiser.like(given)
    kinds = {
        name.lower(): kind
        for name, kind in vars(keras.optimizers).items()
        if isinstance(kind, type) and hasattr(kind, "update_step") and "Optimizer" not in name
    }
    if (name := (given or "adam").lower()) not in kinds:
        raise RobotError(f"Unknown optimiser '{given}'. {suggest(name, kinds)}")
    with blame(f"optimizer_options do not suit {name}"):
        made = kinds[name](**options)
    # The rates that robot chooses are for Adam's kind of step.
    return Optimiser.like(made, "learning_rate" in options or name not in ("adam", "adamw"))


def _class_weight_of(config: Config, names: tuple[str, ...], labels: Array) -> Array | None:
    """As in Keras, a class that is not named has weight 1. A name goes before a number."""
    if not config.class_weight:
        return None
    if config.class_weight == "balanced":
        return np.asarray(1 / np.maximum(np.bincount(labels, minlength=len(names)), 1))
    places = {str(at): at for at in range(len(names))} | {n: at for at, n in enumerate(names)}
    weights = np.ones(len(names))
    for name, weight in config.class_weight:
        if name not in places:
            raise RobotError(f"--class-weight names no class '{name}'. {suggest(name, names)}")
        weights[places[name]] = weight
    return weights


def _of_own_loss(source: Any, loaded: LoadedModel) -> list[str]:
    """A model is loaded without its compiling, so that is read from the file or the original."""
    if loaded.file:
        compiling = recognise(loaded.file).config.get("compile_config") or {}
    else:
        compiling = {"loss": getattr(source, "loss", None)}
    loss, kind = compiling.get("loss"), type(loaded.model)
    text = f"{loss} {getattr(loss, '__dict__', '')}".lower()
    smoothing = re.search(r"'label_smoothing': 0\.0*[1-9]", text)
    own = [
        n for n in ("compute_loss", "train_step") if getattr(kind, n) is not getattr(keras.Model, n)
    ]
    if own or smoothing:
        what = f"own {own[0]}" if own else "label smoothing"
    elif loss and (_CROSS_ENTROPY not in text or "focal" in text):
        what = "compiled loss"
    else:
        return []
    return [
        f"The model's {what} is not used: robot trains on its own loss. robot.RobustModel keeps it."
    ]
