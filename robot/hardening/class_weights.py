"""Weights for the classes whose clean accuracy suffers in hardening.

Adversarial training gains robustness most cheaply by giving up a class that resembles others. Each
class therefore has a floor. Its log-weight follows the shortfall, as a Lagrange multiplier does:

    floor = class_floor * its original accuracy * the share of accuracy that the others have kept
    log w <- clip(log w + rate * (floor - clean accuracy), 0, log of the largest weight)

Without the last factor, a radius that costs every class much would put most of them below their
floors, and training would chase the hardest ones. `max_class_drop` adds floors that never sink.
Half of the log-weight goes to how often the class is drawn, and half to its loss.
"""

from collections.abc import Sequence

import numpy as np

from robot.base.records import Array, Arrays, Rng
from robot.data.dataset import Split
from robot.evaluation.portions import correct
from robot.hardening.recipe import Recipe
from robot.models.adapter import Classifier

FIRST_PROBE = 2000
_PROBE_SAMPLES = 128
_CYCLES_PER_PROBE, _CYCLES_PER_LATE_PROBE, _EARLY_CYCLES = 4, 16, 256
_FEW_IMAGES = 8
"""A class with fewer images in a probe moves less, since its accuracy is less certain."""
_RATE = 0.5
_LARGEST_WEIGHT = 16
_SHARE_OF_LIMIT = 0.7
"""Training aims at this share of `max_class_drop`, since validation images are harder."""


class ClassWeights:
    """Create it while the classifier still holds the original weights."""

    _floors: Array
    _log_weights: Array
    _cycles: int

    def __init__(
        self, classifier: Classifier, train: Split, recipe: Recipe, first_probe: int = FIRST_PROBE
    ) -> None:
        self._classifier, self._train = classifier, train
        self._probe_samples = min(_PROBE_SAMPLES, max(2 * recipe.cycle_seeds, 16))
        self._by_class = np.argsort(train.labels, kind="stable")
        self._counts = np.bincount(train.labels)
        right, seen = self._probe(first_probe, np.random.default_rng(0))
        self._original, self._share = right / np.maximum(seen, 1), recipe.class_floor
        floors = np.zeros_like(self._original)
        if recipe.max_class_drop is not None:
            floors = self._original - _SHARE_OF_LIMIT * recipe.max_class_drop
        self._first_state = floors, np.zeros(len(floors)), np.array(0)
        self.reset()

    @property
    def factors(self) -> Array:
        """Each class's factor, which multiplies both its chance of being drawn and its loss."""
        return np.asarray(np.exp(self._log_weights / 2))

    def extra_rows(self, count: int, rng: Rng) -> Array:
        """Return the rows, among `count` draws, that go to classes which need more than usual."""
        surplus = (self.factors - 1) * self._counts
        if not (total := surplus.sum()):
            return np.empty(0, np.int64)
        count = rng.binomial(count, total / (total + self._counts.sum()))
        return self._rows_of(rng.choice(len(surplus), count, p=surplus / total), rng)

    def after_cycle(self, rng: Rng) -> None:
        """Every few cycles, measure some clean training images and move the weights."""
        self._cycles += 1
        every = _CYCLES_PER_PROBE if self._cycles < _EARLY_CYCLES else _CYCLES_PER_LATE_PROBE
        if self._cycles % every == 0:
            right, seen = self._probe(self._probe_samples, rng)
            once = self._original * seen
            kept = np.minimum((right.sum() - right) / np.maximum(once.sum() - once, 1), 1)
            floors = np.maximum(self._floors, self._share * kept * self._original)
            shortfall = (floors * seen - right) / np.maximum(seen, _FEW_IMAGES)
            moved = self._log_weights + _RATE * shortfall
            self._log_weights = moved.clip(0, np.log(_LARGEST_WEIGHT))

    def raise_floors(self, excess: Sequence[float]) -> None:
        """Raise each floor by half of what its class lost beyond `max_class_drop` in validation."""
        known = min(len(excess), len(self._floors))
        raised = np.pad(np.array(excess[:known]), (0, len(self._floors) - known))
        self._floors = np.minimum(self._floors + raised / 2, 1.0)

    def _probe(self, count: int, rng: Rng) -> tuple[Array, Array]:
        """Count each class's correct answers and images. Rare classes are drawn as often as any."""
        classes = np.resize(rng.permutation(np.flatnonzero(self._counts)), count)
        right = correct(self._classifier, self._train.take(self._rows_of(classes, rng)))
        size = len(self._counts)
        return np.bincount(classes, right, size), np.bincount(classes, minlength=size)

    def _rows_of(self, classes: Array, rng: Rng) -> Array:
        """Draw a training image of each of these classes."""
        firsts = np.cumsum(self._counts) - self._counts
        return np.asarray(self._by_class[firsts[classes] + rng.integers(self._counts[classes])])

    def get_state(self) -> Arrays:
        return self._floors, self._log_weights, np.array(self._cycles)

    def set_state(self, state: Sequence[Array]) -> None:
        self._floors, self._log_weights, self._cycles = state[0], state[1], int(state[2])

    def reset(self) -> None:
        self.set_state(self._first_state)
