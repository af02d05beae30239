"""`Threat` is all that the loop, the corpus, the attacks and the report know of a threat."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng, Tensor
from robot.engine import Sized, ops

if TYPE_CHECKING:
    from robot.threats.balls import Ball


class Search(NamedTuple):
    """One stage of the attack that measures robustness under a threat."""

    label: str
    """What a result calls it."""
    title: str
    """What a sentence calls it."""
    generator: Any
    """A generator, or its name as `--generator` takes it."""
    passes: int
    """About how many passes through the model it spends on an image that holds."""
    options: Mapping[str, Any] = {}
    """The options of a generator that is given by name."""
    step: str | None = None
    """Its name in a result's list of steps, if that is not the label."""


_WORST_OF_10 = Search("worst-of-10", "worst-of-10", "worst-of-k", 10, {"k": 10})


def grids(coarse: int = 45, full: int = 300, dense: int = 3000) -> tuple[Search, ...]:
    """Return the three searches of a threat with a few axes, whose grids have so many points."""
    return (
        Search(
            "coarse-grid", "a coarse grid", "grid", coarse + 15, {"points": coarse}, "coarse grid"
        ),
        Search(
            "grid", "a grid with local refinement", "grid", full + 150,
            {"points": full, "steps": 25}, "refined grid",
        ),
        Search(
            "dense-grid", "a dense grid with local refinement", "grid", dense + 1000,
            {"points": dense, "starts": 10, "steps": 50}, "dense grid",
        ),
    )  # fmt: skip


def number_in(text: str) -> float:
    """Read a size such as 0.05, 5% or 8/255. Any other text gives NaN, which no range holds."""
    top, _, bottom = re.sub("%$", "/100", text).partition("/")
    try:
        return float(top) / float(bottom or 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


@dataclass(frozen=True)
class Threat(Sized, ABC):
    """A set of allowed changes to images, which have the shape (n, H, W, C) and lie in [0, 1].

    `Threat("linf", 0.1)` and `Threat("l2", 0.5)` give a ball. Any other threat is a frozen
    dataclass that derives from this one, and is passed to `register_threat`. Its fields are what
    `--threat` sets. It names its `axes`, and defines `changed` and `describe`. The rest has
    defaults that suit a threat with a few axes.

    A *member* is one change. It holds a number in -1..1 for each axis, and grows with `eps`. A
    *proposal* is what an attack hands in. That is the member, or under a ball the changed image.
    """

    eps: float = field(default=1.0, kw_only=True)
    """The size, which training ramps up and a curve varies. Inside a kernel it is a tensor."""
    searches: ClassVar[tuple[Search, ...]] = grids()
    """The first validates each round, the second gives verdicts, and `--attack strong` runs all."""
    usual_attack: ClassVar[Search] = _WORST_OF_10
    """Its tests stand for the threat wherever no figure of robustness rests on them."""
    proposes_members: ClassVar[bool] = True
    size_name: ClassVar[str] = "range"
    recipe: ClassVar[str] = "threat"
    """It names the presets of `harden` and `compare`, and the generators that suit the threat."""
    needs_gradients: ClassVar[bool] = False
    """Whether its searches follow the model's gradients."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        from robot.threats.balls import Ball

        return object.__new__(Ball if cls is Threat else cls)

    @abstractmethod
    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        """Change each image by its member, using `library`, which is `numpy` or `keras.ops`."""

    @abstractmethod
    def describe(self) -> str:
        """Return words that can follow "robust under"."""

    @property
    def axes(self) -> Sequence[str]:
        """A name for each number of a member."""
        return ()

    @property
    def lows(self) -> Array:
        return np.full(len(self.axes), -1, np.float32)

    @property
    def effects(self) -> Sequence[float]:
        """How much each axis changes an image. A grid spends its points accordingly."""
        return [1.0] * len(self.axes)

    @property
    def ball(self) -> "Ball | None":
        """Itself if it is a ball. Proofs, suites and attacks on single pixels need one."""
        return None

    @property
    def parts(self) -> tuple["Threat", ...]:
        """The threats that are searched one by one. Only a union has other parts than itself."""
        return (self,)

    @property
    def name(self) -> str:
        """What a table's row and a requirement call it, such as `patch` or `rotate,hue`."""
        return ",".join(self.written())

    @classmethod
    def names(cls) -> Sequence[str]:
        """Return the names in `--threat name=value` that belong to this threat."""
        return [one.name for one in fields(cls) if one.name != "eps"]

    @classmethod
    def read(cls, given: Mapping[str, str]) -> Self:
        """Make the threat that `--threat` spells, or raise a `ValueError` that says why not."""
        try:
            return TypeAdapter(cls).validate_python(given)
        except ValidationError as error:
            fault = error.errors()[0]
            name = fault["loc"][0] if fault["loc"] else ",".join(given)
            raise ValueError(f"--threat {name}: {fault['msg']}.") from None

    def written(self) -> dict[str, Any]:
        """Return the names and values from which `read` makes this threat again."""
        return {name: getattr(self, name) for name in self.names()}

    def spelled(self) -> str:
        """Return it as `--threat` takes it."""
        pairs = self.written().items()
        return ",".join(f"{name}={str(size).removesuffix('.0')}" for name, size in pairs)

    def result_keys(self) -> dict[str, Any]:
        return {"norm": None, "eps": None, "threat": self.written()}

    def defaults(self, command: str) -> dict[str, Any]:
        """Return the settings that `harden` or `compare` starts from, as a preset holds them."""
        return {"extends": f"{command}-{self.recipe}"}

    def check_fits(self, shape: tuple[int, ...]) -> None:
        """Raise a `RobotError` if the threat makes no sense for images of the shape (H, W, C)."""

    def fitted_to(self, images: Array) -> "Threat":
        """Return the threat for data with these images, or raise a `RobotError` if it has none."""
        self.check_fits(images.shape[1:])
        return self

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.axes),)

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        """Draw a member for each image of a batch of this shape."""
        return rng.uniform(self.lows, 1, (shape[0], len(self.axes))).astype(np.float32)

    def apply(self, members: Array, seeds: Array) -> Array:
        return np.asarray(self.changed(np, members, np.asarray(seeds)), np.float32)

    def random_start(self, seeds: Array, rng: Rng) -> Array:
        """Change each seed by a random member, which is drawn from that seed's own stream."""
        shape = (1, *seeds.shape[1:])
        return self.apply(draw_per_image(seeds, rng, lambda own: self.draw(shape, own)[0]), seeds)

    def proposal(self, members: Array, seeds: Array) -> Array:
        return members

    def members_of(self, proposals: Array, seeds: Array) -> Array:
        return np.asarray(np.clip(np.nan_to_num(proposals), self.lows, 1), np.float32)

    def within_range(self, members: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(ops.nan_to_num(members), self.lows), 1.0)

    def project(self, proposals: Tensor, seeds: Tensor) -> Tensor:
        """In a kernel, return the allowed image that is nearest to each proposal."""
        return self.changed(ops, self.within_range(proposals), seeds)

    def direction(self, gradient: Tensor) -> Tensor:
        """In a kernel, return the step of size 1 that climbs fastest."""
        return ops.sign(ops.nan_to_num(gradient))

    def excludes(self, tests: Array, seeds: Array) -> Array:
        """Mark the tests that lie outside the threat. A test made from a member never does."""
        return np.zeros(len(tests), bool)
