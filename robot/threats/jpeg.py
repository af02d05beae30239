"""JPEG compression by the real codec: Pillow's libjpeg, with its default chroma subsampling."""

import io
from typing import Any

import numpy as np
from PIL import Image

from robot import engine
from robot.base.records import Array, Tensor

UNCOMPRESSED = 101
"""This quality stands for the image as it is."""


def through_jpeg(picture: Image.Image, quality: float) -> Image.Image:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=int(quality))
    return Image.open(buffer, formats=["JPEG"])


def compressed(library: Any, images: Tensor, loss: Tensor) -> Tensor:
    """Store and load each image, at a quality that lies `loss` (n, 1, 1) below `UNCOMPRESSED`.

    A kernel calls the codec on the host, and passes gradients straight through it.
    """
    quality = library.maximum(UNCOMPRESSED - library.ceil(loss - 1e-3), 1.0)
    both = library.concatenate(
        [library.clip(images, 0.0, 1.0), 0 * images[..., :1] + quality[..., None]], axis=3
    )
    if library is np:
        return _on_host(both)
    loaded = engine.current().call_on_host(_on_host, both, images.shape[1:])
    return loaded + (images - library.stop_gradient(images))


def _on_host(both: Array) -> Array:
    """The last channel holds the quality."""
    both = np.array(both, np.float32)
    images, qualities = both[..., :-1].copy(), both[:, 0, 0, -1]
    pixels = np.rint(images * 255).astype(np.uint8)
    for at in np.flatnonzero(qualities < UNCOMPRESSED):
        picture = Image.fromarray(pixels[at, ..., 0] if images.shape[3] == 1 else pixels[at])
        loaded = np.asarray(through_jpeg(picture, qualities[at]), np.float32)
        images[at] = np.atleast_3d(loaded) / 255
    return images
