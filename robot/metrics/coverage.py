"""Coverage criteria, as functions from activations (images by neurons) to the cells they cover.

Each returns one row of cell numbers for each image, with `NONE` in the places that cover nothing.
NC is from DeepXplore (Pei et al., SOSP 2017), the others from DeepGauge (Ma et al., ASE 2018).
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from robot.base.records import Array

NONE = -1


def scaled(values: Array, widths: Sequence[int]) -> Array:
    """Stretch each layer of each image to 0..1. A constant layer becomes zero."""
    starts = np.cumsum([0, *widths[:-1]])
    low = np.repeat(np.minimum.reduceat(values, starts, axis=1), widths, axis=1)
    high = np.repeat(np.maximum.reduceat(values, starts, axis=1), widths, axis=1)
    return np.asarray((values - low) / (high - low + 1e-6))


def _own_cells(hit: Array) -> Array:
    return np.where(hit, np.arange(hit.shape[1]), NONE)


def nc(values: Array, widths: Sequence[int], threshold: float) -> Array:
    """A neuron's cell is covered when its scaled value is above the threshold."""
    return _own_cells(scaled(values, widths) > threshold)


def kmnc(values: Array, low: Array, high: Array, sections: int) -> Array:
    """Each neuron's training range has `sections` cells. A constant neuron covers none."""
    span = high.astype(np.float64) - low
    inside = (values >= low) & (values <= high) & (span > 0)
    place = np.where(inside, (values.astype(np.float64) - low) / np.where(span > 0, span, 1), 0)
    section = np.minimum((place * sections).astype(np.int64), sections - 1)
    return np.where(inside, np.arange(values.shape[1]) * sections + section, NONE)


def nbc(values: Array, low: Array, high: Array) -> Array:
    """Each neuron has a cell strictly above its training range, and one strictly below."""
    return _own_cells(np.concatenate([values > high, values < low], axis=1))


def snac(values: Array, high: Array) -> Array:
    """Each neuron has one cell, strictly above its training range."""
    return _own_cells(values > high)


def tknc(values: Array, widths: Sequence[int], k: int) -> Array:
    """The `k` highest neurons of each layer cover their cells. Ties go to the earlier neuron."""
    tops = [
        start + np.argsort(-values[:, start : start + width], axis=1, kind="stable")[:, :k]
        for start, width in zip(np.cumsum([0, *widths[:-1]]), widths, strict=True)
    ]
    return np.concatenate(tops, axis=1)


def tknp(values: Array, widths: Sequence[int], k: int) -> Array:
    """Each pattern of top neurons is a cell, numbered by a 56-bit hash."""
    patterns = np.sort(tknc(values, widths, k), axis=1)
    hashes = [hashlib.blake2b(pattern.tobytes(), digest_size=7).digest() for pattern in patterns]
    return np.array([int.from_bytes(digest) for digest in hashes], np.int64).reshape(-1, 1)


def surprise_buckets(surprise: Array, bound: float, buckets: int) -> Array:
    """LSC and DSC have equal buckets from zero up to, but without, `bound`."""
    inside = (surprise >= 0) & (surprise < bound)
    bucket = (np.where(inside, surprise, 0) / bound * buckets).astype(np.int64)
    return np.where(inside, np.minimum(bucket, buckets - 1), NONE).reshape(-1, 1)


class Covered:
    """It records which of `size` cells are covered. Without a size, cells have any number."""

    def __init__(self, size: int | None) -> None:
        self.size = size
        self.state: Array = np.zeros(size, bool) if size else np.empty(0, np.int64)
        """It holds a flag for each cell, or without a size the numbers of the covered cells."""

    def holds(self, cells: Array) -> Array:
        return self.state[cells] if self.size else np.isin(cells, self.state)

    def add(self, cells: Array) -> Array:
        """Return how many new cells each row brings, when the rows are taken in order."""
        rows, places = np.nonzero((cells != NONE) & ~self.holds(cells))
        new, first = np.unique(cells[rows, places], return_index=True)
        if self.size:
            self.state[new] = True
        else:
            self.state = np.concatenate([self.state, new])
        return np.bincount(rows[first], minlength=len(cells))

    @property
    def value(self) -> float:
        """Return the share of covered cells, or without a size their count."""
        return float(self.state.mean()) if self.size else len(self.state)


def greedy_order(cells: Array, count: int) -> Array:
    """Choose up to `count` rows, each the earliest of those that add the most cells.

    When no row adds any, coverage starts from nothing again among the rows that are left.
    """
    from scipy import sparse

    rows, places = np.nonzero(cells != NONE)
    names, columns = np.unique(cells[rows, places], return_inverse=True)
    ones = np.ones(len(rows), np.int32)
    by_row = sparse.csr_array((ones, (rows, columns)), shape=(len(cells), len(names)))
    by_cell, sizes = by_row.tocsc(), np.diff(by_row.indptr).astype(np.int64)
    chosen: list[int] = []
    while len(chosen) < count and sizes.any():
        gains, uncovered = sizes.copy(), np.ones(len(names), bool)
        while len(chosen) < count and gains[best := int(gains.argmax())] > 0:
            own = by_row.indices[by_row.indptr[best] : by_row.indptr[best + 1]]
            new = own[uncovered[own]]
            uncovered[new] = False
            gains -= np.bincount(by_cell[:, new].indices, minlength=len(cells))
            sizes[best] = 0
            chosen.append(best)
    return np.array(chosen, np.int64)
