"""Every use of a private part of TensorFlow. `tests/engine/test_internals.py` guards it."""

from collections.abc import Sequence
from typing import Any

from robot.base.records import Tensor


def call_unchecked(concrete_function: Any, tensors: Sequence[Tensor]) -> Any:
    """The public call spends a millisecond on matching a signature that is settled."""
    return concrete_function._call_flat(list(tensors), concrete_function.captured_inputs)
