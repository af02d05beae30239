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

_UNIT = 2.0**-24
FEW = 16
"""More than the roundings of one step beside those of its sums, such as a bias or a midpoint."""
APPROXIMATION = 2.0**-17
"""Twice the error allowed to an engine's exponential, tanh or erf: the model's and the bounds'."""
LARGEST = 2.0**64
"""A bound beyond this counts as overflowed, which limits what an underflow can cost."""
UNDERFLOW = 2.0**-126 * LARGEST
"""The most that a product loses when it, or one of its factors, is flushed to zero."""


def lost(roundings: int, magnitudes: Tensor) -> Tensor:
    """The most that so many roundings, and a `FEW` more, cost terms whose `magnitudes` sum to this.

    The factor is ku / (1 - 2ku), since the magnitudes were summed in float32 too.
    """
    count = roundings + FEW
    share = count * _UNIT / (1 - 2 * count * _UNIT) if 2 * count * _UNIT < 1 else math.inf
    return share * magnitudes + count * UNDERFLOW


def lost_in_dot(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """What each of the values may lose, for a coefficient of 1, in a sum over this whole shape."""
    return lost(math.prod(shape), ops.abs(values))


def rounded_down(total: Tensor) -> Tensor:
    """At most the exact result of the one addition that gave the `total`."""
    return total - 4 * _UNIT * ops.abs(total)


def check_full_precision() -> None:
    """Raises `RobotError` if the engine multiplies float32 matrices in fewer bits."""
    values = np.full((128, 128), 1 + 2.0**-23, np.float32)
    if not np.array_equal(ops.matmul(values, np.eye(128, dtype=np.float32)), values):
        raise RobotError(
            "This process multiplies float32 matrices in fewer bits, such as TensorFloat-32 or "
            "bfloat16, and a proof needs all of them. Turn that setting off."
        )
