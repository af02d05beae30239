"""A comparison under `--max-minutes`, which spends its seeds where the ranking is still open."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from robot.experiments.compare.plan import Plan
from robot.experiments.compare.standings import standings, still_running
from robot.experiments.compare.summary import by_method
from robot.experiments.grid import Grid
from robot.results.comparison import Cell, CellResult, Method
from robot.results.events import Notice

_MOST_SEEDS = 1000
_CELLS_FOR_A_WORKER = 6
"""Workers wait for each other after every wave, so a wave is long beside that wait."""


@dataclass
class Race:
    grid: Grid[Cell, CellResult]
    plan: Plan
    describe: Callable[[CellResult], str]
    log: Callable[[CellResult], None]

    def run(self, first: Sequence[CellResult], deadline: float) -> tuple[CellResult, ...]:
        """Go on from the `first` seed of every method, in waves, until nothing is open."""
        done, running, pace = [*first, *self._stored()], self.plan.methods(), 0.0
        if later := len(done) - len(first):
            self.grid.emit(Notice(f"Later seeds add {later} finished cells.", is_warning=False))
        while True:
            groups = by_method(done)
            # A method whose cell has failed has no later seeds, until the run is resumed.
            sound = {one: own for one, own in groups.items() if not any(c.error for c in own)}
            earlier = running
            running = still_running(list(sound), standings(groups, self.plan.grid.margin))
            if placed := [one.name for one in earlier if one in sound and one not in running]:
                self.grid.emit(Notice(f"Placed: {', '.join(placed)}.", is_warning=False))
            left, workers = deadline - time.perf_counter(), self.grid.worker_count
            room = math.floor(left / pace) if pace else workers * (left > 0)
            wave = self._next({one: len(groups[one]) for one in running}, workers)[: max(room, 0)]
            if not wave:
                return tuple(sorted(done, key=lambda one: one.cell.seed))
            began = time.perf_counter()
            done += self.grid.complete(wave, self.describe, self.log, earlier=len(done))
            pace = (time.perf_counter() - began) / len(wave)

    def _cell(self, method: Method, index: int) -> Cell:
        return Cell(**dict(method), seed=self.plan.seeds[0] + index)

    def _stored(self) -> list[CellResult]:
        """Load each method's later seeds, up to the first that is missing."""
        return [
            result
            for method in self.plan.methods()
            for result in itertools.takewhile(
                bool, (self.grid.load(self._cell(method, at)) for at in range(1, _MOST_SEEDS))
            )
            if result
        ]

    def _next(self, seeds: dict[Method, int], workers: int) -> list[Cell]:
        """Bring the methods to an equal number of `seeds`, since only shared seeds count."""
        wave: list[Cell] = []
        for index in range(min(seeds.values(), default=_MOST_SEEDS), _MOST_SEEDS):
            wave += [self._cell(method, index) for method, had in seeds.items() if had <= index]
            if workers == 1 or len(wave) >= _CELLS_FOR_A_WORKER * workers:
                break
        return wave
