"""Selectors that look inside the model."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from robot.base.records import Array, Rng
from robot.engine import spill
from robot.methods.selectors import ascending
from robot.methods.subject import Subject
from robot.methods.suite import Suite
from robot.metrics.coverage import greedy_order
from robot.metrics.criteria import (
    CoverageOptions,
    Criterion,
    Profile,
    in_portions,
    needs_training_data,
)

_MOST_ACTIVATIONS = 16_000_000
"""Tests times neurons in one greedy choice."""


class _Options(CoverageOptions):
    reference_samples: PositiveInt = 1000
    """Training images in the profile."""
    refresh: PositiveInt = 8
    """Selections after which the profile is taken again, since retraining outdates it."""


class CoverageSelector(_Options):
    """Greedily, the tests that add the most coverage."""

    criterion: Criterion = "nc"

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle = self.unused_by(self.criterion)
        return (
            idle | {"refresh": idle["reference_samples"]} if "reference_samples" in idle else idle
        )

    def bind(self, subject: Subject) -> "_ByCoverage":
        samples = self.reference_samples if needs_training_data(self.criterion) else 1
        return _ByCoverage(self.but(reference_samples=samples), subject, self.criterion)


class SurpriseSelector(_Options):
    """The tests most unlike the training images of their predicted class."""

    measure: Literal["lsa", "dsa"] = "dsa"

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        unused = CoverageOptions.model_fields.keys() - {"layer", "reference_samples"}
        return dict.fromkeys(unused, "the selector coverage")

    def bind(self, subject: Subject) -> "_BySurprise":
        return _BySurprise(self, subject, self.measure)


class _Profiled:
    reads_fol, takes_earlier_scores = False, True

    def __init__(self, options: _Options, subject: Subject) -> None:
        self._options, self._subject, self._uses = options, subject, 0
        self._profile = self._new_profile()

    def _new_profile(self) -> Profile:
        sample = self._subject.train.sample(self._options.reference_samples)
        return Profile.of(self._subject.classifier, sample, self._options)

    def _current_profile(self) -> Profile:
        if self._uses == self._options.refresh:
            self._profile, self._uses = self._new_profile(), 0
        self._uses += 1
        return self._profile

    def get_state(self) -> list[Array]:
        return [np.array(self._uses), *self._profile.state]

    def set_state(self, state: Sequence[Array]) -> None:
        self._uses = int(state[0])
        self._profile = Profile(self._profile.neurons, self._options, state[1:])


class _ByCoverage(_Profiled):
    def __init__(self, options: _Options, subject: Subject, criterion: Criterion) -> None:
        super().__init__(options, subject)
        self._criterion = criterion

    def __call__(self, suite: Suite, n: int, rng: Rng) -> Array:
        """A suite too large to hold is cut into random blocks, and each gives its share."""
        profile = self._current_profile()
        shuffled = rng.permutation(len(suite))  # So that ties fall at random.
        size, chosen = max(_MOST_ACTIVATIONS // len(profile.neurons), 1), []
        for start in range(0, len(suite), size):
            rows = shuffled[start : start + size]
            share = n * (start + len(rows)) // len(suite) - n * start // len(suite)
            portions = in_portions(self._subject.classifier, spill.take(suite.tests, rows))
            cells = np.concatenate([profile.cells(self._criterion, *seen) for seen in portions])
            useful = rows[greedy_order(cells, share)]
            chosen.append(np.concatenate([useful, rows[~np.isin(rows, useful)]])[:share])
        return np.concatenate(chosen)


class _BySurprise(_Profiled):
    def __init__(self, options: _Options, subject: Subject, measure: Literal["lsa", "dsa"]) -> None:
        super().__init__(options, subject)
        self._measure = measure

    def __call__(self, suite: Suite, n: int, rng: Rng) -> Array:
        profile = self._current_profile()
        portions = in_portions(self._subject.classifier, suite.tests)
        scores = np.concatenate([profile.surprise(self._measure, *seen) for seen in portions])
        # A class that training never predicted is as surprising as can be.
        return ascending(np.where(np.isnan(scores), np.inf, scores), rng)[::-1][:n]
