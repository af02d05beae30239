"""The L-infinity and L2 balls, and the arithmetic on images that goes with them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops, spill
from robot.threats.threat import Search, Threat, number_in

Norm: TypeAlias = Literal["linf", "l2"]

PIXEL_AXES = (1, 2, 3)


def per_image(values: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over pixels."""
    return ops.reshape(values, (-1, 1, 1, 1))


def finite(values: Tensor) -> Tensor:
    """Zero each NaN and infinity, so that one of them cannot spoil a whole image."""
    return engine.current().masked(ops.abs(values) < math.inf, values)


def length(vectors: Tensor) -> Tensor:
    """Return each image's L2 norm, with a zero gradient at zero."""
    squares = ops.sum(ops.square(vectors), axis=PIXEL_AXES)
    positive = squares > 0
    return ops.where(positive, ops.sqrt(ops.where(positive, squares, 1.0)), 0.0)


def unit(vectors: Tensor) -> Tensor:
    """Scale each image to L2 norm 1. Zero stays zero."""
    # Dividing by the peak first keeps the squares of a tiny gradient from underflowing.
    peak = ops.max(ops.abs(vectors), axis=PIXEL_AXES, keepdims=True)
    scaled = vectors / ops.maximum(peak, 1e-37)
    return scaled / per_image(ops.maximum(length(scaled), 1e-12))


@dataclass(frozen=True, init=False)
class Ball(Threat):
    """The ball of radius `eps` around an image, cut by the pixel range [0, 1].

    A member is a point of the ball of radius 1, and a proposal is a changed image.
    """

    norm: Norm
    searches = ()  # The levels of `--attack` are written for a ball.
    usual_attack = Search("pgd", "PGD", "pgd", 20)
    proposes_members, size_name, recipe, needs_gradients = False, "radius", "pixels", True

    def __init__(self, norm: Norm, eps: float) -> None:
        vars(self).update(norm=norm, eps=eps)

    @classmethod
    def names(cls) -> tuple[Norm, ...]:
        return "linf", "l2"

    @classmethod
    def read(cls, given: Mapping[str, str]) -> Self:
        (norm, text), *others = ((name, given[name]) for name in cls.names() if name in given)
        if others:
            raise ValueError(
                "--threat cannot combine linf and l2. Give each a --threat of its own."
            )
        if not 0 < (eps := number_in(text)) < (1 if norm == "linf" else math.inf):
            below = " and below 1" if norm == "linf" else ""
            raise ValueError(
                f"--threat {norm} takes a radius above 0{below} on pixels in 0..1, such as 0.3 or "
                f"8/255, not '{text:.40}'."
            )
        return cls(norm, eps)

    def written(self) -> dict[str, Any]:
        return {self.norm: self.eps}

    def spelled(self) -> str:
        is_in_levels = (
            len(str(self.eps)) > 8 and (levels := round(255 * self.eps)) / 255 == self.eps
        )
        return f"{self.norm}={levels}/255" if is_in_levels else super().spelled()

    @property
    def ball(self) -> Self:
        return self

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        return library.clip(images + np.float32(self.eps) * members, 0.0, 1.0)

    def project(self, proposals: Tensor, seeds: Tensor) -> Tensor:
        change = finite(proposals - seeds)
        if self.norm == "linf":
            change = ops.clip(change, -self.eps, self.eps)
        else:
            factors = ops.minimum(1.0, self.eps / ops.maximum(length(change), 1e-12))
            change = change * per_image(factors)
        return ops.clip(seeds + change, 0.0, 1.0)

    def direction(self, gradient: Tensor) -> Tensor:
        return ops.sign(finite(gradient)) if self.norm == "linf" else unit(finite(gradient))

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        if self.norm == "linf":
            return rng.random(shape, np.float32) * 2 - 1
        noise = rng.standard_normal(shape, np.float32)
        radii = rng.random(len(noise)) ** (1 / np.prod(shape[1:]))
        factors = [
            radius / np.linalg.norm(one) for radius, one in zip(radii.tolist(), noise, strict=True)
        ]
        return noise * np.array(factors, np.float32).reshape(-1, 1, 1, 1)

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return image_shape

    def proposal(self, members: Array, seeds: Array) -> Array:
        return self.apply(members, seeds)

    def members_of(self, proposals: Array, seeds: Array) -> Array:
        return np.asarray((proposals - seeds) / np.float32(self.eps))

    def distance(self, tests: Array, seeds: Array) -> Array:
        return distance(tests, seeds, self.norm)

    def excludes(self, tests: Array, seeds: Array) -> Array:
        """Mark the tests that lie outside the ball by more than float32 can blur."""
        return np.asarray(self.distance(tests, seeds) > self.eps * (1 + 1e-5) + 1e-6)

    def diameter(self, shape: tuple[int, ...]) -> float:
        """Return the distance from a black image of this shape to a white one."""
        return 1.0 if self.norm == "linf" else math.sqrt(math.prod(shape))

    def check_fits(self, shape: tuple[int, ...]) -> None:
        if self.norm == "l2" and self.eps > (diameter := self.diameter(shape)):
            raise RobotError(
                f"The radius {self.eps:g} exceeds {diameter:.4g}, the L2 distance from black to "
                f"white for images of {'x'.join(map(str, shape))}. Radii are for pixels in 0..1."
            )

    def result_keys(self) -> dict[str, Any]:
        return {"norm": self.norm, "eps": self.eps}

    def defaults(self, command: str) -> dict[str, Any]:
        return {"extends": command}

    @property
    def norm_name(self) -> str:
        return "L-infinity" if self.norm == "linf" else "L2"

    def describe(self) -> str:
        return f"{self.norm_name} radius {self.eps:.4g} ({self.eps * 255:.4g}/255)"


def distance(candidates: Array, seeds: Array, norm: Norm | Literal["l0"]) -> Array:
    """Return how far each candidate lies from its seed. L0 counts pixels changed in any channel."""

    def of_some(some: Array, theirs: Array) -> Any:
        change = np.abs(some - theirs)
        if norm == "l0":
            return np.sum(np.any(change > 1e-5, axis=3), axis=(1, 2), dtype=np.float32)
        if norm == "linf":
            return np.max(change, axis=PIXEL_AXES)
        return np.sqrt(np.sum(np.square(change), axis=PIXEL_AXES))

    return spill.mapped(of_some, *np.broadcast_arrays(candidates, seeds))


def magnitude(images: Array, norm: Norm | Literal["l0"]) -> Array:
    """Return how far each image lies from black."""
    return distance(images, np.zeros((), images.dtype), norm)


def predictions(logits: Array) -> Array:
    """Return the predicted class, or -1 for a NaN output, which is never a correct answer."""
    return np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))
