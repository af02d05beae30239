"""One cell of a comparison: retrain the original model by one method, under either protocol."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from robot.budget import Budget, Meter
from robot.config.schema import Config
from robot.corpus import Corpus
from robot.errors import RobotError
from robot.events import Advanced, Listener, Stage
from robot.experiments import plan
from robot.experiments.scoring import Scorer
from robot.pool import Pool, PoolMaker, paper_seeds
from robot.randomness import stream
from robot.records import Array, Rng
from robot.results.comparison import Cell, CellResult, Point, Work
from robot.retraining import Retrainer, check_losses
from robot.selection import Selector, reads_fol, select
from robot.state import annealed, ramp
from robot.subject import Subject, bound
from robot.suite import Suite, leaves_ball


@dataclass
class _Tests:
    """A count of the tests of one cell."""

    made: int = 0
    kept: int = 0
    outside: int = 0
    broken: set[int] = field(default_factory=set)

    def add(self, suite: Suite, kept: Suite, outside: Array) -> None:
        self.made, self.kept = self.made + len(suite), self.kept + len(kept)
        self.outside += int(outside.sum())
        self.broken.update(suite.seed_indices[suite.failing].tolist())

    def work(self, fuzzing: float, is_free: bool, seconds: float, passes: float) -> Work:
        return Work(
            tests_made=self.made,
            tests_kept=self.kept,
            tests_per_second=self.made / fuzzing,
            seeds_broken=len(self.broken),
            outside_ball=self.outside / self.made if self.made else None,
            leaves_ball=is_free,
            seconds_spent=seconds,
            passes_spent=round(passes),
        )


class _Methods(NamedTuple):
    corpus: Corpus
    selector: Selector
    leaves_ball: bool


@dataclass
class CellRunner:
    """Create it while the classifier still holds the original weights."""

    subject: Subject
    config: Config
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    retrainer: Retrainer
    rate: float
    scorer: Scorer
    emit: Listener

    def __post_init__(self) -> None:
        self._original = self.subject.classifier.get_state()
        self._pools: dict[tuple[str, int], Pool] = {}
        self._compiled: set[tuple[str, str]] = set()

    def run(self, cell: Cell) -> CellResult:
        """Leaves the retrained weights in the classifier."""
        self._reset()
        work, curve = self._paper(cell) if self.config.protocol == "paper" else self._fresh(cell)
        return CellResult(cell=cell, figures=self.scorer.figures(), work=work, curve=tuple(curve))

    def _reset(self) -> None:
        self.subject.classifier.set_state(self._original)
        self.retrainer.reset()

    def _methods(self, cell: Cell) -> _Methods:
        generator = bound(self.generators[cell.generator], self.subject)
        corpus = Corpus(self.config.corpus, generator, self.subject.classifier, self.retrainer.draw)
        selector = bound(self.selectors[cell.selector], self.subject)
        return _Methods(corpus, selector, leaves_ball(generator))

    def _fresh(self, cell: Cell) -> tuple[Work, list[Point]]:
        """The budget pays for fuzzing, selection and training, and not for measuring."""
        budget, grid, classifier = (
            Budget(cell.seconds, cell.passes),
            self.config.compare,
            self.subject.classifier,
        )
        if (cell.generator, cell.selector) not in self._compiled:  # That is no part of the cost.
            self._cycle(cell, self._methods(cell), 0, 1.0, _Tests(), Meter(classifier))
            self._reset()
            self._compiled.add((cell.generator, cell.selector))
        meter, fuzzing, tests, cycles, curve = Meter(classifier), Meter(classifier), _Tests(), 0, []
        with meter.running():
            methods = self._methods(cell)
        for checkpoint in range(1, grid.checkpoints + 1):
            self.emit(Stage(f"{cell.generator} and {cell.selector}, seed {cell.seed}", 1000))
            while not cycles or meter.share_of(budget) < checkpoint / grid.checkpoints:
                done, passes = meter.share_of(budget), meter.passes
                with meter.running():
                    self._cycle(cell, methods, cycles, done, tests, fuzzing)
                if budget.passes and meter.passes == passes:
                    raise RobotError(f"{cell.generator} makes no tests, so it cannot spend passes.")
                cycles += 1
                self.emit(Advanced(int(1000 * meter.share_of(budget))))
            with self.retrainer.trainer.averaged():
                curve.append(self.scorer.point(checkpoint / grid.checkpoints))
        classifier.set_state(self.retrainer.trainer.result())
        work = tests.work(fuzzing.seconds, methods.leaves_ball, meter.seconds, meter.passes)
        return work.but(cycles=cycles), curve

    def _cycle(
        self,
        cell: Cell,
        methods: _Methods,
        number: int,
        done: float,
        tests: _Tests,
        fuzzing: Meter,
    ) -> None:
        """`done` is the share of the budget that has been spent."""
        config, rng = self.config, stream(cell.seed, "cycle", number)
        self.subject.classifier.reseed(rng)
        threat = config.threat.scaled(config.radius_factor * ramp(done, config.compare.ramp_share))
        form = config.fol_form if reads_fol(methods.selector) else None
        count = config.cycles(len(self.subject.train))[1]
        with fuzzing.running():
            seeds, rows, suite = methods.corpus.fuzz(count, threat, rng, form)
        kept = _select(methods.selector, suite, cell, rng)
        rate = self.rate * (annealed(done) if config.anneal_rounds else 1)
        check_losses(self.retrainer.on_fresh(kept, seeds, config.clean_ratio, rate, rng))
        outside = threat.excludes(suite.tests, seeds[suite.seed_indices])
        tests.add(suite.from_seeds(rows[suite.seed_indices]), kept, outside)

    def _paper(self, cell: Cell) -> tuple[Work, list[Point]]:
        """The budget pays for a pool of failures. All methods then train for the same epochs."""
        pool, config, tests = self._pool(cell), self.config, _Tests()
        if pool.out_of_room:
            raise RobotError(f"The tests of {cell.generator} outgrow the disk. Lower the budget.")
        rng, curve = stream(cell.seed, "retraining"), list[Point]()
        self.subject.classifier.reseed(rng)
        selector = bound(self.selectors[cell.selector], self.subject)
        kept = _select(selector, pool.suite, cell, rng)
        tests.add(pool.suite, kept, pool.outside)
        for epoch in range(1, config.epochs + 1):
            check_losses(self.retrainer.epoch(epoch - 1, (kept.tests, kept.labels), self.rate, rng))
            if epoch / config.epochs >= (len(curve) + 1) / config.compare.checkpoints:
                curve.append(self.scorer.point(epoch / config.epochs))
        seconds, passes = pool.spent[-1]
        return tests.work(seconds, pool.leaves_ball, seconds, passes), curve

    def _pool(self, cell: Cell) -> Pool:
        """Made once, at the largest budget, for all cells of a generator and seed."""
        config, key, budget = (
            self.config,
            (cell.generator, cell.seed),
            Budget(cell.seconds, cell.passes),
        )
        if key not in self._pools:
            self._pools.clear()
            generator, train = self.generators[cell.generator], self.subject.train
            count = min(config.round_seeds or paper_seeds(generator) or len(train), len(train))
            largest = max(plan.budgets(config), key=lambda one: one.seconds or one.passes or 0)
            maker = PoolMaker(self.subject, config.threat, config.fol_form, self.emit, True)
            self._pools[key] = maker.make(
                generator, train, None if largest.is_limited else count, largest, cell.seed
            )
        return self._pools[key].within(budget)


def _select(selector: Selector, suite: Suite, cell: Cell, rng: Rng) -> Suite:
    allowed = math.ceil(cell.keep * len(suite))
    kept = select(selector, suite, allowed, rng)
    if len(kept) > allowed:
        raise RobotError(f"{cell.selector} kept {len(kept):,} tests, but may keep {allowed:,}.")
    return kept
