"""What is proved, what is broken, and what lies between."""

from typing import Literal, TypeAlias

from robot.base.records import Record

Method: TypeAlias = Literal["intervals", "crown", "slopes", "branching"]
Outcome: TypeAlias = Literal["proved", "broken", "undecided"]
FROM_BRANCHES = "PGD from unproved branches"
"""This attack is a step of a measurement only if it broke an image."""


class Bracket(Record):
    """Shares of the same images at one radius. True robustness is from `proved` to 1 - `broken`."""

    eps: float
    samples: int
    proved: float
    broken: float
    """The share that is wrong when clean or under an attack."""
    undecided: float
    proved_interval: tuple[float, float]
    """The two-sided 95% interval of the proved share, for other images like these."""
    proved_by: dict[Method, int]
    """How many images each method was the first to prove, here or at a larger radius."""
    unfinished: int
    """Undecided images that more time might have proved."""
    seconds: float


class ProvedRadius(Record):
    """The largest radius found at which the requirement is proved."""

    eps: float | None
    """This is `None` if there is no such radius, as when the requirement exceeds clean accuracy."""
    is_finished: bool
    """Whether the search came within 5% of a radius that fails, before its time ran out."""


class ImageOutcome(Record):
    place: str
    """The file, line or row of the user's data that holds the image."""
    label: str
    outcome: Outcome
