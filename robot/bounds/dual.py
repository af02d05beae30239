"""The search for multipliers on a folded network. It only proposes them, so it may round freely.

With inputs v, the network is z = centre + W (v, relu(z)), where each row of z follows only the rows
of earlier levels. Arrays here have a row for each z, and a column for each bound that is sought.
This is NumPy, since the shapes differ for each image and an engine would compile anew for each.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robot.base.records import Array

_LAST_RATE, _MOMENTUM, _MEMORY = 0.35, 0.7, 0.95
"""Adam's rate falls to this share of its first value. The others are its two betas."""
_UNBOUNDED = 1e9


class Tile(NamedTuple):
    """It is a block of W. All that lies in no tile is zero."""

    rows: slice
    columns: slice
    matrix: Array


class Level(NamedTuple):
    rows: slice
    centre: Array
    tiles: list[Tile]


class Task(NamedTuple):
    """Bound `objective` . z from below, over the inputs that keep z from `lower` to `upper`."""

    objective: Array
    lower: Array
    upper: Array

    @property
    def is_undecided(self) -> Array:
        return np.asarray((self.lower < 0) & (self.upper > 0))

    def take(self, columns: Array) -> "Task":
        return Task(*(part.take(columns, axis=1) for part in self))


class Found(NamedTuple):
    bounds: Array
    knobs: Array
    """An undecided neuron's is its lower slope, and any other's is the weight of its sign."""
    multipliers: Array
    """They are the coefficients of z, from which `Folding.judge` works out a bound that holds."""
    pulls: Array
    """They say how hard each relu(z) pulls on the line above it."""
    inputs: Array
    """Here the relaxed network is at its least."""


class Folded(NamedTuple):
    levels: list[Level]
    inputs: int
    is_pool: Array
    """In these rows z is the distance between a maximum's two lines, and any value from 0 to z
    takes the place of relu(z)."""
    farthest: Callable[[Array], Array]
    """It gives the inputs that make each column of coefficients least."""

    def ascend(self, task: Task, knobs: Array, rates: Array, steps: int) -> Found:
        """Raise the bounds by Adam on the `knobs`, as in beta-CROWN (Wang et al., 2021).

        The bound is linear in each knob, so one pass forwards gives the value and the gradient.
        """
        objective, lower, upper = task
        free, active = np.float32(task.is_undecided), np.float32(lower >= 0)
        chord = free * upper / np.maximum(upper - lower, 1e-20) + active
        fixed, intercept = 1 - free, -lower * chord * free
        limits = -_UNBOUNDED * active, free + _UNBOUNDED * (fixed - active)
        slopes, is_under, multipliers, z, mean, squares, pulls = np.zeros((7, *knobs.shape), "f")
        best, knobs = np.full(knobs.shape[1], -np.inf, "f"), knobs.copy()
        best_knobs, best_multipliers = knobs.copy(), multipliers.copy()
        values = np.zeros((self.inputs + len(z), len(best)), "f")
        for step in range(1, steps + 1):
            coefficients = np.zeros_like(values)
            outer, relus = coefficients[self.inputs :], values[self.inputs :]
            direct = objective + knobs * fixed
            turn = (knobs - chord) * free - self.is_pool[: len(z)]
            for level, _, tiles in reversed(self.levels):
                is_under[level] = outer[level] > 0
                slopes[level] = chord[level] + is_under[level] * turn[level]
                multipliers[level] = outer[level] * slopes[level] + direct[level]
                for rows, columns, matrix in tiles:
                    coefficients[columns] += matrix.T @ multipliers[rows]
            values[: self.inputs] = self.farthest(coefficients[: self.inputs])
            lift = intercept - is_under * intercept
            for level, centre, tiles in self.levels:
                z[level] = centre
                for rows, columns, matrix in tiles:
                    z[rows] += matrix @ values[columns]
                relus[level] = z[level] * slopes[level] + lift[level]
            bounds = np.einsum("ij,ij->j", direct, z)
            is_better = bounds > best
            for kept, new in (best, bounds), (best_knobs, knobs), (best_multipliers, multipliers):
                np.copyto(kept, new, where=is_better)
            pulls += (1 - _MOMENTUM) * (-outer - pulls)
            if step < steps:
                gradient = z * (is_under * outer * free + fixed)
                mean += (1 - _MOMENTUM) * (gradient - mean)
                squares += (1 - _MEMORY) * (gradient * gradient - squares)
                pace = _LAST_RATE ** (step / steps) * (1 - _MEMORY**step) ** 0.5
                knobs += pace / (1 - _MOMENTUM**step) * rates * mean / (np.sqrt(squares) + 1e-8)
                np.minimum(np.maximum(knobs, limits[0], out=knobs), limits[1], out=knobs)
        return Found(best, best_knobs, best_multipliers, pulls, values[: self.inputs])
