"""Every use of a private part of JAX. `tests/engine/test_internals.py` guards it."""

from robot.base.records import Tensor


def is_still_traced(tracer: Tensor) -> bool:
    """False once the loop, branch or function that made this tracer has been traced to its end."""
    return bool(tracer._trace.is_valid())
