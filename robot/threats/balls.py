"""The L-infinity and L2 balls, and the arithmetic on images that goes with them."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops, spill
from robot.threats.protocol import ThreatModel

Norm: TypeAlias = Literal["linf", "l2"]

PIXEL_AXES = (1, 2, 3)


def per_image(values: Tensor) -> Tensor:
    """Shape one value per image so that it broadcasts over pixels."""
    return ops.reshape(values, (-1, 1, 1, 1))


def finite(values: Tensor) -> Tensor:
    """Zero each NaN and infinity, so that one of them cannot spoil a whole image."""
    return engine.current().masked(ops.abs(values) < math.inf, values)


def length(vectors: Tensor) -> Tensor:
    """Each image's L2 norm, with a zero gradient at zero."""
    squares = ops.sum(ops.square(vectors), axis=PIXEL_AXES)
    positive = squares > 0
    return ops.where(positive, ops.sqrt(ops.where(positive, squares, 1.0)), 0.0)


def unit(vectors: Tensor) -> Tensor:
    """Each image scaled to L2 norm 1. Zero stays zero."""
    # Dividing by the peak first keeps the squares of a tiny gradient from underflowing.
    peak = ops.max(ops.abs(vectors), axis=PIXEL_AXES, keepdims=True)
    scaled = vectors / ops.maximum(peak, 1e-37)
    return scaled / per_image(ops.maximum(length(scaled), 1e-12))


class Threat(NamedTuple):
    """The ball of radius `eps` around an image, cut by the pixel range [0, 1].

    As a tuple it passes into compiled kernels, where `eps` is a tensor: the radius can change
    without a new trace.
    """

    norm: Norm
    eps: float

    def project(self, candidates: Tensor, seeds: Tensor) -> Tensor:
        """Bring candidates into the ball around their seeds and into the pixel range."""
        change = finite(candidates - seeds)
        if self.norm == "linf":
            change = ops.clip(change, -self.eps, self.eps)
        else:
            change = change * per_image(
                ops.minimum(1.0, self.eps / ops.maximum(length(change), 1e-12))
            )
        return ops.clip(seeds + change, 0.0, 1.0)

    def direction(self, gradient: Tensor) -> Tensor:
        """The step of norm 1 that climbs fastest."""
        return ops.sign(finite(gradient)) if self.norm == "linf" else unit(finite(gradient))

    def unit_ball(self, shape: tuple[int, ...], rng: Rng) -> Array:
        """Uniform draws from the ball of radius 1, one for each row of `shape`."""
        if self.norm == "linf":
            return rng.random(shape, np.float32) * 2 - 1
        noise = rng.standard_normal(shape, np.float32)
        radii = rng.random(len(noise)) ** (1 / np.prod(shape[1:]))
        factors = [
            radius / np.linalg.norm(one) for radius, one in zip(radii.tolist(), noise, strict=True)
        ]
        return noise * np.array(factors, np.float32).reshape(-1, 1, 1, 1)

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        return self.unit_ball(shape, rng)

    def apply(self, members: Array, seeds: Array) -> Array:
        """clip(seed + eps * member), where a member is a point of the ball of radius 1."""
        return np.asarray(np.clip(seeds + np.float32(self.eps) * members, 0.0, 1.0))

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return image_shape

    def proposal(self, members: Array, seeds: Array) -> Array:
        return self.apply(members, seeds)

    def members_of(self, tests: Array, seeds: Array) -> Array:
        return np.asarray((tests - seeds) / np.float32(self.eps))

    def random_start(self, seeds: Array, rng: Rng) -> Array:
        """A uniform draw from each seed's ball, clipped to the pixel range."""
        return random_start(self, seeds, rng)

    def distance(self, candidates: Array, seeds: Array) -> Array:
        return distance(candidates, seeds, self.norm)

    def excludes(self, candidates: Array, seeds: Array) -> Array:
        """Which candidates lie outside the ball, by more than float32 can blur."""
        return np.asarray(self.distance(candidates, seeds) > self.eps * (1 + 1e-5) + 1e-6)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        """Refuse a radius that is longer than the way from a black image to a white one."""
        if self.norm == "l2" and self.eps > (diameter := math.sqrt(math.prod(shape))):
            raise RobotError(
                f"--eps {self.eps:g} exceeds {diameter:.4g}, the L2 distance from black to white "
                f"for images of {'x'.join(map(str, shape))}. Radii are measured on pixels in 0..1."
            )

    def with_size(self, eps: float) -> "Threat":
        return self._replace(eps=eps)

    def scaled(self, factor: float) -> "Threat":
        return self.with_size(self.eps * factor)

    def describe(self) -> str:
        name = "L-infinity" if self.norm == "linf" else "L2"
        return f"{name} radius {self.eps:.4g} ({self.eps * 255:.4g}/255)"


def random_start(threat: ThreatModel, seeds: Array, rng: Rng) -> Array:
    """Each seed under a random member of the threat, drawn from a stream of that seed's own."""
    shape = (1, *seeds.shape[1:])
    return threat.apply(draw_per_image(seeds, rng, lambda own: threat.draw(shape, own)[0]), seeds)


def distance(candidates: Array, seeds: Array, norm: Norm | Literal["l0"]) -> Array:
    """How far each candidate lies from its seed. L0 counts pixels changed in any channel."""
    if np.shape(candidates) != np.shape(seeds):
        candidates, seeds = np.broadcast_arrays(candidates, seeds)
    return spill.mapped(lambda some, theirs: _distance(some, theirs, norm), candidates, seeds)


def magnitude(images: Array, norm: Norm | Literal["l0"]) -> Array:
    """How far each image lies from black."""
    return spill.mapped(lambda some: _distance(some, 0.0, norm), images)


def _distance(candidates: Array, seeds: Array | float, norm: str) -> Any:
    change = np.abs(candidates - seeds)
    if norm == "l0":
        changed = np.array(np.any(change > 1e-5, axis=3), "float32")
        return np.sum(changed, axis=(1, 2))
    if norm == "linf":
        return np.max(change, axis=PIXEL_AXES)
    return np.sqrt(np.sum(np.square(change), axis=PIXEL_AXES))


def predictions(logits: Array) -> Array:
    """The predicted class, or -1 where the output is NaN: that is never a correct answer."""
    return np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))
