"""The result of `study`: what was observed, and how its columns go together."""

from pathlib import PurePath
from typing import Literal, TypeAlias, get_args

from pydantic import Field

from robot.base.records import FORMAT_VERSION, Record
from robot.results.core import Interval, Result
from robot.results.metrics import Values

Design: TypeAlias = Literal["drtest", "growth", "contest", "criteria", "hardening"]
DESIGNS: tuple[Design, ...] = get_args(Design)
Coefficient: TypeAlias = Literal["kendall", "spearman", "pearson"]
COEFFICIENTS: tuple[Coefficient, ...] = get_args(Coefficient)

SIGNIFICANCE = 0.05


class StudyCell(Record):
    design: Literal["original"] | Design
    model: str
    seed: int
    attack: str = Field("", exclude_if=lambda name: not name)
    """`drtest` has a cell for each attack, since all would be too long a task for one worker."""

    @property
    def run(self) -> tuple[str, int]:
        """Name the statistical unit: everything that descends from one model under one seed."""
        return self.model, self.seed

    def words(self) -> tuple[str, ...]:
        """Return the words that name the cell's folder."""
        model = PurePath(self.model).name
        return tuple(filter(None, (model, self.design, self.attack, f"seed{self.seed}")))

    def original(self) -> "StudyCell":
        return self.but(design="original", attack="")


class Observation(Record):
    """The values measured of one model, or of one suite."""

    case: str
    """The attack, criterion or generator that it came from."""
    step: int = 0
    values: Values


class StudyCellResult(Record):
    format_version: int = FORMAT_VERSION
    cell: StudyCell
    error: str | None = None
    observations: tuple[Observation, ...] = ()
    notes: tuple[str, ...] = ()
    seconds: float | None = None
    model: str | None = None
    """The path of the model that the cell keeps, relative to the run folder."""


class Correlation(Record):
    x: str
    y: str
    n: int
    """The number of observations that have both values."""
    runs: int
    coefficient: float | None = None
    interval: Interval | None = None
    """The 95% interval for this pair alone, without any correction."""
    p: float | None = None
    corrected_p: float | None = None
    """The p-value after Holm's correction over the pairs of one analysis."""
    note: str = ""
    """Why a figure is missing, such as a constant column."""

    @property
    def is_significant(self) -> bool:
        return self.corrected_p is not None and self.corrected_p < SIGNIFICANCE


class Analysis(Record):
    name: str
    question: str
    pooling: Literal["across", "within"]
    """A coefficient pools the observations of all runs, or is the mean of each run's own."""
    correlations: tuple[Correlation, ...]


class Study(Result):
    """The result of `study`."""

    command: Literal["study"] = "study"
    status: Literal["done", "incomplete"]
    attack: str = "fgsm+pgd"
    """The attack that measured `robustness` and `robustness_area`."""
    correlation: Coefficient
    split: str
    samples: int
    analyses: tuple[Analysis, ...] = Field(repr=False)
    cells: tuple[StudyCellResult, ...] = Field(repr=False)
