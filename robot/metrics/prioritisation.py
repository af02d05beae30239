"""How early an order of tests shows the failures."""

from typing import Any

import numpy as np

from robot.base.errors import RobotError


def apfd(failing: Any) -> float | None:
    """The average percentage of faults detected: 1 - sum(places) / (k * n) + 1 / (2 * n).

    That is for k failures among n tests, with places counted from 1, as DeepGini (Feng et al.,
    ISSTA 2020) uses it. A random order gets 0.5, and the best order 1 - k / (2 * n).

    Args:
        failing: For each test, in the order of their priority, whether it fails.

    Returns:
        A share, or `None` if no test fails.

    Raises:
        RobotError: If `failing` is not one True or False for each test.

    Example:
        >>> apfd([True, False, True, False])
        0.625
    """
    flags = np.asarray(failing)
    if flags.ndim != 1 or not np.isin(flags, (0, 1)).all():
        raise RobotError("apfd takes one True or False for each test.")
    places = np.flatnonzero(flags) + 1
    return float(1 - (places.mean() - 0.5) / len(flags)) if len(places) else None
