"""The one layer that a twin needs and Keras lacks. Importing this module starts the engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robot.base.records import Tensor
from robot.engine import keras, ops


def add(first: Tensor, second: Tensor) -> Tensor:
    """Add by broadcasting. On TensorFlow, `ops.add` takes any vector for a bias of the channels."""
    if isinstance(second, float) or second.shape[-1] == first.shape[-1] != 1:
        return ops.add(first, second)
    return ops.negative(ops.subtract(ops.negative(first), second))


OPERATIONS = {"add": add, "multiply": ops.multiply}


class Weighted(keras.layers.Layer):  # type: ignore[misc]
    """Adds a weight to its input, or multiplies by it: a lone bias, a scale or an embedding."""

    def __init__(self, operation: str, sides: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.operation, self.weight = operation, self.add_weight(sides, "zeros", name="weight")

    def call(self, inputs: Tensor) -> Tensor:
        return OPERATIONS[self.operation](inputs, self.weight)

    def compute_output_shape(self, shape: Sequence[int]) -> tuple[int | None, ...]:
        return None, *np.broadcast_shapes(shape[1:], self.weight.shape)
