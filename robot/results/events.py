"""What a job tells its listeners: the console, TensorBoard and the run folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from robot.base.records import Array
from robot.results import Forecast, Round


@dataclass(frozen=True)
class Understood:
    """What the job made of its inputs, before any work."""

    lines: Mapping[str, str]


@dataclass(frozen=True)
class Notice:
    text: str
    is_warning: bool = True


@dataclass(frozen=True)
class Stage:
    """A stretch of work begins, of `total` units if that is known."""

    name: str
    total: int | None = None
    counts_passes: bool = False
    """Whether the unit is one image through the model, which `Passes` counts."""


@dataclass(frozen=True)
class Advanced:
    """`done` units of the current stage are finished."""

    done: int


@dataclass(frozen=True)
class Passes:
    images: int


@dataclass(frozen=True)
class Trained:
    """A cycle is done. Its figures are of training images."""

    round: int
    tests: int
    """The number of tests that the run has made so far."""
    loss: float | None
    stayed_share: float | None
    """The share of the seeds that stayed in the corpus, or `None` if none is in use."""


@dataclass(frozen=True)
class RoundFinished:
    report: Round
    fol: Array | None = None
    """The FOL of every test that the round made."""
    examples: tuple[Array, Array] | None = None
    """A few seeds, and their tests."""
    failures: Sequence[tuple[Array, Array, int, int]] = ()
    """A few validation images that the round's attacks broke: seed, test, label and answer."""


@dataclass(frozen=True)
class Confirmed:
    report: Round


@dataclass(frozen=True)
class Forecasted:
    forecast: Forecast


Event: TypeAlias = (
    Understood | Notice | Stage | Advanced | Passes | Trained | RoundFinished | Confirmed
    | Forecasted
)  # fmt: skip
Listener: TypeAlias = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a silent job."""
