"""Uncertainty of a prediction."""

import numpy as np

from robot.base.records import Array


def gini(logits: Array) -> Array:
    """DeepGini's impurity 1 - sum(p^2) (Feng et al., ISSTA 2020), for each row of logits."""
    ranked = np.sort(logits.astype(np.float64), axis=1)
    others = np.exp(ranked[:, :-1] - ranked[:, -1:])
    rest = others.sum(axis=1)
    # Expanded around the top class, so that confident rows do not all round to zero.
    return np.asarray((2 * rest + rest**2 - np.square(others).sum(axis=1)) / (1 + rest) ** 2)
