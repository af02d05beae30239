"""How fast a model runs here: what a stretch of time pays for, and whether bfloat16 gains."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from robot import engine
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.models import batching
from robot.models.adapter import Classifier

_TIMED_IMAGES = 32
_GRADIENT_SURCHARGE = 1.25
"""A gradient counts as two passes, and takes somewhat longer than that."""
_LEAST_SECONDS = 1.0
"""No work is cut down to less than this, which no budget can tell from nothing."""
_FEWEST_ACTIVATIONS = 5_000
"""A network with fewer for each image spends its time outside the arithmetic."""
_ACTIVATIONS_TIMED = 20_000_000
_WORTHWHILE = 1.15
_TIMINGS = 5
_LONGEST_TRIAL = 2.0


class Speed(NamedTuple):
    pass_seconds: float
    """The time of one image's pass through the model, in an attack."""
    compile_seconds: float
    """The time that a kernel's first call takes beyond its work."""

    def affords(self, seconds: float, passes: float, usual: int, fewest: int = 1) -> int:
        """Return how many things of so many `passes` each fit in the time, up to `usual`.

        The count is rounded down to 2, 3, 4, 6, 8, 12 and so on, so that it seldom changes with
        the noise in a timing.
        """
        count = max(seconds, _LEAST_SECONDS) / (passes * self.pass_seconds)
        if count >= usual:
            return usual
        step = 2 ** max(math.floor(math.log2(count)) - 1, 0)
        return min(max(int(count // step * step), fewest), usual)


UNLIMITED = Speed(1e-12, 0)
"""At this speed nothing is cut down."""


def speed_of(classifier: Classifier, images: Array) -> Speed:
    """Time the classifier. Only one that has predicted nothing yet shows its time to compile."""
    some, timings = images[: min(classifier.batch_size(images[0].size), _TIMED_IMAGES)], []
    for _ in range(3):
        began = time.perf_counter()
        classifier.predict_logits(some)
        timings.append(time.perf_counter() - began)
    return Speed(_GRADIENT_SURCHARGE * min(timings) / len(some), timings[0] - min(timings))


def is_faster_in_bfloat16(classifier: Classifier, images: Array) -> bool:
    """Time a gradient in both precisions.

    One convolution is timed first, since a processor without bfloat16 may emulate it so slowly
    that the trial of a large model would take minutes.
    """
    activations = batching.activations_per_image(classifier.model, images[0].size)
    if activations < _FEWEST_ACTIVATIONS:
        return False
    some = images[: max(_ACTIVATIONS_TIMED // activations, 4)]

    def gradient(dtype: str, batch: Tensor) -> Tensor:
        with classifier.in_precision("mixed" if dtype == "bfloat16" else "float32"):
            return engine.input_gradient(lambda x: (classifier.logits(x)[:, 0], None), batch)[1]

    features = np.ones((32, 16, 16, 64), np.float32)
    try:
        return _gains(_convolution, features) and _gains(gradient, some)
    except engine.current().kernel_errors:  # Some layers and devices have no kernel for bfloat16.
        return False


def _convolution(dtype: str, features: Tensor) -> Tensor:
    features, kernel = ops.cast(features, dtype), ops.cast(ops.ones((3, 3, 64, 64)), dtype)
    return ops.cast(ops.conv(features, kernel, data_format="channels_last"), "float32")


def _gains(kernel: Callable[[str, Tensor], Any], batch: Array) -> bool:
    """Return whether bfloat16 is faster. The precisions take turns, so a busy moment slows both."""
    compiler, fastest = engine.Compiler(), dict.fromkeys(("float32", "bfloat16"), np.inf)
    if not all(np.isfinite(compiler(kernel, dtype, batch)).all() for dtype in fastest):
        return False
    deadline = time.perf_counter() + _LONGEST_TRIAL
    for _ in range(_TIMINGS):
        for dtype in fastest:
            began = time.perf_counter()
            compiler(kernel, dtype, batch)
            fastest[dtype] = min(fastest[dtype], time.perf_counter() - began)
        if time.perf_counter() > deadline:
            break
    return bool(fastest["float32"] > _WORTHWHILE * fastest["bfloat16"])
