"""Every use of a private part of TensorFlow or JAX. `tests/engine/test_internals.py` guards it."""

from collections.abc import Sequence
from typing import Any

from robot.base.records import Tensor


def call_unchecked(concrete_function: Any, tensors: Sequence[Tensor]) -> Any:
    """The public call spends a millisecond on matching a signature that is settled."""
    return concrete_function._call_flat(list(tensors), concrete_function.captured_inputs)


def frozen(concrete_function: Any) -> Any:
    """Replace its variables and captures by constants, and inline its inner functions."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(
        concrete_function, lower_control_flow=False, aggressive_inlining=True
    )


def is_still_traced(tracer: Tensor) -> bool:
    """Return False once the loop, branch or function that made this tracer has ended."""
    from jax.extend.core import take_current_trace

    with take_current_trace() as trace:
        while trace is not None and trace is not tracer._trace:
            trace = getattr(trace, "parent_trace", None)
    return trace is not None
