"""Acceleration changes no result of a cycle."""

import numpy as np
import pytest

from robot import engine
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer
from robot.methods import registry
from robot.methods.attacks.gradient import FGSM
from robot.methods.generators import make_suite
from robot.methods.selectors import be_st, select
from robot.methods.subject import Subject, bound
from robot.results.events import ignore
from robot.threats.balls import Ball
from tests.helpers import linear, rng, smooth_model, split_of, wrap

pytestmark = pytest.mark.core
THREAT = Ball("l2", 0.5)


def cycles(generator, selector=be_st, **settings):
    """The tests of three cycles, and the weights after them."""
    classifier, train = wrap(smooth_model()), split_of(linear(4).images, linear(4).labels)
    recipe = Recipe.parse({"keep": 0.5, "clean_ratio": 1, **settings})
    retrainer = Retrainer(classifier, train, recipe, ignore)
    generator = bound(generator, Subject(classifier, train))
    corpus, tests = Corpus(recipe.corpus, generator, classifier, retrainer.seeds.draw), []
    for number in range(3):
        random = rng(number)
        seeds, rows, suite = corpus.fuzz(16, THREAT, random, "exact")
        retrainer.on_fresh(select(selector, suite, 8, random), seeds, rows, 1, 0.01, random)
        assert not THREAT.excludes(suite.tests, seeds[suite.seed_indices]).any()
        tests.append(suite.tests)
    return np.concatenate(tests), classifier.model.get_weights()[0]


def test_accelerated_cycles_give_the_same_tests_and_weights():
    generator = registry.resolve("generator", "fol-fuzz", {"fol_weight": 0, "queue_depth": 2})[0]
    known_tests, known_weights = cycles(generator, corpus={"seeds": 16})
    engine.prefer(None, accelerate=True)
    try:
        tests, weights = cycles(generator, corpus={"seeds": 16})
    finally:
        engine.prefer(None)
    np.testing.assert_allclose(tests, known_tests, atol=1e-4)
    np.testing.assert_allclose(weights, known_weights, atol=1e-4)


def test_a_selector_that_writes_to_the_suite_changes_no_test():
    def careless(suite, n, rng):
        suite.tests[:], suite.labels[:] = 7, 7
        return np.arange(n)

    case = linear(2)
    task = wrap(smooth_model()), case.images, case.labels, THREAT, rng(), None
    suite = make_suite(FGSM(), *task)
    known = np.array(suite.tests[:5])
    chosen = select(careless, suite, 5, rng())
    np.testing.assert_array_equal(np.asarray(chosen.tests), known)
    np.testing.assert_array_equal(chosen.labels, case.labels[:5])
