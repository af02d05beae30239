"""The methods as testers, on a linear model whose failures are known."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from robot import RobotError
from robot.experiments.bench import Bench
from robot.experiments.compare import testing
from robot.experiments.compare.plan import Plan
from robot.methods import selectors
from robot.methods.attacks.gradient import PGD
from robot.methods.binding import SubjectView
from robot.methods.suite import Suite
from robot.metrics import apfd
from robot.metrics.criteria import Profile, measure
from robot.models.neurons import activations
from robot.results import testing as records
from robot.results.events import ignore
from robot.settings import layers
from tests.helpers import linear, rng, split_of


def outcome(method, eps, role="generator", problem=None, criteria=(), **budget):
    problem = problem or linear(3)
    images = split_of(problem.images, problem.labels)
    values = {"eps": eps, "compare": {"testing": {"criteria": criteria}}}
    settings, classifier = layers.resolve_for("compare", values), problem.classifier
    subject = SimpleNamespace(
        classifier=classifier,
        view=SubjectView(classifier, images),
        train=images,
        splits={"test": images},
        emit=ignore,
    )
    bench = Bench(subject, settings.recipe, {"it": method}, {"it": method}, "test", None)
    plan = Plan.of(settings.compare, settings.recipe, "it", ())
    cell = records.TestingCell(model="original", role=role, name="it", seed=0, **budget)
    return testing.Testers(bench, plan, settings.coverage).run(cell, Path())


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
