"""A resizing as two matrices, since it is linear along each axis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine.keras_internals import tensorflow_image_operations
from robot.engine.startup import keras, ops, start

_LINES_AT_ONCE = 32


class Resampling(NamedTuple):
    rows: Array
    """Its shape is (old height, new height)."""
    columns: Array

    @classmethod
    def of(cls, resize: Callable[[Tensor], Tensor], own: tuple[int, ...]) -> Self:
        """Measure a resizing of images of the size `own`, by one lit row or column at a time."""

        def weights(axis: int) -> Iterator[Array]:
            across, lines = 2 - axis, np.eye(own[axis], dtype="f")
            for first in range(0, len(lines), _LINES_AT_ONCE):
                lit = np.expand_dims(lines[first : first + _LINES_AT_ONCE], (across, 3))
                resized = np.asarray(resize(ops.convert_to_tensor(lit * np.ones((*own, 1), "f"))))
                yield resized[..., 0].take(resized.shape[across] // 2, across)

        rows, columns = (np.concatenate(list(weights(axis))) for axis in (0, 1))
        # Padding may dim the middle of a white image, and both matrices hold that factor.
        return cls(rows / (rows[:, rows.shape[1] // 2].sum() or 1), columns)

    def apply(self, images: Tensor) -> Tensor:
        planes = ops.matmul(ops.transpose(images, (0, 3, 1, 2)), self.columns)
        return ops.transpose(ops.matmul(ops.swapaxes(planes, 2, 3), self.rows), (0, 3, 2, 1))


@contextmanager
def resizing_by_products(every_kind: bool = False) -> Iterator[None]:
    """While TensorFlow traces a graph, Keras resizes images of a known size by a `Resampling`.

    Bicubic, Lanczos and antialiased resizing have no kernel for a GPU, for TFLite or for ONNX.
    Plain bilinear and nearest resizing do, and are replaced only under `every_kind`, which is for
    XLA. It compiles the gradient of no kind but the plain bilinear one.
    """
    operations = tensorflow_image_operations()
    usual = operations.resize

    def resize(
        images: Tensor, size: Any, interpolation: str = "bilinear", **options: Any
    ) -> Tensor:
        is_plain = interpolation in ("bilinear", "nearest") and not options.get("antialias")
        layout = options.get("data_format") or keras.config.image_data_format()
        own = tuple(images.shape[2:] if layout == "channels_first" else images.shape[1:3])
        is_fixed = len(images.shape) == 4 and None not in own and not any(map(ops.is_tensor, size))
        if (is_plain and not every_kind) or not is_fixed or options.get("fill_value"):
            return usual(images, size, interpolation, **options)
        options["data_format"] = "channels_last"
        with start().init_scope():
            found = Resampling.of(lambda lit: usual(lit, size, interpolation, **options), own)
        images = ops.cast(images, "float32")
        if layout == "channels_first":
            return ops.moveaxis(found.apply(ops.moveaxis(images, 1, 3)), 3, 1)
        return found.apply(images)

    operations.resize = resize
    try:
        yield
    finally:
        operations.resize = usual
