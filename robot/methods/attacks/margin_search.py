"""The cascade's two searches, which share a record of each image's best point so far."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks import square
from robot.metrics.loss import EXCLUDED, first_order_gap, log_odds
from robot.models.adapter import Classifier
from robot.threats.balls import Ball, finite, unit

_LAST_STEP = 0.02
_MOMENTUM = 0.75
_QUERIES_AT_ONCE = 8
"""An image tries so many queries together, since few improve it and small batches are slow."""
_SOFT, _SHARP = 5.0, 1e4
"""Logits are scaled to these clean margins, to climb the log-odds or the plain margin."""
_FOL_REACH = 2.0


@dataclass(frozen=True)
class Steps:
    """Gradient steps with momentum, whose size falls along a cosine."""

    count: int
    first_size: float
    """It is measured in radii."""
    soft: bool = False
    """Climb the log-odds, where every wrong class counts, and not the margin."""
    noise: float = 0.0
    """Noise of so many radii, which fades out, wakes neurons that give no gradient."""


@dataclass(frozen=True)
class Queries:
    """Queries of Square Attack, whose windows shrink from one share of the image to another."""

    count: int
    first_area: float
    last_area: float


@dataclass(frozen=True)
class MarginSearch:
    """It raises the margin, the best wrong logit less the true one. An image falls above zero.

    Every array has a row for each search, and an image may have several. No row affects another:
    random windows are shared, and random starts follow the pixels.
    """

    classifier: Classifier
    threat: Ball
    origins: Array
    """It holds the row of each search's image among those first given."""
    seeds: Array
    labels: Array
    targets: Array
    """Steps aim at these classes. The label itself stands for any wrong class."""
    clean_margins: Array
    leads: Array
    """It holds the highest seen of each wrong logit less the true one, shape (rows, classes)."""
    points: Array
    margins: Array
    """The best `points` have these margins. A start that is yet to be measured has -inf."""
    fol: Array
    """A linear model of the margin could gain this much from the best point. Zero if unknown."""

    @classmethod
    def of(cls, classifier: Classifier, seeds: Array, labels: Array, threat: Ball) -> Self:
        """Start one search for each image, at the image itself."""
        leads = _leads(classifier.predict_logits(seeds), labels)
        margins, rows = leads.max(axis=1), np.arange(len(seeds))
        best = seeds.copy(), margins.copy(), np.zeros_like(margins)
        return cls(classifier, threat, rows, seeds, labels, labels, margins, leads, *best)

    def take(self, rows: Array) -> Self:
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return replace(self, **columns)

    def joined(self, *others: Self) -> Self:
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in (self, *others)])
            for name in _COLUMNS
        }
        return replace(self, **columns)

    def restarted(self, wanted: Array, rng: Rng, rank: int | None = None) -> Self:
        """Start new searches from random points, for the `wanted` images that have not fallen.

        With a `rank` they aim at the wrong class of that rank, the nearest being 0.
        """
        has_rival = (rank or 0) < self.leads.shape[1] - 1
        new = self.take(np.flatnonzero(wanted & (self.margins <= 0) & has_rival))
        if len(new.seeds):
            new.points[:], new.margins[:] = self.threat.random_start(new.seeds, rng), -np.inf
            if rank is not None:
                new.targets[:] = np.argsort(-new.leads, axis=1, kind="stable")[:, rank]
        return new

    def learn_from(self, other: Self) -> None:
        """Keep the best points of other searches. This one must have a row for every image."""
        np.maximum.at(self.leads, other.origins, other.leads)
        for row in np.argsort(other.margins, kind="stable"):
            if other.margins[row] > self.margins[origin := other.origins[row]]:
                self.points[origin], self.margins[origin] = other.points[row], other.margins[row]
                self.fol[origin] = other.fol[row]

    def standing(self, rows: Array | None = None) -> Array:
        """Return the rows, among all by default, whose image has fallen to no search here."""
        rows = np.arange(len(self.seeds)) if rows is None else rows
        return np.asarray(rows[~np.isin(self.origins[rows], self.origins[self.margins > 0])])

    def step(
        self,
        steps: Steps,
        rows: Array | None = None,
        to_beat: Array | None = None,
        rng: Rng | None = None,
    ) -> None:
        """Take gradient steps from the best points. `rng` draws their noise.

        `to_beat` has a margin for each image. A search then gives up once its loss, plus twice its
        FOL, has been below that for two steps.
        """
        rows, threat = self.standing(rows), self.threat
        scales = (_SOFT if steps.soft else _SHARP) / np.maximum(-self.clean_margins, 1e-12)
        points, reach = self.points[rows], np.full(len(rows), np.inf)
        velocity = np.zeros_like(points)
        for done in range(steps.count):
            if not len(rows):
                break
            left = (1 + math.cos(math.pi * done / steps.count)) / 2
            size = _LAST_STEP + (steps.first_size - _LAST_STEP) * left
            task = self.seeds[rows], self.labels[rows], self.targets[rows], scales[rows]
            moved, velocity, logits, loss, fol = self.classifier.run(
                _step, threat, size, points, velocity, task
            )
            # The verdict is that of the deployed model, whose precision may be lower.
            if (fallen := _leads(logits, self.labels[rows]).max(axis=1) > 0).any():
                logits[fallen] = self.classifier.predict_logits(points[fallen])
            improved = self._record(rows, points, logits)
            self.fol[rows[improved]] = fol[improved]
            going = np.isin(rows, self.standing(rows))
            if to_beat is not None:
                earlier, reach = reach, loss + _FOL_REACH * fol
                going &= np.maximum(earlier, reach) >= to_beat[self.origins[rows]]
            if steps.noise and rng:
                noise = threat.draw((1, *points.shape[1:]), rng) * (1 - done / steps.count)
                moved = moved + np.float32(steps.noise * threat.eps) * noise
                moved = self.classifier.run(_project, threat, moved, task[0])
            rows, points, velocity, reach = (a[going] for a in (rows, moved, velocity, reach))

    def query(self, queries: Queries, rng: Rng, rows: Array | None = None) -> None:
        """Make queries from the best points."""
        shape, threat, at_once = self.seeds.shape[1:], self.threat, _QUERIES_AT_ONCE
        for area in np.geomspace(queries.first_area, queries.last_area, queries.count // at_once):
            if not len(rows := self.standing(rows)):
                break
            drawn = [square.draw_masks(shape, threat, area, rng) for _ in range(at_once)]
            masks = tuple(np.tile(kind, (len(rows), 1, 1, 1)) for kind in zip(*drawn, strict=True))
            tried = np.repeat(rows, at_once)
            points, logits = self.classifier.run(
                _query, threat, masks, self.points[tried], self.seeds[tried]
            )
            margins = _leads(logits, self.labels[tried]).max(axis=1).reshape(-1, at_once)
            best = margins.argmax(axis=1) + at_once * np.arange(len(rows))
            self.fol[rows[self._record(rows, points[best], logits[best])]] = 0

    def _record(self, rows: Array, points: Array, logits: Array) -> Array:
        """Keep the points that are the best so far, and say which those are."""
        leads = _leads(logits, self.labels[rows])
        self.leads[rows] = np.maximum(self.leads[rows], leads)
        better: Array = leads.max(axis=1) >= self.margins[rows]
        self.margins[rows[better]] = leads.max(axis=1)[better]
        self.points[rows[better]] = points[better]
        return better


_COLUMNS = [field.name for field in fields(MarginSearch)[2:]]


def _leads(logits: Array, labels: Array) -> Array:
    own = np.arange(len(labels)), labels
    with np.errstate(invalid="ignore"):
        leads: Array = np.nan_to_num(logits - logits[own][:, None], nan=1.0)  # NaN is wrong too.
    leads[own] = -np.inf
    return leads


def _step(
    classifier: Classifier,
    threat: Ball,
    size: Tensor,
    points: Tensor,
    velocity: Tensor,
    task: tuple[Tensor, ...],
) -> tuple[Tensor, ...]:
    """Return the next points and velocity, and the logits, loss and FOL at these points."""
    seeds, labels, targets, scales = task

    def score(at: Tensor) -> tuple[Tensor, Tensor]:
        logits = classifier.logits(at)
        classes = ops.arange(logits.shape[1], dtype=labels.dtype)
        aims, own = ops.expand_dims(targets, 1), ops.expand_dims(labels, 1)
        counts = ops.equal(classes, aims) | ops.equal(classes, own) | ops.equal(aims, own)
        scaled = ops.where(counts, logits * ops.expand_dims(scales, 1), EXCLUDED)
        return log_odds(scaled, labels) / scales, logits

    value, gradient, logits = engine.input_gradient(score, points)
    velocity = _MOMENTUM * velocity + unit(finite(gradient))
    # Under L2, length that is spent beyond the pixel range would be lost to the other pixels.
    is_free = ((velocity > 0) & (points < 1)) | ((velocity < 0) & (points > 0))
    step = size * threat.eps * threat.direction(engine.current().masked(is_free, velocity))
    moved = threat.project(ops.clip(points + step, 0.0, 1.0), seeds)
    return moved, velocity, logits, value, first_order_gap(gradient, points, seeds, threat, "exact")


def _project(classifier: Classifier, threat: Ball, points: Tensor, seeds: Tensor) -> Tensor:
    return threat.project(points, seeds)


def _query(
    classifier: Classifier, threat: Ball, masks: tuple[Tensor, ...], points: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    points = threat.project(square.proposal(threat, points, seeds, masks), seeds)
    return points, classifier.logits(points, deployed=True)
