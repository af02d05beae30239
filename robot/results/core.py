"""Measurements, what every verdict comes with, and the results of `evaluate` and `certify`."""

from typing import Any, Literal, TypeAlias

from pydantic import Field, model_validator

from robot.base.guesses import about_doubts
from robot.base.records import FORMAT_VERSION, Record
from robot.base.sharing import shareable
from robot.data.accounting import LeftOut
from robot.results.metrics import Values
from robot.results.proofs import Bracket, ImageOutcome, ProvedRadius
from robot.results.release import Baseline, Conversion, Corruptions, Requirement
from robot.threats.balls import Norm

Interval: TypeAlias = tuple[float, float]
"""A two-sided 95% interval. That of a share of images is Wilson's."""
_Sizes: TypeAlias = dict[str, float | str]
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


class ThreatResult(Record):
    """Robustness under one threat of a union, by itself."""

    name: str
    threat: str
    """The threat with its sizes, as `--threat` takes it."""
    samples: int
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
    threats: tuple[ThreatResult, ...] = ()
    curve: tuple[CurvePoint, ...] = ()
    checks: tuple[Check, ...] = ()
    reliable: bool = True
    """False when the self-checks show that the attacks could not search this model."""
    proof: Bracket | None = None
    """What was proved of the same images, if proofs were sought."""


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
    threat: _Sizes | list[_Sizes] | None = None
    """The sizes of a threat that takes the place of the norm and the radius. A list is a union."""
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
