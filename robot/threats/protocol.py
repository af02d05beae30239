"""What the loop, the corpus and the verdict need of a threat. A new threat is one such class."""

from typing import Protocol, Self

from robot.base.records import Array, Rng, Tensor


class ThreatModel(Protocol):
    """A set of allowed changes to an image. Images have shape (n, H, W, C) and lie in [0, 1].

    Make it a `NamedTuple`. Its floats then enter compiled kernels as tensors, so that its size
    can change without a new trace. A *member* is one change, in units that do not depend on the
    size: it grows with the threat as the radius ramps up. A *proposal* is what an attack hands in,
    and has a member's shape: under a ball the changed image, under natural changes the member.
    """

    @property
    def eps(self) -> float:
        """Its size, which is also the length of one full step of an attack."""

    def with_size(self, eps: float) -> Self: ...

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]: ...

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        """A random member for each of the images of this shape."""

    def apply(self, members: Array, seeds: Array) -> Array:
        """The seeds, each changed by its member."""

    def proposal(self, members: Array, seeds: Array) -> Array:
        """What proposes these members."""

    def members_of(self, proposals: Array, seeds: Array) -> Array:
        """The inverse of `proposal`."""

    def project(self, proposals: Tensor, seeds: Tensor) -> Tensor:
        """In a kernel: for each proposal, the nearest image that the threat allows."""

    def direction(self, gradient: Tensor) -> Tensor:
        """In a kernel: the step of size 1 that climbs fastest."""

    def excludes(self, tests: Array, seeds: Array) -> Array:
        """Which tests the threat does not allow."""

    def describe(self) -> str: ...
