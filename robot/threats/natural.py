"""Changes that cameras and scenes make: rotation, shift, scale, blur, contrast and brightness.

A member holds one number in -1..1 for each axis of the range (0..1 for blur), and 0 is no change.
No member can be recovered from a changed image, so attacks propose the members themselves.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.threats.balls import finite


class Kind(NamedTuple):
    axes: int
    limit: float
    """The largest size that means anything."""
    meaning: str
    wording: str
    noticeable: float
    """About the size that changes an image as much as a move by a tenth of its side."""


KINDS = {
    "rotate": Kind(1, 180, "degrees", "rotation by up to {:.4g} degrees", 12),
    "shift": Kind(2, 0.5, "a share of the side", "shifts of up to {:.3g} of the side", 0.1),
    "scale": Kind(1, 0.9, "a share of the size", "scaling by 1 ± {:.3g}", 0.2),
    "blur": Kind(1, 32, "a deviation in pixels", "blur of up to {:.3g} pixels", 1.5),
    "contrast": Kind(1, 1, "a share of the contrast", "contrast times 1 ± {:.3g}", 0.5),
    "brightness": Kind(1, 1, "a share of the pixel range", "brightness ± {:.3g}", 0.3),
}
"""In the order in which they are applied."""
FILLS = ("black", "edge")
_SHARP = 0.05
"""A Gaussian this narrow leaves every pixel as it is."""


class NaturalChanges(NamedTuple):
    """Every combination of the `kinds`, each up to its size times `eps`."""

    kinds: tuple[str, ...]
    sizes: tuple[float, ...]
    fill: str = "black"
    """What moves in from beyond the border: black, or the nearest pixel of the `edge`."""
    eps: float = 1.0
    """The share of the range that applies."""

    @property
    def axes(self) -> list[str]:
        """The kind of each number of a member."""
        return [kind for kind in self.kinds for _ in range(KINDS[kind].axes)]

    @property
    def lows(self) -> Array:
        return np.array([0 if kind == "blur" else -1 for kind in self.axes], np.float32)

    def as_mapping(self) -> dict[str, float | str]:
        fill = {} if self.fill == FILLS[0] else {"fill": self.fill}
        return {**dict(zip(self.kinds, self.sizes, strict=True)), **fill}

    def with_size(self, eps: float) -> "NaturalChanges":
        return self._replace(eps=eps)

    def scaled(self, factor: float) -> "NaturalChanges":
        return self.with_size(self.eps * factor)

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.axes),)

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        return rng.uniform(self.lows, 1, (shape[0], len(self.axes))).astype(np.float32)

    def proposal(self, members: Array, seeds: Array) -> Array:
        return members

    def members_of(self, proposals: Array, seeds: Array) -> Array:
        return np.asarray(np.clip(np.nan_to_num(proposals), self.lows, 1), np.float32)

    def apply(self, members: Array, seeds: Array) -> Array:
        return np.asarray(self.changed(np, members, np.asarray(seeds)), np.float32)

    def within_range(self, members: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(finite(members), self.lows), 1.0)

    def project(self, proposals: Tensor, seeds: Tensor) -> Tensor:
        return self.changed(ops, self.within_range(proposals), seeds)

    def direction(self, gradient: Tensor) -> Tensor:
        return ops.sign(finite(gradient))

    def excludes(self, tests: Array, seeds: Array) -> Array:
        """None, since only `project` ever makes a test of this threat."""
        return np.zeros(len(tests), bool)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        blur = dict(zip(self.kinds, self.sizes, strict=True)).get("blur", 0)
        if 4 * blur > min(shape[:2]):
            raise RobotError(
                f"--threat blur={blur:g} is a deviation in pixels, and would wipe out images of "
                f"{shape[0]}x{shape[1]}. The most is a quarter of the side."
            )

    def describe(self) -> str:
        pairs = zip(self.kinds, self.sizes, strict=True)
        *first, last = (KINDS[kind].wording.format(size * self.eps) for kind, size in pairs)
        filled = ", filled from the edge" * (self.fill == "edge")
        return f"{', '.join(first)} and {last}{filled}" if first else last + filled

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        """With `numpy` or `keras.ops`, for members of shape (n, axes)."""
        sizes = dict(zip(self.kinds, self.sizes, strict=True))
        amounts: dict[str, list[Tensor]] = {}
        for at, kind in enumerate(self.axes):
            amount = members[:, at] * (sizes[kind] * self.eps)
            amounts.setdefault(kind, []).append(library.reshape(amount, (-1, 1, 1)))
        if amounts.keys() & {"rotate", "shift", "scale"}:
            images = _warped(library, images, amounts, self.fill)
        for deviation in amounts.get("blur", ()):
            images = _blurred(library, images, deviation)
        for gain in amounts.get("contrast", ()):
            mean = library.mean(images, axis=(1, 2), keepdims=True)
            images = images + gain[..., None] * (images - mean)
        for offset in amounts.get("brightness", ()):
            images = images + offset[..., None]
        return library.clip(images, 0.0, 1.0)


def _warped(library: Any, images: Tensor, amounts: dict[str, list[Tensor]], fill: str) -> Tensor:
    """Rotated and scaled about the centre, then shifted, in one bilinear sampling."""
    height, width = images.shape[1:3]
    still = 0 * next(iter(amounts.values()))[0]
    down, right = amounts.get("shift", (still, still))
    angle = amounts.get("rotate", [still])[0] * (math.pi / 180)
    zoom = library.maximum(1 + amounts.get("scale", [still])[0], 0.05)
    cos, sin = library.cos(angle) / zoom, library.sin(angle) / zoom
    y = np.arange(height, dtype=np.float32)[:, None] - (height - 1) / 2
    x = np.arange(width, dtype=np.float32) - (width - 1) / 2
    y, x = -down * height + y, -right * width + x
    rows, columns = cos * y + sin * x + (height - 1) / 2, cos * x - sin * y + (width - 1) / 2
    return _sampled(library, images, rows, columns, fill)


def _sampled(library: Any, images: Tensor, rows: Tensor, columns: Tensor, fill: str) -> Tensor:
    """The images at fractional places, which have the shape (n, H, W)."""
    height, width, channels = images.shape[1:]
    beyond = 1.0 if fill == "black" else 0.0
    rows = library.clip(rows, -beyond, height - 1 + beyond) + 1
    columns = library.clip(columns, -beyond, width - 1 + beyond) + 1
    padded = library.pad(images, ((0, 0), (1, 2), (1, 2), (0, 0)))
    pixels, stride = library.reshape(padded, (-1, channels)), width + 3
    top, left = library.floor(rows), library.floor(columns)
    number = library.cumsum(library.ones_like(images[:, :1, :1, 0], "int32"), axis=0) - 1
    first = number * ((height + 3) * stride) + library.array(top * stride + left, "int32")
    lower, further = (rows - top)[..., None], (columns - left)[..., None]

    def along_row(start: Tensor) -> Tensor:
        here, beside = (library.take(pixels, start + step, axis=0) for step in (0, 1))
        return here + further * (beside - here)

    above = along_row(first)
    return above + lower * (along_row(first + stride) - above)


def _blurred(library: Any, images: Tensor, deviation: Tensor) -> Tensor:
    """A Gaussian for each image, which is mirrored at its border."""
    spread = 2 * library.square(library.maximum(deviation, _SHARP))

    def weights(side: int) -> Tensor:
        to, of = np.indices((side, side), np.float32)
        gaps = to - of, to + of + 1, 2 * side - 1 - to - of
        bell = sum(library.exp(-1 / spread * np.square(gap)) for gap in gaps)
        return bell / library.sum(bell, axis=2, keepdims=True)

    height, width = images.shape[1:3]
    planes = library.transpose(images, (0, 3, 1, 2))
    planes = library.matmul(weights(height)[:, None], planes)
    planes = library.matmul(planes, library.swapaxes(weights(width), 1, 2)[:, None])
    return library.transpose(planes, (0, 2, 3, 1))
