"""What generators propose, and the scored suite that it becomes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from robot import engine, spill
from robot.classifier.adapter import Classifier
from robot.engine import ops
from robot.errors import RobotError
from robot.metrics import loss
from robot.metrics.uncertainty import gini
from robot.records import Array, Rng, Tensor
from robot.threat import PIXEL_AXES, Threat, finite, predictions
from robot.usercode import is_built_in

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
    found = generator.generate(classifier, _lent(seeds, generator), labels.copy(), threat, rng)
    return _checked(found, generator, seeds)


def _lent(images: Array, generator: Generator) -> Array:
    """A copy. It is in NumPy, unless the generator is known to leave images on the device."""
    stays = is_built_in(generator) and getattr(generator, "takes_resident", False)
    return images.copy() if stays else np.array(images)


def _checked(found: Any, generator: Generator, seeds: Array) -> Candidates:
    images, rows = found if isinstance(found, tuple) else (found, np.arange(len(seeds)))
    images, rows = engine.as_images(images), np.asarray(rows, np.int64)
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
        return replace(
            self, **{f.name: spill.take(getattr(self, f.name), rows) for f in fields(self)}
        )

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
    ) -> Self:
        """Project the candidates, or only clip them, and score them in one pass.

        Without a `form` no gradient is taken, and FOL is NaN.
        """
        rows = np.asarray(candidates.seed_indices, np.int64)
        if not len(rows):
            nothing = np.empty(0)
            return cls(seeds[:0], rows, labels[:0], labels[:0], nothing, nothing, nothing)
        images = engine.as_images(candidates.images)
        tests, logits, odds, gap = classifier.run(
            _score, threat, form, project, images, spill.take(seeds, rows), labels[rows]
        )
        return cls.of(Candidates(tests, rows), labels, logits, odds, gap)

    @classmethod
    def of(cls, found: Candidates, labels: Array, logits: Array, odds: Array, gap: Array) -> Self:
        """From the logits, log-odds and first-order gap that a pass has given."""
        scores = loss.zol(odds), loss.fol(odds, gap), gini(logits)
        return cls(*found, labels[found.seed_indices], predictions(logits), *scores)


class Resumable(Protocol):
    """A generator that can go on from earlier tests, and so can use the corpus."""

    def generate_from(
        self,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> Candidates | Suite:
        """A suite saves the pass that scores the tests.

        Its tests lie in the ball, and bear the exact scores of the point before their last step.
        """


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
    starts: Array | None = None,
) -> Suite:
    """Fuzz the seeds and score the tests. With `starts`, the generator must be `Resumable`."""
    if starts is None:
        found = propose(generator, classifier, seeds, labels, threat, rng)
    else:
        resume = cast(Resumable, generator).generate_from
        starts, copies = _lent(starts, generator), _lent(seeds, generator)
        resumed = resume(starts, classifier, copies, labels.copy(), threat, rng)
        if isinstance(resumed, Suite):
            if form in (None, "exact"):
                return resumed
            resumed = Candidates(resumed.tests, resumed.seed_indices)
        found = _checked(resumed, generator, seeds)
    is_free = leaves_ball(generator)
    if _STRAYS not in classifier.notes and not engine.per_row(_is_near_range, found.images).all():
        classifier.notes.append(_STRAYS)
    # The closed forms maximise over the ball, and mean nothing outside it.
    form = "norm" if form and is_free else form
    return Suite.score(classifier, found, seeds, labels, threat, form, project=not is_free)


def _is_near_range(library: Any, images: Tensor) -> Tensor:
    return library.all(library.abs(images) < _FAR_OUT_OF_RANGE, axis=PIXEL_AXES)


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
