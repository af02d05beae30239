"""Workers on Dask, which runs a task again if its worker dies."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import dask.system
from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin, fire_and_forget
from distributed.comm import get_address_host_port

from robot import engine
from robot.base.errors import blame
from robot.results.events import Listener, Notice
from robot.workers import payload
from robot.workers.dispatch import AFTER_A_LOSS, Future, Shared, WorkerDiedError, Workers

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 10
_WITHOUT_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
}
"""Monitoring serves a dashboard that is not shown, and takes a twentieth of a core."""
_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _Delivery(WorkerPlugin):  # type: ignore[misc]
    """The scheduler hands this to each worker once, also to one that joins later."""

    def __init__(self, key: str, work: Any) -> None:
        self.name, self._work = key, work

    def setup(self, worker: Any) -> None:
        payload.sent_ahead[self.name] = self._work

    def teardown(self, worker: Any) -> None:
        payload.forget(self.name)


class DaskWorkers(Workers):
    def __init__(self, client: Any, emit: Listener, where: str) -> None:
        super().__init__(client.get_executor(pure=False), emit)
        self._client, self._where, self._keys = client, where, list[str]()

    def describe(self) -> str:
        return f"{len(self._client.nthreads()) or 'none yet'} {self._where}"

    def count(self) -> int:
        with blame("The scheduler was lost", AFTER_A_LOSS):
            return max(len(self._client.nthreads()), 1)

    def share(self, work: Callable[..., Any]) -> Shared:
        shared = super().share(work)
        self._keys.append(shared.key)
        with blame("A worker cannot take the job", "Install this release of robot on each."):
            self._client.register_plugin(_Delivery(*shared))
        return Shared(shared.key, None)

    def _result(self, future: Future) -> Any:
        try:
            return super()._result(future)
        except KilledWorker as error:
            raise WorkerDiedError(
                f"{error.allowed_failures + 1} workers died on one task, maybe out of memory."
            ) from None

    def withdraw(self) -> None:
        """A cluster outlives the job, and should not keep its data."""
        for key in self._keys if self._client.status == "running" else ():
            with suppress(OSError, ValueError):
                self._client.unregister_worker_plugin(key)


@contextmanager
def _local(jobs: int, share_cores: bool) -> Iterator[Any]:
    """Start workers on loopback and behind new keys, since whoever can connect can run code."""
    # The thread counts of the numerical libraries decide how they round, so they stay as here.
    threads: dict[str, str | None] = dict.fromkeys(_THREAD_COUNTS)
    if share_cores:
        cores = max(dask.system.cpu_count() // jobs, 1)
        threads = {
            name: os.environ.get(name, str(cores)) for name in (*threads, "TF_NUM_INTRAOP_THREADS")
        }
    # Running operations side by side changes no figure, and only contends with the other workers.
    threads["TF_NUM_INTEROP_THREADS"] = os.environ.get("TF_NUM_INTEROP_THREADS", "1")
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": threads, **_WITHOUT_MONITORING}),
        LocalCluster(
            n_workers=jobs,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            security=True,
            protocol="tls",
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def connected(target: Any, emit: Listener, share_cores: bool) -> Iterator[DaskWorkers]:
    """The `target` is a number of new local workers, a scheduler's address, or Dask's object."""
    with ExitStack() as stack:
        client, where, is_own = target, "on the given cluster", isinstance(target, int)
        if is_own:
            with blame("The workers cannot start", "In a script, call robot under __main__."):
                target, where = stack.enter_context(_local(target, share_cores)), "on this machine"
        elif isinstance(target, str):
            where = f"at {target}"
            with blame(f"No Dask scheduler answers {where}", "Write it as tcp://HOST:PORT."):
                get_address_host_port(target, strict=False)
        if not isinstance(client, Client):
            # Dask logs tracebacks for a lost connection, which robot reports itself.
            for log in map(logging.getLogger, ("distributed", "distributed.client")):
                stack.callback(log.setLevel, log.level)
                log.setLevel(logging.CRITICAL)
            with blame(f"No Dask scheduler answers {where}", "Is it running?"):
                client = Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
            stack.callback(client.close)
        if not client.nthreads():
            emit(Notice("The cluster has no workers yet. The work waits for the first."))
        workers = DaskWorkers(client, emit, where)
        for address in client.nthreads() if is_own else ():  # While this process reads the inputs.
            backend = engine.chosen_backend()
            fire_and_forget(client.submit(payload.start, backend, workers=[address], pure=False))
        # Our own workers end with the job, and a signal to the group may be ending them already.
        if not is_own:
            stack.callback(workers.withdraw)
        yield workers
