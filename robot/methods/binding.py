"""Bind a generator or a selector to a model, and keep what it learns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.data.dataset import Split
from robot.methods.generators import Traits
from robot.models.adapter import Classifier


@dataclass(frozen=True)
class SubjectView:
    """The part of a command's `Subject` that a method may see. Plug-ins call it `robot.Subject`.

    It never holds a validation or a test image, so no method can learn from one.
    """

    classifier: Classifier
    """The model under test, whose weights change as it is retrained."""
    train: Split
    peers: tuple[Classifier, ...] = ()
    """Other models of the same task, for differential testing."""


def bound(method: Any, subject: SubjectView) -> Any:
    """Return the generator or selector at the start of a run, with nothing learned."""
    if not Traits.of(method).bind:
        return method
    working = method.bind(subject)
    if not (callable(working) or hasattr(working, "generate")):
        raise RobotError(f"{type(method).__name__}.bind must return a generator or a selector.")
    return working


def learned(method: Any) -> tuple[Array, ...]:
    state = tuple(map(np.array, method.get_state())) if Traits.of(method).set_state else ()
    if any(array.dtype.hasobject for array in state):
        raise RobotError(f"{type(method).__name__}.get_state must return arrays of numbers.")
    return state


def restore(method: Any, state: Sequence[Array]) -> None:
    if state:
        method.set_state([array.copy() for array in state])
