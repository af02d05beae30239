"""The corpus holds seeds whose search goes on from their last test, instead of starting again.

Each cycle visits the seeds that have waited longest. The generator's feedback rule then says which
of them stay, and new seeds take the places of the others. `harden`'s own rule is in `steering`.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from robot.base.records import Array, Rng
from robot.engine import spill
from robot.hardening import steering
from robot.hardening.recipe import CorpusOptions
from robot.hardening.steering import Steering
from robot.methods.generators import Traits, make_suite, visit
from robot.methods.selectors import ascending
from robot.methods.suite import Generator, Suite
from robot.metrics.loss import FolForm
from robot.models.adapter import Classifier
from robot.threats.threat import Threat

_MOST_VALUES = 8_000_000
"""The seeds that are held have at most this many values, which bounds the corpus at 64 MB."""
_FEW_TESTS = 32

Draw = Callable[[int, Rng], tuple[Array, Array, Array]]
"""Draws this many training images, with their labels and their rows."""


class Seeds(NamedTuple):
    images: Array
    labels: Array
    rows: Array
    """The rows of the images in the training set."""
    changes: Array
    """The member of the threat that gave each last test. It scales as the radius ramps up."""
    visits: Array
    misses: Array
    """The number of visits in a row at which the feedback rule did not hold."""
    memory: Array
    """A record of what that rule keeps of each seed."""

    def take(self, which: Array) -> "Seeds":
        return Seeds(*(column[which] for column in self))


class Fuzzed(NamedTuple):
    seeds: Array
    rows: Array
    suite: Suite


class Corpus:
    """A queue with one entry for each recent cycle. No array in it is ever changed in place."""

    def __init__(
        self,
        options: CorpusOptions,
        generator: Generator,
        classifier: Classifier,
        draw: Draw,
        rescore: bool = False,
    ) -> None:
        """With `rescore`, each test is scored by a pass of its own."""
        self._draw, self._rescore, self._traits = draw, rescore, Traits.of(generator)
        options = options.but(visits=min(options.visits, self._traits.visits or options.visits))
        self._options, self._generator, self._classifier = options, generator, classifier
        self._queue: deque[Seeds] = deque()
        # A test outside the threat is no member of it, so only the generator's memory can hold one.
        can_resume = options.feedback and self._traits.revisit
        if self._traits.generate_from:
            can_resume = not self._traits.leaves_ball
        self._in_use = bool(options.seeds and can_resume)
        self._ranks = self._traits.retires_by_fol or not options.feedback
        self._memory = np.dtype((options.feedback and list(self._traits.memory)) or bool)
        self.is_steered = self._in_use and options.feedback and bool(self._traits.deepened)
        """Whether `review` must follow each `fuzz`."""
        self.steering = Steering()
        self._under_review: Seeds | None = None
        self.visited = self.dropped = 0
        """The visits so far, and those after which a seed with visits left had to leave."""
        self.stayed_share: float | None = None
        """The share of the last cycle's seeds that stayed, or `None` if no corpus is in use."""

    @property
    def dropped_share(self) -> float | None:
        """This is `None` if no search is resumed, so that feedback has nothing to decide."""
        resumes = self._in_use and self._options.visits > 1 and (self._ranks or self._traits.resume)
        return self.dropped / self.visited if resumes else None

    def fuzz(self, count: int, threat: Threat, rng: Rng, form: FolForm | None) -> Fuzzed:
        """Make one cycle's tests, from the seeds that have waited longest and from new ones."""
        self.visited += count
        if not self._in_use:
            return self._afresh(count, threat, rng, form)
        steps = self.steering.extra_steps
        method = self._traits.deepened(steps) if steps else self._generator, self._classifier
        seeds = self._next(count, threat, rng)
        starts = threat.proposal(seeds.changes, seeds.images)
        form = form or ("exact" if self._ranks and self._options.retire else None)
        if self._options.feedback:
            task = seeds.memory, starts, seeds.images, seeds.labels
            suite, promising = visit(*method, task, threat, rng, form, self._rescore)
        else:
            suite = make_suite(*method, seeds.images, seeds.labels, threat, rng, form, starts)
            promising = np.zeros(count, bool)
        if self.is_steered:
            self._under_review = seeds
        else:
            seeds = seeds._replace(misses=np.where(promising, 0, seeds.misses + 1))
            self._requeue(seeds, suite, threat, rng)
        return Fuzzed(seeds.images, seeds.rows, suite)

    def review(
        self, suite: Suite, threat: Threat, rng: Rng, gradients: Array | None = None
    ) -> None:
        """Decide by the FOL of these tests of the last cycle how many of their seeds stay.

        Without the `gradients` of the update, that takes a pass of its own.
        """
        seeds, self._under_review = self._under_review, None
        if not seeds:
            return
        if not self.steering.staying_share:  # A few tests are enough to notice a change.
            suite = suite.take(few := np.arange(min(len(suite), _FEW_TESTS)))
            gradients = None if gradients is None else gradients[few]
        stays, tested = np.zeros(len(suite), bool), seeds.take(suite.seed_indices)
        if len(suite):
            task = threat, suite.tests, tested.images, tested.labels, gradients
            with self._classifier.retraining():
                moved, fol, span = self._classifier.run(steering.review, *task)
            if 0 < span.sum() < np.inf:
                self.steering = self.steering.after(float(fol.sum() / span.sum()))
            stays = rng.random(len(suite)) < self.steering.staying_share
            stays &= tested.visits + 1 < self._options.visits
        self._enqueue(seeds, tested.take(stays), threat, moved[stays] if stays.any() else None)

    def _enqueue(
        self, seeds: Seeds, staying: Seeds, threat: Threat, proposals: Array | None
    ) -> None:
        """Queue the `staying` ones among the `seeds`, to go on from these proposals."""
        if proposals is not None:
            staying = staying._replace(changes=threat.members_of(proposals, staying.images))
        self._queue.append(staying._replace(visits=staying.visits + 1))
        self.stayed_share = len(staying.rows) / len(seeds.rows)
        self.dropped += int(np.sum(seeds.visits + 1 < self._options.visits)) - len(staying.rows)

    def _afresh(self, count: int, threat: Threat, rng: Rng, form: FolForm | None) -> Fuzzed:
        """Under `paper` the seeds are the whole training set, which may not fit in memory."""
        images, labels, rows = self._draw(count, rng)

        def of(some: slice) -> Suite:
            seeds = images[some], labels[some]
            suite = make_suite(self._generator, self._classifier, *seeds, threat, rng, form)
            return suite.from_seeds(suite.seed_indices + some.start)

        if images.nbytes < spill.LARGE:
            return Fuzzed(images, rows, of(slice(0, count)))
        return Fuzzed(images, rows, Suite.joined(map(of, spill.pieces(images.shape))))

    def _next(self, count: int, threat: Threat, rng: Rng) -> Seeds:
        if not self._queue:
            return self._new(count, threat, rng)
        values = int(np.prod(self._queue[0].images.shape[1:])) + self._memory.itemsize // 8
        if len(self._queue) < min(self._options.seeds, _MOST_VALUES // values) // count:
            return self._new(count, threat, rng)
        waiting = self._queue.popleft()
        if len(waiting.rows) > count:  # Under a union, the count changes from cycle to cycle.
            self._queue.appendleft(waiting.take(np.arange(count, len(waiting.rows))))
            waiting = waiting.take(np.arange(count))
        new = self._new(count - len(waiting.rows), threat, rng)
        if not len(waiting.rows):
            return new
        return Seeds(*map(np.concatenate, zip(waiting, new, strict=True)))

    def _new(self, count: int, threat: Threat, rng: Rng) -> Seeds:
        images, labels, rows = self._draw(count, rng)
        shape = count, *threat.member_shape(images.shape[1:])
        is_random = self._traits.random_start
        changes = threat.draw(images.shape, rng) if is_random else np.zeros(shape, np.float32)
        return self._unvisited(images, labels, rows, changes, np.zeros(count, np.int64))

    def _unvisited(self, *columns: Array) -> Seeds:
        """Complete the columns with zeros in those that feedback fills."""
        count = len(columns[0])
        return Seeds._make([*columns, np.zeros(count, np.int64), np.zeros(count, self._memory)])

    def _requeue(self, seeds: Seeds, suite: Suite, threat: Threat, rng: Rng) -> None:
        rows = np.empty(0, np.int64)
        if self._options.visits > 1:
            rows, last = self._staying(seeds, suite, rng)
            proposals = None if self._traits.leaves_ball else suite.proposals[last]
            self._enqueue(seeds, seeds.take(rows), threat, proposals)
        if self._options.feedback and self._traits.revisit and self._traits.dismiss:
            self._traits.dismiss(np.delete(seeds.memory, rows))

    def _staying(self, seeds: Seeds, suite: Suite, rng: Rng) -> tuple[Array, Array]:
        """Return the rows of the seeds that stay, and of the last test of each in the suite."""
        options, traits = self._options, self._traits
        if not traits.leaves_ball:
            rows, from_end = np.unique(suite.seed_indices[::-1], return_index=True)
            last = len(suite) - 1 - from_end
        else:  # The generator's memory says where to go on from, so a seed needs no test.
            rows = last = np.arange(len(seeds.rows))
        if self._ranks:
            order = ascending(suite.fol[last], rng)
            rows, last = rows[order], last[order]
            is_high = np.arange(len(rows)) >= round(options.retire * len(rows))
            stays = is_high | (seeds.misses[rows] == 0)
        else:
            stays = (seeds.misses[rows] == 0) & traits.resume
        stays &= seeds.visits[rows] + 1 < options.visits
        return rows[stays], last[stays]

    def get_state(self) -> tuple[Array, ...]:
        return tuple(chain.from_iterable(seeds[: self._stored_columns] for seeds in self._queue))

    def set_state(self, state: Sequence[Array]) -> None:
        width, make = self._stored_columns, Seeds if self._options.feedback else self._unvisited
        self._queue = deque(make(*state[at : at + width]) for at in range(0, len(state), width))

    @property
    def _stored_columns(self) -> int:
        return len(Seeds._fields) if self._options.feedback else Seeds._fields.index("misses")
