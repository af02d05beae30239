"""Run kernels compiled, in batches that fit in memory, and count the passes through the model."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array
from robot.engine import spill
from robot.engine.keras_internals import all_layers, known_shapes
from robot.models import hub

_VALUES_PER_BATCH = 800_000
_LARGEST_BATCH = 256
_ACTIVATIONS_PER_BATCH = 160_000_000
_ON_A_GPU = 8
"""A GPU gets batches up to this many times as large."""
_HALVED = "The device ran out of memory, so batches were halved until they fitted."


def batch_size(values_per_image: int) -> int:
    """Return the batch size that the size of the images allows."""
    return int(np.clip(_VALUES_PER_BATCH // values_per_image, 8, _LARGEST_BATCH))


def activations_per_image(model: Any, values_per_image: int) -> int:
    """Estimate how many values a gradient has to keep."""
    total = 0
    if resizing := hub.resizing_of(model):
        values_per_image = 3 * math.prod(resizing.size)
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
    """Return the batch size that the activations allow."""
    scale = _ON_A_GPU if engine.current().gpu else 1
    return scale * _ACTIVATIONS_PER_BATCH // activations_per_image(model, values_per_image)


def halved(size: int, error: Exception, notes: list[str]) -> int:
    """Return the size to try after `error`, which is raised again unless memory ran out."""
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
    """Return the rows of a batch, padded because each new size costs memory or a compilation."""
    count = stop - start
    if engine.current().gpu:
        # A compilation costs seconds there, and a spare image next to nothing.
        small = size // _ON_A_GPU
        wanted = small if count <= small else size
    elif engine.current().fixed_shapes or engine.is_accelerated():
        wanted = padded_size(count)
    else:
        # On a lone image, oneDNN takes a hundred times as long over a MobileNet as on two.
        wanted = count + -count % 8 if size > 32 else max(count, 2)
    spare = min(wanted, size) - count
    return np.arange(start, stop + spare).clip(max=stop - 1) if spare else slice(start, stop)


def blocks(count: int, size: int) -> Iterator[tuple[slice | Array, int]]:
    """Yield each block's rows, padded to a size that the engine likes, and how many count."""
    for start in range(0, count, size):
        stop = min(start + size, count)
        yield padded(start, stop, size), stop - start


def padded_size(count: int) -> int:
    """Round up to a power of two, since XLA compiles anew for each number of rows."""
    return max(1 << (count - 1).bit_length(), 32)


class Runner:
    def __init__(self) -> None:
        self.passes = 0
        """The passes of images so far. A gradient counts two, and a second derivative four."""
        self.on_batch: Callable[[int], None] = lambda images: None
        """This is called after every batch, for progress, deadlines and signals."""
        self.notes: list[str] = []
        self._compilers: dict[str, engine.Compiler] = {}
        self._batch_sizes: dict[tuple[object, int], int] = {}

    def run(self, kernel: Callable[..., Any], model: Any, arguments: tuple[Any, ...]) -> Any:
        """Call `kernel(model, *arguments)` on slices of the arrays among `arguments`."""
        leaves = engine.flatten(arguments)
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        count, values = len(arrays[0]), max(math.prod(array.shape[1:]) for array in arrays)
        if (key := (model, values)) not in self._batch_sizes:
            self._batch_sizes[key] = model.batch_size(values)
        compiler = self._compilers.setdefault(model.precision, engine.Compiler(self.notes))
        start, results = 0, list[Array]()
        while start < count:
            size = self._batch_sizes[key]
            stop = min(start + size, count)
            rows = padded(start, stop, size)
            sliced = [leaf[rows] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
            try:
                part = compiler.launch(kernel, model, *engine.pack(arguments, sliced))
                fetched = engine.current().fetch(engine.flatten(part))
            except Exception as error:
                self._batch_sizes[key] = halved(size, error, self.notes)
                continue
            results = results or [spill.empty((count, *a.shape[1:]), a.dtype) for a in fetched]
            for whole, some in zip(results, fetched, strict=True):
                whole[start:stop] = some[: stop - start]
            self.passes += compiler.passes_per_image * (stop - start)
            self.on_batch(stop - start)
            start = stop
        return engine.pack(part, results)
