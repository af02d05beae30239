"""The user's own classes and functions, which a saved model needs in order to load."""

import importlib
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from robot import engine
from robot.classifier.tracing import all_layers
from robot.engine import keras

_PARTS = ("activation", "function", "initializer", "regularizer", "constraint")
_lent_to_lambdas: set[str] = set()


def _is_own(value: Any) -> bool:
    return not str(getattr(value, "__module__", "")).startswith("keras")


def objects_in_modules(modules: Sequence[ModuleType]) -> dict[str, Any]:
    """Everything that the modules define or import, which so needs no registration."""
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


def operations() -> dict[str, Any]:
    """Keras 3 writes `keras.ops` calls into `.h5` files, but cannot read them back."""
    modules = [importlib.import_module(f"keras.src.ops.{name}") for name in ("numpy", "nn", "core")]
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, type)
        and issubclass(value, keras.Operation)
        and not hasattr(keras.layers, name)
    }


def lend_to_lambdas(custom: Mapping[str, Any]) -> None:
    """Keras revives a lambda among the globals of its own module, where `tf` means nothing."""
    home = vars(importlib.import_module("keras.src.utils.python_utils"))
    usual = {
        {"tensorflow": "tf", "jax": "jax"}[engine.start().__name__]: engine.start(),
        "np": np,
        "keras": keras,
        "ops": engine.ops,
        "K": importlib.import_module("keras.src.legacy.backend"),
    }
    for name, value in {**usual, **custom}.items():
        if name not in home or name in _lent_to_lambdas:
            home[name] = value
            _lent_to_lambdas.add(name)
