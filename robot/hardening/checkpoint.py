"""Everything that the loop needs in order to go on exactly as it would have."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from robot.base.records import Arrays, Record
from robot.hardening.cycle import CycleResult
from robot.hardening.pacing import Sizes
from robot.results import Forecast, Round

_RAMP_START = 0.2
_LAST_RATE = 0.01


def ramp(done: float, length: float) -> float:
    """Return the share of the radius in use, after `done` of a ramp of `length`."""
    return 1.0 if done >= length else _RAMP_START + (1 - _RAMP_START) * done / length


def annealed(done: float) -> float:
    """Return the share of the learning rate in use, after the share `done` of a cosine decay."""
    return _LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * min(done, 1))) / 2


class RoundSoFar(Record):
    cycles: int = 0
    made: int = 0
    failing: int = 0
    kept: int = 0
    outside: int = 0
    loss_sum: float = 0.0
    updates: int = 0
    diverged: bool = False
    radius: float = 0.0
    seconds: float = 0.0

    def after(self, cycle: CycleResult, seconds: float) -> "RoundSoFar":
        diverged = not np.isfinite(cycle.losses).all()
        return RoundSoFar(
            cycles=self.cycles + 1,
            made=self.made + len(cycle.suite),
            failing=self.failing + int(cycle.suite.failing.sum()),
            outside=self.outside + int(cycle.outside.sum()),
            kept=self.kept + len(cycle.kept),
            loss_sum=self.loss_sum + (0.0 if diverged else sum(cycle.losses)),
            updates=self.updates + len(cycle.losses),
            diverged=diverged,
            radius=cycle.radius,
            seconds=self.seconds + seconds,
        )

    def added_to(self, report: Round, rate: float, weights: Arrays) -> Round:
        """Add the round's work, which has led to `weights`, to its validation figures."""
        diverged = self.diverged or not all(np.isfinite(array).all() for array in weights)
        return report.but(
            loss=self.loss_sum / self.updates if self.updates and not diverged else None,
            learning_rate=rate,
            radius=self.radius,
            tests_made=self.made,
            tests_failing=self.failing,
            tests_kept=self.kept,
            tests_outside=self.outside,
            seconds=self.seconds,
            setback="nan_loss" if diverged else report.setback,
        )


class Progress(Record):
    history: tuple[Round, ...]
    learning_rate: float
    clean_ratio: float
    ramp_cycles: float
    had_callbacks: bool = False
    ramp_done: int = 0
    current: RoundSoFar = RoundSoFar()
    wall_seconds: float = 0.0
    sizes: Sizes | None = None
    forecast: Forecast | None = None

    def gentler(self, safe_rate: float, cycles_per_round: int) -> Self:
        """After a setback, lower the rate, and start the ramp again at half the pace."""
        return self.but(
            learning_rate=min(self.learning_rate / 3, safe_rate),
            ramp_cycles=max(2 * self.ramp_cycles, cycles_per_round) if cycles_per_round > 1 else 0,
            ramp_done=0,
        )


@dataclass(frozen=True)
class Checkpoint:
    """The loop replaces it whole, so that an interrupt at any moment finds a sound one."""

    progress: Progress
    weights: Arrays
    optimizer: Arrays
    best: Arrays
    """The most robust weights within the limit on clean accuracy."""
    most_robust: Arrays
    """The most robust weights whatever their accuracy. A setback returns to them."""
    accumulated: Arrays = ()
    """Under `paper`, the images and labels of all tests kept so far."""
    fol: Arrays = ()
    examples: Arrays = ()
    generator: Arrays = ()
    selector: Arrays = ()
    """What the generator and the selector have learned."""
    corpus: Arrays = ()
    averaged: Arrays = ()
    class_weights: Arrays = ()
    seed_source: Arrays = ()
    steering: Arrays = ()

    @property
    def result(self) -> Arrays:
        """The weights that are validated. Under `averaging` they are not the trained ones."""
        return self.averaged or self.weights

    def of_candidate(self, number: int) -> Arrays:
        """Return the weights of the round to confirm, which is the last or else the best."""
        return self.result if number == self.progress.history[-1].round else self.best
