"""How many images go through a model at once."""

import math
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array
from robot.engine.keras_internals import all_layers, known_shapes
from robot.models import hub

_VALUES_PER_BATCH = 800_000
_LARGEST_BATCH = 256
_ACTIVATIONS_PER_BATCH = 160_000_000
_ON_A_GPU = 8
"""Times as many."""
_HALVED = "The device ran out of memory, so batches were halved until they fitted."


def batch_size(values_per_image: int) -> int:
    """By the images alone."""
    return int(np.clip(_VALUES_PER_BATCH // values_per_image, 8, _LARGEST_BATCH))


def activations_per_image(model: Any, values_per_image: int) -> int:
    """About how many values a gradient has to keep."""
    total = 0
    if size := hub.size_after_preprocessing(model):
        values_per_image = 3 * math.prod(size)
    for layer in all_layers(model):
        if len(all_layers(layer)) == 1:
            for shape in known_shapes(layer):
                sizes = [size for size in shape[1:] if isinstance(size, int)]
                # A map of free size has, on average, a hundredth of a colour image's positions.
                free = max(values_per_image // 300, 1) if None in shape[1:] else 1
                total += math.prod(sizes) * free
    return max(total, 1)


def batch_for(model: Any, values_per_image: int, draws: int = 1) -> int:
    scale = _ON_A_GPU if engine.current().gpu else 1
    room = images_that_fit(model, values_per_image) // draws
    return max(min(scale * batch_size(draws * values_per_image), room), 2)


def images_that_fit(model: Any, values_per_image: int) -> int:
    """By the activations alone."""
    scale = _ON_A_GPU if engine.current().gpu else 1
    return scale * _ACTIVATIONS_PER_BATCH // activations_per_image(model, values_per_image)


def halved(size: int, error: Exception, notes: list[str]) -> int:
    """The size to try after `error`, which is raised again unless memory ran out."""
    if not engine.current().is_out_of_memory(error):
        raise error
    if size == 1:
        raise RobotError(
            "The device ran out of memory on a single image. Free it of other programs, or use a "
            "smaller model or --image-size."
        ) from error
    if _HALVED not in notes:
        notes.append(_HALVED)
    return size // 2


def padded(start: int, stop: int, size: int) -> slice | Array:
    """Rows for one batch. Each new size costs the engine memory, or under XLA a compilation."""
    count = stop - start
    if engine.current().fixed_shapes or engine.is_accelerated():
        wanted = padded_size(count)
    else:
        # On a lone image, oneDNN takes a hundred times as long over a MobileNet as on two.
        wanted = count + -count % 8 if size > 32 else max(count, 2)
    spare = min(wanted, size) - count
    return np.arange(start, stop + spare).clip(max=stop - 1) if spare else slice(start, stop)


def padded_size(count: int) -> int:
    """XLA compiles anew for each number of rows, so only powers of two are used."""
    return max(1 << (count - 1).bit_length(), 32)
