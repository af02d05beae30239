"""A worker's side: it keeps what was shared, and applies that to each task."""

import pickle
import threading
from typing import Any

_parcels: dict[str, bytes] = {}
_opened: dict[str, Any] = {}
_one_at_a_time = threading.Lock()
"""Tasks of one process share a model, whatever threads the executor has."""


def keep(key: str, parcel: bytes) -> None:
    _parcels[key] = parcel


def forget(key: str) -> None:
    _parcels.pop(key, None)
    _opened.pop(key, None)


def perform(key: str, parcel: bytes | None, task: bytes) -> Any:
    """The `parcel` comes along if the executor has no way to send it ahead."""
    from robot.workers.parcel import unwrap

    with _one_at_a_time:
        if key not in _opened:
            for earlier in _opened.keys() - _parcels.keys():
                forget(earlier)
            _opened[key] = unwrap(parcel or _parcels[key])
        return _opened[key](*pickle.loads(task))
