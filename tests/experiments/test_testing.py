"""The methods as testers, on a linear model whose failures are known."""

from pathlib import Path

import numpy as np
import pytest

import robot
from robot import RobotError
from robot.experiments import testing
from robot.methods import selectors
from robot.methods.attacks.gradient import PGD
from robot.methods.subject import Subject
from robot.methods.suite import Suite
from robot.metrics import apfd
from robot.metrics.criteria import Profile, measure
from robot.models.neurons import activations
from robot.results import testing as records
from robot.results.events import ignore
from robot.settings import layers
from tests.helpers import blobs, fragile_model, linear, rng, split_of


def outcome(method, eps, role="generator", problem=None, criteria=(), **budget):
    problem = problem or linear(3)
    images = split_of(problem.images, problem.labels)
    config, weights = layers.resolve_for("compare", {"eps": eps}), problem.classifier.get_state()
    runner = testing.TestingRunner(
        Subject(problem.classifier, images), config.recipe, config.coverage, images,
        {"it": method}, {"it": method}, {"original": weights}, criteria, ignore,
    )  # fmt: skip
    cell = records.TestingCell(model="original", role=role, name="it", seed=0, **budget)
    return runner(cell, Path())


def test_the_seeds_broken_are_those_within_reach_of_the_boundary():
    problem = linear(2)
    eps = float(np.median(problem.distances("linf")))
    found = outcome(PGD(steps=1, step_size=2), eps, problem=problem, passes=640)
    assert (found.figures["seeds_broken"], found.figures["class_pairs"]) == (32, 2)
    assert (found.figures["tests"], found.figures["failures"]) == (320, 160)
    curve = found.curves["seeds_broken"]
    assert 0 == curve[0] < curve[2] < curve[4] == curve[-1]  # One turn takes a fifth of the budget.


class Recorded:
    """One pass and one test of noise for each seed."""

    leaves_ball = True

    def __init__(self):
        self.tests, self.labels = [], []

    def generate(self, classifier, seeds, labels, threat, rng):
        self.tests += list(tests := rng.random(seeds.shape, np.float32))
        self.labels += list(labels)
        return tests


def test_the_figures_are_of_exactly_the_tests_that_the_budget_pays_for():
    problem, generator = linear(3), Recorded()
    found = outcome(generator, 0.01, criteria=["kmnc"], passes=80).figures
    tests, labels = np.array(generator.tests[:80]), np.array(generator.labels[:80])
    classes = activations(problem.classifier, tests)[1]
    assert (len(generator.tests), found["tests"], found["outside_ball"]) == (128, 80, 1)
    assert found["failures"] == np.sum(classes != labels)
    assert found["class_pairs"] == len(
        {p for p in zip(labels, classes, strict=True) if p[0] != p[1]}
    )
    images = split_of(problem.images, problem.labels)
    profile = Profile.of(problem.classifier, images, layers.resolve({}).coverage)
    together = measure(problem.classifier, profile, np.concatenate([problem.images, tests]))[0]
    assert found["kmnc"] == pytest.approx(together["kmnc"])


def test_apfd_has_its_published_formula():
    assert apfd([1, 1, 0, 0, 0]) == pytest.approx(1 - 3 / 10 + 1 / 10)
    assert apfd([0, 0, 0, 1, 1]) == pytest.approx(1 - 9 / 10 + 1 / 10)
    assert apfd([0, 0]) is None
    with pytest.raises(RobotError, match="True or False"):
        apfd([0.3, 0.2])


def test_a_ranking_selector_gives_its_exact_order():
    scores = rng().random(200)
    pool = Suite(*[scores] * 7)
    order = testing.priority_order(selectors.deepgini, pool, 0)
    np.testing.assert_array_equal(order, np.argsort(-scores))
    ends = testing.priority_order(selectors.be_st, pool, 0)
    assert sorted(ends) == list(range(200))
    assert set(ends[:20]) == {*order[:10], *order[-10:]}


def test_selectors_are_scored_by_how_early_they_rank_the_failures():
    def oracle(suite, n, rng):
        return np.argsort(~suite.failing)[:n]

    best = outcome(oracle, 0.05, "selector")
    share = best.figures["failures"] / 64
    assert 0.1 < share < 0.9
    assert best.figures["apfd"] == pytest.approx(1 - share / 2)
    assert np.trapezoid(best.curves["failures_found"], dx=0.05) == pytest.approx(
        1 - share / 2, abs=0.01
    )
    assert outcome(selectors.at_random, 0.05, "selector").figures["apfd"] == pytest.approx(
        0.5, abs=0.15
    )


def test_testing_resumes_and_the_hardened_model_has_fewer_failures():
    def compare(**settings):
        return robot.compare(
            fragile_model(), blobs(), "pgd@plain", "all", eps=0.1, learning_rate=0.05,
            passes=12_000, controls=False, checkpoints=1, cascade_samples=0, verbose=False,
            out="run", **{"compare.testing.selectors": []}, **settings,
        ).testing  # fmt: skip

    first = compare(seeds=1)
    original, hardened = (row.figures for row in first.rows)
    assert original["seeds_broken"] == original["seeds"] > 5 * hardened["seeds_broken"]
    stamps = {path: path.stat().st_mtime_ns for path in Path("run/testing").glob("*/result.json")}
    later = compare(seeds=2, resume=True)
    assert (len(stamps), len(later.cells), later.cells[::2]) == (2, 4, first.cells)
    assert compare(methods="fgsm/all", resume=True).hardened_by == first.hardened_by
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
