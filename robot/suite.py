"""What generators propose, and the scored suite that it becomes."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol, Self

import numpy as np

from robot.classifier.adapter import Classifier
from robot.errors import RobotError
from robot.metrics import loss
from robot.metrics.uncertainty import gini
from robot.records import Array, Rng, Tensor
from robot.threat import Threat, predictions


class Candidates(NamedTuple):
    """Proposed images, and for each the row of its seed."""

    images: Array
    seed_indices: Array

    @classmethod
    def one_per_seed(cls, images: Array) -> Self:
        return cls(images, np.arange(len(images)))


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
    if images.shape != (rows.size, *seeds.shape[1:]) or ((rows < 0) | (rows >= len(seeds))).any():
        raise RobotError(
            f"{type(generator).__name__}.generate must return Candidates(images, seed_indices): "
            f"images of shape {seeds.shape[1:]}, each with the row of its seed."
        )
    return Candidates(images, rows)


@dataclass(frozen=True)
class Suite:
    """Tests within the threat model, with their true labels and their scores."""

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

    @classmethod
    def score(
        cls,
        classifier: Classifier,
        candidates: Candidates,
        seeds: Array,
        labels: Array,
        threat: Threat,
        form: loss.FolForm = "exact",
    ) -> Self:
        """Project the candidates and score them, in one gradient pass."""
        rows = np.asarray(candidates.seed_indices, np.int64)
        if not len(rows):
            nothing = np.empty(0)
            return cls(seeds[:0], rows, labels[:0], labels[:0], nothing, nothing, nothing)
        images = np.asarray(candidates.images, np.float32)
        tests, logits, odds, gap = classifier.run(
            _score, threat, form, images, seeds[rows], labels[rows]
        )
        scores = loss.zol(odds), loss.fol(odds, gap), gini(logits)
        return cls(tests, rows, labels[rows], predictions(logits), *scores)


def _score(
    classifier: Classifier,
    threat: Threat,
    form: loss.FolForm,
    candidates: Tensor,
    seeds: Tensor,
    labels: Tensor,
) -> tuple[Tensor, ...]:
    tests = threat.project(candidates, seeds)
    odds, gradient, logits = loss.log_odds_gradient(classifier, tests, labels)
    return tests, logits, odds, loss.first_order_gap(gradient, tests, seeds, threat, form)
