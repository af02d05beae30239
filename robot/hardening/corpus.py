"""The corpus: seeds whose search goes on from their last test, instead of starting again."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from robot import engine
from robot.base.records import Array, Rng
from robot.classifier.adapter import Classifier
from robot.engine import spill
from robot.hardening.recipe import CorpusOptions
from robot.methods.generators import Traits, make_suite
from robot.methods.selectors import ascending
from robot.methods.suite import Generator, Suite
from robot.metrics.loss import FolForm
from robot.threats.protocol import ThreatModel

_MOST_VALUES = 8_000_000
"""In the seeds that are held, which bounds the corpus at 64 MB."""

Draw = Callable[[int, Rng], tuple[Array, Array, Array]]
"""So many training images, with their labels and their rows."""


class Seeds(NamedTuple):
    images: Array
    labels: Array
    rows: Array
    """In the training set."""
    changes: Array
    """The member of the threat that gave each last test. It scales as the radius ramps up."""
    visits: Array

    def take(self, which: Array) -> "Seeds":
        return Seeds(*(column[which] for column in self))


class Fuzzed(NamedTuple):
    seeds: Array
    rows: Array
    suite: Suite


class Corpus:
    """A queue with one entry for each recent cycle. No array in it is ever changed in place."""

    def __init__(
        self, options: CorpusOptions, generator: Generator, classifier: Classifier, draw: Draw
    ) -> None:
        self._options, self._generator, self._classifier = options, generator, classifier
        self._draw = draw
        self._queue: deque[Seeds] = deque()
        can_resume = (traits := Traits.of(generator)).generate_from and not traits.leaves_ball
        self._in_use = bool(options.seeds) and can_resume

    def fuzz(self, count: int, threat: ThreatModel, rng: Rng, form: FolForm | None) -> Fuzzed:
        """The tests of one cycle: from the seeds that have waited longest, and from new ones."""
        with self._classifier.retraining():
            return self._fuzz(count, threat, rng, form)

    def _fuzz(self, count: int, threat: ThreatModel, rng: Rng, form: FolForm | None) -> Fuzzed:
        if not self._in_use:
            return self._afresh(count, threat, rng, form)
        method = self._generator, self._classifier
        seeds = self._next(count, threat, rng)
        starts = threat.apply(seeds.changes, seeds.images)
        form = form or ("exact" if self._options.retire else None)
        suite = make_suite(*method, seeds.images, seeds.labels, threat, rng, form, starts)
        if self._options.visits > 1:
            self._queue.append(self._staying(seeds, suite, threat, rng))
        return Fuzzed(seeds.images, seeds.rows, suite)

    def _afresh(self, count: int, threat: ThreatModel, rng: Rng, form: FolForm | None) -> Fuzzed:
        """Under `paper` the seeds are the whole training set, which may not fit in memory."""
        images, labels, rows = self._draw(count, rng)

        def of(some: slice) -> Suite:
            seeds = images[some], labels[some]
            suite = make_suite(self._generator, self._classifier, *seeds, threat, rng, form)
            return suite.from_seeds(suite.seed_indices + some.start)

        if images.nbytes < spill.LARGE:
            return Fuzzed(images, rows, of(slice(0, count)))
        return Fuzzed(images, rows, Suite.joined(map(of, spill.pieces(images.shape))))

    def _next(self, count: int, threat: ThreatModel, rng: Rng) -> Seeds:
        if not self._queue:
            return self._new(count, threat, rng)
        values = int(np.prod(self._queue[0].images.shape[1:]))
        if len(self._queue) < min(self._options.seeds, _MOST_VALUES // values) // count:
            return self._new(count, threat, rng)
        waiting = self._queue.popleft()
        new = self._new(count - len(waiting.rows), threat, rng)
        return Seeds(*map(np.concatenate, zip(waiting, new, strict=True)))

    def _new(self, count: int, threat: ThreatModel, rng: Rng) -> Seeds:
        images, labels, rows = self._draw(count, rng)
        is_random = Traits.of(self._generator).random_start
        shape = images.shape
        changes = threat.draw(shape, rng) if is_random else threat.members_of(images, images)
        changes = engine.as_resident(changes) if engine.is_resident(images) else changes
        return Seeds(images, labels, rows, changes, np.zeros(count, np.int64))

    def _staying(self, seeds: Seeds, suite: Suite, threat: ThreatModel, rng: Rng) -> Seeds:
        """Seeds that stay: all with a test, less the lowest-FOL share and those out of visits."""
        _, from_end = np.unique(suite.seed_indices[::-1], return_index=True)
        last = len(suite) - 1 - from_end
        last = last[ascending(suite.fol[last], rng)[round(self._options.retire * len(last)) :]]
        last = last[seeds.visits[suite.seed_indices[last]] + 1 < self._options.visits]
        staying = seeds.take(suite.seed_indices[last])
        changes = threat.members_of(suite.tests[last], staying.images)
        return staying._replace(changes=changes, visits=staying.visits + 1)

    def get_state(self) -> tuple[Array, ...]:
        return tuple(chain.from_iterable(self._queue))

    def set_state(self, state: Sequence[Array]) -> None:
        width = len(Seeds._fields)
        self._queue = deque(Seeds(*state[at : at + width]) for at in range(0, len(state), width))
