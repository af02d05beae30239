"""How DeepGini (Feng et al., ISSTA 2020) ranks tests, and how it scores an order of tests."""

from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array


def gini(logits: Array) -> Array:
    """Return the impurity 1 - sum(p^2) of each row of logits."""
    ranked = np.sort(logits.astype(np.float64), axis=1)
    others = np.exp(ranked[:, :-1] - ranked[:, -1:])
    rest = others.sum(axis=1)
    # The sum is expanded around the top class, so that confident rows do not all round to zero.
    return np.asarray((2 * rest + rest**2 - np.square(others).sum(axis=1)) / (1 + rest) ** 2)


def apfd(failing: Any) -> float | None:
    """The average percentage of faults detected: 1 - sum(places) / (k * n) + 1 / (2 * n).

    That is for k failures among n tests, with places counted from 1. A random order gets 0.5.

    Args: failing, which says for each test, in the order of their priority, whether it fails.
    Returns: A float, or None if no test fails.
    Raises: RobotError if `failing` is not one True or False for each test.

    >>> apfd([True, False, True, False])
    0.625
    """
    flags = np.asarray(failing)
    if flags.ndim != 1 or not np.isin(flags, (0, 1)).all():
        raise RobotError("apfd takes one True or False for each test.")
    places = np.flatnonzero(flags) + 1
    return float(1 - (places.mean() - 0.5) / len(flags)) if len(places) else None
