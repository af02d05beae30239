"""Fuzz a model that stands still: many seeds, a portion at a time, within a budget."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from robot.attacks.minimal import MinimalAttack
from robot.budget import Budget, Meter
from robot.classifier.adapter import batch_size
from robot.data import limits
from robot.data.dataset import Split
from robot.errors import RobotError
from robot.evaluation.scorecard import Tests
from robot.evaluation.trial import correct
from robot.events import Advanced, Listener, Stage, ignore
from robot.metrics import cc
from robot.metrics.loss import FolForm
from robot.randomness import stream
from robot.records import Array
from robot.subject import Subject, bound
from robot.suite import Suite, leaves_ball, make_suite
from robot.threat import Threat

_SEEDS_AT_ONCE = 128


def paper_seeds(generator: Any) -> int | None:
    """How many seeds a slow fuzzer takes under `paper`, in place of all training images."""
    return getattr(generator, "paper_seeds", None)


@dataclass(frozen=True)
class Pool:
    suite: Suite
    """Its seed indices are rows of the split."""
    outside: Array
    """Which tests lie outside the ball."""
    turns: Array
    """For each test, how many seeds were fuzzed before its own."""
    spent: Array
    """Seconds and passes after each seed, with a portion's cost shared evenly among its seeds."""
    leaves_ball: bool
    out_of_memory: bool

    def within(self, budget: Budget) -> "Pool":
        """What a smaller budget would have bought."""
        seeds = max(sum(budget.share(*spent) <= 1 for spent in self.spent), 1)
        if seeds == len(self.spent):
            return self
        rows = np.flatnonzero(self.turns < seeds)
        tests = self.suite.take(rows), self.outside[rows], self.turns[rows]
        return Pool(*tests, self.spent[:seeds], self.leaves_ball, out_of_memory=False)


@dataclass(frozen=True)
class _AtAnyDistance:
    generate: Any
    leaves_ball: bool = True


@dataclass(frozen=True)
class PoolMaker:
    subject: Subject
    threat: Threat
    form: FolForm | None
    emit: Listener = ignore
    failures_only: bool = False

    def make(self, method: Any, seeds: Split, count: int | None, budget: Budget, seed: int) -> Pool:
        """From `count` random seeds; or, with none, round and round until the budget is spent."""
        meter = Meter(self.subject.classifier)
        order = stream(seed, "pool").permutation(len(seeds))
        size = min(_SEEDS_AT_ONCE, batch_size(int(np.prod(seeds.shape))))
        size = min(size * getattr(method, "portions_at_once", 1), len(seeds))
        self.emit(Stage("fuzzing", 1000))
        # Compiling is no part of a method's cost.
        self._portion(
            bound(method, self.subject),
            seeds,
            order[: max(size // _SEEDS_AT_ONCE, 1) * 8],
            seed,
            0,
        )
        with meter.running():
            generator = bound(method, self.subject)
        parts, spent, stored, is_full = [], [np.zeros((1, 2))], 0, False
        for start in itertools.count(0, size):
            turns = np.arange(start, min(start + size, count or start + size))
            with meter.running():
                suite, outside = self._portion(
                    generator, seeds, order[turns % len(order)], seed, start
                )
            parts.append((suite, outside, start + suite.seed_indices))
            spent.append(
                np.linspace(spent[-1][-1], [meter.seconds, meter.passes], len(turns) + 1)[1:]
            )
            done = max(meter.share_of(budget), (turns[-1] + 1) / count if count else 0)
            self.emit(Advanced(int(1000 * done)))
            if budget.passes and not meter.passes:
                raise RobotError("The generator makes no tests, so it cannot spend passes.")
            stored += suite.tests.nbytes
            is_full = done < 1 and not limits.fits_in_memory(2 * stored)
            if done >= 1 or is_full:
                break
        suites, outsides, all_turns = zip(*parts, strict=True)
        turns = np.concatenate(all_turns)
        suite = Suite.joined(suites).from_seeds(order[turns % len(order)])
        costs = np.concatenate(spent)[1:]
        return Pool(suite, np.concatenate(outsides), turns, costs, leaves_ball(generator), is_full)

    def against_correct(self, method: Any, split: Split, seed: int) -> Tests:
        """From every image that the model gets right. A minimal attack may leave the ball."""
        seeds = split.take(correct(self.subject.classifier, split))
        if not len(seeds):
            return Tests(seeds.images(), seeds.labels, seeds.images(), None)
        method = _AtAnyDistance(method.generate) if isinstance(method, MinimalAttack) else method
        pool = self.make(method, seeds, len(seeds), Budget(), seed)
        suite, cost = pool.suite, cc(float(pool.spent[-1][0]), len(pool.suite))
        return Tests(suite.tests, suite.labels, seeds.images(suite.seed_indices), cost)

    def _portion(
        self, generator: Any, seeds: Split, rows: Array, seed: int, start: int
    ) -> tuple[Suite, Array]:
        classifier, rng, images = (
            self.subject.classifier,
            stream(seed, "fuzz", start),
            seeds.images(rows),
        )
        classifier.reseed(rng)
        suite = make_suite(
            generator, classifier, images, seeds.labels[rows], self.threat, rng, self.form
        )
        suite = suite.take(suite.failing) if self.failures_only else suite
        return suite, self.threat.excludes(suite.tests, images[suite.seed_indices])
