"""How fast a model runs here, and so how many images a stretch of time pays for."""

import math
import time
from typing import NamedTuple

from robot.base.records import Array
from robot.models.abilities import Differentiable

_TIMED_IMAGES = 32
_GRADIENT_SURCHARGE = 1.25
"""A gradient counts as two passes, and takes somewhat longer than that."""
_LEAST_SECONDS = 1.0
"""No work is cut down to less than this, which no budget can tell from nothing."""


class Speed(NamedTuple):
    pass_seconds: float
    """Of one image's pass through the model, in an attack."""
    compile_seconds: float
    """Of a kernel's first call, beyond its work."""

    def affords(self, seconds: float, passes: float, usual: int, fewest: int = 1) -> int:
        """How many things of so many `passes` each, up to `usual`.

        The count is rounded down to 2, 3, 4, 6, 8, 12 and so on, so that it seldom changes with
        the noise in a timing.
        """
        count = max(seconds, _LEAST_SECONDS) / (passes * self.pass_seconds)
        if count >= usual:
            return usual
        step = 2 ** max(math.floor(math.log2(count)) - 1, 0)
        return min(max(int(count // step * step), fewest), usual)


UNLIMITED = Speed(1e-12, 0)
"""At which nothing is cut down."""


def speed_of(classifier: Differentiable, images: Array) -> Speed:
    """Call it before the classifier has predicted anything, or it misses the compiling."""
    some, timings = images[: min(classifier.batch_size(images[0].size), _TIMED_IMAGES)], []
    for _ in range(3):
        began = time.perf_counter()
        classifier.predict_logits(some)
        timings.append(time.perf_counter() - began)
    return Speed(_GRADIENT_SURCHARGE * min(timings) / len(some), timings[0] - min(timings))
