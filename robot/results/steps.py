"""The results of `train`, `fuzz`, `select`, `retrain` and `coverage`."""

from typing import Any, Literal

from pydantic import Field

from robot.base.records import FORMAT_VERSION, Record
from robot.methods.suite import Suite
from robot.results.core import DataUse, Measurement, Replay, Result
from robot.results.metrics import Changes
from robot.threats.balls import Norm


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


class SuiteResult(Record):
    """The result of a command that writes a suite."""

    format_version: int = FORMAT_VERSION
    tests: int
    failures: int
    """Tests that the model gets wrong; with exported images, after rounding to 8 bits."""
    failures_before_rounding: int | None = None
    seeds_broken: int | None
    """Distinct seeds with a failure, if the suite knows its seeds."""
    warnings: tuple[str, ...] = ()
    data: DataUse | None = None
    paths: dict[str, str] = Field(default_factory=dict)
    stored: Any = Field(default=None, exclude=True, repr=False)
    """The content of the suite's file, which the next step can take."""

    @property
    def suite(self) -> Suite:
        suite: Suite = self.stored.suite
        return suite


class Fuzzing(SuiteResult):
    """The result of `fuzz`."""

    command: Literal["fuzz"] = "fuzz"
    generator: str
    norm: Norm
    eps: float
    seeds: int
    seeds_already_wrong: int
    """How many of the broken seeds the model gets wrong even when they are clean."""
    outside_ball: float | None
    """The share of tests further from their seed than the radius."""
    seconds: float
    passes: int
    tests_per_second: float


class Selection(SuiteResult):
    """The result of `select`."""

    command: Literal["select"] = "select"
    selector: str
    available: int


class Retraining(Result):
    """The result of `retrain`."""

    command: Literal["retrain"] = "retrain"
    epochs: int
    seconds: float
    before: Measurement
    after: Measurement
    suite_before: Replay
    suite_after: Replay
    changes: Changes | None = None
    model: Any = Field(default=None, exclude=True, repr=False)


class Surprise(Record):
    median: float | None
    undefined: int
    """Images whose predicted class has too few training images to compare with."""
    out_of_range: int
    """Images beyond the buckets, which add no coverage."""


class Coverage(Record):
    """The result of `coverage`."""

    format_version: int = FORMAT_VERSION
    command: Literal["coverage"] = "coverage"
    source: str
    samples: int
    neurons: int
    layers: dict[str, int]
    surprise_layer: str
    options: dict[str, Any]
    coverage: dict[str, float]
    """Each criterion is a share, except for `tknp`, which counts patterns."""
    seed_coverage: dict[str, float] | None
    """The coverage of a suite's seeds."""
    lsa: Surprise
    dsa: Surprise
    warnings: tuple[str, ...]
    data: DataUse | None = None
