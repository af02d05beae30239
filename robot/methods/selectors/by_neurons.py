"""Selectors that look inside the model."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from robot.base.records import Array, Rng
from robot.engine import spill
from robot.methods.binding import SubjectView
from robot.methods.selectors import ascending
from robot.methods.suite import Suite
from robot.metrics import criteria
from robot.metrics.coverage import greedy_order
from robot.models.adapter import Classifier

_MOST_ACTIVATIONS = 16_000_000
"""One greedy choice holds at most this many tests times neurons."""


class _Options(criteria.CoverageOptions):
    reference_samples: PositiveInt = 1000
    refresh: PositiveInt = 8
    """Retraining outdates the profile, so it is taken again after this many selections."""

    @abstractmethod
    def choose(
        self, model: Classifier, profile: criteria.Profile, tests: Array, n: int, rng: Rng
    ) -> Array: ...

    def bind(self, subject: SubjectView) -> "_Profiled":
        return _Profiled(self, subject)


class CoverageSelector(_Options):
    """Greedily, the tests that add the most coverage."""

    criterion: criteria.Criterion = "nc"

    def bind(self, subject: SubjectView) -> "_Profiled":
        needs_data = criteria.needs_training_data(self.criterion)
        return _Profiled(self if needs_data else self.but(reference_samples=1), subject)

    def choose(
        self, model: Classifier, profile: criteria.Profile, tests: Array, n: int, rng: Rng
    ) -> Array:
        """A suite too large to hold is cut into random blocks, and each gives its share."""
        shuffled = rng.permutation(len(tests))  # Ties then fall at random.
        size, chosen = max(_MOST_ACTIVATIONS // len(profile.neurons), 1), []
        for start in range(0, len(tests), size):
            rows = shuffled[start : start + size]
            share = n * (start + len(rows)) // len(tests) - n * start // len(tests)
            cells = profile.cells_of(self.criterion, model, spill.take(tests, rows))
            useful = rows[greedy_order(cells, share)]
            chosen.append(np.concatenate([useful, rows[~np.isin(rows, useful)]])[:share])
        return np.concatenate(chosen)


class SurpriseSelector(_Options):
    """The tests most unlike the training images of their predicted class."""

    measure: Literal["lsa", "dsa"] = "dsa"

    def choose(
        self, model: Classifier, profile: criteria.Profile, tests: Array, n: int, rng: Rng
    ) -> Array:
        portions = criteria.in_portions(model, tests)
        scores = np.concatenate([profile.surprise(self.measure, *seen) for seen in portions])
        # A class that training never predicted is as surprising as can be.
        return ascending(np.where(np.isnan(scores), np.inf, scores), rng)[::-1][:n]


class _Profiled:
    """One of the two selectors, with a recent profile of the model's training images."""

    reads_fol, takes_earlier_scores = False, True

    def __init__(self, options: _Options, subject: SubjectView) -> None:
        self._options, self._subject = options, subject
        self._refresh()

    def _refresh(self) -> None:
        sample = self._subject.train.sample(self._options.reference_samples)
        self._profile = criteria.Profile.of(self._subject.classifier, sample, self._options)
        self._uses = 0

    def __call__(self, suite: Suite, n: int, rng: Rng) -> Array:
        if self._uses == self._options.refresh:
            self._refresh()
        self._uses += 1
        return self._options.choose(self._subject.classifier, self._profile, suite.tests, n, rng)

    def get_state(self) -> list[Array]:
        return [np.array(self._uses), *self._profile.state]

    def set_state(self, state: Sequence[Array]) -> None:
        self._uses = int(state[0])
        self._profile = criteria.Profile(self._profile.neurons, self._options, state[1:])
