"""JSMA (Papernot et al., EuroS&P 2016): saturate the most salient pair of pixels, and repeat.

The saliency of a pair is alpha * |beta| for alpha > 0 > beta, where alpha is the slope of the
target's score and beta that of the other classes together. As in ART, the scores are probabilities,
and not the paper's logits. Then beta = -alpha, so the best pair has the two steepest features.
"""

import math

import numpy as np
from pydantic import Field

from robot.base.records import Array, Rng
from robot.methods.attacks.minimal import Aim, MinimalAttack
from robot.metrics.loss import log_odds_gradient
from robot.models.adapter import Classifier
from robot.threats.balls import predictions


class JSMA(MinimalAttack):
    """The pairwise saliency map. Always targeted."""

    norm = "l0"
    target: Aim = "runner-up"
    theta: float = Field(1.0, ge=-1, le=1)
    """This is added to each chosen feature."""
    gamma: float = Field(0.1, gt=0, le=1)
    """At most this share of the features is changed."""

    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        images, rows = seeds.copy(), np.arange(len(seeds))
        features = images.reshape(len(images), -1)
        usable = features < 1 if self.theta > 0 else features > 0
        for _ in range(math.ceil(self.gamma * features.shape[1] / 2)):
            # The log-odds against the target fall in the direction in which its probability rises.
            _, away, logits = classifier.run(log_odds_gradient, images[rows], classes[rows])
            slopes = -np.sign(self.theta) * np.nan_to_num(away, posinf=0, neginf=0)
            slopes = np.where(usable[rows], slopes.reshape(len(rows), -1), -np.inf)
            first = slopes.argmax(axis=1, keepdims=True)
            steepest = slopes.max(axis=1)
            np.put_along_axis(slopes, first, -np.inf, axis=1)
            pairs = np.hstack([first, slopes.argmax(axis=1, keepdims=True)])
            going = steepest + slopes.max(axis=1) > 0
            going &= predictions(logits) != classes[rows]
            if not len(rows := rows[going]):
                break
            chosen = rows[:, None], pairs[going]
            features[chosen], usable[chosen] = (features[chosen] + self.theta).clip(0, 1), False
        return images
