"""The result of `harden`, and the record of each of its rounds."""

from typing import Any, Literal, TypeAlias

from pydantic import Field

from robot.base.intervals import interval
from robot.base.records import Record
from robot.results.core import AttackStep, ClassResult, Evaluation, Interval, Measurement, Result
from robot.results.metrics import Changes
from robot.results.release import Export

StopReason: TypeAlias = Literal[
    "met", "max_rounds", "max_minutes", "plateau", "unstable", "useless_gradients", "callback",
    "few_images", "refuted",
]  # fmt: skip
MISSED = "max_rounds", "max_minutes", "plateau", "unstable", "callback"
"""After one of these reasons, no round has reached the goal, and the run offers what it has."""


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
    """The number of images attacked."""
    is_quick: bool = False
    """Whether only a few of the usual images were attacked, as when the target is far off."""
    eps: float | None = None
    """Under `--eps auto`, the radius at which this round's figures were measured."""
    reach: float | None = None
    """Under `--eps auto`, the radius at which the round holds just over the target."""
    misleads: bool = False
    """Whether the cascade set that reach, since the model has learned to mislead FGSM and PGD."""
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
    """Under `--attack proof`, the share that intervals and CROWN prove, going by a sample."""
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
    """How the run will end, going by the trend of the rounds so far."""

    round: int
    robustness: Interval | None = None
    accuracy_drop: Interval | None = None
    """These two are the likely ranges on the validation images at the end of the budget."""
    seconds: float | None = None
    """The likeliest time until the goal is met, or `None` if it looks out of reach."""
    soonest: float | None = None
    latest: float | None = None
    """These two are the ends of that time's range. Each is `None` if it looks out of reach."""
    before_stronger_attacks: bool = False
    """Whether the times only guess what a stronger attack will remove, since none has run yet."""
    within_budget: bool = False
    radius: float | None = None
    """A smaller radius, or share of the range, at which the model already meets the target."""
    tried_radii: bool = False
    attack: str = "fgsm+pgd"
    """The attack that measured the rounds."""


class Point(Record):
    """Weights that a run keeps, with their figures on the validation images."""

    round: int
    blend: float | None = None
    """If this is set, the weights lie this share of the way from the original's to the round's."""
    clean_accuracy: float
    accuracy_drop: float
    robustness: float
    """The robustness under the attacks that validate each round, which is an upper bound."""
    interval: Interval
    samples: int
    audited: float | None = None
    """The robustness under the cascade, for a point that a run offers in place of its target."""
    sha256: str | None = None
    """The hash of its file in `front/`. The run's result may have none."""

    @classmethod
    def of(
        cls, number: int, original: Round, clean: float, robustness: float, samples: int
    ) -> "Point":
        return cls(
            round=number,
            clean_accuracy=clean,
            accuracy_drop=round(original.clean_accuracy - clean, 9),
            robustness=robustness,
            interval=interval(robustness, samples),
            samples=samples,
        )

    @property
    def name(self) -> str:
        return f"blend {self.blend:g}" if self.blend else f"round {self.round}"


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
    blend: float | None = None
    """If this is set, the model is this blend of the original and the `best_round`."""
    loop_seconds: float
    before: Measurement
    after: Measurement
    audit: Audit | None
    exports: tuple[Export, ...] = ()
    changes: Changes | None = None
    history: tuple[Round, ...]
    front: tuple[Point, ...] = ()
    """What `export` can write, from the most accurate point to the least."""
    validation_images: int | None = None
    """The number of images on which each round's clean accuracy was measured."""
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


class Exported(Evaluation):
    """The result of `export`, whose figures are those of the file that it wrote."""

    command: Literal["export"] = "export"  # type: ignore[assignment]
    kind: str
    point: Point | None = None
    """The point of a run that was written."""
    accuracy_drop: float | None = None
    """The clean accuracy that the file has lost against the run's original, in validation."""
