"""A budget of seconds or of model passes, and a meter that runs only while work is charged."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from robot.models.adapter import Classifier


class Budget(NamedTuple):
    """At most one of the two is set. With neither, there is no limit."""

    seconds: float | None = None
    passes: int | None = None

    @property
    def is_limited(self) -> bool:
        return bool(self.seconds or self.passes)

    def share(self, seconds: float, passes: float) -> float:
        """Return the share of the budget that this work takes."""
        if self.seconds:
            return seconds / self.seconds
        return passes / self.passes if self.passes else 0.0


@dataclass
class Meter:
    classifier: Classifier
    seconds: float = 0.0
    passes: int = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        began, earlier = time.perf_counter(), self.classifier.passes
        yield
        self.seconds += time.perf_counter() - began
        self.passes += self.classifier.passes - earlier

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Inside `running`, leave the work of this block uncharged."""
        with (free := Meter(self.classifier)).running():
            yield
        self.seconds, self.passes = self.seconds - free.seconds, self.passes - free.passes

    def share_of(self, budget: Budget) -> float:
        return budget.share(self.seconds, self.passes)
