"""The L2, L0 and L-infinity attacks of Carlini and Wagner (IEEE S&P 2017).

All three run Adam on w, where x = (tanh(w) + 1) / 2, against distance + c * shortfall. They
differ in the distance, and in what each image does when a descent ends.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng
from robot.methods.attacks.descent import Descents, Goal, to_free
from robot.methods.attacks.minimal import MinimalAttack
from robot.models.adapter import Classifier
from robot.threats.balls import magnitude


class _CarliniWagner(MinimalAttack):
    confidence: NonNegativeFloat = 0.0
    """Kappa: the margin in logits that a success needs."""
    iterations: PositiveInt = 1000
    """The most steps of one descent."""
    learning_rate: PositiveFloat = 0.01
    initial_c: PositiveFloat = 1e-3

    def _descents(self, classifier: Classifier, seeds: Array, classes: Array) -> Descents:
        goal = Goal(self.norm, self.target is not None, self.confidence, self.learning_rate)
        return Descents(classifier, goal, seeds, classes, self.initial_c)


class CarliniWagnerL2(_CarliniWagner):
    """The smallest L2 change, by a binary search for c."""

    norm: ClassVar[Literal["l0", "l2", "linf"]] = "l2"
    learning_rate: PositiveFloat = 0.05
    initial_c: PositiveFloat = 0.1
    search_steps: PositiveInt = 9
    restarts: NonNegativeInt = 0
    """Further searches, each from a random point as far away as the best result."""

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = self._descents(classifier, seeds, classes)
        starts = seeds
        for _ in range(self.restarts + 1):
            self._search_c(descents, to_free(starts))
            noise = draw_per_image(seeds, rng, lambda r: r.normal(size=seeds.shape[1:]))
            reach = np.where(np.isfinite(descents.best_size), np.sqrt(descents.best_size), 1)
            scale = reach / magnitude(noise, "l2")
            # Short of 0 and 1, where tanh has no slope to come back on.
            starts = (seeds + noise * scale[:, None, None, None]).clip(0.01, 0.99)
        return descents.best

    def _search_c(self, descents: Descents, starts: Array) -> None:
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

        descents.run(self.iterations, next_descent)


class CarliniWagnerL0(_CarliniWagner):
    """The fewest changed pixels, by freezing those that an L2 attack needs least."""

    norm: ClassVar[Literal["l0", "l2", "linf"]] = "l0"
    confidence: NonNegativeFloat = 0.01
    learning_rate: PositiveFloat = 0.1
    iterations: PositiveInt = 200
    initial_c: PositiveFloat = 1.0
    largest_c: PositiveFloat = 1e4

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = self._descents(classifier, seeds, classes)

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

        descents.run(self.iterations, next_descent)
        return descents.best


def _freeze_least_useful(movable: Array, use: Array, changed: int) -> None:
    """In order of use, up to one that matters or to 0.3 * sqrt(changed) of them."""
    order = np.flatnonzero(movable)
    order = order[np.argsort(use[order], kind="stable")]
    idle = max(len(order) - changed, 0) // 4  # Unchanged pixels go faster; they cost nothing.
    count = max(int(np.ceil(0.3 * changed**0.5)), idle, 1)
    movable[order[: min(count, int(np.count_nonzero(use[order] <= 0.01)) + 1)]] = 0


class CarliniWagnerLinf(_CarliniWagner):
    """The smallest L-infinity change, by penalising what exceeds a shrinking threshold."""

    norm: ClassVar[Literal["l0", "l2", "linf"]] = "linf"
    learning_rate: PositiveFloat = 0.3
    """At a threshold of 1; it falls in proportion."""
    iterations: PositiveInt = 200
    initial_c: PositiveFloat = 0.01
    largest_c: PositiveFloat = 20.0
    shrink: PositiveFloat = 0.9

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        descents = self._descents(classifier, seeds, classes)

        def next_descent(row: int, succeeded: bool) -> bool:
            # Changes below the threshold are free, so leave the flat ends of tanh at no cost.
            edge = np.arctanh(1 - min(descents.threshold[row], 0.4) / 2)
            descents.free[row] = descents.free[row].clip(-edge, edge)
            if not succeeded:
                return descents.double_c(row, self.largest_c)
            reached = min(descents.threshold[row], descents.best_size[row])
            descents.threshold[row] = min(self.shrink, 0.99) * reached
            return bool(descents.threshold[row] > 1 / 1024)

        descents.run(self.iterations, next_descent)
        return descents.best
