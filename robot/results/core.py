"""Measurements, and the results of `evaluate`, `harden` and `train`."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from pydantic import Field, model_validator

from robot.base.guesses import about_doubts
from robot.base.records import FORMAT_VERSION, Record
from robot.base.sharing import shareable
from robot.data.accounting import LeftOut
from robot.results import notebook
from robot.results.metrics import Changes, Values
from robot.results.proofs import Bracket, ImageOutcome, ProvedRadius
from robot.results.release import Baseline, Conversion, Corruptions, Export, Requirement
from robot.threats.balls import Norm

Interval: TypeAlias = tuple[float, float]
"""Two-sided, 95%, by Wilson's method."""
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
    """One named attack by itself, on every correctly classified image."""

    attack: str
    attacked: int
    success_rate: float | None
    """Within the radius, or at any distance for an attack that seeks the smallest change."""
    median_distance: float | None
    """Of the successes, in `norm`."""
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
    """The same under the opening alone: FGSM and PGD, a coarse grid, or a few queries."""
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
    """On the same images, where proofs were sought."""


class Confirmation(Record):
    """The second look at a round that passes the cheap check."""

    attack: str
    target: float
    passed: bool
    robustness: float
    """An upper bound if it did not pass, since the attacks stop once the target is out of reach."""
    lower_bound: float
    samples: int
    """Those attacked: fewer than allowed if they settled the matter."""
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
    """One-sided, of the figure that the protocol judges by."""
    beats_constant: bool
    attacked_samples: int | None = None
    """Behind the robustness: fewer than usual when the target was plainly far off."""
    loss: float | None = None
    radius: float = 0.0
    learning_rate: float = 0.0
    tests_made: int = 0
    tests_failing: int = 0
    tests_kept: int = 0
    tests_outside: int = 0
    """Of those made, how many lie outside the ball."""
    seconds: float = 0.0
    setback: Literal["collapse", "nan_loss", "pgd_fall"] | None = None
    confirmation: Confirmation | None = None
    cascade: Confirmation | None = None
    """The cascade's check of a round that meets a requirement under FGSM+PGD."""
    class_accuracy: tuple[float | None, ...] = ()
    """Clean accuracy for each class, or `None` for a class without validation images."""
    proved: float | None = None
    """By intervals, of the images that were attacked. Only under `--attack proof`."""
    fol_share: float | None = None
    """FOL at the last tests trained on, over the loss's range: 0 is converged, 0.5 is chance."""
    extra_steps: int = 0
    """Those that the search has been deepened by, because it stopped converging."""

    @property
    def stronger_check(self) -> Confirmation | None:
        """By other attacks than those of the round itself."""
        check = self.cascade or self.confirmation
        return check if check and check.attack not in ("standard", "proof") else None


class Forecast(Record):
    """From the trend of the rounds so far."""

    round: int
    seconds: float | None = None
    """Still to go to the target, or `None` if that looks out of reach."""
    before_stronger_attacks: bool = False
    """It is to the target under FGSM+PGD, since no stronger attack has yet shown its gap."""
    within_budget: bool = False
    radius: float | None = None
    """A smaller one at which the model had the target's robustness; or a share of the range."""
    tried_radii: bool = False
    attack: str = "fgsm+pgd"
    """What the rounds were measured under."""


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
    """The one of `splits` that the figures describe."""
    splits: dict[str, SplitSource]
    left_out: tuple[LeftOut, ...]


class Result(Record):
    format_version: int = FORMAT_VERSION
    verdict: str
    norm: Norm | None
    eps: float | None
    threat: dict[str, float | str] | None = None
    """The size of each natural change, if those take the place of the norm and the radius."""
    advice: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    understood: dict[str, str]
    """The start-up lines."""
    data: DataUse | None = None
    provenance: dict[str, str]
    """Versions, and hashes of the weights and the data."""
    paths: dict[str, str] = Field(default_factory=dict)
    requirements: tuple[Requirement, ...] = ()
    """Of `evaluate` and `harden`, as is `repeat`."""
    repeat: str | None = None
    """The command that repeats the run, unless an input was a Python object."""
    rests_on_a_guess: bool = False
    """Whether some of the `warnings` are about a doubtful guess, as the verdict then says."""

    @model_validator(mode="before")
    @classmethod
    def _is_fit_to_share(cls, values: dict[str, Any]) -> dict[str, Any]:
        """It says its doubts, and names no absolute path but those given for its output."""
        if sentence := about_doubts(values.get("warnings", ())):
            values = values | {"verdict": f"{values['verdict']} {sentence}"}
            values["rests_on_a_guess"] = True
        return values | {key: shareable(values[key]) for key in values.keys() & _NAME_PATHS}

    @property
    def calls_for_caution(self) -> bool:
        """Whether even a good figure is to be shown as doubtful."""
        return self.rests_on_a_guess

    def _short_table(self) -> notebook.Rows:
        return ()

    def _repr_html_(self) -> str:
        notes = [*self.advice, *(f"Warning: {text}" for text in self.warnings)]
        return notebook.as_html(self.verdict, self._short_table(), notes)


def figures_table(models: Mapping[str, Measurement]) -> list[list[str | float | None]]:
    """For a notebook, with a column for each of the `models`."""
    *_, last = measured = list(models.values())
    rows: list[list[str | float | None]] = [
        [f"{last.samples:,} images", *models],
        ["Clean accuracy", *(one.clean_accuracy for one in measured)],
        [f"Robustness ({last.attack})", *(one.robustness for one in measured)],
    ]
    if last.proof:
        rows.append(["Proved", *(one.proof.proved if one.proof else None for one in measured)])
    return rows


class Evaluation(Result, Measurement):
    """The result of `evaluate`."""

    command: Literal["evaluate"] = "evaluate"
    status: Literal["measured", "met", "not_met"]
    require: float | None
    split: str
    available: int | None = None
    """The images of that split, of which `samples` were attacked."""
    passes: int | None = None
    """Of all images through the model, in the attacks and self-checks. A gradient counts two."""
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
    """By metric or group: what the values rest on, or why they are undefined."""

    def _short_table(self) -> notebook.Rows:
        rows = figures_table({"Model": self})
        for title, other in (("Source", self.conversion), ("Baseline", self.baseline)):
            if other:
                rows[0].append(title)
                rows[1].append(other.clean_accuracy.other)
                rows[2].append(other.robustness.other)
        return rows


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
    """One for each radius, from the smallest."""
    proved_radius: ProvedRadius | None
    """`None` without a requirement."""
    images: tuple[ImageOutcome, ...] = Field(default=(), exclude=True, repr=False)

    def _short_table(self) -> notebook.Rows:
        return figures_table({"Model": self})


class Audit(Record):
    """The cascade, on as many test images as its time allowed."""

    samples: int
    seconds: float
    robustness: float | None = None
    """The figure under FGSM+PGD, times the share of its survivors that withstand the cascade."""
    interval: Interval | None = None
    standard_robustness: float | None = None
    """That figure."""
    steps: tuple[AttackStep, ...] = ()
    classes: tuple[ClassResult, ...] = ()
    """On the images that the cascade had."""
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
    """The last one, if the run did not reach its goal."""
    model: Any = Field(default=None, exclude=True, repr=False)
    """The hardened Keras model."""

    def _short_table(self) -> notebook.Rows:
        rows = figures_table({"Before": self.before, "After": self.after})
        if self.audit and self.audit.robustness is not None:
            title = f"Robustness (cascade, {self.audit.samples:,} images)"
            rows.append([title, None, self.audit.robustness])
        return rows

    @property
    def is_doubtful(self) -> bool:
        """Whether a stronger measure than the one that judged may refute a met target."""
        falls_short = bool(self.audit and self.audit.below_target)
        falls_short |= any(one.conversion.robustness.model < self.target for one in self.exports)
        return falls_short or self.confirmed is False or self.judged_by == "frozen-set"

    @property
    def calls_for_caution(self) -> bool:
        return self.rests_on_a_guess or self.is_doubtful


class Training(Record):
    """The result of `train`."""

    format_version: int = FORMAT_VERSION
    command: Literal["train"] = "train"
    architecture: str
    epochs: int
    validation_accuracy: float
    clean_accuracy: float
    """On the test split."""
    samples: int
    seconds: float
    warnings: tuple[str, ...]
    data: DataUse | None = None
    paths: dict[str, str]
    model: Any = Field(default=None, exclude=True, repr=False)
