"""Objects as bytes for a worker: with their models, and with the user's code."""

import io
import pickle
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


def _users_modules() -> list[ModuleType]:
    """Those that were not installed, and so cannot be expected on a worker."""
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    installed = (*libraries, str(Path(__file__).parent.parent / "_")[:-1])
    files = {module: vars(module).get("__file__") for module in _modules()}
    return [
        module
        for module, file in files.items()
        if isinstance(file, str)
        and not file.startswith(installed)
        and "site-packages" not in file
        and sys.modules.get(module.__name__) is module
    ]


def _modules() -> list[ModuleType]:
    return [module for module in list(sys.modules.values()) if type(module) is ModuleType]


@contextmanager
def _users_code_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in _users_modules() if module.__name__ not in registered]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def wrap(work: object, listener: Listener) -> bytes:
    """The `listener` stays here: on a worker, nobody listens."""
    file = io.BytesIO()
    pickle.dump((version("robot-dl"), engine.start().__name__, engine.is_accelerated()), file)
    with _users_code_by_value(), blame("The work cannot be sent to a worker", "Run it in process."):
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
