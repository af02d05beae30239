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
"""One step has fewer roundings than this beside those of its sums, as for a bias or a midpoint."""
APPROXIMATION = 2.0**-17
"""An engine's exponential, tanh or erf may err by half of this, in the model and in the bounds."""
LARGEST = 2.0**64
"""A bound beyond this counts as overflowed, which limits what an underflow can cost."""
UNDERFLOW = 2.0**-126 * LARGEST
"""A product loses at most this when it, or one of its factors, is flushed to zero."""


def lost(roundings: int, magnitudes: Tensor) -> Tensor:
    """Bound what so many roundings, and a `FEW` more, cost terms of these summed `magnitudes`.

    The factor is ku / (1 - 2ku), since the magnitudes were summed in float32 too.
    """
    count = roundings + FEW
    share = count * _UNIT / (1 - 2 * count * _UNIT) if 2 * count * _UNIT < 1 else math.inf
    return share * magnitudes + count * UNDERFLOW


def lost_in_dot(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Bound what each value may lose, for a coefficient of 1, in a sum over this whole shape."""
    return lost(math.prod(shape), ops.abs(values))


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
