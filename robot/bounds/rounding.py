"""The most that float32 can lose, in the model's arithmetic and in that of the bounds.

A sum of products in which no term is rounded more than k times errs by at most ku / (1 - ku) of
the sum of the terms' magnitudes, where u = 2^-24. That holds in any order of summation, with or
without fused multiplication (Higham, Accuracy and Stability of Numerical Algorithms, section 3.1).
"""

import math

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Tensor
from robot.engine import ops

LEAST_MARGIN = 1e-4
"""This is enough for a softmax in float32 to keep the classes apart."""
_UNIT = 2.0**-24
FEW = 16
"""One step has fewer roundings than this beside those of its sums, as for a bias or a midpoint."""
APPROXIMATION = 2.0**-17
"""An engine's exponential, tanh or erf may err by half of this, in the model and in the bounds."""
LARGEST = 2.0**64
"""A bound beyond this counts as overflowed, which limits what an underflow can cost."""
UNDERFLOW = 2.0**-126 * LARGEST
"""A product loses at most this when it, or one of its factors, is flushed to zero."""
SHUT = 2.0**-48
"""The box of a ReLU that is off reaches less far than this, with its allowance for underflow."""


def lost(roundings: int, magnitudes: Tensor) -> Tensor:
    """Bound what so many roundings, and a `FEW` more, cost terms of these summed `magnitudes`.

    The factor is ku / (1 - 2ku), since the magnitudes were summed in float32 too.
    """
    count = roundings + FEW
    share = count * _UNIT / (1 - 2 * count * _UNIT) if 2 * count * _UNIT < 1 else math.inf
    return share * magnitudes + count * UNDERFLOW


def lost_among(most: int, roundings: Tensor, magnitudes: Tensor) -> Tensor:
    """This is `lost` for a tensor of `roundings`, none of which is above `most`."""
    return lost(most, magnitudes * ((roundings + FEW) / (most + FEW)))


def _strands(size: int) -> int:
    """A long sum is taken in strands, so that no term is rounded often."""
    return 16 if size > 512 else 1


def dot(coefficients: Tensor, values: Tensor) -> Tensor:
    """Multiply coefficients (n, S, ...) by values (n, 1, ...), and sum to shape (n, S)."""
    count, size = ops.shape(coefficients)[0], math.prod(coefficients.shape[2:])
    rows = ops.reshape(coefficients, (count, -1, size))
    strands = ops.one_hot(ops.arange(size) % _strands(size), _strands(size), dtype="float32")
    if values.shape[1] != 1:  # Each has its own, once their slopes are optimised.
        return ops.sum(ops.matmul(rows * ops.reshape(values, (count, -1, size)), strands), axis=2)
    return ops.sum(ops.matmul(rows, ops.reshape(values, (count, size, 1)) * strands), axis=2)


def lost_in_dot(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bound what each value may lose, for a coefficient of 1, in a `dot` over this whole shape."""
    strands = _strands(size := math.prod(shape))
    return lost(math.ceil(size / strands) + strands - 1, ops.abs(values))


def charge(coefficients: Tensor, slack: Tensor, values: Tensor = 0.0) -> Tensor:
    """Return at least |coefficients| . slack, plus the error of their `dot` with the `values`."""
    errors = slack + lost_in_dot(slack + ops.abs(values), coefficients.shape[2:])
    return dot(ops.abs(coefficients), errors[:, None])


def rounded_down(total: Tensor) -> Tensor:
    """Return at most the exact result of the one addition that gave the `total`."""
    return total - 4 * _UNIT * ops.abs(total)


def check_full_precision() -> None:
    """Raises `RobotError` if the engine multiplies float32 matrices in fewer bits."""
    values = np.full((128, 128), 1 + 2.0**-23, np.float32)
    if not np.array_equal(ops.matmul(values, np.eye(128, dtype=np.float32)), values):
        raise RobotError(
            "This process multiplies float32 matrices in fewer bits, such as TensorFloat-32 or "
            "bfloat16, and a proof needs all of them. Turn that setting off."
        )
