"""Random draws that follow an image, so that order and batching never change a score."""

import hashlib
import zlib
from collections.abc import Callable

import numpy as np

from robot.base.records import Array, Rng


def image_keys(images: Array) -> Array:
    """Hash each image's 8-bit pixels to 64 bits, alike for uint8 and for floats in [0, 1]."""
    is_8_bit = images.dtype == np.uint8
    pixels = images if is_8_bit else (np.rint(image * 255).astype(np.uint8) for image in images)
    digests = [hashlib.blake2b(one.tobytes(), digest_size=8).digest() for one in pixels]
    return np.frombuffer(b"".join(digests), ">u8").astype(np.uint64)


def draw_per_image(images: Array, rng: Rng, draw: Callable[[Rng], Array]) -> Array:
    """Stack `draw` over the images, each from a stream keyed by `rng` and its own pixels."""
    salt = int(rng.integers(2**63))
    draws = [draw(np.random.default_rng([salt, int(key)])) for key in image_keys(images)]
    return np.stack(draws).astype(np.float32)


def stream(seed: int, *purpose: str | int) -> Rng:
    """Return the stream for this purpose, whose draws depend on no other stream's."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in purpose]
    return np.random.default_rng([seed, len(words), *words])
