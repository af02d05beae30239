"""Work spread over other processes, which need no disk in common with this one."""

from robot.workers.dispatch import Shared, WorkerDiedError, Workers
from robot.workers.starting import Placement

__all__ = ["Placement", "Shared", "WorkerDiedError", "Workers"]
