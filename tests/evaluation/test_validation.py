import numpy as np
import pytest

from robot.evaluation.measure import Evaluator
from robot.evaluation.validation import Validator
from robot.threats.balls import Ball
from tests.helpers import linear, split_of


@pytest.mark.parametrize(
    ("enough", "attacked"),
    [
        ((0.1, 0.9), 256),
        ((0.1, 0.36), 1000),
        ((0.32, 0.9), 1000),
        ((0.6, 0.9), 1000),
        ((0, 0), 1000),
    ],
)
def test_few_images_settle_a_round_only_if_it_is_surely_within_the_range(enough, attacked):
    problem, wrong = linear(2, 1000), np.arange(1000) % 27 == 26
    labels = np.where(wrong, 1 - problem.labels, problem.labels)
    distances = np.where(wrong, 0, problem.distances("linf"))
    eps = float(np.sort(distances)[599:601].mean())
    evaluator = Evaluator(problem.classifier, Ball("linf", eps))
    report = Validator(evaluator, split_of(problem.images, labels), False).check(1, enough)
    assert (report.attacked_samples, report.clean_accuracy) == (attacked, 0.963)
    assert report.robustness == np.mean(distances[:attacked] > eps)


@pytest.mark.parametrize(
    ("eps", "by_frozen_set", "attacked"),
    [(0.3, False, 256), (0.3, True, 1000), (0.01, False, 1000)],
)
def test_few_images_settle_an_original_that_withstands_nothing(eps, by_frozen_set, attacked):
    problem = linear(2, 1000)
    evaluator = Evaluator(problem.classifier, Ball("linf", eps))
    validator = Validator(evaluator, split_of(problem.images, problem.labels), by_frozen_set)
    assert validator.check(0).attacked_samples == attacked
