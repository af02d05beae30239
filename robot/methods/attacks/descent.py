"""The Adam descent under the Carlini-Wagner attacks. Each image keeps its own pace."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from robot import engine
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.metrics.loss import margin
from robot.models.adapter import Classifier
from robot.threats.balls import PIXEL_AXES, finite, per_image

_SAFETY = 1e-4
"""Of the margin: a point on the very boundary can change class with the batch's rounding."""


class Goal(NamedTuple):
    norm: Literal["l0", "l2", "linf"]
    targeted: bool
    confidence: float
    learning_rate: float


def to_free(images: Array) -> Array:
    return np.asarray(np.arctanh((2 * images - 1) * 0.999999), np.float32)


class Descents:
    """One descent after another for every seed, all in one batch."""

    def __init__(
        self, classifier: Classifier, goal: Goal, seeds: Array, classes: Array, c: float
    ) -> None:
        self._classifier, self._goal, self._seeds, self._classes = classifier, goal, seeds, classes
        count = len(seeds)
        self.free = to_free(seeds)
        self.c = np.full(count, c, np.float32)
        self.threshold = np.ones(count, np.float32)
        """L-infinity only: changes up to this are free."""
        self.movable = np.ones((*seeds.shape[:3], 1), np.float32)
        """L0 only: the pixels that may change."""
        self.gradient = np.zeros_like(seeds)
        self.best = seeds.copy()
        self.best_size = np.full(count, np.inf, np.float32)

    def double_c(self, row: int, largest: float) -> bool:
        """After a descent that failed. Returns whether another is allowed."""
        self.c[row] *= 2
        return bool(self.c[row] <= largest)

    def run(self, iterations: int, next_descent: Callable[[int, bool], bool]) -> None:
        """When a row's descent ends, `next_descent(row, succeeded)` sets up another or says no."""
        count = len(self._seeds)
        first, second = np.zeros_like(self.free), np.zeros_like(self.free)
        age, succeeded = np.zeros(count, np.float32), np.zeros(count, bool)
        earlier_loss, rows = np.full(count, np.inf), np.arange(count)
        while len(rows):
            age[rows] += 1
            state = self.free[rows], first[rows], second[rows], age[rows]
            limits = self.c[rows], self.threshold[rows], self.movable[rows]
            moved, (images, gradient, loss, size, fooled) = self._classifier.run(
                _step, self._goal, state, limits, self._seeds[rows], self._classes[rows]
            )
            self.free[rows], first[rows], second[rows] = moved
            closer = fooled & (size <= self.best_size[rows])
            self.best[rows[closer]], self.best_size[rows[closer]] = images[closer], size[closer]
            self.gradient[rows[closer]] = gradient[closer]
            if self._goal.norm == "linf":
                fooled &= size <= self.threshold[rows] * 1.02
            succeeded[rows] |= fooled
            due = age[rows] % max(iterations // 10, 10) == 0
            ended = (age[rows] >= iterations) | (due & ~(loss < 0.9999 * earlier_loss[rows]))
            earlier_loss[rows[due]] = loss[due]
            if self._goal.norm != "l2":
                ended |= fooled
            going = ~ended
            for at in np.flatnonzero(ended):
                row = rows[at]
                going[at] = next_descent(row, bool(succeeded[row]))
                first[row] = second[row] = age[row] = 0
                succeeded[row], earlier_loss[row] = False, np.inf
            rows = rows[going]


def _step(
    classifier: Classifier,
    goal: Goal,
    state: tuple[Tensor, ...],
    limits: tuple[Tensor, ...],
    seeds: Tensor,
    classes: Tensor,
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    (free, first, second, age), (c, threshold, movable) = state, limits

    def objective(at: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        images = ops.where(movable > 0, (ops.tanh(at) + 1) / 2, seeds)
        lead = margin(classifier.logits(images), classes) * (-1 if goal.targeted else 1)
        shortfall = goal.confidence + _SAFETY - lead
        change = ops.abs(images - seeds)
        if goal.norm == "linf":
            cost = ops.sum(ops.relu(change - per_image(threshold)), axis=PIXEL_AXES)
            size = ops.max(change, axis=PIXEL_AXES)
        else:
            cost = ops.sum(ops.square(change), axis=PIXEL_AXES)
            size = cost if goal.norm == "l2" else ops.sum(movable, axis=PIXEL_AXES)
        return cost + c * ops.relu(shortfall), (images, size, shortfall <= 0)

    loss, gradient, (images, size, fooled) = engine.input_gradient(objective, free)
    gradient = finite(gradient)
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * ops.square(gradient)
    rate = goal.learning_rate * ops.sqrt(1 - ops.power(0.999, age)) / (1 - ops.power(0.9, age))
    # Under L-infinity the steps shrink with the threshold, or they could not settle below it.
    free = free - per_image(rate * threshold) * first / (ops.sqrt(second) + 1e-12)
    return (free, first, second), (images, gradient, loss, size, fooled)
