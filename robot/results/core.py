"""Measurements, and the results of `evaluate`, `harden` and `train`."""

from typing import Any, Literal, TypeAlias

from pydantic import Field, model_validator

from robot.base.guesses import about_doubts
from robot.base.records import FORMAT_VERSION, Record
from robot.base.sharing import shareable
from robot.data.accounting import LeftOut
from robot.results.metrics import Changes, Values
from robot.results.proofs import Bracket, ImageOutcome, ProvedRadius
from robot.results.release import Baseline, Conversion, Corruptions, Export, Requirement
from robot.threats.balls import Norm

Interval: TypeAlias = tuple[float, float]
"""A two-sided 95% interval. That of a share of images is Wilson's."""
StopReason: TypeAlias = Literal[
    "met", "max_rounds", "max_minutes", "plateau", "unstable", "useless_gradients", "callback",
    "few_images", "refuted",
]  # fmt: skip
_NAME_PATHS = {
    "verdict", "advice", "warnings", "understood", "data", "checks", "baseline", "conversion",
    "images", "metric_notes",
}  # fmt: skip


class AttackStep(Record):
    """One attack of a sequence, run on the images that the earlier ones left."""

    attack: str
    attacked: int
    removed: int
    robustness: float
    interval: Interval
    seconds: float


class ClassResult(Record):
    name: str
    samples: int
    clean_accuracy: float
    robustness: float
    interval: Interval


class Check(Record):
    """A self-check of an evaluation."""

    name: str
    passed: bool
    share: float
    message: str


class CurvePoint(Record):
    attack: str
    eps: float
    robustness: float
    interval: Interval
    samples: int


class SingleAttack(Record):
    """One named attack, run by itself on every correctly classified image."""

    attack: str
    attacked: int
    success_rate: float | None
    """A success lies within the radius, unless the attack seeks the smallest change."""
    median_distance: float | None
    """The median size of a successful change, measured in `norm`."""
    norm: str
    accuracy: float
    """The share of all images that stay correct within the radius."""
    seconds: float


class Measurement(Record):
    """A model's figures on one set of images."""

    attack: str
    samples: int
    clean_accuracy: float
    clean_interval: Interval
    robustness: float
    """The share of images that are correct when clean and under every attack that ran."""
    interval: Interval
    standard_robustness: float
    """The robustness under the opening alone: FGSM and PGD, a coarse grid, or a few queries."""
    fgsm_accuracy: float | None
    pgd_accuracy: float | None
    """These two are `None` where no attack follows a gradient."""
    frozen_accuracy: float | None = None
    steps: tuple[AttackStep, ...] = ()
    classes: tuple[ClassResult, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    checks: tuple[Check, ...] = ()
    reliable: bool = True
    """False when the self-checks show that the attacks could not search this model."""
    proof: Bracket | None = None
    """What was proved of the same images, if proofs were sought."""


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


class Replay(Record):
    """A stored suite's tests, put to a model as they are. This is not robustness."""

    tests: int
    accuracy: float
    failures: int
    failures_before_rounding: int | None = None
    seeds_broken: int | None
    outside_ball: float | None
    """These two need the suite's seeds."""


class SplitSource(Record):
    images: int
    source: str


class DataUse(Record):
    """What became of the user's data."""

    scored: str
    """The name of the split that the figures describe."""
    splits: dict[str, SplitSource]
    left_out: tuple[LeftOut, ...]


class Result(Record):
    """What every command with a verdict returns. A notebook shows it as a short table."""

    format_version: int = FORMAT_VERSION
    verdict: str
    norm: Norm | None
    eps: float | None
    threat: dict[str, float | str] | None = None
    """The size of each natural change, if those take the place of the norm and the radius."""
    advice: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    understood: dict[str, str]
    """What robot made of its inputs, as it printed at the start."""
    data: DataUse | None = None
    provenance: dict[str, str]
    """Versions, and hashes of the weights and the data."""
    paths: dict[str, str] = Field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    """Only `evaluate`, `certify` and `harden` fill in these and `repeat`."""
    repeat: str | None = None
    """The command that repeats the run, unless an input was a Python object."""
    rests_on_a_guess: bool = False
    """Whether some of the `warnings` are about a doubtful guess, as the verdict then says."""

    @model_validator(mode="before")
    @classmethod
    def _is_fit_to_share(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Add any doubt to the verdict, and make every path relative except those in `paths`."""
        if sentence := about_doubts(values.get("warnings", ())):
            values = values | {"verdict": f"{values['verdict']} {sentence}"}
            values["rests_on_a_guess"] = True
        return values | {key: shareable(values[key]) for key in values.keys() & _NAME_PATHS}

    def _repr_html_(self) -> str:
        from robot.report.outputs import for_notebook

        return for_notebook(self)


class Evaluation(Result, Measurement):
    """The result of `evaluate`."""

    command: Literal["evaluate"] = "evaluate"
    status: Literal["measured", "met", "not_met"]
    require: float | None
    split: str
    available: int | None = None
    """The number of images in the split, of which `samples` were attacked."""
    passes: int | None = None
    """The model passes of the attacks and the self-checks. A gradient counts as two."""
    single: SingleAttack | None = None
    success_rate: float | None = None
    median_distance: float | None = None
    require_class: float | None = None
    deployed: str | None = None
    """What kind of file the model is, if it is a TFLite or an ONNX one."""
    conversion: Conversion | None = None
    baseline: Baseline | None = None
    corruptions: Corruptions | None = None
    suite: Replay | None = None
    metrics: Values = Field(default_factory=dict)
    metric_notes: dict[str, str] = Field(default_factory=dict)
    """For a metric or a group, what its values rest on or why they are undefined."""


class Certification(Result, Measurement):
    """The result of `certify`. `robustness` is the attacks' upper bound, `proved` the lower one."""

    command: Literal["certify"] = "certify"
    status: Literal["measured", "met", "not_met"]
    require: float | None
    split: str
    proved: float
    broken: float
    undecided: float
    """These three are shares of the images at the largest radius, and sum to 1."""
    brackets: tuple[Bracket, ...]
    """There is one for each radius, and the smallest radius comes first."""
    proved_radius: ProvedRadius | None
    """This is `None` without a requirement."""
    images: tuple[ImageOutcome, ...] = Field(default=(), exclude=True, repr=False)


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


class Training(Record):
    """The result of `train`."""

    format_version: int = FORMAT_VERSION
    command: Literal["train"] = "train"
    architecture: str
    epochs: int
    validation_accuracy: float
    clean_accuracy: float
    """The accuracy on the test split."""
    samples: int
    seconds: float
    warnings: tuple[str, ...]
    data: DataUse | None = None
    paths: dict[str, str]
    model: Any = Field(default=None, exclude=True, repr=False)
