"""Put a whole split to a model, in portions that fit into memory."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from robot.base.records import Array
from robot.data.dataset import Split
from robot.engine.spill import Pile
from robot.models.adapter import Classifier

_VALUES_PER_CHUNK = 8_000_000


def chunks(split: Split, rows: Array) -> Iterator[Array]:
    """Yield the rows in portions that bound the working memory of an attack."""
    size = max(_VALUES_PER_CHUNK // math.prod(split.shape), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def for_all(split: Split, function: Callable[[Array, Array], Any]) -> Array:
    """Call `function(images, labels)` on each chunk of the split, and join the results."""
    portions = chunks(split, np.arange(len(split)))
    return np.concatenate([function(split.images(rows), split.labels[rows]) for rows in portions])


def correct(classifier: Classifier, split: Split) -> Array:
    return for_all(split, lambda images, labels: classifier.predict(images) == labels)


class FrozenSet:
    """The paper's validation set, which holds the tests that broke the original model."""

    def __init__(self, seeds: Split) -> None:
        self._seeds, self._tests, self.rows = seeds, Pile(), list[int]()

    def add(self, tests: Array, rows: Array) -> None:
        self._tests.add(tests)
        self.rows += rows.tolist()

    @functools.cached_property
    def _split(self) -> Split:
        seeds = self._seeds
        return Split(self._tests.whole(), seeds.labels[self.rows], seeds.keys[self.rows])

    def accuracy(self, classifier: Classifier) -> float | None:
        return float(correct(classifier, self._split).mean()) if self.rows else None
