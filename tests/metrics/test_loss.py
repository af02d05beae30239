import itertools

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from robot.methods.suite import Candidates, Suite
from robot.metrics.loss import first_order_gap
from robot.metrics.prioritisation import gini
from robot.threats.balls import Ball
from tests.helpers import linear, linear_model, rng, wrap

pytestmark = pytest.mark.core


def gap(gradient, test, seed, threat, form):
    shaped = (np.float32(values).reshape(1, 1, -1, 1) for values in (gradient, test, seed))
    return float(first_order_gap(*shaped, threat, form)[0])


def test_exact_linf_fol_is_the_best_of_all_corners():
    for seed in range(20):
        random, threat = rng(seed), Ball("linf", 0.3)
        origin, gradient = random.choice([0, 0.1, 0.5, 1], 7), random.normal(size=7)
        low, high = (origin - 0.3).clip(0, 1), (origin + 0.3).clip(0, 1)
        test = random.uniform(low, high)
        corners = np.array(list(itertools.product(*zip(low, high, strict=True))))
        gains = (corners - test) @ gradient
        assert gap(gradient, test, origin, threat, "exact") == pytest.approx(gains.max(), abs=1e-5)
        converged = corners[gains.argmax()]
        assert gap(gradient, converged, origin, threat, "exact") == pytest.approx(0, abs=1e-6)


def test_exact_l2_fol_is_the_best_point_of_the_circle():
    gradient, origin, test = np.array([3.0, -4]), np.array([0.5, 0.5]), np.array([0.6, 0.55])
    angles = np.linspace(0, 2 * np.pi, 10_000)
    circle = origin + 0.2 * np.c_[np.cos(angles), np.sin(angles)]
    found = gap(gradient, test, origin, Ball("l2", 0.2), "exact")
    assert found == pytest.approx(((circle - test) @ gradient).max(), abs=1e-5)


def test_published_forms():
    case = [3, -4], [1, 0.1], [0.9, 0]
    assert gap(*case, Ball("linf", 0.2), "published") == pytest.approx(0.2 * 7 + 0.1)
    assert gap(*case, Ball("l2", 0.2), "published") == pytest.approx(0.2 * 5)


@pytest.mark.parametrize("confidence", [1, 200])
def test_scores_match_cross_entropy_by_hand_even_when_float32_would_underflow(confidence):
    problem = linear(4)
    weights, images, labels = problem.weights * confidence, problem.images, problem.labels
    classifier = wrap(linear_model(weights, problem.bias * confidence))
    candidates, threat = Candidates.one_per_seed(images), Ball("l2", 0.5)
    suite = Suite.score(classifier, candidates, images, labels, threat)
    logits = problem.logits.astype(float) * confidence
    others = softmax(logits, axis=1) * (1 - np.eye(4)[labels])
    gradient = others @ weights.T - others.sum(axis=1, keepdims=True) * weights.T[labels]
    np.testing.assert_allclose(suite.fol, 0.5 * np.linalg.norm(gradient, axis=1), rtol=0.01)
    np.testing.assert_allclose(suite.zol, -log_softmax(logits, 1)[range(64), labels], 0.01, 1e-9)
    assert (suite.fol > 0).all()


def test_gini():
    np.testing.assert_allclose(gini(np.log([[0.5, 0.25, 0.25]])), [0.625])
    np.testing.assert_allclose(gini(np.array([[100.0, 0]])), [2 * np.exp(-100)])
