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
"""Without a budget, the sizes are made for this long a run."""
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
    """The seconds that all commands of a run may take together."""
    started: float = field(default_factory=time.perf_counter)
    """The time at which this command started."""
    earlier: float = 0.0
    """The seconds that earlier commands of the run took."""
    reserve: float = 0.0
    """The seconds that are kept for the closing measurements."""

    @classmethod
    def of(cls, max_minutes: float | None, **more: float) -> Self:
        return cls(60 * (max_minutes or math.inf), **more)

    def spent(self) -> float:
        return self.earlier + time.perf_counter() - self.started

    def utmost(self) -> float:
        """Return the seconds that work under way may still take, if the closing tests shrink."""
        return self.limit + _GRACE - self.spent() - self.reserve * 0.75

    def for_closing(self) -> float:
        """Return the seconds left. A command that resumes a run out of time gets the reserve."""
        if self.limit == math.inf:
            return CLOSING_SHARE * NOMINAL_SECONDS
        own = self.limit - (self.spent() - self.earlier)
        return max(self.limit - self.spent(), min(self.reserve, own))

    @property
    def longest_proofs(self) -> float:
        """The proofs of a validation take no longer than a usual round."""
        return min(_ROUND_SHARE * self.limit, self.utmost())

    @property
    def longest_round(self) -> float:
        """This limit stops a generator that costs more than its steps suggest."""
        return max(2 * _ROUND_SHARE * min(self.limit, 2 * NOMINAL_SECONDS), _GRACE)


class Sizes(Record):
    """A run keeps these sizes for life, since its rounds are compared and its corpus is stored."""

    cycle_seeds: int
    round_seeds: int | None
    corpus_seeds: int
    validation_samples: int
    """The number of images that clean accuracy is measured on."""
    class_probe: int
    probe_rate: bool

    @classmethod
    def fitting(
        cls, recipe: Recipe, speed: Speed, steps: int, training_images: int, validation_images: int
    ) -> Self:
        """Fit the sizes to a generator that takes this many gradient `steps` for each seed."""
        seconds, passes = planned_seconds(recipe.max_minutes), 2 * steps + _UPDATE_PASSES
        cycle, whole, corpus = recipe.cycle_seeds, recipe.round_seeds, recipe.corpus.seeds
        if not recipe.follows_paper:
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
    """Return how many images each validation attacks."""
    seconds = _CHECK_SHARE * planned_seconds(recipe.max_minutes)
    fewest = max(FEWEST_IMAGES, samples_to_prove(recipe.target))
    return speed.affords(seconds, recipe.level.opening.passes, available, fewest)


def probed_images(speed: Speed, seconds: float) -> int:
    """Return how many images a self-check searches. Fewer than three could refute nothing."""
    count = speed.affords(seconds, PROBE_PASSES, PROBE_IMAGES, 0)
    return count if count >= 3 else 0
