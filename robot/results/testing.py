"""The part of a comparison in which the methods test a model that stands still."""

from typing import Literal, TypeAlias

from pydantic import Field

from robot.base.records import FORMAT_VERSION, Record
from robot.results.core import Interval

Tested: TypeAlias = Literal["original", "hardened"]
Role: TypeAlias = Literal["generator", "selector"]
Curves: TypeAlias = dict[str, tuple[float, ...]]
"""Each measure's value at `STEPS` + 1 even shares, from none to all. The shares are of a
generator's budget, or of the tests that a selector ranks."""

STEPS = 20


class Tester(Record):
    model: Tested
    role: Role
    name: str


class TestingCell(Tester):
    seed: int
    seconds: float | None = None
    passes: int | None = None
    made_by: str | None = None
    """The folder of the cell that hardened the model."""

    def words(self) -> tuple[str, ...]:
        """Return the words that name the cell's folder."""
        return self.model, self.name, f"seed{self.seed}"


class TestingCellResult(Record):
    format_version: int = FORMAT_VERSION
    cell: TestingCell
    error: str | None = None
    figures: dict[str, float] = Field(default_factory=dict)
    """A generator's are `seeds`, `tests`, `failures`, `outside_ball`, `seeds_broken`,
    `class_pairs` and each criterion of coverage. A selector's: `tests`, `failures` and `apfd`."""
    curves: Curves = Field(default_factory=dict, repr=False)


class TestingRow(Tester):
    """Means over the seeds that finished."""

    seeds: int
    figures: dict[str, float]
    intervals: dict[str, Interval | None]
    curves: Curves = Field(repr=False)


class Testing(Record):
    seconds: float | None
    passes: int | None
    """A generator's budget."""
    hardened_by: str | None
    """The method whose first cell is the hardened model."""
    rows: tuple[TestingRow, ...]
    cells: tuple[TestingCellResult, ...] = Field(repr=False)
