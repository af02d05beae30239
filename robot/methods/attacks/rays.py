"""RayS (Chen and Gu, KDD 2020): a search that reads only the predicted class.

It keeps a direction of signs d and the distance r at which the class changes along it, for images
of shape (n, H, W, C). It flips one block of d at a time, in blocks that halve, and keeps a flip
that shortens r. Rounded and tied scores therefore cannot hide anything from it.

Unlike in the paper, all images take each block together, so that one bisection of a fixed depth
serves those whose flip succeeded; and the budget counts flips, not bisections.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from pydantic import PositiveInt

from robot.base.records import Array, Record, Rng
from robot.methods.suite import Candidates
from robot.models.adapter import Classifier
from robot.threats.balls import Ball

_BISECTIONS = 6
_LEAST_GAIN = 0.998
"""A flip must shorten the distance to this share, or rounding would pass for progress."""


class RayS(Record):
    """Flips blocks of a direction while the class changes nearer. It needs no scores."""

    flips: PositiveInt = 1000

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        count, (height, width, channels) = len(seeds), seeds.shape[1:]
        values = height * width * channels
        radius = threat.eps if threat.norm == "linf" else threat.eps / math.sqrt(values)
        signs = np.ones((count, values), np.float32)
        distances, rows = np.ones(count, np.float32), np.arange(count)

        def along(some: Array, directions: Array, lengths: Array) -> Array:
            # A block is a part of one colour plane.
            planes = directions.reshape(-1, channels, height, width).transpose(0, 2, 3, 1)
            return np.asarray(np.clip(seeds[some] + lengths[:, None, None, None] * planes, 0, 1))

        def fools(some: Array, directions: Array, lengths: Array) -> Array:
            return np.asarray(classifier.predict(along(some, directions, lengths)) != labels[some])

        for block in itertools.islice(_blocks(values), self.flips):
            flipped = signs[rows]
            flipped[:, block] *= -1
            high = np.maximum(_LEAST_GAIN * distances[rows], np.float32(radius))
            if not (is_nearer := fools(rows, flipped, high)).any():
                continue
            nearer, flipped, high = rows[is_nearer], flipped[is_nearer], high[is_nearer]
            low = np.full_like(high, radius)
            high = np.where(fools(nearer, flipped, low), low, high)
            for _ in range(_BISECTIONS):
                # Most flips gain little, so the first probes lie near the old distance.
                middle = high - (high - low) / np.float32(3)
                is_fooled = fools(nearer, flipped, middle)
                low, high = np.where(is_fooled, low, middle), np.where(is_fooled, middle, high)
            signs[nearer], distances[nearer] = flipped, high
            if not len(rows := rows[distances[rows] > np.float32(radius)]):
                break
        at_radius = along(np.arange(count), signs, np.full(count, radius, np.float32))
        return Candidates.one_per_seed(at_radius)


def _blocks(values: int) -> Iterator[slice]:
    """Yield no block, then the whole, its halves and so on down to single values, and repeat."""
    yield slice(0)
    for level in itertools.cycle(range(math.ceil(math.log2(values)) + 1)):
        size = math.ceil(values / 2**level)
        yield from (slice(start, start + size) for start in range(0, values, size))
