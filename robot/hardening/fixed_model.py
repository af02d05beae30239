"""Fuzz a model that stands still: many seeds, a portion at a time, within a budget."""

import itertools
import sys
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.engine import spill
from robot.evaluation.scorecard import Tests
from robot.evaluation.trial import correct
from robot.hardening.budget import Budget, Meter
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.generators import Traits, make_suite
from robot.methods.subject import Subject, bound
from robot.methods.suite import Suite
from robot.metrics import cc
from robot.metrics.loss import FolForm
from robot.models.batching import batch_size
from robot.results.events import Advanced, Listener, Stage, ignore
from robot.threats.balls import Threat
from robot.workers import Workers

_SEEDS_AT_ONCE = 128
_LEARNING_PORTIONS = 4
"""In a worker's shard, for a generator that learns."""


@dataclass(frozen=True)
class FuzzedTests:
    """The tests of one search, with what each seed cost."""

    suite: Suite
    """Its seed indices are rows of the split."""
    outside: Array
    """Which tests lie outside the ball."""
    turns: Array
    """For each test, how many seeds were fuzzed before its own."""
    spent: Array
    """Seconds and passes after each seed, with a portion's cost shared evenly among its seeds."""
    leaves_ball: bool
    out_of_room: bool

    def within(self, budget: Budget) -> "FuzzedTests":
        """What a smaller budget would have bought."""
        seeds = max(sum(budget.share(*spent) <= 1 for spent in self.spent), 1)
        if seeds == len(self.spent):
            return self
        rows = np.flatnonzero(self.turns < seeds)
        tests = self.suite.take(rows), self.outside[rows], self.turns[rows]
        return FuzzedTests(*tests, self.spent[:seeds], self.leaves_ball, out_of_room=False)


@dataclass(frozen=True)
class _AtAnyDistance:
    generate: Any
    leaves_ball: bool = True


@dataclass(frozen=True)
class FixedModelFuzzer:
    subject: Subject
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
        """From `count` random seeds; or, with none, round and round until the budget is spent."""
        search = _Search(self, method, seeds, count, seed)
        self.emit(Stage("fuzzing", 1000))
        portions = search.on(workers) if workers else search.here()
        kept: list[_Portion] = []
        spent, is_full = [np.zeros((1, 2))], False

        def until_done() -> Iterator[Suite]:
            nonlocal is_full
            stored = 0
            for suite, portion in portions:
                kept.append(portion)
                total = spent[-1][-1] + portion.cost
                spent.append(np.linspace(spent[-1][-1], total, portion.seeds + 1)[1:])
                done = max(budget.share(*total), portion.end / count if count else 0)
                self.emit(Advanced(int(1000 * done)))
                if budget.passes and not total[1]:
                    raise RobotError("The generator makes no tests, so it cannot spend passes.")
                stored += suite.tests.nbytes
                is_full = done < 1 and not spill.has_room(2 * stored)
                yield suite
                if done >= 1 or is_full:
                    return

        with closing(portions):
            suite = Suite.joined(until_done())
        turns, outside = suite.seed_indices, np.concatenate([one.outside for one in kept])
        suite, costs = suite.from_seeds(search.rows(turns)), np.concatenate(spent)[1:]
        return FuzzedTests(suite, outside, turns, costs, kept[0].leaves_ball, is_full)

    def against_correct(self, method: Any, split: Split, seed: int) -> Tests:
        """From every image that the model gets right. A minimal attack may leave the ball."""
        seeds = split.take(correct(self.subject.classifier, split))
        if not len(seeds):
            return Tests(seeds.images(), seeds.labels, seeds.images(), None)
        method = _AtAnyDistance(method.generate) if isinstance(method, MinimalAttack) else method
        pool = self.make(method, seeds, len(seeds), Budget(), seed)
        suite, cost = pool.suite, cc(float(pool.spent[-1][0]), len(pool.suite))
        return Tests(suite.tests, suite.labels, seeds.images(suite.seed_indices), cost)


class _Portion(NamedTuple):
    seeds: int
    end: int
    """Seeds so far."""
    outside: Array
    leaves_ball: bool
    cost: tuple[float, float]
    """Seconds and passes."""


_Portions: TypeAlias = Generator[tuple[Suite, _Portion], None, None]
"""A suite's seed indices are turns here."""


class _Search:
    """Each portion has a random stream of its own, so it does not matter where it runs."""

    def __init__(
        self, maker: FixedModelFuzzer, method: Any, seeds: Split, count: int | None, seed: int
    ) -> None:
        self._maker, self._method, self._seeds = maker, method, seeds
        self._count, self._seed, self._is_compiled = count, seed, False
        self._order = stream(seed, "pool").permutation(len(seeds))
        size = min(_SEEDS_AT_ONCE, batch_size(int(np.prod(seeds.shape))))
        self._size = min(size * Traits.of(method).portions_at_once, len(seeds))

    def rows(self, turns: Array) -> Array:
        return np.asarray(self._order[turns % len(self._order)])

    def _starts(self, step: int) -> Iterable[int]:
        return range(0, self._count, step) if self._count else itertools.count(0, step)

    def here(self, starts: Iterable[int] | None = None) -> _Portions:
        subject = self._maker.subject
        if not self._is_compiled:  # That is no part of a method's cost.
            few = np.arange(min(max(self._size // _SEEDS_AT_ONCE, 1) * 8, len(self._seeds)))
            self._fuzz(bound(self._method, subject), few)
            self._is_compiled = True
        generator = None
        for start in self._starts(self._size) if starts is None else starts:
            end = min(start + self._size, self._count or sys.maxsize)
            meter = Meter(subject.classifier)
            with meter.running():
                generator = generator or bound(self._method, subject)
                suite, outside = self._fuzz(generator, np.arange(start, end))
            cost = meter.seconds, meter.passes
            yield suite, _Portion(end - start, end, outside, Traits.of(generator).leaves_ball, cost)

    def on(self, workers: Workers) -> _Portions:
        """A generator that learns starts afresh in each shard. Seconds are those of the clock."""
        step = self._size * (_LEARNING_PORTIONS if Traits.of(self._method).bind else 1)
        stop, clock = self._count or sys.maxsize, None
        tasks = ((range(at, min(at + step, stop), self._size),) for at in self._starts(step))
        for shard in workers.in_order(workers.share(self._shard), tasks):
            now = time.perf_counter()
            seconds = now - clock if clock else sum(portion.cost[0] for _, portion in shard)
            clock = now
            for suite, portion in shard:
                yield suite, portion._replace(cost=(seconds / len(shard), portion.cost[1]))

    def _shard(self, starts: range) -> list[tuple[Suite, _Portion]]:
        return list(self.here(starts))

    def _fuzz(self, generator: Any, turns: Array) -> tuple[Suite, Array]:
        maker, rows = self._maker, self.rows(turns)
        classifier, images = maker.subject.classifier, self._seeds.images(rows)
        rng = stream(self._seed, "fuzz", int(turns[0]))
        classifier.reseed(rng)
        labels = self._seeds.labels[rows]
        suite = make_suite(generator, classifier, images, labels, maker.threat, rng, maker.form)
        suite = suite.take(suite.failing) if maker.failures_only else suite
        outside = maker.threat.excludes(suite.tests, images[suite.seed_indices])
        return suite.from_seeds(turns[suite.seed_indices]), outside
