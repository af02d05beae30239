"""How visible a change is. Each function takes tests and their seeds, row for row.

The papers average over a suite's failures, so pass those alone.
"""

from typing import Any, Literal

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.metrics.arguments import as_pairs, mean
from robot.threats.balls import PIXEL_AXES, distance, magnitude

_SSIM_WINDOW = 7


def ald(
    tests: Any, seeds: Any, norm: Literal["l0", "l2", "linf"] = "l2", *, relative: bool = True
) -> float | None:
    """Average Lp distortion, |test - seed| / |seed|; or without the division.

    L0 counts the pixels that differ in 8 bits. A black seed has no relative distortion.

    Args: tests and seeds, both of shape (n, H, W, C), as uint8 or in 0..1;
        norm, which is p; relative, whether to divide.
    Returns: A float, or None without tests.
    Raises: RobotError for another norm, or shapes that differ.

    >>> ald(np.full((1, 8, 8), 0.75), np.full((1, 8, 8), 0.5), "linf")
    0.5
    """
    if norm not in ("l0", "l2", "linf"):
        raise RobotError(f"ALD takes the norm l0, l2 or linf, not {norm!r}.")
    tests, seeds = as_pairs(tests, seeds)
    if norm == "l0":
        tests, seeds = np.rint(tests * 255), np.rint(seeds * 255)
    sizes = magnitude(seeds, norm) if relative else np.ones(len(seeds))
    return mean(distance(tests, seeds, norm)[sizes > 0] / sizes[sizes > 0])


def ass(tests: Any, seeds: Any) -> float | None:
    """Average structural similarity, over uniform 7x7 windows. Undefined for smaller images.

    Args: tests and seeds, both of shape (n, H, W, C), as uint8 or in 0..1.
    Returns: A float up to 1, or None.
    Raises: RobotError if the arrays do not fit each other.

    >>> ass(np.ones((1, 8, 8)), np.ones((1, 8, 8)))
    1.0
    """
    tests, seeds = as_pairs(tests, seeds)
    if min(seeds.shape[1:3]) < _SSIM_WINDOW:
        return None
    from skimage.metrics import structural_similarity

    pairs = zip(tests.astype(np.float64), seeds.astype(np.float64), strict=True)
    return mean(np.array([structural_similarity(*p, data_range=1, channel_axis=2) for p in pairs]))


def psd(tests: Any, seeds: Any) -> float | None:
    """Perturbation sensitivity distance: the sum of |change| * (1 - sigma).

    Sigma is the deviation of the seed's 3x3 neighbourhood. The paper's 1 / sigma is infinite
    wherever the seed is flat, so this takes the weight from DEEPSEC's code.

    Args: tests and seeds, both of shape (n, H, W, C), as uint8 or in 0..1.
    Returns: A float, or None without tests.
    Raises: RobotError if the arrays do not fit each other.

    >>> psd(np.full((1, 8, 8), 0.75), np.full((1, 8, 8), 0.5))
    16.0
    """
    tests, seeds = as_pairs(tests, seeds)
    return mean((np.abs(tests - seeds) * (1 - _local_deviation(seeds))).sum(axis=PIXEL_AXES))


def _local_deviation(images: Array) -> Array:
    from scipy.ndimage import uniform_filter

    first, second = (
        uniform_filter(images.astype(np.float64) ** power, (1, 3, 3, 1), mode="mirror")
        for power in (1, 2)
    )
    return np.asarray(np.sqrt(np.maximum(second - first**2, 0)))
