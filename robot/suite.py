"""What generators propose, and the scored suite that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from robot.classifier.adapter import Classifier
from robot.engine import ops
from robot.errors import RobotError
from robot.metrics import loss
from robot.metrics.uncertainty import gini
from robot.records import Array, Rng, Tensor
from robot.threat import Threat, finite, predictions

_FAR_OUT_OF_RANGE = 32
_STRAYS = "A generator proposed NaN, or pixels far outside 0..1. They were brought back into range."


class Candidates(NamedTuple):
    """Proposed images, and for each the row of its seed."""

    images: Array
    seed_indices: Array

    @classmethod
    def one_per_seed(cls, images: Array) -> Self:
        return cls(images, np.arange(len(images)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


class Generator(Protocol):
    """An attack or a fuzzer. It only proposes: projection and the verdict happen elsewhere."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates: ...


def propose(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: Threat,
    rng: Rng,
) -> Candidates:
    """`generator.generate` on copies, with its answer checked, since it may be anyone's code."""
    found = generator.generate(classifier, seeds.copy(), labels.copy(), threat, rng)
    images, rows = found if isinstance(found, tuple) else (found, np.arange(len(seeds)))
    images, rows = np.asarray(images, np.float32), np.asarray(rows, np.int64)
    if not images.size and not rows.size:
        return Candidates(seeds[:0], rows.reshape(0))
    if images.shape != (rows.size, *seeds.shape[1:]) or ((rows < 0) | (rows >= len(seeds))).any():
        raise RobotError(
            f"{type(generator).__name__}.generate must return Candidates(images, seed_indices): "
            f"images of shape {seeds.shape[1:]}, each with the row of its seed."
        )
    return Candidates(images, rows)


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
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

    def from_seeds(self, seed_indices: Array) -> Self:
        """With the seeds numbered another way."""
        return replace(self, seed_indices=seed_indices)

    @property
    def failing(self) -> Array:
        return np.asarray(self.predictions != self.labels)

    @property
    def seeds_broken(self) -> int:
        return len(np.unique(self.seed_indices[self.failing]))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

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
    ) -> Self:
        """Project the candidates, or only clip them, and score them in one pass.

        Without a `form` no gradient is taken, and FOL is NaN.
        """
        rows = np.asarray(candidates.seed_indices, np.int64)
        if not len(rows):
            nothing = np.empty(0)
            return cls(seeds[:0], rows, labels[:0], labels[:0], nothing, nothing, nothing)
        images = np.asarray(candidates.images, np.float32)
        tests, logits, odds, gap = classifier.run(
            _score, threat, form, project, images, seeds[rows], labels[rows]
        )
        scores = loss.zol(odds), loss.fol(odds, gap), gini(logits)
        return cls(tests, rows, labels[rows], predictions(logits), *scores)


def leaves_ball(generator: Generator) -> bool:
    """Whether its tests stand as they are. An evaluation projects them regardless."""
    return bool(getattr(generator, "leaves_ball", False))


def make_suite(
    generator: Generator,
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    threat: Threat,
    rng: Rng,
    form: loss.FolForm | None,
) -> Suite:
    """Fuzz the seeds and score the tests."""
    found = propose(generator, classifier, seeds, labels, threat, rng)
    is_free = leaves_ball(generator)
    if not (np.abs(found.images) < _FAR_OUT_OF_RANGE).all() and _STRAYS not in classifier.notes:
        classifier.notes.append(_STRAYS)
    # The closed forms maximise over the ball, and mean nothing outside it.
    form = "norm" if form and is_free else form
    return Suite.score(classifier, found, seeds, labels, threat, form, project=not is_free)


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
