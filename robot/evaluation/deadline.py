"""Stop attacks when their time is up."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from robot.models.adapter import Classifier


class _OutOfTimeError(BaseException):
    """This is no `Exception`, so that nothing mistakes it for a fault of the user's code."""


@contextmanager
def at_most(
    seconds: float,
    classifier: Classifier,
    on_time: Callable[[float], None] = lambda spent: None,
    clock: Callable[[], float] | None = None,
) -> Iterator[None]:
    """Leave the block, without an error, at the first batch that ends after `seconds`."""
    clock = clock or time.perf_counter
    began, usual_hook = clock(), classifier.runner.on_batch

    def watch_clock(images: int) -> None:
        usual_hook(images)
        on_time(spent := clock() - began)
        if spent > seconds:
            raise _OutOfTimeError

    classifier.runner.on_batch = watch_clock
    try:
        with suppress(_OutOfTimeError):
            yield
    finally:
        classifier.runner.on_batch = usual_hook
