import numpy as np
import pytest
from scipy.stats import binomtest

from robot.evaluation.levels import CASCADE
from robot.evaluation.measure import Evaluator
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.validation import Validator
from robot.methods.attacks.gradient import PGD
from robot.threats.balls import Ball
from tests.helpers import linear, rng, split_of


@pytest.mark.parametrize(("images", "target"), [(500, 0.6), (120, 0.8), (2000, 0.35)])
def test_over_all_images_it_is_scipys_wilson_bound(images, target):
    needed = SequentialTest(np.ones(images, bool), images, target).looks()[-1].to_pass
    bounds = [
        binomtest(count, images, alternative="greater").proportion_ci(method="wilson").low
        for count in (needed - 1, needed)
    ]
    assert bounds[0] < target <= bounds[1]


@pytest.mark.parametrize(
    ("truth", "passes", "most_images"),
    [(0.5, (0, 0), 251), (0.6, (0.003, 0.025), 270), (0.69, (0.97, 1), 270)],
)
def test_its_errors_and_its_cost(truth, passes, most_images):
    outcomes = []
    for luck in rng().random((1500, 2000)):
        for look in SequentialTest(luck < truth + 0.12, 500, 0.6).looks():
            robust = (luck[: look.images] < truth).sum()
            if not look.to_go_on <= robust < look.to_pass:
                break
        outcomes.append((robust >= look.to_pass, look.images))
    passed, used = np.mean(outcomes, axis=0)
    assert passes[0] <= passed <= passes[1]
    assert used < most_images


def test_a_sample_of_easy_images_does_not_pass_for_the_whole_split():
    survivors = np.arange(2000) < 1300
    test = SequentialTest(survivors, 500, 0.6)
    assert test.estimate(450, 500) == pytest.approx(0.65 * 0.9)
    assert test.looks()[-1].to_pass > 450


@pytest.mark.parametrize(
    ("truth", "passed", "samples"), [(0.3, False, 250), (0.66, True, 500), (0.9, True, 250)]
)
def test_a_check_attacks_only_the_images_that_it_needs(truth, passed, samples, monkeypatch):
    for name in ("FGSM", "PGD"):  # They break nothing here, and leave it all to the cascade.
        idle = PGD(steps=1, step_size=1e-6, random_start=False)
        monkeypatch.setattr(f"robot.evaluation.sequences.{name}", lambda idle=idle, **_: idle)
    problem = linear(2, 1000)
    nearest = problem.distances("linf")
    eps = float(np.quantile(nearest, 1 - truth))
    # Robust images are spread evenly, so that every portion has the true share.
    robust = nearest > eps
    places = np.where(robust, robust.cumsum() / robust.sum(), (~robust).cumsum() / (~robust).sum())
    split = split_of(problem.images, problem.labels).take(np.argsort(places))
    validator = Validator(Evaluator(problem.classifier, Ball("linf", eps)), split, False)
    report = validator.check(1)
    assert report.robustness == 1
    check = validator.confirm(report, CASCADE, 0.6, 500)
    assert (check.passed, check.samples) == (passed, samples)
    assert check.robustness == pytest.approx(truth, abs=0.02)
