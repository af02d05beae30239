"""Everything that the loop needs in order to go on exactly as it would have."""

import math
from dataclasses import dataclass
from typing import Self

from robot.records import Arrays, Record
from robot.results import Round

_RAMP_START = 0.2
_LAST_RATE = 0.01


def ramp(done: float, length: float) -> float:
    """The share of the radius in use, after `done` of a ramp of `length`."""
    return 1.0 if done >= length else _RAMP_START + (1 - _RAMP_START) * done / length


def annealed(done: float) -> float:
    """The share of the learning rate in use, after the share `done` of a cosine decay."""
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


class Progress(Record):
    history: tuple[Round, ...]
    learning_rate: float
    clean_ratio: float
    ramp_cycles: float
    ramp_done: int = 0
    current: RoundSoFar = RoundSoFar()
    wall_seconds: float = 0.0

    @property
    def radius_share(self) -> float:
        return ramp(self.ramp_done, self.ramp_cycles)

    def gentler(self, safe_rate: float, cycles_per_round: int) -> Self:
        """After a setback: a lower rate, and the ramp again at half the pace."""
        return self.but(
            learning_rate=min(self.learning_rate / 3, safe_rate),
            ramp_cycles=max(2 * self.ramp_cycles, cycles_per_round) if cycles_per_round > 1 else 0,
            ramp_done=0,
        )


@dataclass(frozen=True)
class Checkpoint:
    """Replaced whole after every cycle, so that an interrupt at any moment finds a sound one."""

    progress: Progress
    weights: Arrays
    optimizer: Arrays
    best: Arrays
    """The most robust weights within the limit on clean accuracy."""
    most_robust: Arrays
    """The same without that limit: where a setback returns to."""
    accumulated: Arrays = ()
    """Under `paper`: the images and labels of all tests kept so far."""
    fol: Arrays = ()
    examples: Arrays = ()
    generator: Arrays = ()
    selector: Arrays = ()
    """What those two have learned."""
    corpus: Arrays = ()
    averaged: Arrays = ()
    met: Arrays = ()
    """The most robust weights that met the requirement, in case none is ever confirmed."""
    class_weights: Arrays = ()

    @property
    def result(self) -> Arrays:
        """The weights that are validated: under `averaging`, not those that are trained."""
        return self.averaged or self.weights

    def of_candidate(self, number: int) -> Arrays:
        """The weights of the round that may meet the requirement: the last, or else the best."""
        return self.result if number == self.progress.history[-1].round else self.best
