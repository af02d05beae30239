"""A sequential test of whether robustness under a costly attack reaches a target.

FGSM and PGD have attacked every validation image, and the costly attack gets their survivors in a
sample. Robustness is the product of the two shares that withstand, so a sample of easy images
flatters only the second. The test looks after half of the sample, and after all of it.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from robot.base.intervals import interval, lower_bound
from robot.base.records import Array

_FEWEST_IMAGES = 200
"""The first half needs this many. Smaller portions would run half-empty batches."""
_STRICTNESS = math.sqrt(2)
"""This factor turns a 95% bound into one of 99%, which pays for the repeated looks."""


class Look(NamedTuple):
    """A decision after the first `images` images, by how many of them are robust."""

    images: int
    to_go_on: int
    """The test fails with fewer robust images than this."""
    to_pass: int


class SequentialTest(NamedTuple):
    survivors: Array
    """A mask of all the images that withstand FGSM and PGD."""
    images: int
    """The size of the sample, which consists of the first images."""
    target: float

    def looks(self, early: bool = True) -> list[Look]:
        """The first look gives up unless its half has the share that the whole sample needs."""
        needed, half = self._fewest_to_pass(self.images), self.images // 2
        last = Look(self.images, needed, needed)
        if not early or half < _FEWEST_IMAGES:
            return [last]
        to_go_on = math.ceil(needed * self._attacked(half) / max(self._attacked(self.images), 1))
        return [Look(half, to_go_on, self._fewest_to_pass(half)), last]

    def estimate(self, robust: int, images: int) -> float:
        """Estimate robustness, if `robust` of the first `images` withstand every attack."""
        attacked = self._attacked(images) or 1
        return int(self.survivors.sum()) * robust / (len(self.survivors) * attacked)

    def bound(self, robust: int, images: int) -> float:
        """Return the lower bound that must reach the target.

        Over all images it is Wilson's at 95%. Over a sample, each share has a stricter Wilson
        bound, and their relative margins add in squares.
        """
        total = len(self.survivors)
        if images == total or not robust:
            return lower_bound(robust / images, images)
        return self._end(robust, images, partial(lower_bound, strictness=_STRICTNESS), -1)

    def interval(self, robust: int, images: int) -> tuple[float, float]:
        """Return the two-sided 95% interval of the `estimate`."""
        share, total = float(self.survivors.mean()), len(self.survivors)
        if images == total:
            return interval(robust / images, images)
        highest = interval(share, total)[1]
        if not robust:
            return 0.0, min(interval(0, images)[1], highest)
        low = self._end(robust, images, lambda *part: interval(*part)[0], -1)
        return low, min(self._end(robust, images, lambda *part: interval(*part)[1], 1), highest)

    def _end(
        self, robust: int, images: int, end_of: Callable[[float, int], float], sign: int
    ) -> float:
        counts = (int(self.survivors.sum()), len(self.survivors)), (robust, self._attacked(images))
        margins = [math.log(k / n / end_of(k / n, n)) for k, n in counts]
        return self.estimate(robust, images) * math.exp(sign * math.hypot(*margins))

    def _attacked(self, images: int) -> int:
        return int(self.survivors[:images].sum())

    def _fewest_to_pass(self, images: int) -> int:
        """If no count is enough, the result is one more than were attacked."""
        counts = range(self._attacked(images) + 1)
        return bisect_left(counts, self.target, key=lambda robust: self.bound(robust, images))
