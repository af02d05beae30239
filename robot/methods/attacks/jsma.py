"""JSMA (Papernot et al., EuroS&P 2016): saturate the most salient pair of pixels, and repeat."""

import math
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.methods.attacks.minimal import MinimalAttack
from robot.methods.attacks.targets import Aim
from robot.metrics.loss import log_odds_gradient, logit_of
from robot.models.adapter import Classifier
from robot.threats.balls import finite, predictions

_PAIR_POOL = 1024
"""Pairs are sought among this many features: all of MNIST's, the most salient of larger images."""


class JSMA(MinimalAttack):
    """The pairwise saliency map. Always targeted."""

    norm: ClassVar[Literal["l0", "l2", "linf"]] = "l0"
    target: Aim = "runner-up"
    theta: float = Field(1.0, ge=-1, le=1)
    """What is added to each chosen feature."""
    gamma: float = Field(0.1, gt=0, le=1)
    """The largest share of features to change."""
    scores: Literal["probabilities", "logits"] = "probabilities"
    """What the map differentiates. On logits, a shift common to all classes changes it."""

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        images = seeds.copy()
        features = images.reshape(len(images), -1)
        usable = features < 1 if self.theta > 0 else features > 0
        rows = np.arange(len(seeds))
        for _ in range(math.ceil(self.gamma * features.shape[1] / 2)):
            logits, *slopes = classifier.run(_jacobian, self.scores, images[rows], classes[rows])
            towards, others = (np.sign(self.theta) * s.reshape(len(rows), -1) for s in slopes)
            going = predictions(logits) != classes[rows]
            for at in np.flatnonzero(going):
                row, pair = rows[at], best_pair(towards[at], others[at], usable[rows[at]])
                features[row, pair] = (features[row, pair] + self.theta).clip(0, 1)
                usable[row, pair] = False
                going[at] = len(pair) > 0
            rows = rows[going]
            if not len(rows):
                break
        return images


def best_pair(towards: Array, others: Array, usable: Array) -> Array:
    """The two features with the largest alpha * |beta|, alpha > 0 > beta; none if no pair has."""
    pool = np.flatnonzero(usable)
    if len(pool) > _PAIR_POOL:
        pool = pool[np.argpartition(others[pool] - towards[pool], _PAIR_POOL)[:_PAIR_POOL]]
    alpha, minus_beta = towards[pool].astype(np.float32), -others[pool].astype(np.float32)
    saliency = np.maximum(np.add.outer(alpha, alpha), 0) * np.add.outer(minus_beta, minus_beta)
    np.fill_diagonal(saliency, 0)
    if not saliency.size or saliency.max() <= 0:
        return pool[:0]
    return np.asarray(pool[list(divmod(int(saliency.argmax()), len(pool)))])


def _jacobian(
    classifier: Classifier, scores: str, images: Tensor, targets: Tensor
) -> tuple[Tensor, ...]:
    """Logits, the target's gradient, and the summed gradient of the other classes."""
    if scores == "probabilities":  # These sum to 1, and share their direction with the log-odds.
        _, away, logits = log_odds_gradient(classifier, images, targets)
        return logits, -finite(away), finite(away)

    def target_logit(at: Tensor) -> tuple[Tensor, Tensor]:
        logits = classifier.logits(at)
        if logits.shape[1] == 2:  # One sigmoid unit leaves a constant logit, which gives no beta.
            logits = logits - ops.mean(logits, axis=1, keepdims=True)
        return logit_of(logits, targets), logits

    def other_logits(at: Tensor) -> tuple[Tensor, None]:
        wanted, logits = target_logit(at)
        return ops.sum(logits, axis=1) - wanted, None

    _, towards, logits = engine.input_gradient(target_logit, images)
    return logits, finite(towards), finite(engine.input_gradient(other_logits, images)[1])
