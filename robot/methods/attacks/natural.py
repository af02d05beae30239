"""Searches for threats whose members are a few numbers, where gradients are a poor guide.

Both follow Engstrom et al. (ICML 2019): a grid to measure, and the worst of k draws to train. They
propose members of the threat, of shape (n, axes), and need nothing of a model but its scores.
"""

import itertools
import math
from typing import ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from robot.base.randomness import draw_per_image
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.suite import Candidates
from robot.metrics.loss import margin
from robot.models.adapter import Classifier
from robot.threats.threat import Threat

_VALUES_AT_ONCE = 2_000_000
_MOST_ON_AN_AXIS = 121
_NARROWING = 0.15
"""The last move of a refinement is this share of its first."""
_NEAR = 0.25
"""An image is refined again while it keeps less than this share of its typical margin."""


def margins(
    classifier: Classifier, threat: Threat, members: Array, seeds: Array, labels: Array
) -> Array:
    """Return the margins (n, k) of members (n, k, axes). They are above 0 where the label loses."""
    count, tries, axes = members.shape
    group, found = max(_VALUES_AT_ONCE // seeds.size, 1), []
    for some in np.split(members.astype(np.float32), range(group, tries, group), axis=1):
        repeated = (np.repeat(one, some.shape[1], axis=0) for one in (seeds, labels))
        found.append(classifier.run(_margin, threat, some.reshape(-1, axes), *repeated))
    return np.concatenate([part.reshape(count, -1) for part in found], axis=1)


def _margin(
    classifier: Classifier, threat: Threat, members: Tensor, seeds: Tensor, labels: Tensor
) -> Tensor:
    return wrongness(classifier.logits(threat.project(members, seeds), deployed=True), labels)


def wrongness(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the margin, and a value above 0 for NaN and for a tie that the label loses."""
    found = margin(logits, labels)
    is_wrong = ops.logical_or(ops.isnan(found), ops.argmax(logits, 1) != ops.cast(labels, "int32"))
    return ops.where(ops.logical_and(is_wrong, ops.logical_not(found > 0)), 1e-6, found)


def grid_counts(threat: Threat, points: int) -> list[int]:
    """Share out the points. Each axis gets its two ends, and more where a step has most effect."""
    effects, counts = threat.effects, [2] * len(threat.axes)
    while growing := [
        at
        for at, count in enumerate(counts)
        if count < _MOST_ON_AN_AXIS and math.prod(counts) // count * (count + 1) <= points
    ]:
        counts[max(growing, key=lambda at: effects[at] / (counts[at] - 1))] += 1
    return counts


class GridSearch(Record):
    """For --threat: a grid over the whole range, then a local search from its worst points."""

    proposes_members: ClassVar[bool] = True

    points: PositiveInt = 300
    """The most points in the grid, which always has every corner of the range."""
    starts: PositiveInt = 4
    """An image is refined from this many of its worst grid points."""
    steps: NonNegativeInt = 25
    """A refinement makes this many shrinking random moves, within about a cell of the grid."""
    repeats: NonNegativeInt = 3
    """An image that nearly falls is refined this many more times, from the next worst points."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        counts = grid_counts(threat, self.points)
        ticks = [np.linspace(low, 1, count) for low, count in zip(threat.lows, counts, strict=True)]
        grid = np.array(list(itertools.product(*ticks)), np.float32)
        grid = grid[np.argsort(-np.abs(grid).sum(axis=1), kind="stable")]  # Most fall at a corner.
        seen, rows = np.full((len(seeds), len(grid)), -np.inf, np.float32), np.arange(len(seeds))

        def margins_at(members: Array, rows: Array) -> Array:
            return margins(classifier, threat, members, seeds[rows], labels[rows])

        for some in np.array_split(np.arange(len(grid)), math.ceil(len(grid) / 8)):
            seen[rows[:, None], some] = margins_at(np.tile(grid[some], (len(rows), 1, 1)), rows)
            if not len(rows := rows[seen[rows].max(axis=1) <= 0]):
                break
        ranked, typical = np.argsort(-seen, axis=1, kind="stable"), np.median(seen, axis=1)
        worst, highest = grid[ranked[:, 0]], seen.max(axis=1)
        cell = (1 - threat.lows) / (np.array(counts) - 1)
        for first in range(0, len(grid), self.starts)[: 1 + self.repeats]:
            if not len(rows) or not self.steps:
                break
            starts, left = ranked[:, first : first + self.starts], rows
            points, found = grid[starts], np.take_along_axis(seen, starts, axis=1)
            moves = rng.uniform(-1, 1, (self.steps, *points.shape[1:])) * cell  # For all images.
            for move, reach in zip(moves, np.geomspace(1, _NARROWING, self.steps), strict=True):
                tried = np.clip(points[left] + reach * move, threat.lows, 1)
                new = margins_at(tried, left)
                is_taken = new >= found[left]  # Ties too, or rounded scores would stop the search.
                points[left] = np.where(is_taken[..., None], tried, points[left])
                found[left] = np.maximum(new, found[left])
                if not len(left := left[found[left].max(axis=1) <= 0]):
                    break
            worse = np.flatnonzero(found.max(axis=1) > highest)
            worst[worse] = points[worse, found[worse].argmax(axis=1)]
            highest[worse] = found[worse].max(axis=1)
            rows = rows[(highest[rows] <= 0) & (highest[rows] >= _NEAR * typical[rows])]
        return Candidates.one_per_seed(worst)


class WorstOfK(Record):
    """For --threat: the worst of k random changes. In a corpus, a seed's last one is among them."""

    proposes_members: ClassVar[bool] = True

    k: PositiveInt = 5
    overshoot: float = Field(0.0, ge=0, le=10)
    """Draws come from a range wider by this share, and are cut back, so more lie on its edges."""
    resume: bool = True
    """Whether a corpus with feedback goes on from every test. The published method does not."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        draws = draw_per_image(seeds, rng, lambda own: self._draw(threat, self.k, own))
        return worst_of(classifier, threat, draws, seeds, labels)

    def _draw(self, threat: Threat, count: int, rng: Rng) -> Array:
        return np.asarray((threat.draw((count,), rng) * (1 + self.overshoot)).clip(-1, 1))

    def generate_from(
        self,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> Candidates:
        shape = len(seeds), self.k - 1, len(threat.axes)
        others = self._draw(threat, shape[0] * shape[1], rng).reshape(shape)
        tried = np.concatenate([starts[:, None], others], axis=1)
        return worst_of(classifier, threat, tried, seeds, labels)


def worst_of(
    classifier: Classifier, threat: Threat, members: Array, seeds: Array, labels: Array
) -> Candidates:
    chosen = np.zeros(len(seeds), np.int64)
    if members.shape[1] > 1:
        chosen = margins(classifier, threat, members, seeds, labels).argmax(axis=1)
    return Candidates.one_per_seed(members[np.arange(len(seeds)), chosen].astype(np.float32))
