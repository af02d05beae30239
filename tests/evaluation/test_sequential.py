import numpy as np
import pytest
from scipy.stats import binomtest

from robot.evaluation.measure import Examiner
from robot.evaluation.sequential import looks
from robot.evaluation.validation import Validator
from robot.threat import Threat
from tests.helpers import linear, rng, split_of


@pytest.mark.parametrize(("images", "target"), [(500, 0.6), (120, 0.8), (2000, 0.35)])
def test_the_last_look_is_scipys_wilson_bound(images, target):
    needed = looks(images, target)[-1].to_pass
    bounds = [
        binomtest(count, images, alternative="greater").proportion_ci(method="wilson").low
        for count in (needed - 1, needed)
    ]
    assert bounds[0] < target <= bounds[1]


@pytest.mark.parametrize(
    ("truth", "passes", "most_images"),
    [(0.45, (0, 0), 126), (0.6, (0.03, 0.06), 300), (0.68, (0.95, 1), 400), (0.8, (1, 1), 140)],
)
def test_its_errors_and_its_cost(truth, passes, most_images):
    counts = np.cumsum(rng().random((4000, 500)) < truth, axis=1)
    going, passed, used = np.ones(4000, bool), np.zeros(4000, bool), np.zeros(4000)
    for look in looks(500, 0.6):
        robust, used[going] = counts[:, look.images - 1], look.images
        passed |= going & (robust >= look.to_pass)
        going &= (robust >= look.to_go_on) & ~passed
    assert not going.any()
    assert passes[0] <= passed.mean() <= passes[1]
    assert used.mean() < most_images


@pytest.mark.parametrize(
    ("truth", "passed", "samples"),
    [(0.3, False, 125), (0.62, False, 500), (0.65, True, 500), (0.9, True, 125)],
)
def test_a_check_attacks_only_the_images_that_it_needs(truth, passed, samples):
    problem = linear(2, 500)
    nearest = problem.distances("linf")
    eps = float(np.quantile(nearest, 1 - truth))
    # Robust images are spread evenly, so that every portion has the true share.
    robust = nearest > eps
    places = np.where(robust, robust.cumsum() / robust.sum(), (~robust).cumsum() / (~robust).sum())
    split = split_of(problem.images, problem.labels).take(np.argsort(places))
    validator = Validator(Examiner(problem.classifier, Threat("linf", eps)), split, False)
    check = validator.cascade(1, 0.6, 500, seconds=np.inf)
    assert (check.passed, check.samples) == (passed, samples)
    assert check.robustness == pytest.approx(truth, abs=0.01)
    assert validator.cascade(1, 0.6, 500, seconds=0) is None
