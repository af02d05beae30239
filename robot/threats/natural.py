"""Changes that cameras and scenes make, in any combination. Each kind is one line of `KINDS`.

A member holds one number in -1..1 for each axis (0..1 for blur and JPEG), and 0 is no change.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Tensor
from robot.threats.colour import hue_shifted, saturated
from robot.threats.jpeg import UNCOMPRESSED, compressed
from robot.threats.threat import Threat, number_in


class Kind(NamedTuple):
    limit: float
    meaning: str
    wording: str
    noticeable: float
    """This reach changes an image about as much as a move by a tenth of its side."""
    change: Callable[[Any, Tensor, Tensor], Tensor] | None = None
    """It takes the library, the images and amounts (n, 1, 1). The moves share one, `_warped`."""
    axes: int = 1
    low: int = -1
    neutral: int = 0
    """The size at which nothing changes. A size's reach is its distance from this."""
    channels: tuple[int, ...] = ()
    """The numbers of channels that it is defined for, if not for all."""


_MOVES = {"rotate", "shift", "scale"}
_SHARP = 0.05
"""A Gaussian this narrow leaves every pixel as it is."""


def _blurred(library: Any, images: Tensor, deviation: Tensor) -> Tensor:
    """Blur each image by a Gaussian of its own, mirrored at the border."""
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


def _contrasted(library: Any, images: Tensor, gain: Tensor) -> Tensor:
    return images + gain[..., None] * (images - library.mean(images, axis=(1, 2), keepdims=True))


def _lit(library: Any, images: Tensor, offset: Tensor) -> Tensor:
    return images + offset[..., None]


KINDS = {
    "rotate": Kind(180, "degrees", "rotation by up to {:.4g} degrees", 12),
    "shift": Kind(0.5, "a share of the side", "shifts of up to {:.3g} of the side", 0.1, axes=2),
    "scale": Kind(0.9, "a share of the size", "scaling by 1 ± {:.3g}", 0.2),
    "blur": Kind(32, "a deviation in pixels", "blur of up to {:.3g} pixels", 1.5, _blurred, low=0),
    "hue": Kind(
        0.5, "a share of the colour circle", "hue ± {:.3g} of the colour circle", 0.1,
        hue_shifted, channels=(3,),
    ),
    "saturation": Kind(
        1, "a share of the saturation", "saturation times 1 ± {:.3g}", 0.7, saturated, channels=(3,)
    ),
    "contrast": Kind(1, "a share of the contrast", "contrast times 1 ± {:.3g}", 0.5, _contrasted),
    "brightness": Kind(1, "a share of the pixel range", "brightness ± {:.3g}", 0.3, _lit),
    "jpeg": Kind(
        100, "the lowest quality, a whole number", "JPEG at any quality down to {:.0f}", 50,
        compressed, low=0, neutral=UNCOMPRESSED, channels=(1, 3),
    ),
}  # fmt: skip
"""The kinds are listed in the order in which they apply, which is that of a member's axes."""


@dataclass(frozen=True)
class NaturalChanges(Threat):
    """Every combination of some kinds of change, each up to its size times `eps`."""

    sizes: tuple[tuple[str, float], ...]
    fill: str = "black"
    """What moves in from beyond the border: black, or the nearest pixel of the `edge`."""

    @classmethod
    def names(cls) -> list[str]:
        return [*KINDS, "fill"]

    @classmethod
    def read(cls, given: Mapping[str, str]) -> Self:
        if (fill := given.get("fill", "black")) not in ("black", "edge"):
            raise ValueError(f"--threat takes fill=black or fill=edge, not fill={fill:.40}.")
        sizes = {k: size for k in KINDS if k in given and (size := _size(k, given[k]))}
        if not sizes:
            raise ValueError("--threat allows no change. Give one a size, such as rotate=30.")
        if fill == "edge" and not sizes.keys() & _MOVES:
            raise ValueError("--threat fill=edge has no effect without rotate, shift or scale.")
        return cls(tuple(sizes.items()), fill)

    def written(self) -> dict[str, Any]:
        return {**dict(self.sizes), **({"fill": "edge"} if self.fill == "edge" else {})}

    @property
    def axes(self) -> list[str]:
        return [kind for kind, _ in self.sizes for _ in range(KINDS[kind].axes)]

    @property
    def lows(self) -> Array:
        return np.array([KINDS[kind].low for kind in self.axes], np.float32)

    @property
    def effects(self) -> list[float]:
        return [self._reach(kind) / KINDS[kind].noticeable for kind in self.axes]

    def _reach(self, kind: str) -> float:
        return abs(dict(self.sizes)[kind] - KINDS[kind].neutral)

    def fitted_to(self, images: Array) -> Threat:
        """Images whose three channels are equal count as grey."""
        is_grey = images.shape[3] == 3 and not np.ptp(images, axis=3).any()
        channels = 1 if is_grey else images.shape[3]
        for name, _ in self.sizes:
            if channels not in (KINDS[name].channels or (channels,)):
                needed = "grey or RGB" if 1 in KINDS[name].channels else "RGB"
                found = "are grey" if channels == 1 else f"have {channels} channels"
                raise RobotError(f"--threat {name} needs {needed} images, and these {found}.")
        return super().fitted_to(images)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        if 4 * (blur := dict(self.sizes).get("blur", 0)) > min(shape[:2]):
            raise RobotError(
                f"--threat blur={blur:g} is a deviation in pixels, and would wipe out images of "
                f"{shape[0]}x{shape[1]}. The most is a quarter of the side."
            )

    def describe(self) -> str:
        *first, last = (
            KINDS[kind].wording.format(KINDS[kind].neutral * (1 - self.eps) + size * self.eps)
            for kind, size in self.sizes
        )
        filled = ", filled from the edge" if self.fill == "edge" else ""
        return f"{', '.join(first)} and {last}{filled}" if first else last + filled

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        amounts: dict[str, list[Tensor]] = {}
        for at, kind in enumerate(self.axes):
            amount = members[:, at] * (self._reach(kind) * self.eps)
            amounts.setdefault(kind, []).append(library.reshape(amount, (-1, 1, 1)))
        if amounts.keys() & _MOVES:
            images = _warped(library, images, amounts, self.fill)
        for kind, (amount, *_) in amounts.items():
            if change := KINDS[kind].change:
                images = change(library, images, amount)
        return library.clip(images, 0.0, 1.0)


def _size(name: str, text: str) -> float:
    kind, size, least = KINDS[name], number_in(text), int(bool(KINDS[name].neutral))
    is_misspelt = "share" not in kind.meaning and ("%" in text or "/" in text)
    if is_misspelt or not least <= size <= kind.limit or (kind.neutral and size % 1):
        raise ValueError(
            f"--threat {name} takes {kind.meaning}, from {least} to {kind.limit:g}, "
            f"not '{text:.40}'."
        )
    return round(size, 12)


def _warped(library: Any, images: Tensor, amounts: dict[str, list[Tensor]], fill: str) -> Tensor:
    """Rotate and scale about the centre, and then shift, in one bilinear sampling."""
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
    """Read the images at fractional places, which have the shape (n, H, W)."""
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
