"""These settings say how gently the layers are retrained. Open ones follow the model."""

from typing import Any, Literal, Self

import numpy as np
from pydantic import NonNegativeInt

from robot.base.records import Record
from robot.engine.keras_internals import all_layers
from robot.models import batchnorm

_DEEP_LAYERS, _DEEP_WEIGHTS = 20, 5_000_000
_STEP_WITH_BATCHNORM, _STEP_WITHOUT = 0.02, 0.0015
"""Adam's rate is this share of the size of a weight."""
_MUON_RATE, _SMALL_NETWORK = 1.5e-3, 500_000
"""A deep network with more weights than this gets less than the full rate."""


class FineTuning(Record):
    batchnorm: Literal["train", "frozen"] | None = None
    """Whether BatchNorm uses each batch's statistics in training, or keeps its stored ones."""
    warmup: NonNegativeInt | None = None
    """The learning rate rises from zero over this many updates."""
    probe_rate: bool | None = None
    """Whether a missing `learning_rate` is found by a short trial, or is the usual one."""

    def settled(self, model: Any, muon: bool = False) -> Self:
        """Make every open choice. Muon's steps follow each kernel's size without a probe."""
        usual = DEEP if is_deep(model) else _FOR_MUON if muon else PLAIN
        return self.but(**{key: getattr(usual, key) for key, value in self if value is None})

    def fixed_batchnorm(self, model: Any) -> list[Any]:
        """Return the layers that keep their statistics."""
        return batchnorm.layers_of(model) if self.batchnorm == "frozen" else []

    def usual_rate(self, model: Any, muon: bool = False) -> float:
        """Choose a rate without a trial. Batch statistics undo much of a step, and allow more.

        Under Muon it falls with the size of a deep network, which has more to forget. Adam moves
        a weight by about the rate, so there it follows the size of the weights.
        """
        trains_batchnorm = batchnorm.live_layers(model, self.fixed_batchnorm(model))
        if muon:
            rate = _MUON_RATE * min(_SMALL_NETWORK / model.count_params(), 1) ** 0.5
            rate *= 1 if trains_batchnorm else 0.1
            return float(f"{rate:.2g}") if is_deep(model) else _MUON_RATE
        kernels = [np.asarray(one, np.float32) for one in model.trainable_weights if one.ndim > 1]
        size = np.median([np.sqrt(np.mean(np.square(kernel))) for kernel in kernels] or [0.05])
        step = _STEP_WITH_BATCHNORM if trains_batchnorm else _STEP_WITHOUT
        return float(f"{np.clip(step * size, 1e-5, 1e-2):.1g}")


PLAIN = FineTuning(batchnorm="train", warmup=0, probe_rate=True)
DEEP = PLAIN.but(warmup=50, probe_rate=False)
_FOR_MUON = DEEP.but(warmup=20)


def is_deep(model: Any) -> bool:
    layers = [one for one in all_layers(model) if len(all_layers(one)) == 1 and one.weights]
    return len(layers) >= _DEEP_LAYERS or model.count_params() >= _DEEP_WEIGHTS
