"""Every use of a private part of JAX. `tests/engine/test_internals.py` guards it."""

from robot.base.records import Tensor


def is_still_traced(tracer: Tensor) -> bool:
    """False once the loop, branch or function that made this tracer has been traced to its end."""
    from jax.extend.core import take_current_trace

    with take_current_trace() as trace:
        while trace is not None and trace is not tracer._trace:
            trace = getattr(trace, "parent_trace", None)
    return trace is not None
