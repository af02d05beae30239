"""Every use of a private part of TensorFlow. `tests/engine/test_internals.py` guards it."""

from collections.abc import Sequence
from typing import Any

from robot.base.records import Tensor


def call_unchecked(concrete_function: Any, tensors: Sequence[Tensor]) -> Any:
    """The public call spends a millisecond on matching a signature that is settled."""
    return concrete_function._call_flat(list(tensors), concrete_function.captured_inputs)


def frozen(concrete_function: Any) -> Any:
    """With constants in place of its variables and captures, and its inner functions inlined."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(
        concrete_function, lower_control_flow=False, aggressive_inlining=True
    )
