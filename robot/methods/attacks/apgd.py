"""Auto-PGD (Croce and Hein, ICML 2020): PGD with momentum and a step that halves by itself.

    z = project(x + step * direction(gradient))
    x <- project(x + (1 - momentum) * (z - x) + momentum * (x - previous x))

Images have shape (n, H, W, C), and each has a step of its own, which starts at 2 * eps.
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import PositiveInt

from robot import engine
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.targets import against_each_rival
from robot.methods.suite import Candidates
from robot.metrics.loss import log_odds, logit_of, margin
from robot.models.adapter import Classifier
from robot.threats.balls import Threat, magnitude, per_image

Loss: TypeAlias = Literal["ce", "dlr", "targeted dlr"]


class APGD(Record):
    """Auto-PGD on cross-entropy, or on the untargeted difference-of-logits ratio."""

    iterations: PositiveInt = 100
    loss: Literal["ce", "dlr"] = "ce"

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        search = _Search(classifier, threat, self.loss, self.iterations)
        return Candidates.one_per_seed(search.run(seeds, labels, labels, rng)[0])


class TargetedAPGD(Record):
    """Auto-PGD on the difference-of-logits ratio, towards each likeliest wrong class in turn."""

    iterations: PositiveInt = 100
    targets: PositiveInt = 9

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        search = _Search(classifier, threat, "targeted dlr", self.iterations)
        return against_each_rival(search.run, classifier, seeds, labels, self.targets, rng)


def checkpoints(iterations: int) -> dict[int, int]:
    """The iterations at which the step may halve, each with the length of its interval."""
    gap, shrink, shortest = (max(int(share * iterations), 1) for share in (0.22, 0.03, 0.06))
    found, reached = {}, 0
    while (reached := reached + gap) <= iterations:
        found[reached] = gap
        gap = max(gap - shrink, shortest)
    return found


class _Walkers(NamedTuple):
    """The images still under attack."""

    rows: Array
    point: Array
    previous: Array
    gradient: Array
    loss: Array
    best_point: Array
    best_gradient: Array
    best_loss: Array
    step: Array
    rises: Array
    best_at_checkpoint: Array
    just_halved: Array


class _Search(NamedTuple):
    classifier: Classifier
    threat: Threat
    loss: Loss
    iterations: int

    def run(self, seeds: Array, labels: Array, targets: Array, rng: Rng) -> tuple[Array, Array]:
        """Each seed's first misclassified iterate, or else its best; and which are which."""
        found, broken = seeds.copy(), np.zeros(len(seeds), bool)
        intervals = checkpoints(self.iterations)
        start, count = self._start(seeds, rng), len(seeds)
        lowest = np.full(count, -np.inf, np.float32)
        step = np.full(count, 2 * self.threat.eps, np.float32)
        still = np.zeros_like(seeds)
        now = _Walkers(
            np.arange(count), start, start, still, lowest, start.copy(), still.copy(),
            lowest.copy(), step, np.zeros(count), lowest.copy(), np.ones(count, bool),
        )  # fmt: skip
        for iteration in range(self.iterations + 1):  # The first pass only scores the start.
            momentum = 0.25 if iteration > 1 else 0.0
            motion = now.point, now.previous, now.gradient, now.step
            task = seeds[now.rows], labels[now.rows], targets[now.rows]
            point, loss, gradient, wrong = self.classifier.run(
                _step, self.threat, self.loss, momentum, motion, task
            )
            rises = now.rises + (loss > now.loss) * (iteration > 0)
            now = now._replace(
                point=point, previous=now.point, gradient=gradient, loss=loss, rises=rises
            )
            better = loss > now.best_loss
            now.best_point[better], now.best_gradient[better] = point[better], gradient[better]
            now.best_loss[better] = loss[better]
            if iteration in intervals:
                now = _halve_where_stuck(now, intervals[iteration])
            if wrong.any():
                found[now.rows[wrong]], broken[now.rows[wrong]] = point[wrong], True
                now = _Walkers(*(field[~wrong] for field in now))
                if not len(now.rows):
                    break
        found[now.rows] = now.best_point
        return found, broken

    def _start(self, seeds: Array, rng: Rng) -> Array:
        """A random point on the ball's surface."""
        shape, norm = seeds.shape[1:], self.threat.norm
        noise = draw_per_image(
            seeds,
            rng,
            lambda r: r.uniform(-1, 1, shape) if norm == "linf" else r.normal(size=shape),
        )
        scale = self.threat.eps / magnitude(noise, norm)
        return np.asarray((seeds + noise * scale[:, None, None, None]).clip(0, 1), np.float32)


def _halve_where_stuck(now: _Walkers, interval: int) -> _Walkers:
    stalled = ~now.just_halved & (now.best_loss <= now.best_at_checkpoint)
    halve = (now.rises <= 0.75 * interval) | stalled
    back = halve[:, None, None, None]
    return now._replace(
        point=np.where(back, now.best_point, now.point),
        gradient=np.where(back, now.best_gradient, now.gradient),
        step=np.where(halve, now.step / 2, now.step),
        rises=np.zeros_like(now.rises),
        best_at_checkpoint=now.best_loss.copy(),
        just_halved=halve,
    )


def objective(loss: Loss, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """The log-odds for `ce`. DLR needs 3 classes and its targeted form 4; fewer go unscaled."""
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
    threat: Threat,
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
