"""Prepare the user's training set-up, and choose whatever the settings leave open."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from robot.base import usercode
from robot.base.errors import RobotError, blame, suggest
from robot.base.randomness import stream
from robot.base.records import Array, Record, as_items
from robot.engine import keras
from robot.hardening.pacing import planned_seconds
from robot.hardening.recipe import Recipe
from robot.hardening.set_up import Optimiser, SetUp, UsersAugmentation
from robot.models.model import Model, Trainable
from robot.models.random_layers import own_augmentation
from robot.models.speed import is_faster_in_bfloat16
from robot.results.events import Stage
from robot.subject.settings import ModelSettings
from robot.subject.subject import Subject

_MOSTLY = 0.9
_TRIAL_SHARE = 0.01


def _class_weights(value: Any) -> Any:
    """Read `balanced`, or pairs of a class and its weight from a mapping or from `cat=2,dog=1`."""
    if isinstance(value, str) and value.strip() == "balanced":
        return "balanced"
    items = value.items() if isinstance(value, Mapping) else as_items(value)
    try:
        pairs = [one.rsplit("=", 1) if isinstance(one, str) else one for one in items]
        found = tuple((str(name).strip(), float(weight)) for name, weight in pairs)
    except (TypeError, ValueError):
        found = ()
    if not found or not all(0 <= weight < math.inf for _, weight in found):
        raise ValueError(
            "--class-weight takes balanced, or classes with weights of 0 or more: cat=2,dog=1."
        )
    return found


def _as_number(value: Any) -> Any:
    """YAML takes `3e-4` for text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


_ClassWeight = Literal["balanced"] | tuple[tuple[str, float], ...]
_Argument = Annotated[Any, BeforeValidator(_as_number)]


class SetUpSettings(Record):
    optimizer: str | None = None
    """A name from `keras.optimizers`, or `module:object`. Without one, the recipe chooses."""
    optimizer_options: dict[str, _Argument] = Field(default_factory=dict)
    class_weight: Annotated[_ClassWeight, BeforeValidator(_class_weights)] | None = None
    augmentation: str | None = None
    """A Keras layer or a function on a batch, as `module:object`."""


def set_up_for(
    subject: Subject,
    recipe: Recipe,
    settings: SetUpSettings,
    model: ModelSettings,
    knows_seeds: bool,
) -> tuple[SetUp, Recipe]:
    """Return the set-up, and the recipe with its fine-tuning chosen.

    `knows_seeds` says whether each test is trained on while its seed is still at hand.
    """
    network = subject.prover.network if recipe.share_for_bounds and knows_seeds else None
    train, augmentation = subject.splits["train"], _imported(settings.augmentation)
    if augmentation is not None:
        example = train.images(slice(8))
        augmentation = UsersAugmentation(augmentation, subject.classifier.inputs, example)
    optimiser = _optimiser(_imported(settings.optimizer), settings.optimizer_options)
    subject.briefing.warn(*optimiser.notes, *_of_own_loss(model.model, subject.loaded))
    subject.briefing.warn(*_of_weights(subject, knows_seeds, model.unfreeze))
    class_weight = _class_weight_of(settings.class_weight, subject.class_names, train.labels)
    set_up = SetUp(optimiser, class_weight, augmentation, network=network)
    return set_up.settled(recipe, subject.classifier.model)


def _of_weights(subject: Subject, knows_seeds: bool, unfreeze: bool) -> Iterator[str]:
    weighted = {name for name, part in subject.splits.parts.items() if part.weights is not None}
    if "train" in weighted and not knows_seeds:
        yield "Each test gets its class's mean sample weight, and not its seed's."
    if weighted - {"train"}:
        yield "Sample weights count in training. In every figure, each image counts once."
    model = subject.classifier.model
    trainable = sum(math.prod(weight.shape) for weight in model.trainable_weights)
    if 1 > (frozen := 1 - trainable / max(model.count_params(), 1)) > _MOSTLY and not unfreeze:
        yield (
            f"{frozen:.1%} of the weights are frozen, and a new head cannot make frozen features "
            "robust. Pass --unfreeze to train them."
        )


def make_choices(
    subject: Subject, recipe: Recipe, set_up: SetUp, mixed_precision: bool | None
) -> dict[str, Any]:
    """Choose the augmentation and the precision that suit this model, data and machine.

    The choices come back as settings, so that a run stores them and resumes with the same ones.
    """
    classifier, augment = subject.classifier, recipe.augment
    if set_up.augmentation:  # The user has chosen.
        augment = augment.but(shift=augment.shift or 0.0, flip=bool(augment.flip))
    subject.emit(Stage("choosing the augmentation and the precision"))
    count = subject.speed.affords(_TRIAL_SHARE * planned_seconds(recipe.max_minutes), 3, 1000, 64)
    classifier.reseed(stream(0, "augmentation"))
    augment = augment.settled(classifier, subject.scored.sample(count))
    if mixed_precision is None:
        images = subject.scored.images(slice(recipe.cycle_seeds))
        mixed_precision = _outweighs_rounding(subject) and is_faster_in_bfloat16(classifier, images)
    classifier.mixed_precision = mixed_precision
    subject.briefing.add_device(mixed_precision)
    return {
        "fine_tuning": recipe.fine_tuning,
        "augment": augment,
        "mixed_precision": mixed_precision,
    }


def _outweighs_rounding(subject: Subject) -> bool:
    """bfloat16 holds a bright pixel to half a level in 255, which would blur a smaller change."""
    balls = (part.ball for part in subject.threat.parts if part.ball)
    return all(ball.eps / ball.diameter(subject.scored.shape) >= 1 / 255 for ball in balls)


def describe_training(
    subject: Subject, recipe: Recipe, set_up: SetUp, rate: float | None = None
) -> str:
    optimiser, tuning = set_up.optimiser, recipe.fine_tuning
    rate = rate or recipe.learning_rate or optimiser.rate
    own = own_augmentation(subject.classifier, subject.train.shape).names
    parts = {
        optimiser.describe() + (f" at {rate:g}" if rate else ""): True,
        f"warm-up of {tuning.warmup} updates": tuning.warmup,
        "BatchNorm frozen": tuning.batchnorm == "frozen",
        f"bounds on {recipe.share_for_bounds or 0:.0%} of the margin": recipe.share_for_bounds,
        "sample weights": subject.train.weights is not None,
        "class weights": set_up.class_weight is not None,
        "flips": recipe.augment.flip,
        "shifts": recipe.augment.shift,
        f"the model's {' and '.join(own)} before the fuzzing": own,
        "your augmentation": set_up.augmentation,
    }
    return ", ".join(text for text, applies in parts.items() if applies)


def _imported(source: Any) -> Any:
    is_code = isinstance(source, str) and usercode.is_reference(source)
    return usercode.import_object(source) if is_code else source


def _optimiser(given: Any, options: Mapping[str, Any]) -> Optimiser:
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


def _class_weight_of(
    given: _ClassWeight | None, names: tuple[str, ...], labels: Array
) -> Array | None:
    """As in Keras, a class that is not named has weight 1. A name goes before a number."""
    if not given:
        return None
    if given == "balanced":
        return np.asarray(1 / np.maximum(np.bincount(labels, minlength=len(names)), 1))
    places = {str(at): at for at in range(len(names))} | {n: at for at, n in enumerate(names)}
    weights = np.ones(len(names))
    for name, weight in given:
        if name not in places:
            raise RobotError(f"--class-weight names no class '{name}'. {suggest(name, names)}")
        weights[places[name]] = weight
    return weights


def _of_own_loss(source: Any, loaded: Model) -> list[str]:
    """A model is loaded without its compiling, so that is read from the file or the original."""
    stored = loaded.compile_config if isinstance(loaded, Trainable) else None
    compiling = stored or {"loss": getattr(source, "loss", None)}
    loss, kind = compiling.get("loss"), type(loaded.model)
    text = f"{loss} {getattr(loss, '__dict__', '')}".lower()
    smoothing = re.search(r"'label_smoothing': 0\.0*[1-9]", text)
    own = [
        n for n in ("compute_loss", "train_step") if getattr(kind, n) is not getattr(keras.Model, n)
    ]
    if own or smoothing:
        what = f"own {own[0]}" if own else "label smoothing"
    elif loss and ("crossentropy" not in text or "focal" in text):
        what = "compiled loss"
    else:
        return []
    return [
        f"The model's {what} is not used: robot trains on its own loss. robot.RobustModel keeps it."
    ]
