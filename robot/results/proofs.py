"""What is proved, what is broken, and what lies between."""

from typing import Literal, TypeAlias

from robot.base.records import Record

Method: TypeAlias = Literal["intervals", "crown", "slopes"]
Outcome: TypeAlias = Literal["proved", "broken", "undecided"]


class Bracket(Record):
    """Shares of the same images at one radius. True robustness is from `proved` to 1 - `broken`."""

    eps: float
    samples: int
    proved: float
    broken: float
    """Wrong when clean, or under an attack."""
    undecided: float
    proved_interval: tuple[float, float]
    """Two-sided, 95%, for other images like these."""
    proved_by: dict[Method, int]
    """Images, by the first method that proved them, here or at a larger radius."""
    unfinished: int
    """Undecided images that had not been through every method when time ran out."""
    seconds: float


class ProvedRadius(Record):
    """The largest radius found at which the requirement is proved."""

    eps: float | None
    """`None` if there is none, as when the requirement exceeds clean accuracy."""
    is_finished: bool
    """Whether the search came within 5% of a radius that fails, before its time ran out."""


class ImageOutcome(Record):
    place: str
    """In the user's data: a file, a line or a row."""
    label: str
    outcome: Outcome
