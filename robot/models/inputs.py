"""What a model takes: its shape of image, and the way there from pixels in [0, 1]."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Tensor
from robot.data.dataset import Resizing
from robot.engine import ops
from robot.engine.keras_internals import all_layers, is_from_applications
from robot.models import hub

Layout: TypeAlias = (
    Literal["channels last", "channels first", "no channel axis", "flat"] | tuple[int, ...]
)
"""A tuple is the shape of a flat image that has further axes of one, such as (784, 1)."""

USUAL_RANGES = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))
_CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class InputConvention:
    """How pixels in [0, 1] become a model's input.

    The steps run in this order: channel order, range, mean, deviation, `preprocess`, layout.
    """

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
        return images if isinstance(self.layout, str) else ops.reshape(images, (-1, *self.layout))

    def fed(self, images: Array) -> Array:
        """Apply it outside a kernel, to a copy, since `preprocess` may work in place."""
        return np.asarray(self.apply(images.copy()), np.float32)

    def extremes(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """Return the least and the greatest value that the model gets for images of this shape."""
        ramp = np.linspace(0, 1, shape[0] * shape[1], dtype=np.float32).repeat(shape[2])
        fed = self.fed(ramp.reshape(1, *shape))
        return float(fed.min()), float(fed.max())

    def as_stored(self) -> dict[str, Any] | None:
        """Return it for JSON, or `None` if its `preprocess` is not from `keras.applications`."""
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

    def _standardising(self, prefix: str) -> list[str]:
        return [
            f"{prefix}{name} {','.join(f'{value:g}' for value in values)}"
            for name, values in (("mean", self.mean), ("std", self.std))
            if values
        ]

    def describe(self) -> str:
        parts = [f"{self.low:g}..{self.high:g}", *self._standardising("")]
        if self.bgr:
            parts.append("BGR")
        if self.preprocess:
            parts.append(f"then {getattr(self.preprocess, '__name__', 'preprocess')}")
        return ", ".join(parts)

    def as_settings(self) -> dict[str, Any]:
        stated = {"input_range": (self.low, self.high), "mean": self.mean, "std": self.std}
        return stated | ({"channel_order": "bgr"} if self.bgr else {})

    def as_flags(self) -> str:
        flags = " ".join([f"--input-range {self.low:g} {self.high:g}", *self._standardising("--")])
        return f"{flags} --channel-order bgr" if self.bgr else flags


class InputShape(NamedTuple):
    """The images that a model takes. A field is `None` where the data may choose."""

    layout: Layout = "channels last"
    size: tuple[int, int] | None = None
    channels: int | None = None
    flat: int | None = None
    outputs: int | None = None
    """The classes that it tells apart."""
    resizing: Resizing | None = None
    """The resizing of its preprocessor, which takes any size."""


def input_shape(model: Any) -> InputShape:
    shape, resizing = _image_shape(model), hub.resizing_of(model)
    sizes = [size for output in getattr(model, "outputs", None) or () for size in output.shape[1:]]
    outputs = int(max(2, *sizes)) if sizes and all(sizes) else None
    return shape._replace(size=None if resizing else shape.size, outputs=outputs, resizing=resizing)


def _image_shape(model: Any) -> InputShape:
    shape = _declared_shape(model)
    if shape is None:
        return InputShape()
    sides = shape[1:]
    if len(sides) == 1:
        return InputShape("flat", flat=sides[0])
    if all(sides) and math.prod(sides) == max(sides):
        return InputShape(sides, flat=max(sides))
    if len(sides) == 2:
        return InputShape("no channel axis", _size(*sides), 1)
    if len(sides) != 3:
        raise RobotError(f"The model takes inputs of shape {shape}, which are not 2D images.")
    formats = [layer.data_format for layer in all_layers(model) if hasattr(layer, "data_format")]
    if sides[2] not in _CHANNEL_COUNTS and (
        sides[0] in _CHANNEL_COUNTS or formats[:1] == ["channels_first"]
    ):
        return InputShape("channels first", _size(*sides[1:]), sides[0])
    return InputShape("channels last", _size(*sides[:2]), sides[2])


def _size(height: int | None, width: int | None) -> tuple[int, int] | None:
    return (height, width) if height and width else None


def _declared_shape(model: Any) -> tuple[Any, ...] | None:
    inputs, outputs = getattr(model, "inputs", None), getattr(model, "outputs", None)
    for kind, tensors in (("inputs", inputs), ("outputs", outputs)):
        if tensors and len(tensors) > 1:
            raise RobotError(
                f"The model has several {kind} ({len(tensors)}); robot needs one image in and one "
                "set of class scores out. Wrap it in a keras.Model that has just those."
            )
    if inputs:
        if "float" not in str(inputs[0].dtype):
            raise RobotError(
                f"The model takes {inputs[0].dtype} inputs, which have no gradient. Rebuild it "
                "with keras.Input(..., dtype='float32'); its weights stay valid."
            )
        return tuple(inputs[0].shape)
    # A subclassed model declares nothing, but remembers the shape that built it.
    shape: Any = (model.get_build_config() or {}).get("input_shape")
    is_one_shape = isinstance(shape, tuple | list) and all(isinstance(s, int | None) for s in shape)
    return tuple(shape) if is_one_shape else None
