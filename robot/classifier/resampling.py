"""A resizing as two matrices, since it is linear along each axis."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine import ops


class Resampling(NamedTuple):
    rows: Array
    """Shape (old height, new height)."""
    columns: Array

    @classmethod
    def of(cls, resize: Callable[[Tensor], Tensor], own: tuple[int, ...]) -> Self:
        """For images of the height and width `own`. One lit row or column gives its weights."""
        rows, columns = (
            np.asarray(resize(ops.convert_to_tensor(lit[..., None] * np.ones((*own, 1), "f"))))
            for lit in (np.eye(own[0], dtype="f")[:, :, None], np.eye(own[1], dtype="f")[:, None])
        )
        _, height, width, _ = rows.shape
        return cls(rows[:, :, width // 2, 0], columns[:, height // 2, :, 0])

    def apply(self, images: Tensor) -> Tensor:
        planes = ops.matmul(ops.transpose(images, (0, 3, 1, 2)), self.columns)
        return ops.transpose(ops.matmul(ops.swapaxes(planes, 2, 3), self.rows), (0, 3, 2, 1))
