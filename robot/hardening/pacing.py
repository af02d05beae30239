"""A run's time: the clock that keeps its budget, and sizes that fit the model's measured speed.

A budget is shared out as about eight rounds of training, a validation after each, and a fifth for
the closing measurements. A size only ever shrinks, so a fast model runs as its settings say.
"""

import math
import time
from dataclasses import dataclass, field
from typing import Self, TypeVar

from robot.base.intervals import FEWEST_IMAGES, samples_to_prove
from robot.base.records import Record
from robot.evaluation.checks import PROBE_PASSES
from robot.evaluation.trial import PROBE_IMAGES
from robot.hardening.class_weights import FIRST_PROBE
from robot.hardening.recipe import Recipe
from robot.models.speed import Speed

NOMINAL_SECONDS = 3600
"""What the sizes are made for, when there is no budget."""
CLOSING_SHARE = 0.2
_ROUND_SHARE, _CHECK_SHARE, _RATE_SHARE = 0.08, 0.015, 0.05
_LONGEST_CYCLE, _GRACE = 12.0, 15.0
_UPDATE_PASSES, _RATE_PROBE_PASSES = 4, 12_000
_FEWEST_CLEAN, _FEWEST_PROBED = 64, 32

_Recipe = TypeVar("_Recipe", bound=Recipe)


def planned_seconds(max_minutes: float | None) -> float:
    return 60 * max_minutes if max_minutes else NOMINAL_SECONDS


@dataclass
class Clock:
    limit: float = math.inf
    """In seconds, for all commands of a run together."""
    started: float = field(default_factory=time.perf_counter)
    """When this command did."""
    earlier: float = 0.0
    """Spent by those before it."""
    reserve: float = 0.0
    """For the closing measurements."""

    @classmethod
    def of(cls, max_minutes: float | None, **more: float) -> Self:
        return cls(60 * (max_minutes or math.inf), **more)

    def spent(self) -> float:
        return self.earlier + time.perf_counter() - self.started

    def utmost(self) -> float:
        """The seconds that work under way may still take, at the cost of the closing's sizes."""
        return self.limit + _GRACE - self.spent() - self.reserve * 0.75

    def for_closing(self) -> float:
        """What is left; or the reserve, for a command that only resumes a run out of time."""
        if self.limit == math.inf:
            return CLOSING_SHARE * NOMINAL_SECONDS
        own = self.limit - (self.spent() - self.earlier)
        return max(self.limit - self.spent(), min(self.reserve, own))

    @property
    def longest_round(self) -> float:
        """For a generator that costs more than its steps suggest."""
        return max(2 * _ROUND_SHARE * min(self.limit, 2 * NOMINAL_SECONDS), _GRACE)


class Sizes(Record):
    """Those that a run keeps for life, since its rounds are compared and its corpus is stored."""

    cycle_seeds: int
    round_seeds: int | None
    corpus_seeds: int
    validation_samples: int
    """Behind the clean accuracy."""
    class_probe: int
    probe_rate: bool

    @classmethod
    def fitting(
        cls, recipe: Recipe, speed: Speed, steps: int, training_images: int, validation_images: int
    ) -> Self:
        """For a generator that takes so many gradient `steps` for each seed."""
        seconds, passes = planned_seconds(recipe.max_minutes), 2 * steps + _UPDATE_PASSES
        cycle, whole, corpus = recipe.cycle_seeds, recipe.round_seeds, recipe.corpus.seeds
        if not recipe.rules.keeps_all_tests:
            cycle = speed.affords(min(_LONGEST_CYCLE, max(seconds / 50, 3)), passes, cycle, 8)
            usual = math.prod(recipe.cycles(training_images))
            fitting = speed.affords(_ROUND_SHARE * seconds, passes, usual, cycle)
            if fitting < usual and not whole:
                whole, corpus = fitting, min(corpus, fitting)
        check = _CHECK_SHARE * seconds
        fewest = max(_FEWEST_CLEAN, samples_to_prove(recipe.target))
        return cls(
            cycle_seeds=cycle,
            round_seeds=whole,
            corpus_seeds=corpus,
            validation_samples=speed.affords(check / 2, 1, validation_images, fewest),
            class_probe=speed.affords(check / 2, 1, FIRST_PROBE, _FEWEST_PROBED),
            probe_rate=bool(speed.affords(max(_RATE_SHARE * seconds, 5), _RATE_PROBE_PASSES, 1, 0)),
        )

    def applied_to(self, recipe: _Recipe) -> _Recipe:
        tuning = recipe.fine_tuning
        return recipe.but(
            cycle_seeds=self.cycle_seeds,
            round_seeds=self.round_seeds,
            round_growth=1.0 if self.round_seeds else recipe.round_growth,
            corpus=recipe.corpus.but(seeds=self.corpus_seeds),
            fine_tuning=tuning if self.probe_rate else tuning.but(probe_rate=False),
        )


def attacked_images(recipe: Recipe, speed: Speed, available: int) -> int:
    """In each validation."""
    seconds = _CHECK_SHARE * planned_seconds(recipe.max_minutes)
    fewest = max(FEWEST_IMAGES, samples_to_prove(recipe.target))
    return speed.affords(seconds, recipe.level.opening.passes, available, fewest)


def probed_images(speed: Speed, seconds: float) -> int:
    """For the short searches of a self-check. Fewer than three could refute nothing."""
    count = speed.affords(seconds, PROBE_PASSES, PROBE_IMAGES, 0)
    return count if count >= 3 else 0
