"""What generators propose, and the scored suite that it becomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops, spill
from robot.metrics import loss
from robot.metrics.prioritisation import gini
from robot.models.adapter import Classifier
from robot.threats.balls import finite, predictions
from robot.threats.threat import Threat


class Candidates(NamedTuple):
    """Proposed images, and for each the row of its seed.

    Under natural changes, `images` holds the members that are proposed, of shape (n, axes).
    """

    images: Array
    seed_indices: Array

    @classmethod
    def one_per_seed(cls, images: Array) -> Self:
        return cls(images, np.arange(len(images)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Generator(Protocol):
    """An attack or a fuzzer. It may also have the optional parts that `generators.Traits` lists."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Any, rng: Rng
    ) -> Candidates:
        """Return tests for `seeds` of shape (n, H, W, C), each with the row of its seed."""


@dataclass(frozen=True)
class Suite:
    """Tests with their true labels and their scores."""

    tests: Array
    seed_indices: Array
    labels: Array
    predictions: Array
    zol: Array
    fol: Array
    gini: Array

    def __len__(self) -> int:
        return len(self.tests)

    def take(self, rows: Array) -> Self:
        return type(self)(*(spill.take(getattr(self, field.name), rows) for field in fields(self)))

    def copied(self) -> Self:
        """A plug-in gets a copy, since it may write to it."""
        return self.take(np.arange(len(self)))

    def from_seeds(self, seed_indices: Array) -> Self:
        """Return the same tests with their seeds numbered another way."""
        return replace(self, seed_indices=seed_indices)

    @property
    def proposals(self) -> Array:
        """A search goes on from these."""
        return self.tests

    @property
    def failing(self) -> Array:
        return np.asarray(self.predictions != self.labels)

    @property
    def seeds_broken(self) -> int:
        return len(np.unique(self.seed_indices[self.failing]))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        """Each part may be made as it is asked for, and need not stay in memory."""
        piles = {field.name: spill.Pile() for field in fields(cls)}
        for part in parts:
            for name, pile in piles.items():
                pile.add(getattr(part, name))
        return cls(*(pile.whole() for pile in piles.values()))

    @classmethod
    def score(
        cls,
        classifier: Classifier,
        candidates: Candidates,
        seeds: Array,
        labels: Array,
        threat: Threat,
        form: loss.FolForm | None = "exact",
        project: bool = True,
    ) -> "Suite":
        """Project the candidates, or only clip them, and score them in one pass.

        Without a `form` no gradient is taken, and FOL is NaN.
        """
        rows = np.asarray(candidates.seed_indices, np.int64)
        if not len(rows):
            nothing = np.empty(0)
            return cls(seeds[:0], rows, labels[:0], labels[:0], nothing, nothing, nothing)
        images = np.asarray(candidates.images, np.float32)
        if threat.proposes_members:
            members = threat.members_of(images, seeds)
            task = members, np.asarray(spill.take(seeds, rows)), labels[rows]
            tests, *seen = classifier.run(_score_members, threat, bool(form), *task)
            suite = cls.of(Candidates(tests, rows), labels, *seen)
            return MemberSuite(**vars(suite), members=members)
        task = images, spill.take(seeds, rows), labels[rows]
        tests, *seen = classifier.run(_score, threat, form, project, *task)
        return cls.of(Candidates(tests, rows), labels, *seen)

    @classmethod
    def of(cls, found: Candidates, labels: Array, logits: Array, odds: Array, gap: Array) -> Self:
        """Score the tests by the logits, log-odds and first-order gap that a pass has given."""
        scores = loss.zol(odds), loss.fol(odds, gap), gini(logits)
        return cls(*found, labels[found.seed_indices], predictions(logits), *scores)

    @classmethod
    def without_fol(cls, found: Candidates, labels: Array, logits: Array) -> Self:
        """Score the tests by their logits alone, which leaves FOL NaN."""
        is_label = np.arange(logits.shape[1]) == labels[found.seed_indices, None]
        odds = np.logaddexp.reduce(np.where(is_label, -np.inf, logits), axis=1) - logits[is_label]
        return cls.of(found, labels, logits, odds, odds * np.nan)


@dataclass(frozen=True)
class MemberSuite(Suite):
    members: Array
    """It holds the change that made each test."""

    @property
    def proposals(self) -> Array:
        return self.members


def _score_members(
    classifier: Classifier,
    threat: Threat,
    with_fol: bool,
    members: Tensor,
    seeds: Tensor,
    labels: Tensor,
) -> tuple[Tensor, ...]:
    """Here FOL is the most that the linearised loss could gain within the range of the members."""

    def odds_at(changes: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        logits = classifier.logits(tests := threat.changed(ops, changes, seeds))
        return loss.log_odds(logits, labels), (tests, logits)

    if not with_fol:
        odds, seen = odds_at(members)
        return *seen, odds, odds * np.nan
    odds, gradient, seen = engine.input_gradient(odds_at, members)
    corner = threat.within_range(threat.direction(gradient))
    return *seen, odds, ops.sum((corner - members) * finite(gradient), axis=1)


def _score(
    classifier: Classifier,
    threat: Threat,
    form: loss.FolForm | None,
    project: bool,
    candidates: Tensor,
    seeds: Tensor,
    labels: Tensor,
) -> tuple[Tensor, ...]:
    tests = threat.project(candidates, seeds) if project else ops.clip(finite(candidates), 0.0, 1.0)
    if form is None:
        logits = classifier.logits(tests)
        odds = loss.log_odds(logits, labels)
        return tests, logits, odds, odds * np.nan
    odds, gradient, logits = loss.log_odds_gradient(classifier, tests, labels)
    return tests, logits, odds, loss.first_order_gap(gradient, tests, seeds, threat, form)
