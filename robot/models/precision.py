"""A short trial of whether a model retrains faster in bfloat16 on this machine."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from robot import engine
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.models import batching
from robot.models.adapter import Classifier

_FEWEST_ACTIVATIONS = 5_000
"""For one image. A smaller network spends its time outside the arithmetic, and is not tried."""
_ACTIVATIONS_TIMED = 20_000_000
_WORTHWHILE = 1.15
_TIMINGS = 5
_LONGEST_TRIAL = 2.0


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

    try:
        return _gains(_convolution, np.ones((32, 16, 16, 64), np.float32)) and _gains(
            gradient, some
        )
    except engine.current().kernel_errors:  # Some layers and devices have no kernel for bfloat16.
        return False


def _convolution(dtype: str, features: Tensor) -> Tensor:
    kernel = ops.cast(ops.ones((3, 3, 64, 64)), dtype)
    return ops.cast(
        ops.conv(ops.cast(features, dtype), kernel, data_format="channels_last"), "float32"
    )


def _gains(kernel: Callable[[str, Tensor], Any], batch: Array) -> bool:
    """The precisions take turns, so that a busy moment of the machine slows both."""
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
