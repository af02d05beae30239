"""Several threats together. An image is robust if it withstands each of them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from robot.base.errors import RobotError
from robot.base.records import Array, Tensor
from robot.threats.threat import Search, Threat

_MOST_IN_WORDS = 3


@dataclass(frozen=True)
class Union(Threat):
    """An attacker chooses one of the threats for each image. `eps` scales all of them."""

    threats: tuple[Threat, ...]

    searches = (
        Search("each-quickly", "quick attacks", None, 0),
        Search("each", "each threat's own attack", None, 0),
        Search("each-strongly", "each threat's strongest attack", None, 0),
    )
    """These only name the levels, which run those of the parts."""
    recipe = "union"

    @property
    def parts(self) -> tuple[Threat, ...]:
        return tuple(one.with_size(self.eps * one.eps) for one in self.threats)

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        raise TypeError("A union has no members of its own. Change images by one of its parts.")

    def describe(self) -> str:
        is_short = len(parts := self.parts) <= _MOST_IN_WORDS
        listed = "; ".join(part.describe() if is_short else part.spelled() for part in parts)
        return f"each of {len(parts)} threats ({listed})"

    def result_keys(self) -> dict[str, Any]:
        return {"norm": None, "eps": None, "threat": [part.written() for part in self.parts]}

    def fitted_to(self, images: Array) -> Threat:
        return Union(tuple(part.fitted_to(images) for part in self.parts))


@dataclass(frozen=True)
class Survey(Union):
    """`--threat all`: it leaves out those of its threats that the images cannot have."""

    def describe(self) -> str:
        return "every threat that suits the images, at a usual size"

    def fitted_to(self, images: Array) -> Threat:
        fitting = []
        for part in self.parts:
            with suppress(RobotError):
                fitting.append(part.fitted_to(images))
        return Union(tuple(fitting))
