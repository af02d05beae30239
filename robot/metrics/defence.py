"""What retraining did to a model's answers on clean images, after DEEPSEC (Ling et al., 2019).

Each function takes the probabilities `before` and `after`, images by classes, and the labels.
"""

from typing import Any, NamedTuple

import numpy as np

from robot.errors import RobotError
from robot.metrics.arguments import as_labels, as_probabilities, mean
from robot.records import Array
from robot.threat import predictions


class _Answers(NamedTuple):
    before: Array
    after: Array
    labels: Array
    was_right: Array
    is_right: Array


def _answers(before: Any, after: Any, labels: Any) -> _Answers:
    before, after = as_probabilities(before), as_probabilities(after)
    if before.shape != after.shape:
        raise RobotError(f"The two models' outputs differ: {before.shape} and {after.shape}.")
    labels = as_labels(labels, *before.shape)
    return _Answers(before, after, labels, *(predictions(p) == labels for p in (before, after)))


def crr(before: Any, after: Any, labels: Any) -> float | None:
    """Classification rectify ratio: the share of all images that went from wrong to right."""
    answers = _answers(before, after, labels)
    return mean(~answers.was_right & answers.is_right)


def csr(before: Any, after: Any, labels: Any) -> float | None:
    """Classification sacrifice ratio: the share of all images that went from right to wrong."""
    return crr(after, before, labels)


def cav(before: Any, after: Any, labels: Any) -> float | None:
    """Classification accuracy variance: the change in accuracy, which is CRR - CSR."""
    answers = _answers(before, after, labels)
    return mean(answers.is_right.astype(float) - answers.was_right)


def ccv(before: Any, after: Any, labels: Any) -> float | None:
    """Confidence variance: the mean |change| of the label's probability, where both are right."""
    answers = _answers(before, after, labels)
    rows = np.flatnonzero(answers.was_right & answers.is_right)
    return mean(np.abs(answers.after - answers.before)[rows, answers.labels[rows]])


def cos(before: Any, after: Any, labels: Any) -> float | None:
    """Output stability: the mean Jensen-Shannon divergence in nats, where both are right."""
    from scipy.special import rel_entr

    answers = _answers(before, after, labels)
    old, new = (p[answers.was_right & answers.is_right] for p in (answers.before, answers.after))
    middle = (old + new) / 2
    return mean(np.maximum((rel_entr(old, middle) + rel_entr(new, middle)).sum(axis=1) / 2, 0))
