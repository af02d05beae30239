"""A walk over the layers of a model, at any depth of nesting."""

from collections.abc import Callable, Iterator
from typing import Any

from robot.engine.keras_internals import direct_layers


def leaves(layer: Any, opens: Callable[[Any], bool], prefix: str = "") -> Iterator[tuple[Any, str]]:
    """Each layer inside `layer` with its path. A block for which `opens` holds gives its parts.

    A block with weights of its own is also a layer in its own right, and follows its parts.
    """
    for inner in direct_layers(layer):
        if parts := direct_layers(inner) if opens(inner) else []:
            yield from leaves(inner, opens, f"{prefix}{inner.name}/")
        if not parts or {*map(id, inner.weights)} - {id(w) for one in parts for w in one.weights}:
            yield inner, prefix + inner.name
