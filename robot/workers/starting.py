"""Where the user wants the work done."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from robot.base.errors import RobotError
from robot.results.events import Listener, Stage
from robot.workers.dispatch import Workers


@dataclass(frozen=True)
class Placement:
    """At most one of these. They are no settings, so that no file can send data elsewhere."""

    jobs: int | None = None
    scheduler: str | None = None
    executor: Any = None
    """A `concurrent.futures.Executor`, or a Dask client or cluster."""

    def __post_init__(self) -> None:
        if len(given := self._given()) > 1:
            raise RobotError("Give one of --jobs, --scheduler and an executor, not several.")
        if self.jobs is not None and (not isinstance(self.jobs, int) or self.jobs < 1):
            raise RobotError(f"--jobs takes a positive number, not {self.jobs}.")
        if self.scheduler is not None and not str(self.scheduler).strip():
            raise RobotError("--scheduler takes an address, such as tcp://127.0.0.1:8786.")
        if given and not find_spec("distributed"):
            raise RobotError("Workers need Dask. Install 'robot-dl[cluster]'.")

    def _given(self) -> list[Any]:
        return [one for one in (self.jobs, self.scheduler, self.executor) if one is not None]

    def __bool__(self) -> bool:
        return bool(self._given())

    @contextmanager
    def workers(self, emit: Listener, share_cores: bool = False) -> Iterator[Workers | None]:
        """`None` stands for this process.

        With `share_cores`, each local worker has threads for its own share of the cores alone. That
        is faster, and rounds sums otherwise than this process does.
        """
        if not self:
            yield None
        elif isinstance(self.executor, Executor):
            yield Workers(self.executor, emit)
        else:
            from robot.workers.on_dask import connected

            emit(Stage("reaching the workers"))
            with connected(self._given()[0], emit, share_cores) as workers:
                yield workers
