"""Weight updates."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import Field

from robot import engine
from robot.classifier.adapter import Classifier, all_layers
from robot.engine import keras, ops
from robot.metrics.loss import log_odds
from robot.records import Array, Record, Rng, Tensor

_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
_MAX_MOMENTUM = 0.9
_PROBE_UPDATES = 12
_PROBE_TOLERANCE = 0.04


class Augmentation(Record):
    """Random changes to the images that are fuzzed and trained on."""

    shift: float = Field(0.0, ge=0, le=0.5)
    """The largest shift, as a share of the height and width. Edge pixels fill the gap."""
    flip: bool = False
    """Mirror half of the images left to right."""

    def apply(self, images: Array, rng: Rng) -> Array:
        count = len(images)
        if self.shift:
            lines = []
            for size in images.shape[1:3]:
                reach = round(self.shift * size)
                offsets = rng.integers(-reach, reach + 1, (count, 1))
                lines.append((np.arange(size) + offsets).clip(0, size - 1))
            which = np.arange(count)[:, None, None]
            images = images[which, lines[0][:, :, None], lines[1][:, None, :]]
        if self.flip:
            images = np.where(rng.random((count, 1, 1, 1)) < 0.5, images[:, :, ::-1], images)
        return images


class Trainer:
    """Adam on cross-entropy plus the model's own regularisers, with layers in training mode."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier
        self._variables = classifier.model.trainable_variables
        self._optimizer = keras.optimizers.Adam()
        self._optimizer.build(self._variables)
        self._compiler = engine.Compiler()
        self._fresh_state = self.get_state()

    def update(self, images: Array, labels: Array, learning_rate: float) -> float:
        """One step on one batch. Returns its loss."""
        loss = float(self._compiler(self._update, images, labels, learning_rate))
        self.classifier.passes += self._compiler.passes_per_image * len(images)
        return loss

    def _update(self, images: Tensor, labels: Tensor, learning_rate: Tensor) -> Tensor:
        def loss() -> Tensor:
            with _brisk_statistics(self.classifier.model):
                logits = self.classifier.logits(images, training=True)
            penalties = [ops.sum(ops.cast(p, "float32")) for p in self.classifier.model.losses]
            return ops.mean(ops.softplus(log_odds(logits, labels))) + sum(penalties)

        self._optimizer.learning_rate = learning_rate
        return engine.descend(loss, self._variables, self._optimizer)

    def get_state(self) -> list[Array]:
        return [np.array(variable.numpy()) for variable in self._optimizer.variables]

    def set_state(self, state: Sequence[Array]) -> None:
        for variable, value in zip(self._optimizer.variables, state, strict=True):
            variable.assign(value)

    def reset(self) -> None:
        """Forget the optimiser's momentum."""
        self.set_state(self._fresh_state)

    def safe_learning_rate(self, images: Array, labels: Array, batch_size: int, rng: Rng) -> float:
        """The highest rate at which a few clean updates keep the accuracy on these images.

        A rate that suits a small network erases a pretrained one, so it is tried, not assumed.
        The model is left as it was.
        """
        original = self.classifier.get_state()
        draws = rng.integers(len(images), size=(_PROBE_UPDATES, batch_size))

        def accuracy_after(rate: float) -> float:
            for rows in draws:
                self.update(images[rows], labels[rows], rate)
            accuracy = np.mean(self.classifier.predict(images) == labels)
            self.classifier.set_state(original)
            self.reset()
            return float(accuracy)

        # At rate zero only BatchNorm's statistics move, and no rate can be blamed for that.
        floor = accuracy_after(0.0) - _PROBE_TOLERANCE
        return next((rate for rate in _RATES[:-1] if accuracy_after(rate) >= floor), _RATES[-1])


@contextmanager
def _brisk_statistics(model: Any) -> Iterator[None]:
    """At Keras' momentum of 0.99, the model that is attacked lags a whole round behind."""
    slow = [
        (layer, layer.momentum)
        for layer in all_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization)
    ]
    try:
        for layer, momentum in slow:
            layer.momentum = min(momentum, _MAX_MOMENTUM)
        yield
    finally:
        for layer, momentum in slow:
            layer.momentum = momentum


def batches(count: int, batch_size: int, rng: Rng) -> list[Array]:
    """Shuffled rows in batches of even size: a tiny last batch would upset BatchNorm."""
    return (
        np.array_split(rng.permutation(count), max(1, round(count / batch_size))) if count else []
    )
