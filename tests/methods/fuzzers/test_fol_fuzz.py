import numpy as np
import pytest
from scipy.special import softmax

from robot import engine
from robot.methods.attacks.gradient import PGD
from robot.methods.fuzzers.fol_fuzz import FolFuzz, FolSearch, log_objective
from robot.methods.fuzzers.search import Observation, Search, SearchOptions
from robot.methods.generators import Task
from robot.methods.suite import Candidates, Suite
from robot.threats.balls import Ball
from tests.helpers import SHAPE, linear, rng, smooth_model, wrap

pytestmark = pytest.mark.core

SMOOTH = wrap(smooth_model())
PAPER = {"step_rule": "raw", "output": "flips", "leave": "prediction", "random_start": False}


@pytest.mark.parametrize("form", ["exact", "published"])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_gradient_of_equation_8_matches_finite_differences(norm, form):
    classifier, threat = wrap(smooth_model(scale=3)), Ball(norm, 0.3)
    seed = rng().uniform(0.1, 0.9, (1, *SHAPE)).astype(np.float32)
    point, label = seed + np.float32(0.02), classifier.predict(seed)

    def equation_8(points):
        seeds, labels = seed.repeat(len(points), 0), label.repeat(len(points))
        fol = Suite.score(
            classifier, Candidates.one_per_seed(points), seeds, labels, threat, form
        ).fol
        ranked = np.sort(softmax(classifier.predict_logits(points), axis=1), axis=1)[:, ::-1]
        return ranked[:, 1:3].sum(axis=1) - ranked[:, 0] + fol

    def slope(classifier, options, at, seeds, labels):
        return engine.input_gradient(
            lambda x: log_objective(classifier, options, threat, x, seeds, labels), at
        )[:2]

    steps = 2e-3 * np.eye(36, dtype=np.float32).reshape(36, *SHAPE)
    expected = (equation_8(point + steps) - equation_8(point - steps)) / 4e-3
    options = FolFuzz(k=3, fol_weight=1.0, fol_form=form)
    value, gradient = classifier.run(slope, options, point, seed, label)
    assert np.exp(value) - 1 == pytest.approx(equation_8(point), abs=1e-4)
    np.testing.assert_allclose(np.exp(value) * gradient.ravel(), expected, atol=0.01)


@pytest.mark.parametrize(
    ("norm", "options"),
    [("linf", {}), ("l2", {"queue_depth": 6, "xi": 1e9}), ("linf", PAPER | {"step_size": 5})],
)
def test_tests_stay_in_the_ball_of_their_original_seed(norm, options):
    classifier, threat = SMOOTH, Ball(norm, 0.25)
    seeds = rng().choice([0, 0.5, 1], (40, *SHAPE)).astype(np.float32)
    labels = classifier.predict(seeds)
    tests, rows = FolFuzz(**options).generate(classifier, seeds, labels, threat, rng())
    assert len(tests)
    assert threat.distance(tests, seeds[rows]).max() <= 0.25 + 1e-6
    assert 0 <= tests.min() <= tests.max() <= 1
    if options.get("output") == "flips":
        assert (classifier.predict(tests) != labels[rows]).all()
    else:  # With so large a xi every point is queued, and only the depth ends the search.
        assert len(tests) == 40 * options.get("queue_depth", 1)


def test_it_finds_the_optimum_of_a_linear_model():
    problem = linear(2)
    eps = float(np.median(problem.distances("linf")))
    tests, _ = FolFuzz(iterations=6, step_size=1.0).generate(
        problem.classifier, problem.images, problem.labels, Ball("linf", eps), rng()
    )
    broken = problem.classifier.predict(tests) != problem.labels
    np.testing.assert_array_equal(broken, problem.distances("linf") < eps)


def test_rising_fol_and_fol_below_xi_both_feed_the_queue():
    search = FolSearch(FolFuzz(xi=0.01), Task(None, np.zeros(3), np.zeros(3), None, None))
    search.worth_queueing(rows := np.arange(3), Observation(np.ones(3), None))
    queued = search.worth_queueing(rows, Observation(np.array([2, 0.5, 0.001]), None))
    assert queued.tolist() == [True, False, True]


class Climber(Search):
    """Each step adds 1. It queues the points of the second seed, up to 5."""

    def aim(self, points, rows):
        return (rows,)

    def step(self, chains, sizes):
        return chains.points + 1, self.observe(chains)

    def observe(self, chains):
        return Observation(chains.points.ravel(), chains.points.ravel() >= 3)

    def worth_queueing(self, rows, seen):
        return (rows == 1) & (seen.feedback <= 5)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0, 3), (1, 3), (1, 5), (1, 7)]),
        ({"order": "oldest"}, [(0, 3), (1, 3), (1, 4), (1, 5)]),
        ({"restart": True}, [(0, 3), (1, 3), (0, 3), (1, 5), (0, 3), (1, 7)]),
        ({"max_drift": 1.5}, [(0, 3), (1, 3), (1, 4)]),
        ({"output": "flips"}, [(1, 3), (1, 4), (1, 5)]),
        ({"output": "changes"}, [(0, 3), (1, 3), (1, 4), (1, 5), (1, 6), (1, 7)]),
        ({"stop_at_flip": True, "iterations": 9, "queue_depth": 1}, [(0, 3), (1, 3)]),
    ],
)
def test_the_search_goes_on_from_queued_points_only(options, expected):
    options = SearchOptions(**{"iterations": 2, "queue_depth": 3, "random_start": False} | options)
    task = Task(None, np.ones((2, 1, 1, 1)), None, Ball("linf", 1.0), rng())
    tests, rows = Climber(options, task).run()
    assert list(zip(rows, tests.ravel(), strict=True)) == expected


def test_a_model_without_a_second_derivative_is_fuzzed_without_the_fol_term(monkeypatch):
    classifier, usual = wrap(SMOOTH.model), engine.input_gradient

    def first_order_only(function, images, required=False):
        if required:
            raise engine.NoGradientError
        return usual(function, images)

    monkeypatch.setattr(engine, "input_gradient", first_order_only)
    task = classifier, rng().random((8, *SHAPE), np.float32), np.arange(8) % 4, Ball("l2", 0.2)
    tests, expected = (FolFuzz(fol_weight=w).generate(*task, rng()).images for w in (5, 0))
    np.testing.assert_array_equal(tests, expected)
    assert "no second derivative" in classifier.notes[0]


def test_the_log_odds_form_without_fol_steps_as_pgd_does():
    classifier, threat = SMOOTH, Ball("linf", 0.2)
    arguments = classifier, rng().random((16, *SHAPE), np.float32), np.arange(16) % 4, threat
    fuzzer = FolFuzz(objective="log-odds", fol_weight=0, jitter=False, step_size=0.5)
    expected = PGD(steps=3, step_size=0.5).generate_from(arguments[1], *arguments, rng()).tests
    np.testing.assert_allclose(
        fuzzer.generate_from(arguments[1], *arguments, rng()).tests, expected, atol=1e-6
    )
    with_fol = fuzzer.but(fol_weight=5.0).generate_from(arguments[1], *arguments, rng())
    assert np.abs(with_fol.tests - expected).max() > 0.09


@pytest.mark.parametrize(("fol_steps", "passes"), [(None, 12), (2, 10)])
def test_only_the_fol_steps_pay_for_a_second_derivative(fol_steps, passes):
    classifier, seeds = wrap(smooth_model()), rng().random((8, *SHAPE), np.float32)
    fuzzer = FolFuzz(objective="log-odds", fol_steps=fol_steps)
    fuzzer.generate(classifier, seeds, np.arange(8) % 4, Ball("linf", 0.2), rng())
    assert classifier.passes == 8 * passes


ONE_STEP = FolFuzz(objective="log-odds", fol_weight=0, iterations=1, step_size=0.1, jitter=False)


def steps_taken(fuzzer, norm):
    """In radii, from starts that lie -0.6 to 0.6 of the way to a linear model's worst case."""
    problem, threat = linear(2, 12), Ball(norm, 0.2)
    normals = (problem.weights.T[1 - problem.labels] - problem.weights.T[problem.labels]).reshape(
        -1, *SHAPE
    )
    ways = np.linspace(-0.6, 0.6, 12, dtype=np.float32)
    starts = problem.images + 0.2 * ways[:, None, None, None] * np.array(threat.direction(normals))
    task = problem.classifier, problem.images, problem.labels, threat, rng()
    return ways, threat.distance(fuzzer.generate_from(starts, *task).tests, starts) / 0.2


@pytest.mark.core
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_paced_step_follows_the_share_of_the_loss_that_is_left(norm):
    ways, steps = steps_taken(ONE_STEP.but(paced=True), norm)
    np.testing.assert_allclose(steps, 0.1 * 3 * (1 - ways) / 2, atol=1e-4)
    _, steps = steps_taken(ONE_STEP.but(paced="squared"), norm)
    np.testing.assert_allclose(steps, 0.1 * 6 * ((1 - ways) / 2) ** 2, atol=1e-4)
