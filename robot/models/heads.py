"""A new last layer for a pretrained network, fitted on its frozen features."""

import numpy as np

from robot.base.records import Array

_PENALTIES = (1.0, 0.1, 0.01, 0.001)
_HELD_BACK = 5
"""Every fifth image chooses among the penalties."""


def fit_linear(features: Array, labels: Array, classes: int) -> tuple[Array, Array]:
    """Fit the kernel and bias of a logistic regression, with the best of a few L2 penalties."""
    centre, spread = features.mean(axis=0), max(float(features.std(axis=0).mean()), 1e-6)
    scaled = np.c_[(features - centre) / spread, np.ones(len(features))].astype(np.float32)
    held, targets = np.arange(len(labels)) % _HELD_BACK == 0, np.eye(classes)[labels]
    weights, best = np.zeros((scaled.shape[1], classes)), (np.inf, _PENALTIES[0])
    for penalty in _PENALTIES if len(labels) > _HELD_BACK else ():
        weights = _minimised(weights, scaled[~held], targets[~held], penalty)
        best = min(best, (_loss(weights, scaled[held], targets[held], 0)[0], penalty))
    weights = _minimised(weights, scaled, targets, best[1])
    kernel = weights[:-1] / spread
    return kernel.astype(np.float32), (weights[-1] - centre @ kernel).astype(np.float32)


def _loss(weights: Array, inputs: Array, targets: Array, penalty: float) -> tuple[float, Array]:
    """Return the loss and its flat gradient. The last row of weights is the unpenalised bias."""
    from scipy.special import log_softmax

    weights = weights.reshape(inputs.shape[1], -1)
    logs, kernel = log_softmax(inputs @ weights.astype(np.float32), axis=1), weights.copy()
    kernel[-1] = 0
    value = -np.sum(targets * logs) / len(inputs) + penalty / 2 * np.sum(kernel**2)
    errors = (np.exp(logs) - targets).astype(np.float32)
    return float(value), (inputs.T @ errors / len(inputs) + penalty * kernel).ravel()


def _minimised(start: Array, inputs: Array, targets: Array, penalty: float) -> Array:
    from scipy.optimize import minimize

    task = inputs, targets, penalty
    found = minimize(_loss, start.ravel(), task, "L-BFGS-B", jac=True, options={"maxiter": 100})
    return np.asarray(found.x.reshape(start.shape))
