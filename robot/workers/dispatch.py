"""Tasks on any `concurrent.futures.Executor`."""

import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from typing import Any, NamedTuple

from robot.base.errors import RobotError, brief
from robot.results.events import Listener, Passes
from robot.workers import receiving

AFTER_A_LOSS = "Any finished cell is stored, and --resume goes on from it."

Task = tuple[Any, ...]
"""The arguments of one call."""


class Shared(NamedTuple):
    key: str
    payload: bytes | None


class WorkerDiedError(RobotError):
    """A task took down every worker that tried it."""


class Workers:
    def __init__(self, executor: Executor, emit: Listener) -> None:
        self._executor, self._emit = executor, emit

    def describe(self) -> str:
        return f"those of a {type(self._executor).__name__}"

    def count(self) -> int:
        return int(getattr(self._executor, "_max_workers", os.cpu_count() or 1))

    def share(self, work: Callable[..., Any]) -> Shared:
        """`work` as it is now, with the models and data that it holds."""
        from robot.workers.payload import wrap

        key = f"robot-{uuid.uuid4().hex}"
        return Shared(key, self._send_ahead(key, wrap(work, self._emit)))

    def _send_ahead(self, key: str, payload: bytes) -> bytes | None:
        """Returns the payload if it has to go with every task instead."""
        return payload

    def as_finished(self, shared: Shared, tasks: Iterable[Task]) -> Iterator[tuple[Task, Any]]:
        """Each task with its result, or with the `WorkerDiedError` that stands for one.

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
        """The results. Only a few tasks are handed out ahead, so `tasks` may be endless."""
        waiting, pending = iter(tasks), list[Future[Any]]()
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

    def _submit(self, shared: Shared, task: Task) -> Future[Any]:
        import cloudpickle

        try:
            return self._executor.submit(receiving.perform, *shared, cloudpickle.dumps(task))
        except (RuntimeError, OSError) as error:
            raise _lost(error) from error

    def _next(self, futures: list[Future[Any]]) -> set[Future[Any]]:
        while not (done := wait(futures, 0.5, FIRST_COMPLETED).done):
            self._emit(Passes(0))  # The listener's chance to act on a signal.
        return done

    def _result(self, future: Future[Any]) -> Any:
        try:
            return future.result()
        except (CancelledError, BrokenExecutor) as error:
            raise _lost(error) from error


def _lost(error: BaseException) -> RobotError:
    cause = "" if isinstance(error, CancelledError) else f" ({brief(error)})"
    return RobotError(f"The workers were lost{cause}. {AFTER_A_LOSS}")
