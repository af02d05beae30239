"""What retraining did to a model's answers on clean images, after DEEPSEC (Ling et al., 2019)."""

from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Arrays
from robot.metrics.arguments import as_labels, as_probabilities, mean
from robot.threats.balls import predictions


def _answers(before: Any, after: Any, labels: Any) -> Arrays:
    """Return where each model is right, and then the three arguments as checked arrays."""
    before, after = as_probabilities(before), as_probabilities(after)
    if before.shape != after.shape:
        raise RobotError(f"The two models' outputs differ: {before.shape} and {after.shape}.")
    labels = as_labels(labels, *before.shape)
    return predictions(before) == labels, predictions(after) == labels, before, after, labels


def crr(before: Any, after: Any, labels: Any) -> float | None:
    """Classification rectify ratio: the share of all images that went from wrong to right.

    Args: before and after, probabilities of shape (n, classes); labels (n,).
    Returns: A float, or None without images.
    Raises: RobotError if the arrays do not fit each other.

    >>> crr([[0.25, 0.75], [1, 0]], [[1, 0], [0.5, 0.5]], [0, 0])
    0.5
    """
    was_right, is_right, *_ = _answers(before, after, labels)
    return mean(~was_right & is_right)


def csr(before: Any, after: Any, labels: Any) -> float | None:
    """Classification sacrifice ratio: the share of all images that went from right to wrong.

    Args: before and after, probabilities of shape (n, classes); labels (n,).
    Returns: A float, or None without images.
    Raises: RobotError if the arrays do not fit each other.

    >>> csr([[0.25, 0.75], [1, 0]], [[1, 0], [0.5, 0.5]], [0, 0])
    0.0
    """
    return crr(after, before, labels)


def cav(before: Any, after: Any, labels: Any) -> float | None:
    """Classification accuracy variance: the change in accuracy, which is CRR - CSR.

    Args: before and after, probabilities of shape (n, classes); labels (n,).
    Returns: A float, or None without images.
    Raises: RobotError if the arrays do not fit each other.

    >>> cav([[0.25, 0.75], [1, 0]], [[1, 0], [0.5, 0.5]], [0, 0])
    0.5
    """
    was_right, is_right, *_ = _answers(before, after, labels)
    return mean(is_right.astype(float) - was_right)


def ccv(before: Any, after: Any, labels: Any) -> float | None:
    """Confidence variance: the mean |change| of the label's probability, where both are right.

    Args: before and after, probabilities of shape (n, classes); labels (n,).
    Returns: A float, or None without such images.
    Raises: RobotError if the arrays do not fit each other.

    >>> ccv([[0.25, 0.75], [1, 0]], [[1, 0], [0.5, 0.5]], [0, 0])
    0.5
    """
    was_right, is_right, before, after, labels = _answers(before, after, labels)
    rows = np.flatnonzero(was_right & is_right)
    return mean(np.abs(after - before)[rows, labels[rows]])


def cos(before: Any, after: Any, labels: Any) -> float | None:
    """Output stability: the mean Jensen-Shannon divergence in nats, where both are right.

    Args: before and after, probabilities of shape (n, classes); labels (n,).
    Returns: A float, or None without such images.
    Raises: RobotError if the arrays do not fit each other.

    >>> cos([[1, 0]], [[1, 0]], [0])
    0.0
    """
    from scipy.special import rel_entr

    was_right, is_right, before, after, labels = _answers(before, after, labels)
    old, new = before[was_right & is_right], after[was_right & is_right]
    middle = (old + new) / 2
    return mean(np.maximum((rel_entr(old, middle) + rel_entr(new, middle)).sum(axis=1) / 2, 0))
