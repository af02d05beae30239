"""Square Attack (Andriushchenko et al., ECCV 2020): random search that needs no gradient.

All images share each query's random window, so none depends on the rest of its batch.
"""

import functools
from bisect import bisect_left

import numpy as np
from pydantic import Field, PositiveInt

from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.suite import Candidates
from robot.metrics.loss import margin
from robot.models.adapter import Classifier
from robot.threats.balls import PIXEL_AXES, Ball, length, per_image, unit

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)


class Square(Record):
    """Redraws one random square at a time, and keeps it if the margin rises."""

    queries: PositiveInt = 5000
    first_area: float = Field(0.8, gt=0, le=1)
    """The first squares cover this share of the image."""
    rescale: bool = False
    """Fit the schedule of shrinking squares to `queries`, which suits a short search."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        shape = seeds.shape[1:]
        # The search starts from vertical stripes, or under L2 from tiles.
        start = _signs((1, *shape[1:]), rng) if threat.norm == "linf" else _tiles(shape, rng)
        found, best = classifier.run(_first, threat, seeds + threat.eps * start, seeds, labels)
        rows = np.flatnonzero(best <= 0)
        state: tuple[Array, ...] = found[rows], best[rows], seeds[rows], labels[rows]
        for query in range(self.queries - 1):
            if not len(rows):
                break
            age = query * 10_000 // self.queries if self.rescale else query
            area = self.first_area / 2 ** bisect_left(_HALVINGS, age)
            drawn = draw_masks(shape, threat, area, rng)
            masks = tuple(np.broadcast_to(mask, (len(rows), *mask.shape)) for mask in drawn)
            state = *classifier.run(_query, threat, masks, *state), *state[2:]
            if (done := state[1] > 0).any():
                found[rows[done]] = state[0][done]
                rows, state = rows[~done], tuple(field[~done] for field in state)
        found[rows] = state[0]
        return Candidates.one_per_seed(found)


def draw_masks(shape: tuple[int, ...], threat: Ball, area: float, rng: Rng) -> tuple[Array, ...]:
    """Draw the random part of one query, whose window covers the share `area` of the image.

    Under L-infinity that is a square of signs. Under L2 it is a pattern, the window that holds it,
    and that window together with the one that pays for it.
    """
    side, pattern = round((area * shape[0] * shape[1]) ** 0.5), np.zeros(shape, np.float32)
    if threat.norm == "linf":
        pattern[_window(shape, max(side, 1), rng)] = _signs(shape[2:], rng)
        return (pattern,)
    side = min(max(side, 3) | 1, *shape[:2])
    window, (first, both) = _window(shape, side, rng), np.zeros((2, *shape[:2], 1), np.float32)
    pattern[window] = _pattern(side, shape[2], rng)
    first[window] = both[window] = both[_window(shape, side, rng)] = 1
    return pattern, first, both


def proposal(threat: Ball, points: Tensor, seeds: Tensor, masks: tuple[Tensor, ...]) -> Tensor:
    """Change the points by the masks of one query."""
    if threat.norm == "linf":
        return _propose_linf(threat, points, seeds, *masks)
    return _propose_l2(threat, points, seeds, *masks)


def _signs(shape: tuple[int, ...], rng: Rng) -> Array:
    return rng.choice(np.array([-1, 1], np.float32), shape)


def _window(shape: tuple[int, ...], side: int, rng: Rng) -> tuple[slice, slice]:
    top, left = (int(rng.integers(max(extent - side, 0) + 1)) for extent in shape[:2])
    return slice(top, top + side), slice(left, left + side)


@functools.cache
def _bump(height: int, width: int) -> Array:
    """Return nested rectangles around the centre, the j-th weighted 1 / j^2, with unit norm."""
    rows, columns = np.abs(np.arange(height) - height // 2), np.abs(np.arange(width) - width // 2)
    ring = np.maximum(rows[:, None], columns[None, :])
    weights = 1 / np.arange(1, max(height, width) // 2 + 2) ** 2
    bump = np.cumsum(weights[::-1])[::-1][ring]
    return np.asarray(bump / max(float(np.linalg.norm(bump)), 1e-12))


def _pattern(side: int, channels: int, rng: Rng) -> Array:
    """Draw two opposite bumps, of unit norm together, with a random sign in each channel."""
    halves = np.concatenate([_bump(side // 2, side), -_bump(side - side // 2, side)])
    halves = (halves.T if rng.random() < 0.5 else halves) / np.linalg.norm(halves)
    return np.asarray(halves[..., None] * _signs((channels,), rng))


def _tiles(shape: tuple[int, ...], rng: Rng) -> Array:
    side = max(min(shape[:2]) // 5, 1)
    tiled = np.zeros(shape, np.float32)
    for top in range(shape[0] % side // 2, shape[0] - side + 1, side):
        for left in range(shape[1] % side // 2, shape[1] - side + 1, side):
            tiled[top : top + side, left : left + side] = _pattern(side, shape[2], rng)
    return np.asarray(tiled / np.linalg.norm(tiled))


def _propose_linf(threat: Ball, points: Tensor, seeds: Tensor, square: Tensor) -> Tensor:
    inside = ops.abs(square)
    outside = (1 - inside) * points

    def painted(signs: Tensor) -> Tensor:
        return outside + inside * ops.clip(seeds + threat.eps * signs, 0, 1)

    # Repainting a square as it already is would waste the query.
    changed = ops.max(ops.abs(painted(square) - points), axis=PIXEL_AXES, keepdims=True) >= 1e-6
    return painted(square * (2 * ops.cast(changed, square.dtype) - 1))


def _propose_l2(
    threat: Ball, points: Tensor, seeds: Tensor, pattern: Tensor, first: Tensor, both: Tensor
) -> Tensor:
    def energy(values: Tensor) -> Tensor:
        return ops.sum(ops.square(values), axis=(1, 2), keepdims=True)

    change = points - seeds
    unused = per_image(ops.maximum(threat.eps**2 - length(change) ** 2, 0)) / points.shape[3]
    fresh = pattern + change * first / (ops.sqrt(energy(change * first)) + 1e-12)
    fresh = fresh * ops.sqrt((energy(change * both) + unused) / (energy(fresh) + 1e-20))
    return ops.clip(seeds + threat.eps * unit(change * (1 - both) + fresh), 0, 1)


def _margin(classifier: Classifier, points: Tensor, labels: Tensor) -> Tensor:
    margins = margin(classifier.logits(points, deployed=True), labels)
    return ops.where(ops.isnan(margins), 1.0, margins)  # NaN is a wrong answer too.


def _first(
    classifier: Classifier, threat: Ball, starts: Tensor, seeds: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    points = threat.project(starts, seeds)
    return points, _margin(classifier, points, labels)


def _query(
    classifier: Classifier,
    threat: Ball,
    masks: tuple[Tensor, ...],
    points: Tensor,
    best: Tensor,
    seeds: Tensor,
    labels: Tensor,
) -> tuple[Tensor, Tensor]:
    proposed = proposal(threat, points, seeds, masks)
    margins = _margin(classifier, proposed, labels)
    # Ties are taken, so that the search keeps moving on a model whose outputs saturate.
    better = margins >= best
    return ops.where(per_image(better), proposed, points), ops.where(better, margins, best)
