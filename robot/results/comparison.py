"""The result of `compare`: cells, their means over seeds, and what those can tell apart."""

from typing import Literal, Self

from pydantic import Field

from robot.base.records import FORMAT_VERSION, Record
from robot.results.core import Interval, Result


class Method(Record):
    """What a row of the table stands for."""

    generator: str
    selector: str
    keep: float
    seconds: float | None = None
    passes: int | None = None
    """The budget, if there is one."""

    @classmethod
    def of(cls, record: "Method") -> Self:
        return cls(**{key: getattr(record, key) for key in Method.model_fields})

    def describe_budget(self) -> str:
        if self.seconds:
            return f"{self.seconds:g} s"
        return f"{self.passes:,} passes" if self.passes else ""


class Cell(Method):
    seed: int

    def words(self) -> tuple[str, ...]:
        """For the name of its folder."""
        return self.generator, self.selector, f"seed{self.seed}"


class Point(Record):
    """Validation figures on the way."""

    done: float
    """The share of the budget; under `paper`, of the epochs."""
    clean_accuracy: float
    robustness: float
    frozen_accuracy: float | None


class Figures(Record):
    """Of one model."""

    samples: int
    clean_accuracy: float
    robustness: float
    frozen_accuracy: float | None
    reliable: bool
    fol: dict[str, tuple[float, ...]]
    """Every fifth percentile of the FOL of new FGSM, and of new PGD, tests that fail."""
    replay: dict[str, float]
    """Accuracy on other generators' failures of the original model, from held-out seeds."""


class Work(Record):
    tests_made: int
    tests_kept: int
    tests_per_second: float
    """Of the time spent on making and scoring them."""
    seeds_broken: int
    """Distinct training images with a failing test."""
    outside_ball: float | None
    leaves_ball: bool
    seconds_spent: float
    passes_spent: int
    cycles: int | None = None
    """Under `fresh`."""


class CellResult(Record):
    format_version: int = FORMAT_VERSION
    cell: Cell
    error: str | None = None
    figures: Figures | None = None
    work: Work | None = None
    curve: tuple[Point, ...] = ()
    model: str | None = None
    """Its file, from the run folder."""
    notes: tuple[str, ...] = ()
    """Limits of the model that had shown by the end of the cell."""


class Row(Method):
    """Means over the seeds that finished, or `None` if none did."""

    control: bool
    seeds: int
    failed: int
    leaves_ball: bool
    reliable: bool
    robustness: float | None
    frozen_accuracy: float | None
    clean_accuracy: float | None
    tests_per_second: float | None
    seeds_broken: float | None
    outside_ball: float | None
    tests_made: float | None
    tests_kept: float | None
    intervals: dict[str, Interval | None]
    """For each of those: Student's 95% interval over seeds, given two or more."""
    replay: dict[str, float]
    median_fol: dict[str, float]


class Comparison(Result):
    """The result of `compare`."""

    command: Literal["compare"] = "compare"
    status: Literal["done", "incomplete"]
    protocol: Literal["fresh", "paper"]
    attack: str
    split: str
    winner: Method | None
    """Named only if all rows share a budget, and the seeds tell it from every other."""
    before: Figures
    start: Point
    rows: tuple[Row, ...]
    cells: tuple[CellResult, ...] = Field(repr=False)
