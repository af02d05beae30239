"""Fit the loop to one subject and its time budget, and run it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from robot.base.errors import RobotError, amount, duration, share
from robot.base.intervals import FEWEST_IMAGES, samples_to_prove
from robot.evaluation.validation import Validator
from robot.hardening.callbacks import RoundCallbacks, checked, unhonoured
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.pacing import Clock, Sizes, attacked_images, planned_seconds, probed_images
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.methods.binding import bound
from robot.models.speed import UNLIMITED
from robot.results import StopReason
from robot.results.events import Listener
from robot.subject.subject import Subject

_FEW_FROZEN_TESTS = 50
_SHARE_FOR_PROBES = 0.02


def check_provable(recipe: Recipe, available: int) -> None:
    """Refuse a target that so many validation images could not confirm even if all were robust."""
    needed = samples_to_prove(recipe.target)
    limits = {"the validation split has": available}
    limits["validation_samples (see --set) allows"] = recipe.validation_samples
    if recipe.level.steps:
        limits["strong_samples (see --set) allows"] = recipe.strong_samples
    for what, count in limits.items():
        if count < needed:
            raise RobotError(
                f"Proving a target of {share(recipe.target)} takes at least {needed:,} validation "
                f"images, even if all are robust, and {what} only {count:,}. Lower --target, or "
                "use more images."
            )


@dataclass
class Hardener:
    subject: Subject
    recipe: Recipe
    set_up: SetUp
    generator: Any
    steps: int
    """The gradient steps that the generator takes for each seed."""
    selector: Any
    callbacks: Sequence[Any]
    clock: Clock
    stored: Checkpoint | None
    """The checkpoint that the run resumes from."""

    def __post_init__(self) -> None:
        subject, recipe = self.subject, self.recipe
        self._available = min(len(subject.scored), recipe.validation_samples)
        # A resumed run keeps its sizes. One that has none stored was never cut down.
        self.sizes = (self.stored and self.stored.progress.sizes) or Sizes.fitting(
            recipe,
            UNLIMITED if self.stored else subject.speed,
            self.steps,
            len(subject.train),
            self._available,
        )
        self._attacked = attacked_images(recipe, subject.speed, self.sizes.validation_samples)

    def warnings(self) -> Iterator[str]:
        recipe, validation = self.recipe, self.subject.scored
        if recipe.target <= validation.majority_share():
            yield (
                f"Always answering with the commonest class has a robustness of "
                f"{validation.majority_share():.1%}, so this target proves little."
            )
        if recipe.is_strict and len(validation) < FEWEST_IMAGES:
            yield (
                f"There are only {len(validation)} validation images, and it takes {FEWEST_IMAGES} "
                "to confirm a target. The run will harden the model, but cannot end as met."
            )
        yield from unhonoured(callbacks := checked(self.callbacks))
        if self.stored and self.stored.progress.had_callbacks and not callbacks:
            yield "The run began with callbacks, and goes on without. Pass them again."

    def describe_pace(self) -> str | None:
        """Say how a slow model has shortened the rounds, if it has."""
        if self._attacked >= self._available and self.sizes.round_seeds == self.recipe.round_seeds:
            return None
        per_round = math.prod(self.sizes.applied_to(self.recipe).cycles(len(self.subject.train)))
        return (
            f"about {1 / self.subject.speed.pass_seconds:,.0f} passes a second, so a round has "
            f"{per_round:,} seeds, and its validation attacks {self._attacked:,} images"
        )

    def warn_if_too_slow(self, closing_seconds: float) -> None:
        """Warn if the measurements alone, at their smallest, will outlast the budget."""
        passes = self.sizes.validation_samples + self.sizes.class_probe
        passes += self._attacked * self.recipe.level.opening.passes
        least = self.clock.spent() + passes * self.subject.speed.pass_seconds + closing_seconds
        if not self.stored and least > max(1.1 * self.clock.limit, self.clock.limit + 30):
            self.subject.briefing.warn(
                f"The model is too slow for --max-minutes {self.recipe.max_minutes:g}: measuring "
                f"it on the fewest images takes about {duration(least)}, and leaves no time to "
                "train. Raise the budget, or use smaller images, a smaller model or a GPU."
            )

    def run(
        self, emit: Listener, on_checkpoint: Callable[[Checkpoint], None]
    ) -> tuple[StopReason, Checkpoint, bool]:
        """Return why the loop stopped, its last state, and whether it judged by the frozen set."""
        subject, sizes, classifier = self.subject, self.sizes, self.subject.classifier
        recipe, validator = sizes.applied_to(self.recipe), self._validator()
        retrainer = Retrainer(
            classifier, subject.train, recipe, emit, self.set_up, sizes.class_probe
        )
        generator, selector = (bound(m, subject.view) for m in (self.generator, self.selector))
        cycle = Cycle(retrainer, generator, selector, logs_fol=True)
        callbacks = RoundCallbacks(self.callbacks, classifier, recipe.max_rounds)
        loop = Loop(cycle, validator, on_checkpoint, self.clock, sizes, callbacks)
        with callbacks.running():
            return *loop.run(self.stored), validator.by_frozen_set

    def _validator(self) -> Validator:
        subject, recipe = self.subject, self.recipe
        images = subject.scored.sample(self.sizes.validation_samples)
        seconds = _SHARE_FOR_PROBES * planned_seconds(recipe.max_minutes)
        validator = Validator(
            replace(recipe.evaluator(subject), probe_images=probed_images(subject.speed, seconds)),
            images,
            recipe.follows_paper,
            attacked_images(recipe, subject.speed, len(images)),
            subject.prover if recipe.proves else None,
        )
        if recipe.follows_paper and validator.frozen_tests < _FEW_FROZEN_TESTS:
            subject.briefing.warn(
                f"The frozen set has only {amount(validator.frozen_tests, 'test')}, since few "
                "attacks succeed on the original model. Its accuracy says little."
            )
        return validator
