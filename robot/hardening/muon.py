"""Muon (Jordan et al., 2024) for the hidden kernels, and Adam for every other weight.

Each kernel W is read as a matrix of inputs by outputs, with gradient G:

    M <- 0.9 M + G,    W <- W - 10 * rate * size * orthogonalised(G + 0.9 M)

`orthogonalised` sets every singular value to about 1 and scales the result to a root mean square
of 1. It departs from the original in two ways. `size` is the root mean square of the kernel as it
was given, so that one rate suits networks whose weights differ in scale. A wide kernel is
orthogonalised in blocks, so that the cost for each weight stays the same.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from robot.base.records import Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers

_MOMENTUM = 0.9
_STEP_OVER_RATE = 10.0
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_BLOCK = 128
_SMALLEST_SIZE = 0.25
"""A size is at least this over the root of the inputs, so that a kernel of zeros can move."""


def hidden_kernels(model: Any) -> list[Any]:
    """Return the trainable kernels of convolutions and dense layers, apart from the last one."""
    kinds, trainable = (keras.layers.Conv2D, keras.layers.Dense), model.trainable_variables
    kernels = [layer.kernel for layer in all_layers(model) if isinstance(layer, kinds)]
    return [one for one in kernels if any(one is variable for variable in trainable)][:-1]


class Muon:
    """This offers the part of a Keras optimiser that the trainer uses."""

    def __init__(self, kernels: Sequence[Any], dtype: str = "float32") -> None:
        """The matrices are multiplied in `dtype`."""
        self._adam, self._dtype = keras.optimizers.Adam(beta_2=0.99), dtype
        self._sizes = {id(kernel): _size_of(kernel) for kernel in kernels}
        alike = defaultdict(list)  # Kernels of one shape share their operations.
        for kernel in kernels:
            alike[tuple(kernel.shape)].append(kernel)
        self._groups = [
            (group, keras.Variable(np.zeros((len(group), *shape), np.float32)))
            for shape, group in alike.items()
        ]

    def build(self, variables: Sequence[Any]) -> None:
        self._adam.build([one for one in variables if id(one) not in self._sizes])

    @property
    def variables(self) -> list[Any]:
        return [*self._adam.variables, *(momentum for _, momentum in self._groups)]

    @property
    def learning_rate(self) -> Any:
        return self._adam.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: Tensor) -> None:
        self._adam.learning_rate = rate

    def apply(self, gradients: Sequence[Tensor], variables: Sequence[Any]) -> None:
        gradient_of = dict(zip(map(id, variables), gradients, strict=True))
        for kernels, momentum in self._groups:
            gradient = ops.cast(ops.stack([gradient_of[id(one)] for one in kernels]), "float32")
            momentum.assign(latest := _MOMENTUM * momentum + gradient)
            steps = orthogonalised(gradient + _MOMENTUM * latest, self._dtype)
            for kernel, step in zip(kernels, ops.unstack(steps), strict=True):
                length = _STEP_OVER_RATE * self._sizes[id(kernel)] * self.learning_rate
                kernel.assign_sub(ops.cast(length * step, kernel.dtype))
                if kernel.constraint:
                    kernel.assign(kernel.constraint(kernel))
        others = [one for one in variables if id(one) not in self._sizes]
        self._adam.apply([gradient_of[id(one)] for one in others], others)


def _size_of(kernel: Any) -> float:
    size = np.sqrt(np.mean(np.square(np.asarray(kernel, np.float32))))
    return max(float(size), _SMALLEST_SIZE / math.sqrt(math.prod(kernel.shape[:-1])))


def orthogonalised(kernels: Tensor, dtype: str = "float32") -> Tensor:
    """Run Newton-Schulz iterations on stacked kernels of shape (n, ..., outputs)."""
    count, inputs, outputs = kernels.shape[0], math.prod(kernels.shape[1:-1]), kernels.shape[-1]
    width = outputs
    if min(inputs, outputs) > _BLOCK:
        width = next((one for one in range(_BLOCK, _BLOCK // 4, -1) if not outputs % one), outputs)
    blocks = ops.transpose(ops.reshape(kernels, (count, inputs, -1, width)), (0, 2, 1, 3))
    norms = ops.sqrt(ops.sum(ops.square(blocks), axis=(2, 3), keepdims=True))
    blocks, is_tall = ops.cast(blocks / (norms + 1e-20), dtype), inputs >= width
    first, second, third = _NEWTON_SCHULZ
    identity = ops.cast(first * ops.eye(min(inputs, width)), dtype)
    for _ in range(_ITERATIONS):
        turned = ops.swapaxes(blocks, 2, 3)
        gram = turned @ blocks if is_tall else blocks @ turned
        factor = identity + second * gram + third * (gram @ gram)
        blocks = blocks @ factor if is_tall else factor @ blocks
    whole = ops.reshape(ops.transpose(blocks, (0, 2, 1, 3)), kernels.shape)
    return ops.cast(whole, "float32") * math.sqrt(max(inputs, width))
