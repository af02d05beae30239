"""The L2, L0 and L-infinity attacks of Carlini and Wagner (IEEE S&P 2017).

All three run Adam on w, where x = (tanh(w) + 1) / 2, against distance + c * shortfall. They
differ in the distance, and in what each image does when a descent ends. Images have shape
(n, H, W, C), share one batch, and each keeps its own pace.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from robot import engine
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.minimal import MinimalAttack
from robot.metrics.loss import margin
from robot.models.adapter import Classifier
from robot.threats.balls import PIXEL_AXES, finite, magnitude, per_image

_SAFETY = 1e-4
"""This is added to the margin, since rounding can change the class of a point on the boundary."""


class _CarliniWagner(MinimalAttack):
    confidence: NonNegativeFloat = 0.0
    """This is kappa, the margin in logits that a success needs."""
    iterations: PositiveInt = 1000
    """One descent takes at most this many steps."""
    learning_rate: PositiveFloat = 0.01
    initial_c: PositiveFloat = 1e-3


class CarliniWagnerL2(_CarliniWagner):
    """The smallest L2 change, by a binary search for c."""

    norm = "l2"
    learning_rate: PositiveFloat = 0.05
    initial_c: PositiveFloat = 0.1
    search_steps: PositiveInt = 9
    restarts: NonNegativeInt = 0
    """Each further search starts at a random point as far away as the best result."""

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = _Descents(self, classifier, seeds, classes)
        starts = seeds
        for _ in range(self.restarts + 1):
            self._search_c(descents, _to_free(starts))
            noise = draw_per_image(seeds, rng, lambda r: r.normal(size=seeds.shape[1:]))
            reach = np.where(np.isfinite(descents.best_size), np.sqrt(descents.best_size), 1)
            scale = reach / magnitude(noise, "l2")
            # A start stays short of 0 and 1, where tanh has no slope to come back on.
            starts = (seeds + noise * scale[:, None, None, None]).clip(0.01, 0.99)
        return descents.best

    def _search_c(self, descents: "_Descents", starts: Array) -> None:
        count = len(starts)
        low, high, rounds = np.zeros(count), np.full(count, np.inf), np.zeros(count, int)
        descents.c[:], descents.free[:] = self.initial_c, starts

        def next_descent(row: int, succeeded: bool) -> bool:
            (high if succeeded else low)[row] = descents.c[row]
            bracketed = np.isfinite(high[row])
            descents.c[row] = (low[row] + high[row]) / 2 if bracketed else descents.c[row] * 10
            descents.free[row] = starts[row]
            rounds[row] += 1
            return bool(rounds[row] < self.search_steps)

        descents.run(next_descent)


class CarliniWagnerL0(_CarliniWagner):
    """The fewest changed pixels, by freezing those that an L2 attack needs least."""

    norm = "l0"
    confidence: NonNegativeFloat = 0.01
    learning_rate: PositiveFloat = 0.1
    iterations: PositiveInt = 200
    initial_c: PositiveFloat = 1.0
    largest_c: PositiveFloat = 1e4

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = _Descents(self, classifier, seeds, classes)

        def next_descent(row: int, succeeded: bool) -> bool:
            if not succeeded:
                # A pixel that may change at all may as well leave the flat ends of tanh.
                descents.free[row] = descents.free[row].clip(-2, 2)
                return descents.double_c(row, self.largest_c)
            change = descents.best[row] - seeds[row]
            use = np.abs(change.sum(axis=2)) * np.abs(descents.gradient[row]).sum(axis=2)
            changed = int(np.count_nonzero(np.abs(change).max(axis=2) > 1e-4))
            _freeze_least_useful(descents.movable[row].reshape(-1), use.reshape(-1), changed)
            return bool(descents.movable[row].any())

        descents.run(next_descent)
        return descents.best


def _freeze_least_useful(movable: Array, use: Array, changed: int) -> None:
    """Freeze pixels in order of use, up to one that matters or to 0.3 * sqrt(changed) of them."""
    order = np.flatnonzero(movable)
    order = order[np.argsort(use[order], kind="stable")]
    idle = max(len(order) - changed, 0) // 4  # Unchanged pixels go faster; they cost nothing.
    count = max(int(np.ceil(0.3 * changed**0.5)), idle, 1)
    movable[order[: min(count, int(np.count_nonzero(use[order] <= 0.01)) + 1)]] = 0


class CarliniWagnerLinf(_CarliniWagner):
    """The smallest L-infinity change, by penalising what exceeds a shrinking threshold."""

    norm = "linf"
    learning_rate: PositiveFloat = 0.3
    """This is the rate at a threshold of 1, and it falls in proportion."""
    iterations: PositiveInt = 200
    initial_c: PositiveFloat = 0.01
    largest_c: PositiveFloat = 20.0
    shrink: PositiveFloat = 0.9

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = _Descents(self, classifier, seeds, classes)

        def next_descent(row: int, succeeded: bool) -> bool:
            # Changes below the threshold are free, so leave the flat ends of tanh at no cost.
            edge = np.arctanh(1 - min(descents.threshold[row], 0.4) / 2)
            descents.free[row] = descents.free[row].clip(-edge, edge)
            if not succeeded:
                return descents.double_c(row, self.largest_c)
            reached = min(descents.threshold[row], descents.best_size[row])
            descents.threshold[row] = min(self.shrink, 0.99) * reached
            return bool(descents.threshold[row] > 1 / 1024)

        descents.run(next_descent)
        return descents.best


def _to_free(images: Array) -> Array:
    return np.asarray(np.arctanh((2 * images - 1) * 0.999999), np.float32)


class _Descents:
    """It runs one descent after another for every seed."""

    def __init__(
        self, attack: _CarliniWagner, classifier: Classifier, seeds: Array, classes: Array
    ) -> None:
        self._attack, self._classifier = attack, classifier
        self._seeds, self._classes = seeds, classes
        self.free, self.c = _to_free(seeds), np.full(len(seeds), attack.initial_c, np.float32)
        self.threshold = np.ones(len(seeds), np.float32)
        """Under L-infinity, changes up to this are free."""
        self.movable = np.ones((*seeds.shape[:3], 1), np.float32)
        """Under L0, only these pixels may change."""
        self.best, self.gradient = seeds.copy(), np.zeros_like(seeds)
        self.best_size = np.full(len(seeds), np.inf, np.float32)

    def double_c(self, row: int, largest: float) -> bool:
        """Double c after a descent that failed, and say whether another is allowed."""
        self.c[row] *= 2
        return bool(self.c[row] <= largest)

    def run(self, next_descent: Callable[[int, bool], bool]) -> None:
        """When a row's descent ends, `next_descent(row, succeeded)` sets up another or says no."""
        attack, count = self._attack, len(self._seeds)
        goal = attack.norm, attack.target is not None, attack.confidence, attack.learning_rate
        first, second = np.zeros_like(self.free), np.zeros_like(self.free)
        age, succeeded = np.zeros(count, np.float32), np.zeros(count, bool)
        earlier_loss, rows = np.full(count, np.inf), np.arange(count)
        while len(rows):
            age[rows] += 1
            state = self.free[rows], first[rows], second[rows], age[rows]
            limits = self.c[rows], self.threshold[rows], self.movable[rows]
            moved, (images, gradient, loss, size, fooled) = self._classifier.run(
                _step, goal, state, limits, self._seeds[rows], self._classes[rows]
            )
            self.free[rows], first[rows], second[rows] = moved
            closer = fooled & (size <= self.best_size[rows])
            self.best[rows[closer]], self.best_size[rows[closer]] = images[closer], size[closer]
            self.gradient[rows[closer]] = gradient[closer]
            if attack.norm == "linf":
                fooled &= size <= self.threshold[rows] * 1.02
            succeeded[rows] |= fooled
            due = age[rows] % max(attack.iterations // 10, 10) == 0
            ended = (age[rows] >= attack.iterations) | (due & ~(loss < 0.9999 * earlier_loss[rows]))
            earlier_loss[rows[due]] = loss[due]
            if attack.norm != "l2":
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
    goal: tuple[Any, ...],
    state: tuple[Tensor, ...],
    limits: tuple[Tensor, ...],
    seeds: Tensor,
    classes: Tensor,
) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    norm, is_targeted, confidence, learning_rate = goal
    (free, first, second, age), (c, threshold, movable) = state, limits

    def objective(at: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        images = ops.where(movable > 0, (ops.tanh(at) + 1) / 2, seeds)
        lead = margin(classifier.logits(images), classes) * (-1 if is_targeted else 1)
        shortfall = confidence + _SAFETY - lead
        change = ops.abs(images - seeds)
        if norm == "linf":
            cost = ops.sum(ops.relu(change - per_image(threshold)), axis=PIXEL_AXES)
            size = ops.max(change, axis=PIXEL_AXES)
        else:
            cost = ops.sum(ops.square(change), axis=PIXEL_AXES)
            size = cost if norm == "l2" else ops.sum(movable, axis=PIXEL_AXES)
        return cost + c * ops.relu(shortfall), (images, size, shortfall <= 0)

    loss, gradient, (images, size, fooled) = engine.input_gradient(objective, free)
    gradient = finite(gradient)
    first = 0.9 * first + 0.1 * gradient
    second = 0.999 * second + 0.001 * ops.square(gradient)
    rate = learning_rate * ops.sqrt(1 - ops.power(0.999, age)) / (1 - ops.power(0.9, age))
    # Under L-infinity the steps shrink with the threshold, or they could not settle below it.
    free = free - per_image(rate * threshold) * first / (ops.sqrt(second) + 1e-12)
    return (free, first, second), (images, gradient, loss, size, fooled)
