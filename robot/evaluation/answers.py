"""What a model answered for each image, with the tests of its worst failures."""

import math

import numpy as np

from robot.base.records import Array
from robot.data.dataset import Split
from robot.threats.balls import predictions

_ANSWER = np.dtype([("label", "i4"), ("margin", "f4"), ("has_test", "?"), ("test", "O")])
_FEWEST_TESTS, _MOST_TESTS, _VALUES_OF_TESTS = 12, 60, 3_000_000


def answers_of(logits: Array, labels: Array) -> Array:
    """Return a record for each image, with the `label` that the model gives and the `margin`.

    The margin is the true class's logit less the best other, and so is negative for a mistake.
    No record `has_test` yet.
    """
    answers, true = np.zeros(len(labels), _ANSWER), (np.arange(len(labels)), labels)
    others = np.array(logits, np.float32)
    others[true] = -np.inf
    with np.errstate(invalid="ignore"):
        answers["label"], answers["margin"] = predictions(logits), logits[true] - others.max(axis=1)
    return answers


def worst_first(answers: Array, labels: Array) -> Array:
    """Order the rows that have a test: the lowest margin of each class, then the second, and so on.

    Dropping the last rows never changes the order of the rest, so batching changes no choice.
    """
    rows = np.flatnonzero(answers["has_test"])
    rows = rows[np.lexsort((answers["margin"][rows], labels[rows]))]
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return np.asarray(rows[np.lexsort((answers["margin"][rows], ranks))])


def keep_worst(answers: Array, split: Split) -> None:
    """Forget all tests but a few. Those are copied, so that they hold no batch in memory."""
    count = min(max(_VALUES_OF_TESTS // math.prod(split.shape), _FEWEST_TESTS), _MOST_TESTS)
    kept, dropped = np.split(worst_first(answers, split.labels), [count])
    answers["has_test"][dropped], answers["test"][dropped] = False, None
    for row in kept:
        answers["test"][row] = np.require(answers["test"][row], requirements="O")


def mistakes_of(logits: Array, labels: Array, tests: Array) -> Array:
    """Like `answers_of`, but each record holds its test."""
    answers = answers_of(logits, labels)
    answers["has_test"], answers["test"] = True, np.fromiter(tests, object, len(tests))
    return answers
