"""DeepHunter's mutations, of images in [0, 1]. Each draws its own parameters."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from robot.base.records import Array, Rng

Transform: TypeAlias = Callable[[Array], Array]
"""Of one image, or of several stacked along the channels."""


def _affine(matrix: list[list[float]], shift: float = 0, centred: bool = False) -> Transform:
    """Moves the pixel at (row, column) to `matrix @ (row, column) + shift`, over black."""
    from scipy import ndimage

    def warp(image: Array) -> Array:
        inverse = np.linalg.inv(matrix)
        centre = (np.array(image.shape[:2]) - 1) / 2 * centred
        offset = centre - inverse @ (centre + shift)
        planes = [
            ndimage.affine_transform(plane, inverse, offset, order=1, mode="grid-constant")
            for plane in np.moveaxis(image, 2, 0)
        ]
        return np.stack(planes, axis=2)

    return warp


def translation(rng: Rng) -> Transform:
    return _affine([[1, 0], [0, 1]], shift=int(rng.integers(-3, 3)))


def scale(rng: Rng) -> Transform:
    factor = int(rng.integers(7, 12)) / 10
    return _affine([[factor, 0], [0, factor]], centred=True)


def shear(rng: Rng) -> Transform:
    return _affine([[1, 0], [-int(rng.integers(-6, 6)) / 10, 1]])


def rotation(rng: Rng) -> Transform:
    angle = np.radians(rng.integers(-50, 50))
    return _affine([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]], centred=True)


def contrast(rng: Rng) -> Transform:
    factor = int(rng.integers(5, 13)) / 10
    return lambda image: image * factor


def brightness(rng: Rng) -> Transform:
    levels = int(rng.integers(-20, 20))
    return lambda image: image + levels / 255


def blur(rng: Rng) -> Transform:
    from scipy import ndimage

    kinds = ["box"] * 3 + ["gaussian"] * 3 + ["median"] * 2 + ["bilateral"]
    at = rng.integers(len(kinds))
    kind, side = kinds[at], (3, 4, 5, 3, 5, 7, 3, 5, 6)[at]
    if kind == "box":
        return lambda image: ndimage.uniform_filter(image, side, mode="mirror", axes=(0, 1))
    if kind == "median":
        return lambda image: ndimage.median_filter(image, side, mode="nearest", axes=(0, 1))
    if kind == "bilateral":
        return lambda image: _bilateral(image, side // 2)
    sigma = 0.15 * side + 0.35  # What OpenCV derives from the side.
    return lambda image: ndimage.gaussian_filter(
        image, sigma, mode="mirror", radius=side // 2, axes=(0, 1)
    )


def _bilateral(image: Array, radius: int) -> Array:
    """With deviations of 50 pixels and 50 levels, on each channel by itself."""
    padded = np.pad(image, ((radius, radius), (radius, radius), (0, 0)), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, axis=(0, 1))
    offsets = np.square(np.arange(-radius, radius + 1, dtype=np.float32))
    squares = offsets[:, None] + offsets
    near = windows[..., squares <= radius**2]
    gaps = np.square(255 * (near - image[..., None])) + squares[squares <= radius**2]
    weights = np.exp(-gaps / (2 * 50**2))
    return np.asarray((weights * near).sum(axis=3) / weights.sum(axis=3))


def pixels(images: Array, rng: Rng) -> Array:
    """One to nine values of each image drawn anew."""
    flat = images.reshape(len(images), -1).copy()
    rows = np.repeat(np.arange(len(images)), rng.integers(1, 10, len(images)))
    flat[rows, rng.integers(flat.shape[1], size=len(rows))] = (
        rng.integers(256, size=len(rows)) / 255
    )
    return flat.reshape(images.shape)


def noise(images: Array, rng: Rng) -> Array:
    """Gaussian of variance 0.1 in levels squared, salt and pepper on 0.4%, or multiplicative."""
    kind = rng.integers(3, size=(len(images), 1, 1, 1))
    normal, uniform = (
        rng.standard_normal(images.shape, np.float32),
        rng.random(images.shape, np.float32),
    )
    salted = np.where(uniform < 0.004, (normal > 0).astype(np.float32), images)
    noisy = images + normal * np.where(kind == 0, np.float32(0.1**0.5 / 255), images)
    return np.where(kind == 1, salted, noisy)


ONCE: tuple[Callable[[Rng], Transform], ...] = (
    translation, scale, shear, rotation, contrast, brightness, blur,
)  # fmt: skip
"""At most one of these in a lineage."""
REPEATABLE: tuple[Callable[[Array, Rng], Array], ...] = (pixels, noise)
