import functools

import numpy as np
import pytest

from robot.hardening import steering
from robot.hardening.cycle import Cycle
from robot.hardening.recipe import CorpusOptions, Recipe
from robot.hardening.retraining import Retrainer
from robot.hardening.steering import Steering
from robot.methods.fuzzers.fol_fuzz import FolFuzz
from robot.methods.selectors import everything
from robot.results.events import ignore
from robot.threats.balls import Ball
from tests.helpers import SHAPE, linear, linear_model, rng, split_of, wrap


def worst_directions(problem, threat):
    normals = problem.weights.T[1 - problem.labels] - problem.weights.T[problem.labels]
    return np.array(threat.direction(normals.reshape(-1, *SHAPE)))


@pytest.mark.core
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_share_runs_from_one_at_the_best_corner_to_zero_at_the_worst(norm):
    problem, threat = linear(2, 12), Ball(norm, 0.2)
    ways = np.linspace(-1, 1, 12, dtype=np.float32)[:, None, None, None]
    tests = problem.images + 0.2 * ways * worst_directions(problem, threat)
    task = threat, tests, problem.images, problem.labels, None
    moved, fol, span = problem.classifier.run(steering.review, *task)
    np.testing.assert_allclose(fol / span, shares := (1 - ways.ravel()) / 2, atol=1e-3)
    later = np.minimum(ways + 6 * shares.reshape(ways.shape) ** 2, 1)
    expected = problem.images + 0.2 * later * worst_directions(problem, threat)
    np.testing.assert_allclose(moved, expected, atol=1e-3)


@functools.cache
def shared_classifier():
    return wrap(linear_model(linear(2, 256).weights, linear(2, 256).bias))


def cycle_with(step_size, **settings):
    """The cycles run at a rate of 0, so they can share a classifier."""
    usual = {"eps": 0.2, "cycle_seeds": 64, "batch_size": 32, "loss_power": 0.4}
    recipe = Recipe(corpus=CorpusOptions(seeds=64, feedback=True), **usual | settings)
    options = {"objective": "log-odds", "fol_weight": 0, "iterations": 1, "jitter": False}
    generator = FolFuzz(**options, step_size=step_size, paced="squared", feedback="update")
    classifier, problem = shared_classifier(), linear(2, 256)
    classifier.runner.passes = 0
    retrainer = Retrainer(classifier, split_of(problem.images, problem.labels), recipe, ignore)
    return Cycle(retrainer, generator, everything, True)


def staying_after(cycle, count, clean_ratio=0):
    for number in range(count):
        cycle.run(1, 1, clean_ratio, 0.0, rng(number))
    return len(cycle.corpus.get_state()[0])


@pytest.mark.core
def test_seeds_stay_only_while_their_search_has_not_converged_and_that_costs_no_pass():
    converging, crawling = cycle_with(2.0), cycle_with(0.01)
    assert staying_after(converging, 6) == 0
    assert converging.retrainer.classifier.passes == 6 * 64 * 4
    assert staying_after(crawling, 6) > 10


def test_the_update_gives_each_test_the_fol_that_a_pass_of_its_own_would():
    """The batches are shuffled, and hold clean images too. TRADES climbs another loss."""
    plain, trades = cycle_with(0.3, loss_power=0), cycle_with(0.3, trades_weight=6)
    for cycle in (plain, trades):
        staying_after(cycle, 1, clean_ratio=0.5)
    assert plain.corpus.steering.fol == pytest.approx(trades.corpus.steering.fol, rel=1e-3)
    assert plain.corpus.steering.fol > 0.05


def after(*stretches):
    state = Steering()
    for fol, cycles in stretches:
        for _ in range(cycles):
            state = state.after(fol)
    return state


@pytest.mark.parametrize(
    ("stretches", "steps"),
    [
        ([(0.45, 40), (0.1, 100)], 0),
        ([(0.1, 100), (0.5, 5)], 1),
        ([(0.1, 130), (0.5, 5)], 1),
        ([(0.1, 100), (0.5, 500)], 4),
        ([(0.1, 100), (0.5, 5), (0.33, 500)], 1),
        ([(0.1, 100), (0.5, 5), (0.1, 70)], 0),
        ([(0.18, 500)], 0),
        ([(0.28, 70)], 0),
        ([(0.28, 75), (0.2, 55)], 1),
        ([(0.28, 75), (0.2, 65)], 0),
        ([(0.28, 75), (0.2, 65), (0.28, 8)], 1),
    ],
)
def test_a_search_deepens_when_it_stops_converging_and_relaxes_later(stretches, steps):
    assert after(*stretches).extra_steps == steps
    assert Steering.of((np.array(after(*stretches)),)) == after(*stretches)


def test_an_extra_step_is_really_taken():
    cycle = cycle_with(1.0)
    cycle.corpus.steering = Steering(0.5, 2)
    staying_after(cycle, 1)
    assert cycle.retrainer.classifier.passes == 64 * (3 * 2 + 2)


def test_a_cycle_fuzzes_at_its_share_of_the_widened_radius():
    done = cycle_with(2.0, radius_factor=1.5).run(0.5, 1, 0, 0.0, rng())
    assert done.radius == pytest.approx(0.15)
    assert np.abs(done.suite.tests - done.seeds).max() == pytest.approx(0.15, abs=1e-6)
