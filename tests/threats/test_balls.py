import numpy as np
import pytest
from scipy.stats import binomtest

import robot
from robot.base import intervals
from robot.threats.balls import Ball, distance, predictions
from tests.helpers import rng

pytestmark = pytest.mark.core


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_projection_lands_in_the_ball_and_the_pixel_range(norm):
    for seed in range(20):
        random = rng(seed)
        threat = Ball(norm, float(random.uniform(0.01, 1)))
        seeds = random.choice([0, 0.3, 1], (8, 4, 5, 3)).astype(np.float32)
        wild = (seeds + random.normal(0, 2, seeds.shape)).astype(np.float32)
        wild[0, 0, 0], wild[1, 0, 0] = np.nan, np.inf
        for points in (np.asarray(threat.project(wild, seeds)), threat.random_start(seeds, random)):
            assert distance(points, seeds, norm).max() <= threat.eps + 1e-6
            assert 0 <= points.min() <= points.max() <= 1
            np.testing.assert_allclose(threat.project(points, seeds), points, atol=1e-6)


def test_the_public_name_gives_a_ball():
    assert robot.Threat("linf", 0.1) == robot.Threat(norm="linf", eps=0.1) == Ball("linf", 0.1)
    assert Ball("linf", 0.1).with_size(0.2) == Ball("linf", 0.2) != Ball("l2", 0.2)


def test_l2_direction_survives_a_tiny_gradient():
    gradient = np.float32([3e-30, 4e-30]).reshape(1, 1, 2, 1)
    np.testing.assert_allclose(np.ravel(Ball("l2", 1.0).direction(gradient)), [0.6, 0.8], 1e-5)


def test_a_random_start_follows_its_image_and_not_its_row():
    seeds, threat = rng().random((5, 3, 3, 1), np.float32), Ball("linf", 0.1)
    whole = threat.random_start(seeds, rng(1))
    np.testing.assert_array_equal(threat.random_start(seeds[:2:-1], rng(1)), whole[:2:-1])


def test_nan_is_never_a_correct_answer():
    assert predictions(np.array([[np.nan, 0], [0, 1]])).tolist() == [-1, 1]


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (7, 10), (1240, 2000), (50, 50)])
def test_wilson_bounds_agree_with_scipy(hits, count):
    both = binomtest(hits, count).proportion_ci(method="wilson")
    lower = binomtest(hits, count, alternative="greater").proportion_ci(method="wilson").low
    assert intervals.interval(hits / count, count) == pytest.approx(tuple(both))
    assert intervals.lower_bound(hits / count, count) == pytest.approx(lower)


@pytest.mark.parametrize("target", [0.6, 0.9, 0.999])
def test_samples_to_prove_is_the_fewest(target):
    needed = intervals.samples_to_prove(target)
    assert intervals.lower_bound(1, needed - 1) < target <= intervals.lower_bound(1, needed)
