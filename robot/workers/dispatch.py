"""Where the user wants the work done, and how tasks run on any `concurrent.futures.Executor`."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

from robot.base.errors import RobotError, brief
from robot.results.events import Listener, Passes, Stage

AFTER_A_LOSS = "Any finished cell is stored, and --resume goes on from it."

Task: TypeAlias = tuple[Any, ...]
"""A task is the arguments of one call."""
Future: TypeAlias = futures.Future[Any]


class Shared(NamedTuple):
    key: str
    payload: bytes | None
    """The payload goes with every task, unless the executor could send it ahead."""


class WorkerDiedError(RobotError):
    """A task took down every worker that tried it."""


class Workers:
    def __init__(self, executor: futures.Executor, emit: Listener) -> None:
        self._executor, self._emit = executor, emit

    def describe(self) -> str:
        return f"those of a {type(self._executor).__name__}"

    def count(self) -> int:
        return int(getattr(self._executor, "_max_workers", os.cpu_count() or 1))

    def share(self, work: Callable[..., Any]) -> Shared:
        """Pack `work` as it is now, with the models and data that it holds."""
        from robot.workers.payload import wrap

        return Shared(f"robot-{uuid.uuid4().hex}", wrap(work, self._emit))

    def as_finished(self, shared: Shared, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Yield each task with its result, or with the `WorkerDiedError` that stands for one.

        A scheduler blames every task that waited on a worker when it died. So if several are
        blamed, each is tried once more by itself, when the others have finished.
        """
        blamed = []
        for task, outcome in self._side_by_side(shared, tasks):
            if isinstance(outcome, WorkerDiedError):
                blamed.append((task, outcome))
            else:
                yield task, outcome
        for task, outcome in blamed:
            yield from self._side_by_side(shared, [task]) if blamed[1:] else [(task, outcome)]

    def _side_by_side(self, shared: Shared, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        pending = {self._submit(shared, task): task for task in tasks}
        try:
            while pending:
                for future in self._next(list(pending)):
                    task = pending.pop(future)
                    try:
                        yield task, self._result(future)
                    except WorkerDiedError as error:
                        yield task, error
        finally:
            for future in pending:
                future.cancel()

    def in_order(self, shared: Shared, tasks: Iterable[Task]) -> Iterator[Any]:
        """Yield the results. Only a few tasks are handed out ahead, so there may be any number."""
        waiting, pending = iter(tasks), list[Future]()
        try:
            while True:
                room = max(2 * self.count() - len(pending), 0)
                pending += [self._submit(shared, task) for task in itertools.islice(waiting, room)]
                if not pending:
                    return
                self._next(pending[:1])
                yield self._result(pending.pop(0))
        finally:
            for future in pending:
                future.cancel()

    def _submit(self, shared: Shared, task: Task) -> Future:
        import cloudpickle

        from robot.workers.payload import perform

        try:
            return self._executor.submit(perform, *shared, cloudpickle.dumps(task))
        except (RuntimeError, OSError) as error:
            raise _lost(error) from error

    def _next(self, pending: list[Future]) -> set[Future]:
        while not (done := futures.wait(pending, 0.5, futures.FIRST_COMPLETED).done):
            self._emit(Passes(0))  # This lets the listener act on a signal.
        return done

    def _result(self, future: Future) -> Any:
        try:
            return future.result()
        except (futures.CancelledError, futures.BrokenExecutor) as error:
            raise _lost(error) from error


def _lost(error: BaseException) -> RobotError:
    cause = "" if isinstance(error, futures.CancelledError) else f" ({brief(error)})"
    return RobotError(f"The workers were lost{cause}. {AFTER_A_LOSS}")


@dataclass(frozen=True)
class Placement:
    """At most one field is given. None is a setting, so that no file can send data elsewhere."""

    jobs: int | None = None
    scheduler: str | None = None
    executor: Any = None
    """It is a `concurrent.futures.Executor`, or a Dask client or cluster."""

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
        """Start or reach the workers. `None` stands for this process.

        With `share_cores`, each local worker has threads for its own share of the cores alone. That
        is faster, and rounds sums otherwise than this process does.
        """
        if not self:
            yield None
        elif isinstance(self.executor, futures.Executor):
            yield Workers(self.executor, emit)
        else:
            from robot.workers.on_dask import connected

            emit(Stage("reaching the workers"))
            with connected(self._given()[0], emit, share_cores) as workers:
                yield workers
