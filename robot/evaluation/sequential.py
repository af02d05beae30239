"""A sequential test of whether robustness reaches a target, which stops as soon as that is clear.

The images are attacked in up to three portions. After the last, the one-sided 95% Wilson bound
decides. Before it, passing takes a much stricter bound (O'Brien and Fleming, 1979), and the test
gives up when the remaining images have under one chance in ten to make up the shortfall.
"""

import math
from bisect import bisect_left
from statistics import NormalDist
from typing import NamedTuple

from robot.intervals import lower_bound

_FEWEST_IMAGES = 100
_GIVE_UP = NormalDist().inv_cdf(0.9)


class Look(NamedTuple):
    """A decision after `images` images, by how many of them are robust."""

    images: int
    to_go_on: int
    """With fewer, the test fails."""
    to_pass: int


def looks(images: int, target: float, early: bool = True) -> list[Look]:
    """For a test of at most `images` images. Without `early` it has one look, at them all."""
    needed = _fewest_to_pass(images, target, strictness=1)
    share, found = min(needed / images, 1), []
    for size in (images // 4, images // 2) if early else ():
        if size >= _FEWEST_IMAGES:
            spread = math.sqrt(size * share * (1 - share) * (1 - size / images))
            to_pass = _fewest_to_pass(size, target, math.sqrt(images / size))
            found.append(Look(size, math.ceil(size * share - _GIVE_UP * spread), to_pass))
    return [*found, Look(images, needed, needed)]


def _fewest_to_pass(images: int, target: float, strictness: float) -> int:
    """One more than `images` if no count is enough."""
    return bisect_left(
        range(images + 1), target, key=lambda count: lower_bound(count / images, images, strictness)
    )
