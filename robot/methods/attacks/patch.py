"""Searches for a patch: a long one to measure, and a short one to train.

Both propose members of the threat. They begin where FOL, summed over the patch's square, says that
the loss can gain most. Both then take many small steps out of a plain colour. A model that is
trained on a few large steps learns to spot saturated patches, and falls to one that grows slowly.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from robot import engine
from robot.base.randomness import stream
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.natural import margins, worst_of, wrongness
from robot.methods.suite import Candidates
from robot.metrics.loss import log_odds, logit_of
from robot.models.adapter import Classifier
from robot.threats.balls import finite
from robot.threats.patch import Patch

_VALUES_AT_ONCE = 12_000_000
_MOMENTUM = 0.7


class Slopes(NamedTuple):
    """What the gradient at each clean image says about every place of a patch."""

    gains: Array
    """FOL for each top left corner, with the shape (n, rows, columns)."""
    tiles: Array
    """The best pixels for each corner, with the shape (n, rows, columns, C, S, S)."""

    @classmethod
    def at(cls, classifier: Classifier, seeds: Array, labels: Array, threat: Patch) -> "Slopes":
        gradient = np.nan_to_num(
            classifier.gradient(log_odds, seeds, labels)[1], posinf=0, neginf=0
        )
        side, size = max(int(threat.side(seeds.shape[1:])), 1), threat.tile_side(seeds.shape[1:])
        gains = (gradient * ((gradient > 0) - seeds)).sum(axis=3)
        for axis in (1, 2):
            gains = sliding_window_view(gains, side, axis).sum(axis=3)
        signs = np.pad(np.sign(gradient), ((0, 0), (0, size), (0, size), (0, 0)))
        return cls(gains, sliding_window_view(signs, (size, size), (1, 2)))

    def members(self, places: Array, colours: Array, step: Array | float) -> Array:
        """Return members (n, k, axes) that have taken a step from plain `colours` (n, k, C).

        The `places` (n, k) count the corners row by row.
        """
        corners = np.unravel_index(places, self.gains.shape[1:])
        tiles = self.tiles[np.arange(len(places))[:, None], *corners].transpose(0, 1, 3, 4, 2)
        tiles = np.clip(colours[..., None, None, :] + 2 * step * tiles, -1, 1)
        where = np.stack(corners, axis=2) * self.pixel - 1
        return np.concatenate([where, tiles.reshape(*places.shape, -1)], axis=2, dtype=np.float32)

    @property
    def pixel(self) -> Array:
        """One pixel's move down and across, in the units of a member."""
        return np.asarray(2 / np.maximum(np.array(self.gains.shape[1:]) - 1, 1))


def _slope(
    classifier: Classifier,
    threat: Patch,
    members: Tensor,
    seeds: Tensor,
    labels: Tensor,
    aims: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the margin, the logits, and the gradient. An aim at the label means any class."""

    def lead(at: Tensor) -> tuple[Tensor, Tensor]:
        logits = classifier.logits(threat.changed(ops, at, seeds))
        aimed = logit_of(logits, aims) - logit_of(logits, labels)
        return ops.where(ops.equal(aims, labels), log_odds(logits, labels), aimed), logits

    _, gradient, logits = engine.input_gradient(lead, members)
    return wrongness(logits, labels), logits, finite(gradient[:, 2:])


def _margin(classifier: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    return wrongness(classifier.logits(images), labels)


def _moved(
    members: Array, size: Array | float, gradient: Array, velocity: Array | float
) -> tuple[Array, Array]:
    """Take a signed step with momentum. Return the members, and the new velocity."""
    velocity = _MOMENTUM * velocity + gradient / (np.abs(gradient).mean(-1, keepdims=True) + 1e-30)
    pixels = np.clip(members[..., 2:] + 2 * size * np.sign(velocity), -1, 1)
    return np.concatenate([members[..., :2], pixels], axis=-1, dtype=np.float32), velocity


class PatchPGD(Record):
    """For --threat patch: the worst of a few places that FOL suggests, then gradient steps."""

    proposes_members: ClassVar[bool] = True
    recipe: ClassVar[str] = "patch"

    places: PositiveInt = 3
    focus: float = 4.0
    """A place is drawn with odds of its FOL to this power, so with 0 by chance alone."""
    steps: NonNegativeInt = 20
    step_sizes: tuple[PositiveFloat, PositiveFloat] = (0.03, 0.15)
    """Each seed draws its first step between these shares of the pixel range, on a log scale."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Patch, rng: Rng
    ) -> Candidates:
        slopes, count = Slopes.at(classifier, seeds, labels, threat), len(seeds)
        odds = self.focus * np.log(slopes.gains.reshape(count, -1).clip(1e-30))
        places = np.argsort(-odds - rng.gumbel(size=odds.shape))[:, : self.places]
        colours = rng.uniform(-1, 1, (*places.shape, seeds.shape[3])) * rng.random((count, 1, 1))
        least, most = self.step_sizes
        sizes = least * (most / least) ** rng.random((count, 1))
        tried = slopes.members(places, colours, sizes[..., None, None, None])
        members = worst_of(classifier, threat, tried, seeds, labels).images
        velocity = np.zeros_like(members[:, 2:])
        for share in np.linspace(1, 0.3, self.steps):
            *_, gradient = classifier.run(_slope, threat, members, seeds, labels, labels)
            members, velocity = _moved(members, share * sizes, gradient, velocity)
        return Candidates.one_per_seed(members)


class Stage(NamedTuple):
    """The best `kept` patches of each image go on, each in so many `copies`."""

    kept: int
    copies: int
    steps: int
    is_aimed: bool = False
    """Whether each further copy starts anew and aims at another class. Otherwise it is moved."""


_SHORT = 9, (Stage(17, 1, 4), Stage(3, 1, 12), Stage(1, 1, 120))
_FULL = 64, (
    Stage(72, 1, 5), Stage(8, 1, 20), Stage(3, 3, 20), Stage(1, 3, 80, is_aimed=True),
    Stage(2, 1, 200),
)  # fmt: skip
"""Each has the points of a grid of places, and its stages."""
_STYLES = (0.04, 0.0), (0.15, 0.6), (0.025, 0.6), (0.08, 1.0)
"""Each has a first step, as a share of the pixel range, and a spread of colours around grey."""
_PLACES_BY_FOL, _QUERIES, _RIVALS = 8, 100, 3


class PatchSearch(Record):
    """For --threat patch: short searches at many places, then longer ones at the worst."""

    proposes_members: ClassVar[bool] = True
    recipe: ClassVar[str] = "patch"

    searches: NonNegativeInt = 0
    """The number of full searches, which differ in style. With 0 there is one short search."""
    near: PositiveFloat = 0.2
    """After two searches, an image goes on only if it keeps less than this share of its margin."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Patch, rng: Rng
    ) -> Candidates:
        seed, (points, stages) = int(rng.integers(2**62)), _FULL if self.searches else _SHORT
        found, portions = [], min(math.ceil(seeds.size * points / _VALUES_AT_ONCE), len(seeds))
        for rows in np.array_split(np.arange(len(seeds)), portions):
            hunt = _Hunt(classifier, seeds[rows], labels[rows], threat)
            for number in range(self.searches or 1):
                hunt.begin(points, number, draws := stream(seed, number), self.near)
                for stage in stages:
                    hunt.climb(stage, draws)
                hunt.query(_QUERIES if self.searches else 0, draws)
            found.append(hunt.worst)
        return Candidates.one_per_seed(np.concatenate(found))


class _Hunt:
    """The k patches of each image that still stands. All images share every random draw."""

    def __init__(self, classifier: Classifier, seeds: Array, labels: Array, threat: Patch) -> None:
        self.classifier, self.seeds, self.labels, self.threat = classifier, seeds, labels, threat
        self.slopes = Slopes.at(classifier, seeds, labels, threat)
        self.side = threat.tile_side(seeds.shape[1:])
        self.clean_margins = classifier.run(_margin, seeds, labels)
        self.worst = np.zeros((len(seeds), *threat.member_shape(seeds.shape[1:])), np.float32)
        self.highest = np.full(len(seeds), -np.inf)

    def begin(self, points: int, number: int, rng: Rng, near: float) -> None:
        """Start from the places with the highest FOL, and from a grid or later random places."""
        self.step, self.spread = _STYLES[number % len(_STYLES)]
        count, *sides = self.slopes.gains.shape
        ticks = (np.unique(np.linspace(0, side - 1, math.isqrt(points)).round()) for side in sides)
        places = np.add.outer(next(ticks) * sides[1], next(ticks)).ravel().astype(int)
        places = rng.permutation(math.prod(sides))[:points] if number else places
        by_fol = np.argsort(-self.slopes.gains.reshape(count, -1), axis=1)[:, :_PLACES_BY_FOL]
        is_near = self.highest >= near * self.clean_margins
        self.rows = np.flatnonzero((self.highest <= 0) & (is_near | (number < 2)))
        places = np.c_[by_fol, np.tile(places, (count, 1))]
        colours = self.spread * rng.uniform(-1, 1, (places.shape[1], self.seeds.shape[3]))
        self.members = self.slopes.members(places, colours, self.step)[self.rows]
        self.margins = np.zeros(self.members.shape[:2], np.float32)
        self.rivals: Array = np.zeros((*self.margins.shape, 1), int)

    def _tiles(self, members: Array) -> Array:
        """Return a view of the pixels, with the shape (n, k, S, S, C)."""
        shape = *members.shape[:2], self.side, self.side, self.seeds.shape[3]
        return members[..., 2:].reshape(shape)

    def _keep(self, count: int) -> None:
        """Drop the images that have fallen, and keep so many patches of each of the others."""
        order = np.argsort(-self.margins, axis=1, kind="stable")[:, :count]
        stands = self.highest[self.rows] <= 0
        best = np.flatnonzero(stands)[:, None], order[stands]
        self.rows, self.members = self.rows[stands], self.members[best]
        self.margins, self.rivals = self.margins[best], self.rivals[best]

    def _note(self, live: Array, members: Array, found: Array) -> None:
        """Take each tried patch whose margin is no lower than before."""
        is_taken, rows = found >= self.margins[live], self.rows[live]
        self.members[live] = np.where(is_taken[..., None], members, self.members[live])
        self.margins[live] = np.maximum(found, self.margins[live])
        worse = np.flatnonzero(found.max(axis=1) > self.highest[rows])
        self.worst[rows[worse]] = members[worse, found[worse].argmax(axis=1)]
        self.highest[rows[worse]] = found[worse].max(axis=1)

    def climb(self, stage: Stage, rng: Rng) -> None:
        self._keep(stage.kept)
        copies, aims = [], []
        for copy in range(stage.copies):
            members = self.members.copy()
            aim = np.broadcast_to(self.labels[self.rows, None], self.margins.shape)
            if stage.is_aimed and copy:
                self._tiles(members)[:] = self.spread * rng.uniform(-1, 1, self.seeds.shape[3])
                aim = self.rivals[..., (copy - 1) % self.rivals.shape[2]]
            elif copy:  # The square moves over its pixels, which stay where they are in the image.
                reach = math.ceil(self.side / 4)
                for at, move in enumerate(rng.integers(-reach, reach + 1, (members.shape[1], 2))):
                    members[:, at, :2] = np.clip(
                        members[:, at, :2] + move * self.slopes.pixel, -1, 1
                    )
                    tiles = self._tiles(members)[:, at]
                    tiles[:] = np.roll(tiles, -move, axis=(1, 2))
            copies.append(members)
            aims.append(aim)
        self.members, aimed = np.concatenate(copies, axis=1), np.concatenate(aims, axis=1)
        self.margins = np.full(aimed.shape, -np.inf, np.float32)
        self.rivals = np.tile(self.rivals, (1, stage.copies, 1))
        points, velocity = self.members.copy(), np.zeros_like(self.members[..., 2:])
        for size in self.step * np.linspace(1, 0.1, stage.steps + 1)[:-1]:
            if not len(live := np.flatnonzero(self.highest[self.rows] <= 0)):
                return
            rows, shape = np.repeat(self.rows[live], aimed.shape[1]), aimed[live].shape
            labels = self.labels[rows]
            task = self.seeds[rows], labels, aimed[live].ravel().astype(labels.dtype)
            seen = self.classifier.run(_slope, self.threat, np.concatenate(points[live]), *task)
            seen[1][np.arange(len(rows)), labels] = -np.inf
            found, logits, gradient = (one.reshape(*shape, -1) for one in seen)
            self._note(live, points[live], found[..., 0])
            points[live], velocity[live] = _moved(points[live], size, gradient, velocity[live])
        ranked = np.argsort(-logits, axis=2)[..., : min(_RIVALS, logits.shape[2] - 1)]
        self.rivals = np.zeros((*aimed.shape, ranked.shape[2]), int)
        self.rivals[live] = ranked

    def query(self, queries: int, rng: Rng) -> None:
        """Repaint ever smaller squares, as Sparse-RS does. That needs no honest gradient."""
        self._keep(2)
        for share in np.linspace(0.6, 0, queries, endpoint=False):
            if not len(live := np.flatnonzero(self.highest[self.rows] <= 0)):
                return
            members, rows, size = self.members[live], self.rows[live], math.ceil(share * self.side)
            top, left = rng.integers(self.side - size + 1, size=2)
            colour = rng.choice([-1, 1], self.seeds.shape[3])
            self._tiles(members)[:, :, top : top + size, left : left + size] = colour
            task = self.seeds[rows], self.labels[rows]
            self._note(live, members, margins(self.classifier, self.threat, members, *task))
