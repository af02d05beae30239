"""Auto-PGD (Croce and Hein, ICML 2020): PGD with momentum and a step that halves by itself.

    z = project(x + step * direction(gradient))
    x <- project(x + (1 - momentum) * (z - x) + momentum * (x - previous x))

Images have shape (n, H, W, C), and each has a step of its own, which starts at 2 * eps.
"""

from functools import partial
from typing import Literal, TypeAlias

import numpy as np
from pydantic import PositiveInt

from robot import engine
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.minimal import against_each_rival
from robot.methods.suite import Candidates
from robot.metrics.loss import log_odds, logit_of, margin
from robot.models.adapter import Classifier
from robot.threats.balls import Ball, magnitude, per_image

Loss: TypeAlias = Literal["ce", "dlr", "targeted dlr"]


class APGD(Record):
    """Auto-PGD on cross-entropy, or on the untargeted difference-of-logits ratio."""

    iterations: PositiveInt = 100
    loss: Literal["ce", "dlr"] = "ce"

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        search = partial(_search, classifier, threat, self.loss, self.iterations, rng)
        return Candidates.one_per_seed(search(seeds, labels, labels)[0])


class TargetedAPGD(Record):
    """Auto-PGD on the difference-of-logits ratio, towards each likeliest wrong class in turn."""

    iterations: PositiveInt = 100
    targets: PositiveInt = 9

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        search = partial(_search, classifier, threat, "targeted dlr", self.iterations, rng)
        return against_each_rival(search, classifier, seeds, labels, self.targets)


def checkpoints(iterations: int) -> dict[int, int]:
    """Return the iterations at which the step may halve, each with the length of its interval."""
    gap, shrink, shortest = (max(int(share * iterations), 1) for share in (0.22, 0.03, 0.06))
    found, reached = {}, 0
    while (reached := reached + gap) <= iterations:
        found[reached] = gap
        gap = max(gap - shrink, shortest)
    return found


def _search(
    classifier: Classifier, threat: Ball, loss: Loss, iterations: int, rng: Rng, *task: Array
) -> tuple[Array, Array]:
    """Return each seed's first misclassified iterate, or else its best, and which are the former.

    The `task` holds the seeds, their labels and their targets.
    """
    point, intervals = _on_the_surface(threat, task[0], rng), checkpoints(iterations)
    previous, best, count = point.copy(), point.copy(), len(point)
    gradient, best_gradient = np.zeros_like(point), np.zeros_like(point)
    value, best_value, at_checkpoint = np.full((3, count), -np.inf, np.float32)
    step, rises = np.full(count, 2 * threat.eps, np.float32), np.zeros(count)
    halved, broken = np.ones(count, bool), np.zeros(count, bool)
    for iteration in range(iterations + 1):  # The first pass only scores the start.
        if not len(rows := np.flatnonzero(~broken)):
            break
        motion = point[rows], previous[rows], gradient[rows], step[rows]
        previous[rows], earlier, momentum = motion[0], value[rows], 0.25 if iteration > 1 else 0.0
        point[rows], value[rows], gradient[rows], broken[rows] = classifier.run(
            _step, threat, loss, momentum, motion, tuple(column[rows] for column in task)
        )
        rises[rows] += (value[rows] > earlier) & (iteration > 0)
        better = rows[(value[rows] > best_value[rows]) | broken[rows]]
        best[better], best_gradient[better] = point[better], gradient[better]
        best_value[better] = value[better]
        if iteration in intervals:
            stalled = ~halved & (best_value <= at_checkpoint)
            halved = (rises <= 0.75 * intervals[iteration]) | stalled
            point[halved], gradient[halved] = best[halved], best_gradient[halved]
            step[halved] /= 2
            rises[:], at_checkpoint[:] = 0, best_value
    return best, broken


def _on_the_surface(threat: Ball, seeds: Array, rng: Rng) -> Array:
    def draw(own: Rng) -> Array:
        shape = seeds.shape[1:]
        return own.uniform(-1, 1, shape) if threat.norm == "linf" else own.normal(size=shape)

    noise = draw_per_image(seeds, rng, draw)
    scale = threat.eps / magnitude(noise, threat.norm)
    return np.asarray((seeds + noise * scale[:, None, None, None]).clip(0, 1), np.float32)


def objective(loss: Loss, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """`ce` climbs the log-odds. DLR is scaled only from 3 classes on, or if targeted from 4."""
    if loss == "ce":
        return log_odds(logits, labels)
    classes = logits.shape[1]
    top = ops.top_k(logits, min(classes, 4))[0]
    if loss == "dlr":
        gain = margin(logits, labels)
        return gain / (top[:, 0] - top[:, 2] + 1e-12) if classes > 2 else gain
    gain = logit_of(logits, targets) - logit_of(logits, labels)
    return gain / (top[:, 0] - (top[:, 2] + top[:, 3]) / 2 + 1e-12) if classes > 3 else gain


def _step(
    classifier: Classifier,
    threat: Ball,
    loss: Loss,
    momentum: Tensor,
    motion: tuple[Tensor, ...],
    task: tuple[Tensor, ...],
) -> tuple[Tensor, ...]:
    (point, previous, gradient, step), (seeds, labels, targets) = motion, task
    ahead = threat.project(point + per_image(step) * threat.direction(gradient), seeds)
    point = threat.project(
        point + (1 - momentum) * (ahead - point) + momentum * (point - previous), seeds
    )

    def score(at: Tensor) -> tuple[Tensor, Tensor]:
        logits = classifier.logits(at)
        return objective(loss, logits, labels, targets), logits

    value, gradient, logits = engine.input_gradient(score, point)
    return point, value, gradient, margin(logits, labels) > 0
