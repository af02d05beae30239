"""Five common corruptions, at the five severities of Hendrycks and Dietterich (ICLR 2019).

Small images get the strengths of CIFAR-10-C, and others those of ImageNet-C. Unlike there, light is
added to every channel, and the corrupted images are not stored as JPEG files.
"""

from collections.abc import Callable

import numpy as np
from PIL import Image

from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng
from robot.threats.jpeg import through_jpeg
from robot.threats.natural import NaturalChanges

SEVERITIES = range(1, 6)
_SMALL_SIDE = 64


def _noise(images: Array, deviation: float, rng: Rng) -> Array:
    shape = images.shape[1:]
    return images + draw_per_image(images, rng, lambda own: own.normal(0, deviation, shape))


def _blur(images: Array, deviation: float, rng: Rng) -> Array:
    whole = np.ones((len(images), 1), np.float32)
    return NaturalChanges((("blur", deviation),)).apply(whole, images)


def _through_pillow(images: Array, change: Callable[[Image.Image], Image.Image]) -> Array:
    """Change a colour image as one picture, and any other a channel at a time."""
    pixels = np.rint(images * 255).astype(np.uint8)
    if is_colour := images.shape[3] == 3:
        pictures = pixels
    else:
        pictures = pixels.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    changed = np.stack([np.asarray(change(Image.fromarray(one))) for one in pictures])
    if not is_colour:
        changed = changed.reshape(len(images), -1, *images.shape[1:3]).transpose(0, 2, 3, 1)
    return np.asarray(changed / np.float32(255))


def _jpeg(images: Array, quality: float, rng: Rng) -> Array:
    return _through_pillow(images, lambda picture: through_jpeg(picture, quality))


def _pixelation(images: Array, share: float, rng: Rng) -> Array:
    def coarse(picture: Image.Image) -> Image.Image:
        width, height = (max(int(side * share), 1) for side in picture.size)
        box = Image.Resampling.BOX
        return picture.resize((width, height), box).resize(picture.size, box)

    return _through_pillow(images, coarse)


def _light(images: Array, gain: float, rng: Rng) -> Array:
    return images + gain


CORRUPTIONS = {
    "noise": (_noise, (0.04, 0.06, 0.08, 0.09, 0.1), (0.08, 0.12, 0.18, 0.26, 0.38)),
    "blur": (_blur, (0.4, 0.6, 0.7, 0.8, 1), (1, 2, 3, 4, 6)),
    "jpeg": (_jpeg, (80, 65, 58, 50, 40), (25, 18, 15, 10, 7)),
    "light": (_light, (0.05, 0.1, 0.15, 0.2, 0.3), (0.1, 0.2, 0.3, 0.4, 0.5)),
    "pixelation": (_pixelation, (0.95, 0.9, 0.85, 0.75, 0.65), (0.6, 0.5, 0.4, 0.3, 0.25)),
}
"""Each has a function, its strengths for small images, and its strengths for large ones."""


def corrupted(images: Array, name: str, severity: int, rng: Rng) -> Array:
    change, for_small, for_large = CORRUPTIONS[name]
    strengths = for_small if min(images.shape[1:3]) <= _SMALL_SIDE else for_large
    return np.asarray(change(images, strengths[severity - 1], rng).clip(0, 1), np.float32)
