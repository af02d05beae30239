"""Under a union, each threat has a corpus of its own, and they share out the seeds of a cycle.

A seed is searched under one threat, so a cycle costs about as much as under one. The shares follow
each threat's running error, which is the probability that its fresh tests leave to wrong classes.
E-AT (Croce and Hein, ICML 2022) draws in proportion to the error. A power of its odds also spares
a threat that the others cover, whose error is only a little lower.
"""

from collections.abc import Sequence

import numpy as np

from robot.base.records import Array, Rng
from robot.hardening.corpus import Corpus, Draw, Fuzzed
from robot.hardening.recipe import CorpusOptions
from robot.hardening.steering import Steering
from robot.methods.generators import make_suite
from robot.methods.mixture import Mixture
from robot.methods.suite import Candidates, Suite
from robot.metrics.loss import FolForm
from robot.models.adapter import Classifier
from robot.threats.threat import Threat

_POWER, _EVEN_SHARE = 3, 0.2
"""The latter share of the seeds is dealt out evenly, so that no threat is lost from sight."""
_JUDGED, _MEMORY = 10, 0.95
"""In each cycle so many tests of a threat update its error, which keeps this share of itself."""


class UnionCorpus:
    """It takes the place of a `Corpus`."""

    dropped_share = None

    def __init__(
        self,
        options: CorpusOptions,
        mixture: Mixture,
        classifier: Classifier,
        draw: Draw,
        rescore: bool,
        union: Threat,
    ) -> None:
        self._mixture, self._classifier, self._draw = mixture, classifier, draw
        self._corpora = [
            Corpus(options, mixture.generator_for(part), classifier, draw, rescore)
            for part in union.parts
        ]
        self.is_steered = mixture.rule != "worst" and any(one.is_steered for one in self._corpora)
        self._starts = np.zeros(len(self._corpora) + 1, int)
        """The seeds of the last cycle are in the order of their threats, which start here."""
        self.set_state(())

    @property
    def steering(self) -> Steering:
        """That of the search which is furthest from converging."""
        return max(corpus.steering for corpus in self._corpora)

    @property
    def stayed_share(self) -> float | None:
        stayed = [corpus.stayed_share or 0 for corpus in self._corpora]
        return float(np.average(stayed, weights=self.shares)) if self.is_steered else None

    @property
    def shares(self) -> Array:
        errors = self._errors.clip(1e-3, 1 - 1e-3)
        odds = (errors / (1 - errors)) ** _POWER
        return np.asarray(_EVEN_SHARE / len(odds) + (1 - _EVEN_SHARE) * odds / odds.sum())

    def fuzz(self, count: int, threat: Threat, rng: Rng, form: FolForm | None) -> Fuzzed:
        if self._mixture.rule == "worst":
            return self._worst(count, threat, rng, form)
        self._starts[1:] = np.minimum(np.cumsum(self.shares) * count + rng.random(), count)
        found, suites = [], []
        for at, (corpus, part) in enumerate(zip(self._corpora, threat.parts, strict=True)):
            if seeds := int(self._starts[at + 1] - self._starts[at]):
                found.append(corpus.fuzz(seeds, part, rng, form))
                suite = found[-1].suite
                suites.append(suite.from_seeds(suite.seed_indices + self._starts[at]))
                if self._mixture.rule == "behind":
                    judged = self._losses(suite.take(rng.permutation(len(suite))[:_JUDGED]))
                    error = np.nan_to_num(-np.expm1(-judged), nan=1).mean()
                    self._errors[at] += (1 - _MEMORY) * (error - self._errors[at])
        images, rows = (np.concatenate([one[column] for one in found]) for column in (0, 1))
        return Fuzzed(images, rows, Suite.joined(suites))

    def _losses(self, suite: Suite) -> Array:
        """A suite's own scores may be those of the point before each test."""
        logits = self._classifier.predict_logits(suite.tests)
        return Suite.without_fol(Candidates.one_per_seed(suite.tests), suite.labels, logits).zol

    def _worst(self, count: int, threat: Threat, rng: Rng, form: FolForm | None) -> Fuzzed:
        images, labels, rows = self._draw(count, rng)
        task = self._classifier, images, labels
        every = Suite.joined(
            make_suite(self._mixture.generator_for(part), *task, part, rng, form, rescore=True)
            for part in threat.parts
        )
        order = np.argsort(-every.zol, kind="stable")
        _, firsts = np.unique(every.seed_indices[order], return_index=True)
        return Fuzzed(images, rows, every.take(order[firsts]))

    def review(
        self, suite: Suite, threat: Threat, rng: Rng, gradients: Array | None = None
    ) -> None:
        for at, (corpus, part) in enumerate(zip(self._corpora, threat.parts, strict=True)):
            first, end = self._starts[at : at + 2]
            own = np.flatnonzero((first <= suite.seed_indices) & (suite.seed_indices < end))
            tests = suite.take(own).from_seeds(suite.seed_indices[own] - first)
            corpus.review(tests, part, rng, None if gradients is None else gradients[own])

    def get_state(self) -> tuple[Array, ...]:
        """The first array has a row for each threat: its error, its arrays, and its steering."""
        states = [corpus.get_state() for corpus in self._corpora]
        steerings = [corpus.steering for corpus in self._corpora]
        table = np.c_[self._errors, list(map(len, states)), steerings]
        return table, *(array for state in states for array in state)

    def set_state(self, state: Sequence[Array]) -> None:
        table, *arrays = state or [np.tile([0.5, 0, *Steering()], (len(self._corpora), 1))]
        self._errors = table[:, 0].copy()
        for corpus, (_, count, *steering) in zip(self._corpora, table, strict=True):
            corpus.set_state(arrays[: int(count)])
            corpus.steering, arrays = Steering.of((np.array(steering),)), arrays[int(count) :]
