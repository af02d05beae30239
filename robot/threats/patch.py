"""A square that may lie anywhere on the image and show anything, as a printed sticker can.

A member holds the square's row and column, and then its pixels. All of these lie in -1..1.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.threats.threat import Search, Threat, number_in


@dataclass(frozen=True)
class Cover(Threat):
    """The largest square of whole pixels within a share of the area. `eps` scales that share.

    The share is the one field of a subclass.
    """

    size_name = "square's area"

    @classmethod
    def read(cls, given: Mapping[str, str]) -> Self:
        ((name, text),) = given.items()
        if not 0 < (share := number_in(text)) < 1:
            raise ValueError(
                f"--threat {name} takes a share of the image's area, above 0 and below 1, such as "
                f"0.05 or 5%, not '{text:.40}'."
            )
        return cls(**{name: round(share, 12)})

    @property
    def share(self) -> float:
        return float(self.written()[self.name])

    @property
    def extent(self) -> str:
        return f"up to {100 * self.eps * self.share:.3g}% of the image"

    def side(self, shape: tuple[int, ...], library: Any = np) -> Any:
        """Return the side in pixels, on images of the shape (H, W, C)."""
        exact = library.sqrt(self.eps * (self.share * shape[0] * shape[1]))
        return library.minimum(library.floor(exact + 1e-3), float(min(shape[:2])))

    def check_fits(self, shape: tuple[int, ...]) -> None:
        (height, width, _), spelled = shape, f"--threat {self.name}={self.share:g}"
        if not self.side(shape):
            raise RobotError(f"{spelled} is less than one pixel of images of {height}x{width}.")
        if self.share * height * width >= (min(height, width) + 1) ** 2:
            raise RobotError(f"{spelled} is a square that images of {height}x{width} cannot hold.")

    def covered(self, library: Any, members: Tensor, tile: Tensor, images: Tensor) -> Tensor:
        """Fill each member's square with copies of its tile, which has the shape (n, S, S, C)."""
        (height, width, channels), size = images.shape[1:], tile.shape[1]
        side = self.side(images.shape[1:], library)

        def spread(axis: int, length: int) -> Tensor:
            """Return ones at (n, i, s), where line i of the image shows line s of the tile."""
            first = library.floor((members[:, axis, None, None] + 1) / 2 * (length - side) + 0.5)
            line = -first + np.arange(length, dtype=np.float32)[:, None]
            gap = line - size * library.floor((line + 0.5) / size) - np.arange(size, dtype="f")
            inside = library.clip(library.minimum(line + 1, side - line), 0.0, 1.0)
            return inside * library.maximum(1 - library.abs(gap), 0.0)

        down, across = spread(0, height), spread(1, width)
        # Each channel of each column has a place of its own, so that two products do all the work.
        wide = across[:, :, None, :, None] * np.eye(channels, dtype=np.float32)[:, None]
        wide = library.reshape(wide, (-1, width * channels, size * channels))
        lines = library.reshape((tile + 1) / 2, (-1, size, size * channels))
        shown = library.matmul(down, library.matmul(lines, library.swapaxes(wide, 1, 2)))
        mask = library.sum(down, axis=2)[:, :, None] * library.sum(across, axis=2)[:, None]
        shown = library.reshape(shown, (-1, height, width, channels))
        return images * (1 - mask[..., None]) + shown


@dataclass(frozen=True)
class Patch(Cover):
    patch: float

    searches = (
        Search("quick-patch", "the quick patch attack", "patch", 500),
        Search("full-patch", "the full patch attack", "patch", 11_000, {"searches": 6}),
        Search("long-patch", "the long patch attack", "patch", 30_000, {"searches": 10, "near": 1}),
    )
    usual_attack = Search("patch-pgd", "patch PGD", "patch-pgd", 45)
    recipe, needs_gradients = "patch", True

    @property
    def lows(self) -> Array:
        return np.array(-1, np.float32)

    def tile_side(self, shape: tuple[int, ...]) -> int:
        """A member holds the pixels of the full size, so it keeps its shape as `eps` changes."""
        return int(self.with_size(1.0).side(shape))

    def member_shape(self, image_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (2 + self.tile_side(image_shape) ** 2 * image_shape[2],)

    def draw(self, shape: tuple[int, ...], rng: Rng) -> Array:
        return rng.uniform(-1, 1, (shape[0], *self.member_shape(shape[1:]))).astype(np.float32)

    def changed(self, library: Any, members: Tensor, images: Tensor) -> Tensor:
        size = self.tile_side(images.shape[1:])
        tile = library.reshape(members[:, 2:], (-1, size, size, images.shape[3]))
        return self.covered(library, members, tile, images)

    def describe(self) -> str:
        return f"a square patch of any content on {self.extent}"
