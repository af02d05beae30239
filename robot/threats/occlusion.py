"""A square of one plain colour, anywhere on the image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Tensor
from robot.threats.patch import Cover
from robot.threats.threat import grids

_GREY = np.array([[4], [2], [1]], np.float32) / 7
"""These weights turn the eight corners of the colour cube into eight evenly spaced greys."""


@dataclass(frozen=True)
class Occlusion(Cover):
    occlusion: float

    axes = ("row", "column", "red", "green", "blue")
    effects = (1.0, 1.0, 0.02, 0.02, 0.02)
    """A grid tries the most extreme colours, and spends its other points on places."""
    searches = grids(200, 800, 6000)

    def check_fits(self, shape: tuple[int, ...]) -> None:
        super().check_fits(shape)
        if shape[2] not in (1, 3):
            raise RobotError(f"--threat occlusion takes grey or RGB, not {shape[2]} channels.")

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        colour = members[:, 2:] if images.shape[3] == 3 else library.matmul(members[:, 2:], _GREY)
        return self.covered(library, members, colour[:, None, None], images)

    def describe(self) -> str:
        return f"a square of one colour on {self.extent}"
