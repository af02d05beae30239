"""Zero-order loss (ZOL) and first-order loss (FOL), from RobOT (Wang et al., ICSE 2021).

Everything derives from the log-odds m = logsumexp(other logits) - true logit. Cross-entropy is
softplus(m) and its gradient is sigmoid(m) * grad(m). Keeping the two factors apart keeps the
direction on a model so confident that the product underflows.
"""

from typing import Literal, TypeAlias

import numpy as np

from robot import engine
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.models.adapter import Classifier
from robot.threats.balls import PIXEL_AXES, finite, length, per_image
from robot.threats.threat import Threat

FolForm: TypeAlias = Literal["exact", "published", "norm"]

EXCLUDED = -1e30
"""This logit never wins. It is finite, because infinity would turn gradients into NaN."""


def logit_of(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.sum(ops.where(_mask(logits, labels), logits, 0.0), axis=1)


def other_logits(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.where(_mask(logits, labels), EXCLUDED, logits)


def _mask(logits: Tensor, labels: Tensor) -> Tensor:
    return ops.equal(ops.expand_dims(labels, 1), ops.arange(logits.shape[1], dtype=labels.dtype))


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Return log((1 - p) / p) for the probability p of each label."""
    return ops.logsumexp(other_logits(logits, labels), axis=1) - logit_of(logits, labels)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the best other logit less the label's, which is positive where the label loses."""
    return ops.max(other_logits(logits, labels), axis=1) - logit_of(logits, labels)


def log_odds_gradient(
    classifier: Classifier, images: Tensor, labels: Tensor, *, required: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the log-odds, their gradient at the images, and the logits."""

    def loss(points: Tensor) -> tuple[Tensor, Tensor]:
        logits = classifier.logits(points)
        return log_odds(logits, labels), logits

    return engine.input_gradient(loss, images, required=required)


def cross_entropy_gradient(classifier: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    odds, gradient, _ = log_odds_gradient(classifier, images, labels)
    return per_image(ops.sigmoid(odds)) * gradient


def first_order_gap(
    gradient: Tensor, tests: Tensor, seeds: Tensor, threat: Threat, form: FolForm
) -> Tensor:
    """Return FOL for a given gradient g: how much a linear model of the loss could still gain.

    published, L-infinity (Eq. 6):  eps * |g|_1 - <x - x0, g>
    published, L2 (Eq. 7):          eps * |g|_2
    exact, L-infinity:              max <x' - x, g> over the ball cut by the pixel range
    exact, L2:                      eps * |g|_2 - <x - x0, g>
    norm (the authors' fuzzer):     |g|_2, which needs neither a seed nor a ball
    """
    gradient = finite(gradient)
    if form == "norm" or not threat.ball:
        return length(gradient)
    gained = ops.sum((tests - seeds) * gradient, axis=PIXEL_AXES)
    if threat.ball.norm == "l2":
        reach = threat.eps * length(gradient)
        return reach if form == "published" else reach - gained
    if form == "published":
        return threat.eps * ops.sum(ops.abs(gradient), axis=PIXEL_AXES) - gained
    corner = ops.clip(seeds + threat.eps * ops.stop_gradient(ops.sign(gradient)), 0.0, 1.0)
    return ops.sum((corner - tests) * gradient, axis=PIXEL_AXES)


def gap_and_range(
    gradient: Tensor, tests: Tensor, seeds: Tensor, threat: Threat
) -> tuple[Tensor, Tensor]:
    """Return the exact FOL, and the whole range of the linearised loss over the ball."""
    if not threat.ball or threat.ball.norm == "l2":
        up, down = (
            first_order_gap(g, tests, seeds, threat, "exact") for g in (gradient, -gradient)
        )
        return ops.maximum(up, 0.0), ops.maximum(up, 0.0) + ops.maximum(down, 0.0)
    gradient = finite(gradient)
    low, high = ops.maximum(seeds - threat.eps, 0.0), ops.minimum(seeds + threat.eps, 1.0)
    span = ops.sum(ops.abs(gradient) * (high - low), axis=PIXEL_AXES)
    to_middle = ops.sum(gradient * ((high + low) / 2 - tests), axis=PIXEL_AXES)
    return ops.maximum(span / 2 + to_middle, 0.0), span


def pace(gap: Tensor, span: Tensor, squared: bool) -> Tensor:
    """Return a step's factor, from the share s of the loss's range that FOL says is left.

    It is 3s, or if `squared` 6s^2. Either is 1.5 at a random start, and falls to 0 as a search
    converges, like a Frank-Wolfe step. The square keeps the first step long and the later ones
    short; with long later steps, a model of digits learns to hide its gradient.
    """
    share = gap / ops.maximum(span, 1e-30)
    return 6 * ops.square(share) if squared else 3 * share


def zol(odds: Array) -> Array:
    """Return cross-entropy (Eq. 4), from log-odds."""
    return np.asarray(np.logaddexp(0, odds.astype(np.float64)))


def fol(odds: Array, gap: Array) -> Array:
    """Return the FOL of cross-entropy, from the log-odds and their `first_order_gap`.

    It works in float64, so that confident predictions do not tie at a FOL of zero.
    """
    return np.asarray(np.exp(-zol(-odds)) * np.maximum(gap, 0))
