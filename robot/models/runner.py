"""Run kernels compiled, in batches that fit in memory, and count the passes through the model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from robot import engine
from robot.base.records import Array
from robot.engine import spill
from robot.models import batching


class Runner:
    def __init__(self) -> None:
        self.passes = 0
        """Images sent through the model so far. A gradient counts two, a second derivative four."""
        self.on_batch: Callable[[int], None] = lambda images: None
        """Called after every compiled batch: the place for progress, deadlines and signals."""
        self.notes: list[str] = []
        self._compilers: dict[str, engine.Compiler] = {}
        self._batch_sizes: dict[tuple[object, int], int] = {}

    def run(self, kernel: Callable[..., Any], model: Any, arguments: tuple[Any, ...]) -> Any:
        """`kernel(model, *arguments)` on slices of the arrays among `arguments`."""
        leaves = engine.flatten(arguments)
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        count, values = len(arrays[0]), max(math.prod(array.shape[1:]) for array in arrays)
        if (key := (model, values)) not in self._batch_sizes:
            self._batch_sizes[key] = model.batch_size(values)
        compiler, start = (
            self._compilers.setdefault(model.precision, engine.Compiler(self.notes)),
            0,
        )
        results: list[Array] = []
        while start < count:
            size = self._batch_sizes[key]
            stop = min(start + size, count)
            rows = batching.padded(start, stop, size)
            sliced = [leaf[rows] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
            try:
                batch = engine.pack(arguments, sliced)
                part = compiler.launch(kernel, model, *batch)
                fetched = engine.current().fetch(engine.flatten(part))
            except Exception as error:
                self._batch_sizes[key] = batching.halved(size, error, self.notes)
                continue
            results = results or [spill.empty((count, *a.shape[1:]), a.dtype) for a in fetched]
            for whole, some in zip(results, fetched, strict=True):
                whole[start:stop] = some[: stop - start]
            self.passes += compiler.passes_per_image * (stop - start)
            self.on_batch(stop - start)
            start = stop
        return engine.pack(part, results)
