"""How gently the layers are retrained. What the user leaves open is chosen from the model."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt

from robot.base.records import Record
from robot.engine import keras
from robot.engine.keras_internals import all_layers

_DEEP_LAYERS, _DEEP_WEIGHTS = 20, 5_000_000
_STEP_WITH_BATCHNORM, _STEP_WITHOUT = 0.02, 0.0015
"""Shares of the size of a weight."""


class FineTuning(Record):
    batchnorm: Literal["train", "frozen"] | None = None
    """Whether BatchNorm uses each batch's statistics in training, or keeps its stored ones."""
    warmup: NonNegativeInt | None = None
    """Updates over which the learning rate rises from zero."""
    first_rate: float | None = Field(None, gt=0, le=100)
    """The first layer's learning rate over the last one's. Between, it changes geometrically."""
    frozen_share: float | None = Field(None, ge=0, lt=1)
    """The share of the layers with weights, from the input on, that stays as it is."""
    distillation: float | None = Field(None, ge=0, le=1)
    """The share of the loss that follows the original's answer to each clean seed, in place of its
    label (Goldblum et al., AAAI 2020, at temperature 1)."""
    probe_rate: bool | None = None
    """Without a `learning_rate`: find one by a short trial, or take the usual one for the model."""

    def settled(self, model: Any) -> Self:
        """With every open choice made."""
        usual = DEEP if is_deep(model) else PLAIN
        return self.but(**{key: getattr(usual, key) for key, value in self if value is None})

    def rate_factors(self, model: Any) -> dict[int, float]:
        """For each trainable variable, by its `id`. A frozen one has 0."""
        layers = weighted_layers(model)
        frozen = int((self.frozen_share or 0) * len(layers))
        return {
            id(variable): (at >= frozen)
            * (self.first_rate or 1) ** (1 - at / max(len(layers) - 1, 1))
            for at, layer in enumerate(layers)
            for variable in layer.trainable_variables
        }

    def fixed_batchnorm(self, model: Any) -> list[Any]:
        """The layers that keep their statistics."""
        factors = self.rate_factors(model)
        return [
            layer
            for layer in _batchnorm_layers(model)
            if self.batchnorm == "frozen" or 0 in (factors.get(id(v)) for v in layer.variables)
        ]

    def usual_rate(self, model: Any) -> float:
        """Adam moves a weight by about the rate, so the rate follows the size of the weights.

        Batch statistics undo much of a step, so they allow a longer one.
        """
        kernels = [np.asarray(one, np.float32) for one in model.trainable_weights if one.ndim > 1]
        size = np.median([np.sqrt(np.mean(np.square(kernel))) for kernel in kernels] or [0.05])
        moving = [layer for layer in _batchnorm_layers(model) if layer.trainable]
        step = _STEP_WITH_BATCHNORM if moving and self.batchnorm != "frozen" else _STEP_WITHOUT
        return float(f"{np.clip(step * size, 1e-5, 1e-2):.1g}")


PLAIN = FineTuning(
    batchnorm="train", warmup=0, first_rate=1, frozen_share=0, distillation=0, probe_rate=True
)
DEEP = PLAIN.but(warmup=50, probe_rate=False)


def weighted_layers(model: Any) -> list[Any]:
    """The innermost layers that have trainable weights, from the input on."""
    return [one for one in all_layers(model) if len(all_layers(one)) == 1 and one.trainable_weights]


def is_deep(model: Any) -> bool:
    layers = [one for one in all_layers(model) if len(all_layers(one)) == 1 and one.weights]
    return len(layers) >= _DEEP_LAYERS or model.count_params() >= _DEEP_WEIGHTS


def _batchnorm_layers(model: Any) -> list[Any]:
    return [one for one in all_layers(model) if isinstance(one, keras.layers.BatchNormalization)]
