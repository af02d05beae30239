"""Work is packed with its models and the user's code, and a worker applies it to each task."""

import io
import os
import pickle
import site
import sys
import sysconfig
import threading
from collections.abc import Callable
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.models.custom import objects_of_model
from robot.models.loading import model_from_bytes, model_to_bytes
from robot.models.model import Trainable
from robot.results.events import Listener, ignore

sent_ahead: dict[str, bytes] = {}
_opened: dict[str, Any] = {}
_one_at_a_time = threading.Lock()
"""Tasks of one process share a model, whatever threads the executor has."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, listener: Listener) -> None:
        super().__init__(file)
        self._listener = listener
        self._factories: dict[int, Callable[[], Any]] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is self._listener and value is not ignore:
            return _nobody, ()
        if isinstance(value, Trainable):
            self._factories |= {id(value.model): value.rebuild} if value.rebuild else {}
            return type(value), tuple((vars(value) | {"custom": {}}).values())
        if isinstance(value, engine.keras.Model):
            return self._reduce_model(value)
        return super().reducer_override(value)

    def _reduce_model(self, model: Any) -> Any:
        """A factory is the last resort, since it may read files that a worker lacks."""
        factory = self._factories.get(id(model))
        try:
            stored = model_to_bytes(model), objects_of_model(model)
            if factory:
                model_from_bytes(*stored)
        except Exception:
            if not factory:
                raise
            return _rebuilt, (factory, model.get_build_config(), model.get_weights())
        return model_from_bytes, stored


def _nobody() -> Listener:
    return ignore


def _rebuilt(factory: Callable[[], Any], shapes: Any, weights: list[Array]) -> Any:
    model = factory()
    if not model.built:
        model.build_from_config(shapes)
    model.set_weights(weights)
    return model


def _is_the_users(name: str, module: ModuleType, installed: tuple[str, ...]) -> bool:
    """A module that was not installed cannot be expected on a worker."""
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    if not isinstance(file, str) or module.__name__ != name:
        return False
    return not file.startswith(installed) and "site-packages" not in file


def wrap(work: object, listener: Listener) -> bytes:
    """The `listener` stays here: on a worker, nobody listens."""
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    installed = (*libraries, f"{Path(__file__).parent.parent}{os.sep}")
    file, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    pickle.dump((version("robot-dl"), engine.start().__name__, engine.is_accelerated()), file)
    with ExitStack() as stack, blame("The work cannot be sent to a worker", "Run it in process."):
        for name, module in list(sys.modules.items()):
            if name not in registered and _is_the_users(name, module, installed):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Pickler(file, listener).dump(work)
    return file.getvalue()


def unwrap(payload: bytes) -> Any:
    file = io.BytesIO(payload)
    release, backend, accelerate = pickle.load(file)
    if release != (own := version("robot-dl")):
        raise RobotError(f"A worker has robot {own}, and needs {release}.")
    engine.prefer(backend, accelerate)
    engine.start()
    return pickle.load(file)


def start(backend: engine.Backend | None) -> None:
    """Start a worker's engine before the first task needs it."""
    with _one_at_a_time:
        engine.prefer(backend)
        engine.start()


def forget(key: str) -> None:
    sent_ahead.pop(key, None)
    _opened.pop(key, None)


def perform(key: str, payload: bytes | None, task: bytes) -> Any:
    with _one_at_a_time:
        if key not in _opened:
            for earlier in _opened.keys() - sent_ahead.keys():
                forget(earlier)
            _opened[key] = unwrap(payload or sent_ahead[key])
        return _opened[key](*pickle.loads(task))
