"""DeepHunter (Xie et al., ISSTA 2019): random mutations, with coverage as the only feedback."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from robot.base.records import Array, Rng
from robot.methods.fuzzers import mutations
from robot.methods.subject import Subject
from robot.methods.suite import Candidates
from robot.metrics.criteria import CoverageOptions, Criterion, Profile, needs_training_data
from robot.models.adapter import Classifier
from robot.models.neurons import activations
from robot.threats.balls import PIXEL_AXES, Threat

_ACCEPTANCE = np.array([0.8, 0.6, 0.4, 0.2])
_VALUES_AT_ONCE = 2_000_000


class DeepHunter(CoverageOptions):
    """Pixel and affine mutations, queued when they add coverage."""

    paper_seeds: ClassVar[int] = 1000

    criterion: Criterion = "kmnc"
    picks: PositiveInt = 1
    """Items taken from the queue, for each seed."""
    mutants: PositiveInt = 20
    """Of each pick."""
    max_changed: float = Field(0.02, gt=0, le=1)
    """A mutant is valid if it changes less than this share of the values ..."""
    max_change: float = Field(0.2, gt=0, le=1)
    """... or no value by as much as this."""
    tries: PositiveInt = 50
    output: Literal["best", "failures"] = "best"
    """For each pick a failure, or else the mutant with the most new coverage; or all failures."""

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        return self.unused_by(self.criterion)

    def bind(self, subject: Subject) -> "Hunter":
        return Hunter(self, subject)


@dataclass
class Items:
    """Images, each with what the validity rule needs to know of its lineage."""

    images: Array
    seed_rows: Array
    references: Array
    """The seed, after the lineage's one transformation if that has happened."""
    transformed: Array
    earlier_changed: Array
    earlier_change: Array
    """L0 and L-infinity, as they stood before the transformation."""
    picked: Array

    @classmethod
    def of_seeds(cls, seeds: Array) -> Self:
        count = len(seeds)
        history = (np.zeros(count, kind) for kind in (bool, np.int64, np.float32, np.int64))
        return cls(seeds, np.arange(count), seeds, *history)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def take(self, rows: Array) -> Self:
        return type(self)(*(getattr(self, f.name)[rows] for f in fields(self)))

    def distances(self, images: Array, rows: Array) -> tuple[Array, Array]:
        """L0 adds up across the transformation, and L-infinity takes the larger."""
        change = np.abs(images - self.references[rows])
        changed = self.earlier_changed[rows] + (change > 0.5 / 255).sum(axis=PIXEL_AXES)
        return changed, np.maximum(self.earlier_change[rows], change.max(axis=PIXEL_AXES))


_LINEAGE = [field.name for field in fields(Items) if field.name != "seed_rows"]


def _as_8_bit(images: Array) -> Array:
    return np.asarray(np.rint(images.clip(0, 1) * 255) / 255, np.float32)


def mutate(items: Items, options: DeepHunter, rng: Rng) -> Array:
    """Change each item in place to a valid mutant. Returns which found one within the tries."""
    pending, once = np.ones(len(items.images), bool), len(mutations.ONCE)
    for _ in range(options.tries):
        drawn = rng.integers(once * items.transformed, once + len(mutations.REPEATABLE))
        rows = np.flatnonzero(pending & (drawn < once))
        distances = items.distances(items.images[rows], rows)
        items.earlier_changed[rows], items.earlier_change[rows] = distances
        for row in rows:
            pair = np.concatenate([items.images[row], items.references[row]], axis=2)
            pair = _as_8_bit(mutations.ONCE[drawn[row]](rng)(pair))
            items.images[row], items.references[row] = np.split(pair, 2, axis=2)
        items.transformed[rows], pending[rows] = True, False
        for number, mutation in enumerate(mutations.REPEATABLE, start=once):
            if len(rows := np.flatnonzero(pending & (drawn == number))):
                mutants = _as_8_bit(mutation(items.images[rows], rng))
                changed, change = items.distances(mutants, rows)
                is_small = change < options.max_change - 1e-6
                valid = is_small | (changed < options.max_changed * mutants[0].size)
                items.images[rows[valid]], pending[rows[valid]] = mutants[valid], False
        if not pending.any():
            break
    return ~pending


class Hunter:
    """DeepHunter with the coverage of its run, against the profile of the original model."""

    leaves_ball = True

    def __init__(self, options: DeepHunter, subject: Subject) -> None:
        samples = options.reference_samples if needs_training_data(options.criterion) else 1
        self.options = options
        self.profile = Profile.of(subject.classifier, subject.train.sample(samples), options)
        self.covered = self.profile.nothing_covered(options.criterion)
        example = Items.of_seeds(subject.train.images(slice(1)))
        columns = {name: getattr(example, name) for name in _LINEAGE}
        self.memory = [(name, one.dtype, one.shape[1:]) for name, one in columns.items()]
        self.memory.append(("is_queued", bool, ()))

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        self._gains(*activations(classifier, seeds))
        return self._fuzz(Items.of_seeds(seeds), classifier, labels, rng, keeps_all=False)[0]

    def revisit(
        self,
        memory: Array,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> tuple[Candidates, Array]:
        """The queue outlasts the cycle, with one item for each seed: the last that was queued."""
        queue, is_old = Items.of_seeds(seeds).take(np.arange(len(seeds))), memory["is_queued"]
        for name in _LINEAGE:
            getattr(queue, name)[is_old] = memory[name][is_old]
        if not is_old.all():
            self._gains(*activations(classifier, seeds[~is_old]))
        found, queue = self._fuzz(queue, classifier, labels, rng, keeps_all=True)
        newest = np.arange(len(seeds))
        np.maximum.at(newest, queue.seed_rows, np.arange(len(queue.seed_rows)))
        for name in _LINEAGE:
            memory[name] = getattr(queue, name)[newest]
        memory["is_queued"] = True
        return found, (newest >= len(seeds)) | (memory["picked"] == 0)

    def _fuzz(
        self, queue: Items, classifier: Classifier, labels: Array, rng: Rng, keeps_all: bool
    ) -> tuple[Candidates, Items]:
        """The tests, and the queue as it has grown."""
        options, seeds = self.options, queue.images
        found, picks_left = [], options.picks * len(seeds)
        at_once = max(_VALUES_AT_ONCE // (options.mutants * seeds[0].size), 1)
        while picks_left:
            chance = _ACCEPTANCE[np.minimum(queue.picked, len(_ACCEPTANCE) - 1)]
            picks = np.flatnonzero(rng.random(len(chance)) < chance)[:picks_left]
            queue.picked[picks] += 1
            picks_left -= len(picks)
            grown = [queue]
            for start in range(0, len(picks), at_once):
                parents = queue.take(picks[start : start + at_once])
                tests, worth_queueing = self._hunt(classifier, parents, labels, rng)
                found.append(tests)
                # An item further back than the picks that are left would never come up.
                if keeps_all or sum(len(part.picked) for part in grown[1:]) < 2 * picks_left:
                    grown.append(worth_queueing)
            queue = Items.joined(grown)
        return Candidates.joined(found), queue

    def _hunt(
        self, classifier: Classifier, parents: Items, labels: Array, rng: Rng
    ) -> tuple[Candidates, Items]:
        options = self.options
        parent = np.repeat(np.arange(len(parents.images)), options.mutants)
        mutants = parents.take(parent)
        mutants.picked[:] = 0
        valid = mutate(mutants, options, rng)
        values, classes = activations(classifier, mutants.images)
        failing = valid & (classes != labels[mutants.seed_rows])
        gains, passing = np.zeros(len(parent), np.int64), valid & ~failing
        gains[passing] = self._gains(values[passing], classes[passing])
        reported = np.flatnonzero(failing)
        if options.output == "best":
            merit = np.where(failing, np.inf, np.where(valid, gains, -1))
            best = merit.reshape(-1, options.mutants).argmax(axis=1)
            reported = best + options.mutants * np.arange(len(best))
            reported = reported[valid[reported]]
        tests = Candidates(mutants.images[reported], mutants.seed_rows[reported])
        return tests, mutants.take(gains > 0)

    def _gains(self, values: Array, classes: Array) -> Array:
        return self.covered.add(self.profile.cells(self.options.criterion, values, classes))

    def get_state(self) -> list[Array]:
        return [self.covered.state, *self.profile.state]

    def set_state(self, state: Sequence[Array]) -> None:
        self.covered.state = state[0]
        self.profile = Profile(self.profile.neurons, self.options, state[1:])
