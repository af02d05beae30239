"""One cell of a comparison: retrain the original model by one method, under either protocol."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.experiments.plan import Plan
from robot.experiments.scoring import CellScorer
from robot.hardening.budget import Budget, Meter
from robot.hardening.checkpoint import annealed, ramp
from robot.hardening.cycle import Cycle
from robot.hardening.fixed_model import FixedModelFuzzer, FuzzedTests
from robot.hardening.retraining import Retrainer, check_losses
from robot.methods.generators import Traits
from robot.methods.selectors import select
from robot.methods.subject import Subject, bound
from robot.methods.suite import Suite
from robot.results.comparison import Cell, CellResult, Point, Work
from robot.results.events import Advanced, Listener, Stage


@dataclass
class _Tests:
    """A count of the tests of one cell."""

    made: int = 0
    kept: int = 0
    outside: int = 0
    broken: set[int] = field(default_factory=set)
    fuzzing_seconds: float = 0.0

    def add(self, suite: Suite, kept: Suite, outside: Array) -> None:
        self.made, self.kept = self.made + len(suite), self.kept + len(kept)
        self.outside += int(outside.sum())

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


@dataclass
class CellRunner:
    """Create it while the classifier still holds the original weights."""

    subject: Subject
    plan: Plan
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    retrainer: Retrainer
    rate: float
    scorer: CellScorer
    emit: Listener
    on_point: Callable[[Cell, Point], None] | None = None
    """Told of each point of a cell's curve as it is measured."""

    def __post_init__(self) -> None:
        self._original = self.subject.classifier.get_state()
        self._pools: dict[tuple[str, int], FuzzedTests] = {}
        self._compiled: set[tuple[str, str]] = set()

    def run(self, cell: Cell) -> CellResult:
        """Leaves the retrained weights in the classifier."""
        self._reset()
        retrain = self._after_fuzzing if self.plan.recipe.rules.keeps_all_tests else self._in_cycles
        result = retrain(cell)
        figures, strongest = self.scorer.figures()
        return result.but(figures=figures, strongest=strongest)

    def _point(self, cell: Cell, done: float) -> Point:
        point = self.scorer.point(done)
        if self.on_point:
            self.on_point(cell, point)
        return point

    def _reset(self) -> None:
        self.subject.classifier.set_state(self._original)
        self.retrainer.reset()

    def _new_cycle(self, cell: Cell) -> Cycle:
        generator = bound(self.generators[cell.generator], self.subject)
        selector = bound(self.selectors[cell.selector], self.subject)
        return Cycle(self.retrainer, generator, selector, logs_fol=False)

    def _in_cycles(self, cell: Cell) -> CellResult:
        """The budget pays for fuzzing, selection and training, and not for measuring."""
        budget, points = Budget(cell.seconds, cell.passes), self.plan.grid.checkpoints
        classifier, trainer = self.subject.classifier, self.retrainer.trainer
        if (cell.generator, cell.selector) not in self._compiled:  # That is no part of the cost.
            self._run_cycle(cell, self._new_cycle(cell), 0, 1.0, _Tests(), Meter(classifier))
            self._reset()
            self._compiled.add((cell.generator, cell.selector))
        meter, tests, cycles, curve = Meter(classifier), _Tests(), 0, []
        with meter.running():
            cycle = self._new_cycle(cell)
        for point in range(1, points + 1):
            self.emit(Stage(f"{cell.name}, seed {cell.seed}", 1000))
            while not cycles or meter.share_of(budget) < point / points:
                done, passes = meter.share_of(budget), meter.passes
                with meter.running():
                    self._run_cycle(cell, cycle, cycles, done, tests, meter)
                if budget.passes and meter.passes == passes:
                    raise RobotError(f"{cell.generator} makes no tests, so it cannot spend passes.")
                cycles += 1
                self.emit(Advanced(int(1000 * meter.share_of(budget))))
            with classifier.holding(trainer.result()):
                curve.append(self._point(cell, point / points))
        classifier.set_state(trainer.result())
        is_free = Traits.of(cycle.generator).leaves_ball
        work = tests.work(tests.fuzzing_seconds, is_free, meter.seconds, meter.passes)
        dropped = cycle.corpus.dropped_share
        return CellResult(
            cell=cell, work=work.but(cycles=cycles), dropped_by_feedback=dropped, curve=tuple(curve)
        )

    def _run_cycle(
        self, cell: Cell, cycle: Cycle, number: int, done: float, tests: _Tests, meter: Meter
    ) -> None:
        """`done` is the share of the budget that has been spent."""
        recipe, rng = self.plan.recipe, stream(cell.seed, "cycle", number)
        share = ramp(done, self.plan.grid.ramp_share)
        rate = self.rate * (annealed(done) if recipe.anneal_rounds else 1)

        def count_broken(rows: Array, suite: Suite) -> None:
            failing = suite.failing
            if recipe.corpus.feedback and recipe.corpus.seeds and len(suite):
                with meter.paused():  # The suite's own predictions may be a step old.
                    failing = self.subject.classifier.predict(suite.tests) != suite.labels
            tests.broken.update(rows[suite.seed_indices[failing]].tolist())

        ran = cycle.run(share, cell.keep, recipe.clean_ratio, rate, rng, count_broken)
        _check_share(ran.kept, ran.suite, cell)
        check_losses(ran.losses)
        tests.add(ran.suite, ran.kept, ran.outside)
        tests.fuzzing_seconds += ran.fuzzing_seconds

    def _after_fuzzing(self, cell: Cell) -> CellResult:
        """The budget pays for a pool of failures. All methods then train for the same epochs."""
        pool, recipe, tests = self._pool(cell), self.plan.recipe, _Tests()
        if pool.out_of_room:
            raise RobotError(f"The tests of {cell.generator} outgrow the disk. Lower the budget.")
        rng, curve = stream(cell.seed, "retraining"), list[Point]()
        self.subject.classifier.reseed(rng)
        selector = bound(self.selectors[cell.selector], self.subject)
        kept = select(selector, pool.suite, math.ceil(cell.keep * len(pool.suite)), rng)
        _check_share(kept, pool.suite, cell)
        tests.add(pool.suite, kept, pool.outside)
        tests.broken.update(pool.suite.seed_indices[pool.suite.failing].tolist())
        for epoch in range(1, recipe.epochs + 1):
            check_losses(self.retrainer.epoch(epoch - 1, (kept.tests, kept.labels), self.rate, rng))
            if epoch / recipe.epochs >= (len(curve) + 1) / self.plan.grid.checkpoints:
                curve.append(self._point(cell, epoch / recipe.epochs))
        seconds, passes = pool.spent[-1]
        work = tests.work(seconds, pool.leaves_ball, seconds, passes)
        return CellResult(cell=cell, work=work, curve=tuple(curve))

    def _pool(self, cell: Cell) -> FuzzedTests:
        """Made once, at the largest budget, for all cells of a generator and seed."""
        recipe, key, budget = (
            self.plan.recipe,
            (cell.generator, cell.seed),
            Budget(cell.seconds, cell.passes),
        )
        if key not in self._pools:
            self._pools.clear()
            generator, train = self.generators[cell.generator], self.subject.train
            count = min(
                recipe.round_seeds or Traits.of(generator).paper_seeds or len(train), len(train)
            )
            largest = max(self.plan.budgets(), key=lambda one: one.seconds or one.passes or 0)
            maker = FixedModelFuzzer(self.subject, recipe.ball, recipe.fol_form, self.emit, True)
            self._pools[key] = maker.make(
                generator, train, None if largest.is_limited else count, largest, cell.seed
            )
        return self._pools[key].within(budget)


def _check_share(kept: Suite, suite: Suite, cell: Cell) -> None:
    """A comparison is fair only if every selector keeps the same share."""
    if len(kept) > (allowed := math.ceil(cell.keep * len(suite))):
        raise RobotError(f"{cell.selector} kept {len(kept):,} tests, but may keep {allowed:,}.")
