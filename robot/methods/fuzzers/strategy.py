"""How a neuron-guided fuzzer chooses its neurons, and the coverage that it chooses by."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from robot.base.records import Array, Rng
from robot.models.neurons import Neurons


class Tally:
    """Neuron coverage so far: one line for each seed, or a single line that all seeds share."""

    def __init__(self, lines: int, neurons: int) -> None:
        self.counts: Array = np.zeros((lines, neurons), np.int64)
        """How many points have covered each neuron."""
        self.by_flips: Array = np.zeros((lines, neurons), bool)
        """Whether a point of another class has."""

    def lines(self, rows: Array) -> Array:
        return rows if len(self.counts) > 1 else np.zeros_like(rows)

    def add(self, rows: Array, covered: Array, flipped: Array) -> Array:
        """How many neurons each point is the first to cover."""
        new = covered & (self.counts[self.lines(rows)] == 0)
        if len(self.counts) > 1:
            self.counts[rows] += covered
            self.by_flips[rows] |= covered & flipped[:, None]
            return np.asarray(new.sum(axis=1))
        self.counts += covered.sum(axis=0)
        self.by_flips |= covered[flipped].any(axis=0)
        return np.bincount(new.argmax(axis=0)[new.any(axis=0)], minlength=len(rows))


class Strategy:
    """Neurons at random: the control, and the base of every other strategy."""

    reads_levels = False
    """It needs the scaled activations of the points that chains start from."""
    memory: tuple[Any, ...] = ()
    """NumPy fields for what it keeps of each seed, for as long as the seed is searched."""

    def __init__(self, neurons: Neurons, tally: Tally, count: int) -> None:
        self.neurons, self.tally, self.count = neurons, tally, count

    def begin(self, memory: Array) -> None:
        """A search starts or goes on, on a model whose weights may have changed.

        `memory` has a record for each seed, which is all zero at first.
        """

    def choose(self, rows: Array, levels: Array | None, rng: Rng) -> Array:
        """For each row and neuron: 1 to raise it, -1 to lower it, or 0."""
        return highest(rng.random((len(rows), len(self.neurons))), self.count)

    def end_episodes(self, memory: Array, rows: Array) -> None:
        """The field `episode` holds every neuron that each row's episode covered."""

    def get_state(self) -> list[Array]:
        return []

    def set_state(self, state: Sequence[Array]) -> None:
        """The inverse of `get_state`."""


def highest(scores: Array, count: int) -> Array:
    """1 at the `count` highest scores of each row, except where they are minus infinity."""
    count, chosen = min(count, scores.shape[1]), np.zeros(scores.shape, np.float32)
    if count:
        np.put_along_axis(chosen, np.argpartition(-scores, count - 1, axis=1)[:, :count], 1, axis=1)
    return np.asarray(chosen * (scores > -np.inf))


def any_of(allowed: Array, count: int, rng: Rng) -> Array:
    """1 at up to `count` of the allowed places of each row, drawn uniformly."""
    return highest(np.where(allowed, rng.random(allowed.shape), -np.inf), count)


def places(values: Array) -> Array:
    """Each value's place in its row, from 0 for the highest."""
    return np.argsort(np.argsort(-values, axis=-1, kind="stable"), axis=-1)
