"""DeepHunter (Xie et al., ISSTA 2019): random mutations, with coverage as the only feedback.

The queue is a NumPy array of records, whose fields `lineage_fields` describes.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt

from robot.base.records import Array, Rng
from robot.methods.binding import SubjectView
from robot.methods.fuzzers import mutations
from robot.methods.generators import Task
from robot.methods.suite import Candidates
from robot.metrics.criteria import CoverageOptions, Criterion, Profile, needs_training_data
from robot.models.neurons import activations
from robot.threats.balls import PIXEL_AXES

_ACCEPTANCE = np.array([0.8, 0.6, 0.4, 0.2])
"""An item is picked with these probabilities, by how often it has been picked before."""
_VALUES_AT_ONCE = 2_000_000


class DeepHunter(CoverageOptions):
    """Pixel and affine mutations, queued when they add coverage."""

    paper_seeds: ClassVar[int] = 1000

    criterion: Criterion = "kmnc"
    picks: PositiveInt = 1
    """So many items are taken from the queue for each seed, and each gets `mutants` mutants."""
    mutants: PositiveInt = 20
    max_changed: float = Field(0.02, gt=0, le=1)
    """A mutant is valid if it changes less than this share of values, or none by `max_change`."""
    max_change: float = Field(0.2, gt=0, le=1)
    tries: PositiveInt = 50
    output: Literal["best", "failures"] = "best"
    """A pick yields one failure or else its mutant with the most new coverage, or all failures."""

    def bind(self, subject: SubjectView) -> "Hunter":
        return Hunter(self, subject)


def lineage_fields(shape: tuple[int, ...]) -> list[tuple[Any, ...]]:
    return [
        ("images", np.float32, shape),
        ("references", np.float32, shape),  # The seed, after the lineage's one transformation.
        ("transformed", bool),
        ("earlier_changed", np.int64),  # The L0 and L-infinity distances before that.
        ("earlier_change", np.float32),
        ("picked", np.int64),
    ]


def items_of(seeds: Array) -> Array:
    fields = [*lineage_fields(seeds.shape[1:]), ("seed_rows", np.int64)]
    items = np.zeros(len(seeds), np.dtype(fields, align=True))
    items["images"], items["references"], items["seed_rows"] = seeds, seeds, np.arange(len(seeds))
    return items


def distances(images: Array, items: Array) -> tuple[Array, Array]:
    """Return L0, which adds up across the transformation, and L-infinity, which does not."""
    change = np.abs(images - items["references"])
    changed = items["earlier_changed"] + (change > 0.5 / 255).sum(axis=PIXEL_AXES)
    return changed, np.maximum(items["earlier_change"], change.max(axis=PIXEL_AXES))


def _as_8_bit(images: Array) -> Array:
    return np.asarray(np.rint(images.clip(0, 1) * 255) / 255, np.float32)


def mutate(items: Array, options: DeepHunter, rng: Rng) -> Array:
    """Change each item in place to a valid mutant, and return which found one within the tries."""
    pending, once = np.ones(len(items), bool), len(mutations.ONCE)
    images, references = items["images"], items["references"]
    for _ in range(options.tries):
        drawn = rng.integers(once * items["transformed"], once + len(mutations.REPEATABLE))
        rows = np.flatnonzero(pending & (drawn < once))
        earlier = distances(images[rows], items[rows])
        items["earlier_changed"][rows], items["earlier_change"][rows] = earlier
        for row in rows:
            pair = np.concatenate([images[row], references[row]], axis=2)
            pair = _as_8_bit(mutations.ONCE[drawn[row]](pair, rng))
            images[row], references[row] = np.split(pair, 2, axis=2)
        items["transformed"][rows], pending[rows] = True, False
        for number, mutation in enumerate(mutations.REPEATABLE, start=once):
            if len(rows := np.flatnonzero(pending & (drawn == number))):
                mutants = _as_8_bit(mutation(images[rows], rng))
                changed, change = distances(mutants, items[rows])
                is_small = change < options.max_change - 1e-6
                valid = is_small | (changed < options.max_changed * mutants[0].size)
                images[rows[valid]], pending[rows[valid]] = mutants[valid], False
        if not pending.any():
            break
    return ~pending


class Hunter:
    """It holds the coverage of a run, which is measured against the original model's profile."""

    leaves_ball = True

    def __init__(self, options: DeepHunter, subject: SubjectView) -> None:
        samples = options.reference_samples if needs_training_data(options.criterion) else 1
        self.options = options
        self.profile = Profile.of(subject.classifier, subject.train.sample(samples), options)
        self.covered = self.profile.nothing_covered(options.criterion)
        shape = subject.train.images(slice(1)).shape[1:]
        self.memory = [*lineage_fields(shape), ("is_queued", bool)]

    def generate(self, *arguments: Any) -> Candidates:
        task = Task(*arguments)
        self._gains(*activations(task.classifier, task.seeds))
        return self._fuzz(items_of(task.seeds), task, keeps_all=False)[0]

    def revisit(self, memory: Array, starts: Array, task: Task) -> tuple[Candidates, Array]:
        """The queue outlasts the cycle, with one item for each seed: the last that was queued."""
        queue, is_old = items_of(task.seeds), memory["is_queued"]
        lineage = [name for name, *_ in self.memory[:-1]]
        queue[lineage][is_old] = memory[lineage][is_old]
        if not is_old.all():
            self._gains(*activations(task.classifier, task.seeds[~is_old]))
        found, queue = self._fuzz(queue, task, keeps_all=True)
        newest = np.arange(len(memory))
        np.maximum.at(newest, queue["seed_rows"], np.arange(len(queue)))
        memory[lineage], memory["is_queued"] = queue[lineage][newest], True
        return found, (newest >= len(memory)) | (memory["picked"] == 0)

    def _fuzz(self, queue: Array, task: Task, keeps_all: bool) -> tuple[Candidates, Array]:
        """Return the tests, and the queue as it has grown."""
        found, picks_left = [], self.options.picks * len(queue)
        at_once = max(_VALUES_AT_ONCE // (self.options.mutants * task.seeds[0].size), 1)
        while picks_left:
            chance = _ACCEPTANCE[np.minimum(queue["picked"], len(_ACCEPTANCE) - 1)]
            picks = np.flatnonzero(task.rng.random(len(chance)) < chance)[:picks_left]
            queue["picked"][picks] += 1
            picks_left -= len(picks)
            grown: list[Array] = []
            for start in range(0, len(picks), at_once):
                tests, worth_queueing = self.hunt(queue[picks[start : start + at_once]], task)
                found.append(tests)
                # An item further back than the picks that are left would never come up.
                if keeps_all or sum(map(len, grown)) < 2 * picks_left:
                    grown.append(worth_queueing)
            queue = np.concatenate([queue, *grown])
        return Candidates.joined(found), queue

    def hunt(self, parents: Array, task: Task) -> tuple[Candidates, Array]:
        """Return the tests among the parents' mutants, and the mutants that are worth queueing."""
        options = self.options
        mutants = np.repeat(parents, options.mutants)
        mutants["picked"] = 0
        valid = mutate(mutants, options, task.rng)
        values, classes = activations(task.classifier, mutants["images"])
        failing = valid & (classes != task.labels[mutants["seed_rows"]])
        gains, passing = np.zeros(len(mutants), np.int64), valid & ~failing
        gains[passing] = self._gains(values[passing], classes[passing])
        reported = np.flatnonzero(failing)
        if options.output == "best":
            merit = np.where(failing, np.inf, np.where(valid, gains, -1))
            best = merit.reshape(-1, options.mutants).argmax(axis=1)
            reported = best + options.mutants * np.arange(len(best))
            reported = reported[valid[reported]]
        tests = Candidates(mutants["images"][reported], mutants["seed_rows"][reported])
        return tests, mutants[gains > 0]

    def _gains(self, values: Array, classes: Array) -> Array:
        return self.covered.add(self.profile.cells(self.options.criterion, values, classes))

    def get_state(self) -> list[Array]:
        return [self.covered.state, *self.profile.state]

    def set_state(self, state: Sequence[Array]) -> None:
        self.covered.state = state[0]
        self.profile = Profile(self.profile.neurons, self.options, state[1:])
