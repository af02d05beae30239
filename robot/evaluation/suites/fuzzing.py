"""Fuzz a model that is not being trained: many seeds, a portion at a time, within a budget."""

import itertools
import math
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.engine import spill
from robot.evaluation.portions import correct
from robot.evaluation.scorecard import Tests
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.binding import SubjectView, bound
from robot.methods.budget import Budget, Meter
from robot.methods.generators import Traits, make_suite
from robot.methods.suite import Suite
from robot.metrics import cc
from robot.metrics.loss import FolForm
from robot.models.batching import batch_size
from robot.results.events import Advanced, Listener, Stage, ignore
from robot.threats.threat import Threat
from robot.workers import Workers

_SEEDS_AT_ONCE = 128
_LEARNING_PORTIONS = 4
"""A worker takes this many portions at a time from a generator that learns."""


@dataclass(frozen=True)
class FuzzedTests:
    """The tests of one search, with what each seed cost."""

    suite: Suite
    """Its seed indices are rows of the split."""
    outside: Array
    """A mask of the tests that lie outside the ball."""
    turns: Array
    """For each test, the number of seeds that were fuzzed before its own."""
    spent: Array
    """The seconds and passes after each seed. A portion's seeds share its cost evenly."""
    leaves_ball: bool
    out_of_room: bool

    def within(self, budget: Budget) -> "FuzzedTests":
        """Return what a smaller budget would have bought."""
        seeds = max(sum(budget.share(*spent) <= 1 for spent in self.spent), 1)
        if seeds == len(self.spent):
            return self
        rows = np.flatnonzero(self.turns < seeds)
        tests = self.suite.take(rows), self.outside[rows], self.turns[rows]
        return FuzzedTests(*tests, self.spent[:seeds], self.leaves_ball, out_of_room=False)


@dataclass(frozen=True)
class FixedModelFuzzer:
    subject: SubjectView
    threat: Threat
    form: FolForm | None
    emit: Listener = ignore
    failures_only: bool = False

    def make(
        self,
        method: Any,
        seeds: Split,
        count: int | None,
        budget: Budget,
        seed: int,
        workers: Workers | None = None,
    ) -> FuzzedTests:
        """Fuzz `count` random seeds. With no count, go round them until the budget is spent."""
        search = _Search(self, method, seeds, count or sys.maxsize, seed)
        self.emit(Stage("fuzzing", 1000))
        portions = search.on(workers) if workers else search.here(0, search.count)
        outside, spent, done, leaves_ball = list[Array](), [np.zeros((1, 2))], 0.0, False

        def until_done() -> Iterator[Suite]:
            nonlocal done, leaves_ball
            stored = 0
            for portion in portions:
                total = spent[-1][-1] + (portion.seconds, portion.passes)
                if budget.passes and not total[1]:
                    raise RobotError("The generator makes no tests, so it cannot spend passes.")
                spent.append(np.linspace(spent[-1][-1], total, len(portion.turns) + 1)[1:])
                outside.append(portion.outside)
                done = max(budget.share(*total), portion.turns.stop / search.count)
                leaves_ball, stored = portion.leaves_ball, stored + portion.suite.tests.nbytes
                self.emit(Advanced(int(1000 * done)))
                yield portion.suite
                if done >= 1 or not spill.has_room(2 * stored):
                    return

        with closing(portions):
            suite = Suite.joined(until_done())
        turns, costs = suite.seed_indices, np.concatenate(spent)[1:]
        suite = suite.from_seeds(search.order[turns % len(seeds)])
        return FuzzedTests(suite, np.concatenate(outside), turns, costs, leaves_ball, done < 1)

    def against_correct(self, method: Any, split: Split, seed: int) -> Tests:
        """Fuzz every image that the model gets right. A minimal attack may leave the ball."""
        seeds = split.take(correct(self.subject.classifier, split))
        if not len(seeds):
            return Tests(seeds.images(), seeds.labels, seeds.images(), None)
        if isinstance(method, MinimalAttack):
            method = SimpleNamespace(generate=method.generate, leaves_ball=True)
        pool = self.make(method, seeds, len(seeds), Budget(), seed)
        suite, cost = pool.suite, cc(float(pool.spent[-1][0]), len(pool.suite))
        return Tests(suite.tests, suite.labels, seeds.images(suite.seed_indices), cost)


class _Portion(NamedTuple):
    turns: range
    suite: Suite
    """Its seed indices are turns."""
    outside: Array
    leaves_ball: bool
    seconds: float
    passes: int


class _Search:
    """Each portion has a random stream of its own, so it does not matter where it runs."""

    def __init__(
        self, maker: FixedModelFuzzer, method: Any, seeds: Split, count: int, seed: int
    ) -> None:
        self._maker, self._method, self._seeds, self._seed = maker, method, seeds, seed
        self.count, self.order = count, stream(seed, "pool").permutation(len(seeds))
        size = min(_SEEDS_AT_ONCE, batch_size(math.prod(seeds.shape)))
        self._size = min(size * Traits.of(method).portions_at_once, len(seeds))
        self._is_compiled = False

    def here(self, first: int, stop: int) -> Generator[_Portion, None, None]:
        if not self._is_compiled:  # Compiling is no part of a method's cost.
            few = range(min(max(self._size // _SEEDS_AT_ONCE, 1) * 8, len(self._seeds)))
            self._fuzz(bound(self._method, self._maker.subject), few)
            self._is_compiled = True
        generator = None
        for start in range(first, stop, self._size):
            turns = range(start, min(start + self._size, self.count))
            with (meter := Meter(self._maker.subject.classifier)).running():
                generator = generator or bound(self._method, self._maker.subject)
                found = self._fuzz(generator, turns)
            leaves_ball = Traits.of(generator).leaves_ball
            yield _Portion(turns, *found, leaves_ball, meter.seconds, meter.passes)

    def on(self, workers: Workers) -> Generator[_Portion, None, None]:
        """A generator that learns starts afresh in each shard. Seconds are those of the clock."""
        step, clock = self._size * (_LEARNING_PORTIONS if Traits.of(self._method).bind else 1), 0.0
        tasks = itertools.pairwise(itertools.chain(range(0, self.count, step), [self.count]))
        for shard in workers.in_order(workers.share(self._shard), tasks):
            now = time.perf_counter()
            seconds, clock = now - clock if clock else sum(one.seconds for one in shard), now
            yield from (portion._replace(seconds=seconds / len(shard)) for portion in shard)

    def _shard(self, first: int, stop: int) -> list[_Portion]:
        return list(self.here(first, stop))

    def _fuzz(self, generator: Any, turns: range) -> tuple[Suite, Array]:
        maker, rows = self._maker, self.order.take(turns, mode="wrap")
        seeds, labels = self._seeds.images(rows), self._seeds.labels[rows]
        classifier, rng = maker.subject.classifier, stream(self._seed, "fuzz", turns.start)
        classifier.reseed(rng)
        suite = make_suite(generator, classifier, seeds, labels, maker.threat, rng, maker.form)
        suite = suite.take(suite.failing) if maker.failures_only else suite
        outside = maker.threat.excludes(suite.tests, seeds[suite.seed_indices])
        return suite.from_seeds(turns.start + suite.seed_indices), outside
