"""The user's own classes and functions, which a saved model needs in order to load."""

import inspect
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.engine import keras, keras_internals
from robot.engine.keras_internals import all_layers

_PARTS = ("activation", "function", "initializer", "regularizer", "constraint")
_lent_to_lambdas: set[str] = set()

_WAYS_TO_ANSWER = {"call", "predict", "predict_step", "make_predict_function"}


def _is_own(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] != "keras"


def objects_in_modules(modules: Sequence[ModuleType]) -> dict[str, Any]:
    """Return all that the modules define or import, so that none of it needs registering."""
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if not name.startswith("__") and _is_own(value)
    }


def objects_of_model(model: Any) -> dict[str, Any]:
    found = {}
    for layer in all_layers(model):
        parts = [value for name, value in vars(layer).items() if name.endswith(_PARTS)]
        for part in filter(callable, (layer, *parts)):
            named: Any = part if hasattr(part, "__name__") else type(part)
            if _is_own(named):
                found[named.__name__] = found[keras.saving.get_registered_name(named)] = named
            if isinstance(part, FunctionType) and part.__name__ == "<lambda>":
                used = set(part.__code__.co_names) & part.__globals__.keys()
                found |= {name: part.__globals__[name] for name in used}
    return found


def check_faithful(model: Any, copy: Any) -> None:
    """Refuse a model that Keras rebuilds as another, which every figure would then describe."""
    for layer, twin in zip(all_layers(model), all_layers(copy), strict=False):
        own, rebuilt = (getattr(one, "activation", None) for one in (layer, twin))
        if callable(own) and callable(rebuilt) and _is_own(own) and not _is_own(rebuilt):
            probe = engine.ops.convert_to_tensor(np.linspace(-12, 12, 241, dtype="f")[None])
            if not np.allclose(own(probe), rebuilt(probe), atol=1e-5):
                raise RobotError(
                    f"The activation of the layer '{layer.name}' has the name of Keras' own "
                    f"{rebuilt.__name__}, which takes its place in any copy or saved file. "
                    "Rename your function."
                )
        for name in vars(layer).keys() & _WAYS_TO_ANSWER:
            raise RobotError(
                f"'{layer.name}' has a {name} that was set on the object, which any copy or saved "
                "file loses. Move that work into the call of a subclass."
            )
        is_comparable = _is_own(type(layer)) and type(twin) is type(layer)
        for name in inspect.signature(type(layer).__init__).parameters if is_comparable else ():
            was, now = (vars(one).get(name) for one in (layer, twin))
            are_plain = all(isinstance(one, bool | int | float | str) for one in (was, now))
            if are_plain and was != now and name != "name":
                raise RobotError(
                    f"The layer '{layer.name}' has {name}={was!r}, but {now!r} in any copy or "
                    f"saved file. Add {name} to what its get_config returns."
                )


def lend_to_lambdas(custom: Mapping[str, Any]) -> None:
    """Define `tf`, `np` and the user's names in the module where Keras revives a stored lambda."""
    home = keras_internals.lambda_globals()
    usual = {
        {"tensorflow": "tf", "jax": "jax"}[engine.start().__name__]: engine.start(),
        "np": np,
        "keras": keras,
        "ops": engine.ops,
        "K": keras_internals.keras_2_backend(),
    }
    for name, value in {**usual, **custom}.items():
        if name not in home or name in _lent_to_lambdas:
            home[name] = value
            _lent_to_lambdas.add(name)
