"""From raw pixels, float32 in [0, 1] and channels last, to what a model takes."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np

from robot.base.records import Tensor
from robot.engine import ops
from robot.engine.keras_internals import is_from_applications

Layout: TypeAlias = Literal["channels last", "channels first", "no channel axis", "flat"]


@dataclass(frozen=True)
class InputConvention:
    """Applied in this order: channel order, range, mean and deviation, `preprocess`, layout."""

    layout: Layout = "channels last"
    low: float = 0.0
    high: float = 1.0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    preprocess: Callable[[Any], Any] | None = None

    def apply(self, images: Tensor) -> Tensor:
        if self.bgr:
            images = ops.flip(images, axis=3)
        if (self.low, self.high) != (0, 1):
            images = images * (self.high - self.low) + self.low
        if self.mean:
            images = images - np.array(self.mean, np.float32)
        if self.std:
            images = images / np.array(self.std, np.float32)
        if self.preprocess:
            images = self.preprocess(images)
        if len(images.shape) != 4:  # `preprocess` has already laid the images out.
            return images
        if self.layout == "channels first":
            return ops.transpose(images, (0, 3, 1, 2))
        if self.layout == "no channel axis":
            return ops.squeeze(images, axis=3)
        if self.layout == "flat":
            return ops.reshape(images, (-1, int(np.prod(images.shape[1:]))))
        return images

    def as_stored(self) -> dict[str, Any] | None:
        """For JSON, which can hold no `preprocess` but one of `keras.applications`."""
        if not self.preprocess:
            return asdict(self)
        if not is_from_applications(self.preprocess) or self.mean or self.std or self.bgr:
            return None
        # Each of those is a shift and a scale for each channel, after a possible reversal.
        probes = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], np.float32)[:, None, None]
        black, white, red = np.asarray(self.preprocess(probes), np.float64).reshape(3, 3)
        std = 255 / (white - black)
        mean, is_reversed = -black * std + 0.0, bool(red[0] == black[0])
        means, stds = (tuple(values.round(4).tolist()) for values in (mean, std))
        return asdict(replace(self, mean=means, std=stds, bgr=is_reversed, preprocess=None))

    @classmethod
    def from_stored(cls, note: Mapping[str, Any]) -> Self:
        low, high, bgr = float(note["low"]), float(note["high"]), bool(note["bgr"])
        mean, std = (tuple(map(float, note[key])) for key in ("mean", "std"))
        return cls(low=low, high=high, mean=mean, std=std, bgr=bgr)

    def describe(self) -> str:
        parts = [f"{self.low:g}..{self.high:g}"]
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values:
                parts.append(f"{name} {','.join(f'{value:g}' for value in values)}")
        if self.bgr:
            parts.append("BGR")
        if self.preprocess:
            parts.append(f"then {getattr(self.preprocess, '__name__', 'preprocess')}")
        return ", ".join(parts)

    def as_settings(self) -> dict[str, Any]:
        stated = {"input_range": (self.low, self.high), "mean": self.mean, "std": self.std}
        return stated | ({"channel_order": "bgr"} if self.bgr else {})

    def as_flags(self) -> str:
        """What states this convention on the command line."""
        flags = [f"--input-range {self.low:g} {self.high:g}"]
        for name, values in (("mean", self.mean), ("std", self.std)):
            if values:
                flags.append(f"--{name} {','.join(f'{value:g}' for value in values)}")
        return " ".join(flags + ["--channel-order bgr"] * self.bgr)
