"""The result of `compare`: cells, their means over seeds, and what those can tell apart."""

from typing import Literal, Self

from pydantic import Field

from robot.base.records import FORMAT_VERSION, Record
from robot.results import notebook
from robot.results.core import Interval, Result
from robot.results.testing import Testing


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

    @property
    def name(self) -> str:
        return f"{self.generator}/{self.selector}"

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


class Verdicts(Record):
    """Of one model under the strongest attack that ran, which decides a comparison."""

    attack: str
    samples: int
    robustness: float
    standard_robustness: float
    """Under FGSM+PGD alone, on the same images."""
    reliable: bool
    survivors: str = Field(repr=False)
    """A bit for each image, in hexadecimal, so that two models can be compared image by image."""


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
    strongest: Verdicts | None = None
    work: Work | None = None
    dropped_by_feedback: float | None = None
    """The share of the seeds' visits after which feedback ended the search."""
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
    standard_robustness: float | None = None
    """Under FGSM+PGD alone, on the images that the strongest attack had."""
    cascade_robustness: float | None = None
    dropped_by_feedback: float | None = None
    intervals: dict[str, Interval | None]
    """For each of those: Student's 95% interval over seeds, given two or more."""
    replay: dict[str, float]
    median_fol: dict[str, float]


class Contrast(Record):
    """The leader's figure less a rival's, over the seeds that both finished."""

    leader: Method
    rival: Method
    difference: float
    interval: Interval | None
    """Student's 95% interval of the paired differences, without any correction."""
    p: float | None
    """The largest of three paired tests: over seeds, over images, and over both."""
    corrected_p: float | None
    """By Holm's method, over all pairs of methods."""
    seeds_needed: int | None
    """To tell them apart four times in five, if the gap is as measured. `None` if over 1,000."""
    needs_more_images: bool
    """The images alone do not tell them apart."""


class Comparison(Result):
    """The result of `compare`."""

    command: Literal["compare"] = "compare"
    status: Literal["done", "incomplete"]
    protocol: Literal["fresh", "paper"]
    attack: str
    split: str
    winner: Method | None
    """Named only if all rows share a budget, and the seeds tell it from every other."""
    decided_by: str = "robustness"
    """The key of the rows' figure by which they are ranked."""
    contrasts: tuple[Contrast, ...] = ()
    seeds_needed: int | None = None
    """Without a winner: about how many seeds would settle it, if 1,000 or fewer would."""
    before: Figures
    strongest_before: Verdicts | None = None
    start: Point
    rows: tuple[Row, ...]
    cells: tuple[CellResult, ...] = Field(repr=False)
    testing: Testing | None = Field(None, repr=False)

    def _short_table(self) -> notebook.Rows:
        def name(row: Row) -> str:
            keeping = f", keeping {row.keep:.0%}" if row.selector != "all" else ""
            return f"{row.name} ({row.describe_budget() or 'no budget'}{keeping})"

        rows = ([name(r), getattr(r, self.decided_by), r.clean_accuracy] for r in self.rows)
        return [["Method", self.decided_by.replace("_", " ").capitalize(), "Clean accuracy"], *rows]
