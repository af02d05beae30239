"""The user's own training set-up: an optimiser, weights for the classes, and augmentation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array, Rng, Tensor
from robot.bounds.network import Network
from robot.data.dataset import Split
from robot.engine import Compiler, keras, ops
from robot.engine.keras_internals import (
    all_layers,
    rate_and_config,
    reseed_random_layers,
    undecayed,
)
from robot.hardening.muon import Muon, hidden_kernels
from robot.hardening.recipe import Recipe
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.models.random_layers import MIXING_LABELS

_Recipe = TypeVar("_Recipe", bound=Recipe)
_SCHEDULE_STEPS = np.r_[0, np.geomspace(1, 1e5, 40)].astype(np.int32)
_SHOWN = "weight_decay", "clipnorm", "global_clipnorm", "clipvalue", "gradient_accumulation_steps"
_UNFIT = dict.fromkeys(MIXING_LABELS, "mixes labels, and a test needs one true label") | (
    dict.fromkeys(("Rescaling", "Normalization"), "changes the range of the pixels")
)


@dataclass(frozen=True)
class Optimiser:
    """Describes a Keras optimiser, and makes new ones. The user's own object is never used."""

    kind: Any = None
    config: dict[str, Any] = field(default_factory=dict)
    rate: float | None = None
    """The user's learning rate, or the peak of their schedule."""
    schedule: Callable[[Tensor], Tensor] | None = None
    undecayed_names: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def like(cls, given: Any, has_own_rate: bool = True) -> Self:
        # Gradients here are never float16, so they need no scaling.
        is_scaled = isinstance(given, keras.optimizers.LossScaleOptimizer)
        optimizer = given.inner_optimizer if is_scaled else given
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise RobotError(f"optimizer takes a Keras 3 optimiser, not a {type(given).__name__}.")
        name, (names, has_list) = type(optimizer).__name__, undecayed(optimizer)
        if _holds_others(optimizer):
            raise RobotError(
                f"{name} holds other optimisers, and robot sets one learning rate for all weights. "
                "Pass a single optimiser, or train with robot.RobustModel."
            )
        with blame(f"{name} cannot be made anew from its get_config()"):
            rate, config = rate_and_config(optimizer)
            type(optimizer).from_config(config | {"learning_rate": 1e-3})
        schedule = rate if callable(rate) else None
        rate = _peak_of(schedule) if schedule else float(np.asarray(rate))
        if not 0 < rate < np.inf:
            raise RobotError("The optimiser's learning rate must be finite and above 0.")
        unhonoured = {_OWN_AVERAGE: config.get("use_ema"), _BY_NAME: has_list}
        notes = tuple(note for note, applies in unhonoured.items() if applies)
        config |= {"use_ema": False, "loss_scale_factor": None}
        rate = float(f"{rate:.6g}") if has_own_rate else None
        return cls(type(optimizer), config, rate, schedule, names, notes)

    @property
    def is_muon(self) -> bool:
        return self.kind is Muon

    def new(self, classifier: Classifier) -> Any:
        """Build an optimiser on the classifier's present weights."""
        if self.is_muon:
            dtype = "bfloat16" if classifier.mixed_precision else "float32"
            optimizer: Any = Muon(hidden_kernels(classifier.model), dtype)
        else:
            kind = self.kind or keras.optimizers.Adam
            optimizer = kind.from_config(self.config | {"learning_rate": 1e-3})
        if self.undecayed_names:
            optimizer.exclude_from_weight_decay(var_names=[self.undecayed_names])
        optimizer.build(classifier.model.trainable_variables)
        return optimizer

    def share_of_rate(self, step: Tensor) -> Tensor:
        """In a kernel, return where the schedule stands, as a share of its peak."""
        return ops.cast(self.schedule(step), "float32") / self.rate if self.schedule else 1.0

    def fingerprint(self) -> str:
        schedule = _identity_of(self.schedule) if self.schedule else {}
        options = {key: value for key, value in self.config.items() if key != "name"}
        return repr((self.describe(), self.rate, options, schedule, self.undecayed_names))

    def describe(self) -> str:
        options = [f"{key} {self.config[key]:g}" for key in _SHOWN if self.config.get(key)]
        options += [type(self.schedule).__name__] if self.schedule else []
        name = self.kind.__name__ if self.kind else "Adam"
        return f"{name} ({', '.join(options)})" if options else name


def _holds_others(optimizer: Any) -> bool:
    held = keras.tree.flatten(list(vars(optimizer).values()))
    is_multiple = isinstance(optimizer, keras.optimizers.MultiOptimizer)  # It may be empty so far.
    return is_multiple or any(isinstance(one, keras.optimizers.Optimizer) for one in held)


def _rates_of(schedule: Any) -> list[float]:
    """Compute the rates at `_SCHEDULE_STEPS` in a kernel, as training will."""
    compiler = Compiler()

    def rate_at(step: Tensor) -> Tensor:
        return ops.cast(schedule(ops.cast(step, "int")), "float32")

    return [float(compiler(rate_at, np.asarray(step))) for step in _SCHEDULE_STEPS]


def _peak_of(schedule: Any) -> float:
    name = getattr(schedule, "__name__", type(schedule).__name__)
    if not isinstance(schedule, keras.optimizers.schedules.LearningRateSchedule):
        raise RobotError(f"The learning rate {name} is no number, nor a LearningRateSchedule.")
    with blame(f"The schedule {name} fails in a compiled step", "Write it with keras.ops."):
        return float(np.max(_rates_of(schedule)))


def _identity_of(schedule: Any) -> Any:
    """Return its settings, or its rates if another process would print the settings otherwise."""
    with suppress(NotImplementedError):
        if " at 0x" not in repr(settings := schedule.get_config()):
            return settings
    return [f"{rate:.4g}" for rate in _rates_of(schedule)]


_OWN_AVERAGE = "The optimiser's use_ema is not honoured. The setting averaging does that job."
_BY_NAME = (
    "The optimiser's exclude_from_weight_decay(var_list) is not honoured, since robot trains a "
    "copy of the model. Use var_names."
)


class UsersAugmentation:
    """Wraps a layer or a function on a batch, which gets pixels in the model's input range."""

    def __init__(self, given: Any, inputs: InputConvention, example: Array) -> None:
        if isinstance(given, list | tuple):
            given = keras.layers.Pipeline(list(given))
        self._is_layer = isinstance(given, keras.Layer)
        self._change, self._low, self._span = given, inputs.low, inputs.high - inputs.low
        parts = all_layers(given) if self._is_layer else [given]
        self.names = [getattr(part, "__name__", type(part).__name__) for part in parts]
        for name in _UNFIT.keys() & self.names:
            raise RobotError(f"{name} {_UNFIT[name]}. Leave it out of the augmentation.")
        self(example, np.random.default_rng(0))

    def __call__(self, images: Array, rng: Rng) -> Array:
        if not len(images):
            return images
        if self._is_layer:
            reseed_random_layers(self._change, rng)
        options = {"training": True} if self._is_layer else {}
        with blame("The augmentation fails on a batch of images"):
            fed = images * self._span + self._low
            changed = np.asarray(self._change(fed, **options), np.float32)
        if changed.shape != images.shape:
            shapes = f"{images.shape} into {changed.shape}"
            raise RobotError(f"The augmentation turns {shapes}. It must keep the shape.")
        changed = (changed - self._low) / self._span
        if (
            not np.isfinite(changed).all()
            or changed.std() < 0.02 * images.std()
            or np.abs(changed - changed.clip(0, 1)).mean() > 0.15
        ):
            raise RobotError(
                "The augmentation wipes out the images. It gets pixels in "
                f"{self._low:g}..{self._low + self._span:g}, and must return that range: check "
                "each layer's value_range."
            )
        return np.asarray(changed.clip(0, 1), np.float32)


@dataclass(frozen=True)
class SetUp:
    optimiser: Optimiser = field(default_factory=Optimiser)
    class_weight: Array | None = None
    augmentation: UsersAugmentation | None = None
    may_restart_optimiser: bool = False
    """Whether a stored optimiser state that does not fit the model is dropped, and not refused."""
    network: Network | None = None
    """The model as the bounds see it, if it has been built already."""

    def settled(self, recipe: _Recipe, model: Any) -> tuple["SetUp", _Recipe]:
        """Choose the optimiser and the fine-tuning. The user's choices go before the recipe's."""
        optimiser = Optimiser(Muon) if recipe.muon and not self.optimiser.kind else self.optimiser
        tuning = recipe.fine_tuning.settled(model, optimiser.is_muon)
        return replace(self, optimiser=optimiser), recipe.but(fine_tuning=tuning)

    def identity(self) -> dict[str, str]:
        """Describe the user's Python objects, which a resumed run must find unchanged."""
        optimiser = Optimiser() if self.optimiser.is_muon else self.optimiser
        names = self.augmentation.names if self.augmentation else []
        return {"optimiser": optimiser.fingerprint(), "augmentation": " ".join(names)}


def given_weights(train: Split, class_weight: Array | None) -> Array | None:
    """Return each training image's own weight times its class's."""
    if train.weights is None and class_weight is None:
        return None
    weights = np.ones(len(train)) if train.weights is None else train.weights
    return weights if class_weight is None else weights * class_weight[train.labels]


def sample_weights(train: Split, class_weight: Array | None) -> Array | None:
    """Return the `given_weights`, scaled to a mean of 1."""
    if (weights := given_weights(train, class_weight)) is None:
        return None
    if not weights.any():
        raise RobotError("Every training image has a weight of 0.")
    return np.asarray(weights / weights.mean(), np.float32)


def class_means(weights: Array, labels: Array, wanted: Array) -> Array:
    """Return the mean weight of each class in `wanted`, for tests whose seeds are not known."""
    sizes = np.bincount(labels, minlength=wanted.max(initial=0) + 1)
    means = np.where(sizes, np.bincount(labels, weights, len(sizes)) / np.maximum(sizes, 1), 1.0)
    return np.asarray(means[wanted])
