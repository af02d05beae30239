"""Images of tests, for TensorBoard and the report."""

import io

import numpy as np
from PIL import Image

from robot.base.records import Array

_SIDE = 96


def png(image: Array) -> bytes:
    """Of an image in [0, 1], channels last."""
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]).save(buffer, "PNG")
    return buffer.getvalue()


def difference(seed: Array, test: Array) -> Array:
    """The change, stretched so that grey is none and black and white are the largest."""
    change = test - seed
    return np.asarray(0.5 + change / max(2 * float(np.abs(change).max()), 1e-12))


def grid(seeds: Array, tests: Array) -> Array:
    """Three rows, of seeds, tests and differences, enlarged without smoothing."""
    zoom = max(_SIDE // max(seeds.shape[1:3]), 1)
    rows = [seeds, tests, np.stack([difference(*pair) for pair in zip(seeds, tests, strict=True)])]

    def tile(image: Array) -> Array:
        enlarged = image.repeat(zoom, axis=0).repeat(zoom, axis=1)
        return np.pad(enlarged, ((2, 2), (2, 2), (0, 0)), constant_values=1)

    return np.concatenate([np.concatenate([tile(image) for image in row], axis=1) for row in rows])
