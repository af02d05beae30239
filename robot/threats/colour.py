"""Changes of hue and of saturation, in the HSV model. Images are RGB, and amounts are (n, 1, 1)."""

from typing import Any

import numpy as np

from robot.base.records import Tensor

_TINY = 1e-6


def hue_shifted(library: Any, images: Tensor, turns: Tensor) -> Tensor:
    """Turn every colour by this share of the colour circle."""
    red, green, blue = (images[..., channel] for channel in range(3))
    value = library.maximum(library.maximum(red, green), blue)
    chroma = value - library.minimum(library.minimum(red, green), blue)
    by_green_or_blue = library.where(
        green >= blue, blue - red + 2 * chroma, red - green + 4 * chroma
    )
    sixths = library.where(red >= value, green - blue, by_green_or_blue)
    sixths = sixths / library.maximum(chroma, _TINY) + 6 * turns
    sectors = sixths[..., None] + np.array([5, 3, 1], np.float32)
    sectors = sectors - 6 * library.floor(sectors / 6)
    lacking = library.clip(library.minimum(sectors, 4 - sectors), 0.0, 1.0)
    return value[..., None] - chroma[..., None] * lacking


def saturated(library: Any, images: Tensor, gain: Tensor) -> Tensor:
    """Multiply the saturation by 1 + gain, as far as a colour can be saturated."""
    value = library.max(images, axis=3, keepdims=True)
    chroma = value - library.min(images, axis=3, keepdims=True)
    factor = library.minimum(1 + gain[..., None], value / library.maximum(chroma, _TINY))
    return value - library.maximum(factor, 0.0) * (value - images)
