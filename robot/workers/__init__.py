"""Work spread over other processes, which need no disk in common with this one."""

from robot.workers.dispatch import Placement, Shared, WorkerDiedError, Workers

__all__ = ["Placement", "Shared", "WorkerDiedError", "Workers"]
