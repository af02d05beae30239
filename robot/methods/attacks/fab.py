"""Targeted FAB (Croce and Hein, ICML 2020): walk along the linearised decision boundary.

    x <- (1 - a) * (x + overshoot * d(x)) + a * (seed + overshoot * d(seed))

d moves an image of shape (H, W, C) to the nearest point of the plane, and a is
|d(x)| / (|d(x)| + |d(seed)|), capped. An image is done once it is broken within the radius.
"""

import numpy as np
from pydantic import PositiveInt

from robot import engine
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.minimal import against_each_rival
from robot.methods.suite import Candidates
from robot.metrics.loss import logit_of, margin
from robot.models.adapter import Classifier
from robot.threats.balls import PIXEL_AXES, Ball, Norm, finite, length, per_image

_OVERSHOOT = 1.05
_MAX_BIAS = 0.1
_STEP_BACK = 0.9
_NEWTON_STEPS = 7


class TargetedFAB(Record):
    """Seeks the nearest point of each likeliest wrong class, and stops once one is in the ball."""

    iterations: PositiveInt = 100
    targets: PositiveInt = 9

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        def attack(seeds: Array, labels: Array, targets: Array) -> tuple[Array, Array]:
            found, broken = seeds.copy(), np.zeros(len(seeds), bool)
            points, rows = seeds, np.arange(len(seeds))
            for _ in range(self.iterations):
                reached, done, points = classifier.run(
                    _step, threat, points, seeds[rows], labels[rows], targets[rows]
                )
                found[rows[done]], broken[rows[done]] = reached[done], True
                points, rows = points[~done], rows[~done]
                if not len(rows):
                    break
            return found, broken

        return against_each_rival(attack, classifier, seeds, labels, self.targets)


def move_to_plane(points: Tensor, normal: Tensor, offset: Tensor, norm: Norm) -> Tensor:
    """Return the shortest d with <normal, d> = offset and points + d in [0, 1], or the nearest.

    Pixels move at their own speeds for a time t, each until it meets its bound. The progress
    is concave and piecewise linear in t, so Newton's method climbs to the root from below.
    """
    heading = ops.sign(normal) * per_image(ops.sign(offset))
    room = ops.where(heading > 0, 1 - points, points)
    weight = ops.abs(normal)
    speed = ops.abs(heading) if norm == "linf" else weight
    rate, needed = weight * speed, per_image(ops.abs(offset))
    time = ops.zeros_like(needed)
    for _ in range(_NEWTON_STEPS):
        travel = time * speed
        progress = ops.sum(weight * ops.minimum(travel, room), PIXEL_AXES, keepdims=True)
        slope = ops.sum(ops.where(travel < room, rate, 0.0), PIXEL_AXES, keepdims=True)
        time = time + (needed - progress) / ops.maximum(slope, 1e-12)
    return heading * ops.minimum(time * speed, room)


def _size(change: Tensor, norm: Norm) -> Tensor:
    return ops.max(ops.abs(change), axis=PIXEL_AXES) if norm == "linf" else length(change)


def _step(
    classifier: Classifier,
    threat: Ball,
    points: Tensor,
    seeds: Tensor,
    labels: Tensor,
    targets: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the point reached, whether it breaks the seed in the ball, and the next iterate."""

    def lead(at: Tensor) -> tuple[Tensor, None]:
        logits = classifier.logits(at)
        return logit_of(logits, targets) - logit_of(logits, labels), None

    value, gradient, _ = engine.input_gradient(lead, points)
    # The plane does not depend on the gradient's scale, but float32 does.
    peak = ops.maximum(ops.max(ops.abs(finite(gradient)), axis=PIXEL_AXES), 1e-30)
    normal, offset = finite(gradient) / per_image(peak), ops.clip(finite(-value / peak), -1e9, 1e9)
    seed_offset = offset + ops.sum(normal * (points - seeds), axis=PIXEL_AXES)
    from_point = move_to_plane(points, normal, offset, threat.norm)
    from_seed = move_to_plane(seeds, normal, seed_offset, threat.norm)
    near, far = (ops.maximum(_size(move, threat.norm), 1e-8) for move in (from_point, from_seed))
    bias = per_image(ops.minimum(near / (near + far), _MAX_BIAS))
    reached = (1 - bias) * (points + _OVERSHOOT * from_point)
    reached = ops.clip(reached + bias * (seeds + _OVERSHOOT * from_seed), 0.0, 1.0)
    wrong = margin(classifier.logits(reached), labels) > 0
    done = ops.logical_and(wrong, _size(reached - seeds, threat.norm) <= threat.eps)
    stepped_back = seeds + _STEP_BACK * (reached - seeds)
    return reached, done, ops.where(per_image(wrong), stepped_back, reached)
