"""Gradients, compilation and devices, on TensorFlow or on JAX.

`keras` and `ops` here load on first use. Any module can therefore be imported in milliseconds,
and the switches are always set before an engine reads them.
"""

from robot.engine.kernels import (
    Compiler,
    NoGradientError,
    Reader,
    Sized,
    count_passes,
    descend,
    flatten,
    input_gradient,
    pack,
)
from robot.engine.startup import (
    Backend,
    chosen_backend,
    current,
    describe,
    is_accelerated,
    is_installed,
    keras,
    ops,
    prefer,
    start,
    versions,
)

__all__ = [
    "Backend",
    "Compiler",
    "NoGradientError",
    "Reader",
    "Sized",
    "chosen_backend",
    "count_passes",
    "current",
    "descend",
    "describe",
    "flatten",
    "input_gradient",
    "is_accelerated",
    "is_installed",
    "keras",
    "ops",
    "pack",
    "prefer",
    "start",
    "versions",
]
