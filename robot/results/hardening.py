"""The result of `harden`, and the record of each of its rounds."""

from typing import Any, Literal, TypeAlias

from pydantic import Field

from robot.base.records import Record
from robot.results.core import AttackStep, ClassResult, Interval, Measurement, Result
from robot.results.metrics import Changes
from robot.results.release import Export

StopReason: TypeAlias = Literal[
    "met", "max_rounds", "max_minutes", "plateau", "unstable", "useless_gradients", "callback",
    "few_images", "refuted",
]  # fmt: skip


class Confirmation(Record):
    """The second look at a round that passes the cheap check."""

    attack: str
    target: float
    passed: bool
    robustness: float
    """If the check failed this is an upper bound, since the attacks then stop early."""
    lower_bound: float
    samples: int
    """The number of images attacked, which is fewer than allowed if they settled the matter."""
    reliable: bool
    dead_gradients: float


class Round(Record):
    """One round's work, and the validation figures after it. Round 0 is the original model."""

    round: int
    clean_accuracy: float
    robustness: float
    fgsm_accuracy: float | None
    pgd_accuracy: float | None
    frozen_accuracy: float | None
    lower_bound: float
    """The one-sided lower bound of the figure that the protocol judges by."""
    beats_constant: bool
    attacked_samples: int | None = None
    """The number of images attacked. It is smaller when the target was plainly far off."""
    loss: float | None = None
    radius: float = 0.0
    learning_rate: float = 0.0
    tests_made: int = 0
    tests_failing: int = 0
    tests_kept: int = 0
    tests_outside: int = 0
    """How many of the tests that were made lie outside the ball."""
    seconds: float = 0.0
    setback: Literal["collapse", "nan_loss", "pgd_fall"] | None = None
    confirmation: Confirmation | None = None
    cascade: Confirmation | None = None
    """The cascade's check of a round that meets a requirement under FGSM+PGD."""
    class_accuracy: tuple[float | None, ...] = ()
    """Clean accuracy for each class, or `None` for a class without validation images."""
    class_robustness: tuple[float | None, ...] = ()
    """Robustness for each class, or `None` for a class of which no image was attacked."""
    proved: float | None = None
    """Under `--attack proof`, the share of the attacked images that intervals prove."""
    fol_share: float | None = None
    """FOL at the last tests trained on, over the loss's range: 0 is converged, 0.5 is chance."""
    extra_steps: int = 0
    """The steps that were added to the search because it stopped converging."""

    @property
    def stronger_check(self) -> Confirmation | None:
        """Return the check that ran other attacks than the round's own, if there was one."""
        check = self.cascade or self.confirmation
        return check if check and check.attack not in ("standard", "proof") else None


class Forecast(Record):
    """When the target will be reached, going by the trend of the rounds so far."""

    round: int
    seconds: float | None = None
    """The time still needed, or `None` if the target looks out of reach."""
    before_stronger_attacks: bool = False
    """Whether the forecast is for FGSM+PGD, because no stronger attack has run yet."""
    within_budget: bool = False
    radius: float | None = None
    """A smaller radius, or share of the range, at which the model already meets the target."""
    tried_radii: bool = False
    attack: str = "fgsm+pgd"
    """The attack that measured the rounds."""


class Audit(Record):
    """The cascade, on as many test images as its time allowed."""

    samples: int
    seconds: float
    robustness: float | None = None
    """The figure under FGSM+PGD, times the share of its survivors that withstand the cascade."""
    interval: Interval | None = None
    standard_robustness: float | None = None
    """The robustness under FGSM+PGD alone."""
    steps: tuple[AttackStep, ...] = ()
    classes: tuple[ClassResult, ...] = ()
    """Each class's figures on the images that the cascade attacked."""
    below_target: bool = False
    next_command: str | None = None


class Hardening(Result):
    """The result of `harden`."""

    command: Literal["harden"] = "harden"
    status: Literal["met", "not_met"]
    judged_by: str
    """`fgsm+pgd`, the name of a stronger level, `proof`, or `frozen-set`."""
    confirmed: bool | None = None
    """Whether the target holds under the cascade on validation images; `None` if not asked."""
    stop_reason: StopReason
    target: float
    rounds: int
    best_round: int
    loop_seconds: float
    before: Measurement
    after: Measurement
    audit: Audit | None
    exports: tuple[Export, ...] = ()
    changes: Changes | None = None
    history: tuple[Round, ...]
    forecast: Forecast | None = None
    """The last forecast, if the run did not reach its goal."""
    model: Any = Field(default=None, exclude=True, repr=False)
    """The hardened Keras model."""

    @property
    def is_doubtful(self) -> bool:
        """Whether a stronger measure than the one that judged may refute a met target."""
        falls_short = bool(self.audit and self.audit.below_target)
        falls_short |= any(one.conversion.robustness.model < self.target for one in self.exports)
        return falls_short or self.confirmed is False or self.judged_by == "frozen-set"
