"""The cells of a comparison. Each retrains the original model by one method, and scores it."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, list_names
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.archives import save_arrays
from robot.evaluation.suites.fuzzing import FuzzedTests
from robot.experiments.bench import Bench
from robot.experiments.compare.plan import PGD, Plan
from robot.experiments.compare.scoring import Scorer
from robot.experiments.grid import Experiment, cell_name, from_run_folder
from robot.hardening.checkpoint import annealed, ramp
from robot.hardening.cycle import Cycle
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer, check_losses
from robot.hardening.set_up import SetUp
from robot.methods.budget import Budget, Meter
from robot.methods.generators import Traits
from robot.methods.selectors import select
from robot.methods.suite import Suite
from robot.models.saving import ModelWriter
from robot.results.comparison import Cell, CellResult, Point, Work
from robot.results.events import Advanced, Stage


@dataclass
class _Tally:
    """A tally counts the tests and the cost of one cell."""

    meter: Meter
    cycles: int = 0
    made: int = 0
    kept: int = 0
    outside: int = 0
    fuzzing_seconds: float = 0.0
    broken: set[int] = field(default_factory=set)

    def add(self, cell: Cell, suite: Suite, kept: Suite, outside: Array, seconds: float) -> None:
        """A comparison is fair only if no selector keeps more than its share."""
        if len(kept) > (allowed := math.ceil(cell.keep * len(suite))):
            raise RobotError(f"{cell.selector} kept {len(kept):,} tests, but may keep {allowed:,}.")
        self.made += len(suite)
        self.kept += len(kept)
        self.outside += int(outside.sum())
        self.fuzzing_seconds += seconds

    def work(self, leaves_ball: bool) -> Work:
        return Work(
            tests_made=self.made,
            tests_kept=self.kept,
            tests_per_second=self.made / self.fuzzing_seconds,
            seeds_broken=len(self.broken),
            outside_ball=self.outside / self.made if self.made else None,
            leaves_ball=leaves_ball,
            seconds_spent=self.meter.seconds,
            passes_spent=self.meter.passes,
            cycles=self.cycles or None,
        )


class Retraining(Experiment[Cell, CellResult]):
    """All cells in a process share one trainer, so that it is compiled once."""

    result_type = CellResult
    on_point: Callable[[Cell, Point], None] | None = None
    """This hears of each point of a curve as it is measured, unless the cell runs on a worker."""

    def __init__(
        self, bench: Bench, plan: Plan, set_up: SetUp, writer: ModelWriter, folder: Path
    ) -> None:
        """The `folder` is that of the cells, some of which may have finished."""
        self._bench, self._plan, self._set_up, self._writer = bench, plan, set_up, writer
        self._pools: dict[Hashable, FuzzedTests] = {}
        self._compiled: set[str] = set()
        self.rate = self._retrainer.first_rate()
        self.scorer = Scorer(bench, plan, folder)
        self.reference = _reference(plan, folder) if plan.grid.testing.share else None

    def __getstate__(self) -> dict[str, Any]:
        """A compiled trainer cannot leave its process, so each worker makes its own."""
        return {k: v for k, v in vars(self).items() if k not in ("_retrainer", "on_point")}

    @functools.cached_property
    def _retrainer(self) -> Retrainer:
        subject, recipe = self._bench.subject, self._plan.recipe
        return Retrainer(subject.classifier, subject.train, recipe, subject.emit, self._set_up)

    def group(self, cell: Cell) -> Hashable:
        return (cell.generator, cell.seed) if self._plan.recipe.follows_paper else cell

    def run(self, cell: Cell, own: Path) -> CellResult:
        self._reset()
        classifier, is_paper = self._bench.classifier, self._plan.recipe.follows_paper
        result = self._after_fuzzing(cell) if is_paper else self._in_cycles(cell)
        figures, strongest = self.scorer.score(cell)
        is_lean = self._plan.is_lean(cell)
        model = None if is_lean else from_run_folder(self._writer.write(own, "model")["model"])
        if cell == self.reference:
            state = {str(at): np.asarray(one) for at, one in enumerate(classifier.get_state())}
            save_arrays(state_file(own.parent, cell), {}, state)
        notes = tuple(classifier.notes)
        return result.but(figures=figures, strongest=strongest, model=model, notes=notes)

    def _reset(self) -> None:
        self._bench.reset()
        self._retrainer.reset()

    def _point(self, cell: Cell, done: float, **work: float) -> Point:
        point = self.scorer.point(done).but(**work)
        if self.on_point:
            self.on_point(cell, point)
        return point

    def _new_cycle(self, cell: Cell) -> Cycle:
        methods = self._bench.generator(cell.generator), self._bench.selector(cell.selector)
        return Cycle(self._retrainer, *methods, logs_fol=False)

    def _in_cycles(self, cell: Cell) -> CellResult:
        """The budget pays for fuzzing, selection and training, but not to compile or measure."""
        budget, points = Budget(cell.seconds, cell.passes), self._plan.grid.checkpoints
        classifier, trainer = self._bench.classifier, self._retrainer.trainer
        if cell.name not in self._compiled:
            self._run_cycle(cell, self._new_cycle(cell), _Tally(Meter(classifier)), 1.0)
            self._reset()
            self._compiled.add(cell.name)
        tally, curve = _Tally(meter := Meter(classifier)), []
        with meter.running():
            cycle = self._new_cycle(cell)
        for point in range(1, points + 1):
            self._bench.emit(Stage(f"{cell.name}, seed {cell.seed}", 1000))
            while (done := meter.share_of(budget)) < point / points or not tally.cycles:
                passes = meter.passes
                with meter.running():
                    self._run_cycle(cell, cycle, tally, done)
                if budget.passes and meter.passes == passes:
                    raise RobotError(f"{cell.generator} makes no tests, so it cannot spend passes.")
                self._bench.emit(Advanced(int(1000 * meter.share_of(budget))))
            if not self._plan.is_lean(cell):
                with classifier.holding(trainer.result()):
                    spent = {"passes": meter.passes, "seconds": meter.seconds}
                    curve.append(self._point(cell, point / points, **spent))
        classifier.set_state(trainer.result())
        work = tally.work(Traits.of(cycle.generator).leaves_ball)
        dropped = cycle.corpus.dropped_share
        return CellResult(cell=cell, work=work, dropped_by_feedback=dropped, curve=tuple(curve))

    def _run_cycle(self, cell: Cell, cycle: Cycle, tally: _Tally, done: float) -> None:
        """`done` is the share of the budget that has been spent."""
        recipe, rng = self._plan.recipe, stream(cell.seed, "cycle", tally.cycles)
        share = ramp(done, self._plan.grid.ramp_share)
        rate = self.rate * (annealed(done) if recipe.anneal_rounds else 1)

        def count_broken(rows: Array, suite: Suite) -> None:
            failing = suite.failing
            if recipe.corpus.feedback and recipe.corpus.seeds and len(suite):
                with tally.meter.paused():  # The suite's own predictions may be a step old.
                    failing = self._bench.classifier.predict(suite.tests) != suite.labels
            tally.broken.update(rows[suite.seed_indices[failing]].tolist())

        ran = cycle.run(share, cell.keep, recipe.clean_ratio, rate, rng, count_broken)
        tally.add(cell, ran.suite, ran.kept, ran.outside, ran.fuzzing_seconds)
        tally.cycles += 1
        check_losses(ran.losses)

    def _after_fuzzing(self, cell: Cell) -> CellResult:
        """The budget pays for a pool of failures. All methods then train for the same epochs."""
        pool = self._pool(cell).within(Budget(cell.seconds, cell.passes))
        if pool.out_of_room:
            raise RobotError(f"The tests of {cell.generator} outgrow the disk. Lower the budget.")
        bench, suite, rng = self._bench, pool.suite, stream(cell.seed, "retraining")
        bench.classifier.reseed(rng)
        kept = select(bench.selector(cell.selector), suite, math.ceil(cell.keep * len(suite)), rng)
        seconds, passes = pool.spent[-1]
        tally = _Tally(Meter(bench.classifier, seconds, round(passes)))
        tally.add(cell, suite, kept, pool.outside, seconds)
        tally.broken.update(suite.seed_indices[suite.failing].tolist())
        epochs, curve = bench.recipe.epochs, list[Point]()
        for epoch in range(epochs):
            check_losses(self._retrainer.epoch(epoch, (kept.tests, kept.labels), self.rate, rng))
            if (done := (epoch + 1) / epochs) >= (len(curve) + 1) / self._plan.grid.checkpoints:
                curve.append(self._point(cell, done))
        return CellResult(cell=cell, work=tally.work(pool.leaves_ball), curve=tuple(curve))

    def _pool(self, cell: Cell) -> FuzzedTests:
        """All cells of a generator and a seed share one pool, made at the largest budget."""
        if (key := self.group(cell)) not in self._pools:
            self._pools.clear()
            bench, train = self._bench, self._bench.subject.train
            generator = bench.generators[cell.generator]
            largest = max(self._plan.budgets(), key=lambda one: one.seconds or one.passes or 0)
            usual = bench.recipe.round_seeds or Traits.of(generator).paper_seeds or len(train)
            count = None if largest.is_limited else min(usual, len(train))
            self._pools[key] = bench.fuzzer().make(generator, train, count, largest, cell.seed)
        return self._pools[key]


def state_file(folder: Path, cell: Cell) -> Path:
    """Only the reference cell stores its classifier's state, for the methods to test later."""
    return folder / cell_name(cell) / "state.npz"


def _reference(plan: Plan, folder: Path) -> Cell:
    """Choose the cell whose model is tested as the hardened one. PGD's favours no fuzzer.

    A cell that was chosen before stays the one, whatever a resumed grid gains.
    """
    cells = plan.cells()
    stored = [cell for cell in cells if state_file(folder, cell).exists()]
    return (stored or [cell for cell in cells if cell.name == PGD] or cells)[0]


def feedback_warnings(recipe: Recipe, results: Sequence[CellResult], images: int) -> list[str]:
    """The corpus must come round once before feedback can make it go on from any test."""
    turn = recipe.corpus.seeds // recipe.cycles(images)[1]
    judged = [result for result in results if result.dropped_by_feedback is not None]
    short = [one.cell.name for one in judged if one.work and (one.work.cycles or 0) <= turn]
    if not short:
        return []
    return [
        "The budget ended before the corpus came round, so feedback decided nothing for "
        f"{list_names(list(dict.fromkeys(short)))}. Raise the budget, or lower corpus.seeds."
    ]
