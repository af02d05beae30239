"""A worker's side: it keeps what was shared, and applies that to each task."""

import pickle
import threading
from typing import Any

from robot import engine

_payloads: dict[str, bytes] = {}
_opened: dict[str, Any] = {}
_one_at_a_time = threading.Lock()
"""Tasks of one process share a model, whatever threads the executor has."""


def start(backend: engine.Backend | None) -> None:
    """Start the engine before the first task needs it."""
    with _one_at_a_time:
        engine.prefer(backend)
        engine.start()


def keep(key: str, payload: bytes) -> None:
    _payloads[key] = payload


def forget(key: str) -> None:
    _payloads.pop(key, None)
    _opened.pop(key, None)


def perform(key: str, payload: bytes | None, task: bytes) -> Any:
    """The `payload` comes along if the executor has no way to send it ahead."""
    from robot.workers.payload import unwrap

    with _one_at_a_time:
        if key not in _opened:
            for earlier in _opened.keys() - _payloads.keys():
                forget(earlier)
            _opened[key] = unwrap(payload or _payloads[key])
        return _opened[key](*pickle.loads(task))
