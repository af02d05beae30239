"""The seams of the loop: a new threat, a new level, and a plug-in that scores its own tests."""

from typing import NamedTuple

import numpy as np

import robot
from robot.engine import ops
from robot.evaluation.levels import LEVELS, Level
from robot.evaluation.measure import Evaluator
from robot.evaluation.validation import Validator
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.recipe import CorpusOptions, Recipe
from robot.hardening.retraining import Retrainer
from robot.methods.attacks.gradient import PGD
from robot.methods.generators import make_suite
from robot.methods.selectors import everything
from robot.methods.suite import Suite
from robot.results.events import ignore
from robot.threats.balls import Threat
from tests.helpers import blobs, fragile_model, linear, linear_model, rng, split_of, wrap


class Brightness(NamedTuple):
    """The whole image gets lighter or darker by up to `eps`."""

    eps: float

    def with_size(self, eps):
        return Brightness(eps)

    def draw(self, shape, rng):
        return rng.uniform(-1, 1, (shape[0], 1, 1, 1)).astype(np.float32)

    def apply(self, members, seeds):
        return seeds + np.float32(self.eps) * members

    def member_shape(self, image_shape):
        return image_shape

    def proposal(self, members, seeds):
        return self.apply(members, seeds)

    def members_of(self, tests, seeds):
        return (tests - seeds).mean(axis=(1, 2, 3), keepdims=True) / np.float32(self.eps)

    def project(self, candidates, seeds):
        shift = ops.mean(candidates - seeds, axis=(1, 2, 3), keepdims=True)
        return seeds + ops.clip(shift, -self.eps, self.eps)

    def direction(self, gradient):
        return ops.sign(ops.sum(gradient, axis=(1, 2, 3), keepdims=True)) + 0 * gradient

    def excludes(self, candidates, seeds):
        change = (candidates - seeds).reshape(len(seeds), -1)
        return (np.ptp(change, axis=1) > 1e-5) | (np.abs(change).max(axis=1) > self.eps + 1e-5)

    def describe(self):
        return f"brightness {self.eps}"


def test_a_new_threat_is_one_class():
    """Class 1 has a brighter top half. The model looks at that half alone, so light fools it."""
    labels = np.arange(400) % 2
    images = rng().uniform(0.45, 0.5, (400, 6, 6, 1)).astype(np.float32)
    images[:, :3] += 0.1 * labels[:, None, None, None]
    top = np.r_[np.ones(18), np.zeros(18)][:, None] * [0, 1]
    classifier = wrap(linear_model(top, np.array([0, -18 * 0.525])))
    train, validation = split_of(images[:300], labels[:300]), split_of(images[300:], labels[300:])
    recipe = Recipe(target=0.9, confirm=False, learning_rate=0.05, corpus=CorpusOptions(seeds=128))
    threat = Brightness(0.2)
    cycle = Cycle(Retrainer(classifier, train, recipe, ignore), PGD(steps=3), everything, True)
    validator = Validator(Evaluator(classifier, threat), validation, False)
    reason, state = Loop(recipe, cycle, validator, threat, lambda _: None).run()
    first, last = state.progress.history[0], state.progress.history[-1]
    assert (reason, first.robustness, last.tests_outside) == ("met", 0, 0)
    for shift in (-0.2, 0.2):
        assert np.mean(classifier.predict(images[300:] + np.float32(shift)) == labels[300:]) > 0.9


def test_a_new_attack_level_is_one_line_of_data(monkeypatch):
    def longer(trial, _):
        trial.apply("pgd-50", PGD(steps=50))

    monkeypatch.setitem(LEVELS, "long", Level("long", "long", "long PGD", "", (longer,)))
    result = robot.harden(
        fragile_model(),
        blobs(),
        0.5,
        eps=0.01,
        attack="long",
        max_rounds=0,
        input_range=(0, 1),
        verbose=False,
    )
    assert (result.judged_by, result.after.steps[-1].attack) == ("long", "pgd-50")
    assert "under long PGD" in result.verdict


def test_a_suite_from_a_plug_in_is_projected_and_judged_again():
    class Boastful:
        def generate_from(self, starts, classifier, seeds, labels, threat, rng):
            scores = np.zeros(len(seeds))
            return Suite(1 - seeds, np.arange(len(seeds)), labels, labels + 1, *[scores] * 3)

    problem, threat = linear(3), Threat("linf", 1e-6)
    task = problem.classifier, problem.images, problem.labels, threat, rng()
    suite = make_suite(Boastful(), *task, "exact", starts=problem.images)
    assert not threat.excludes(suite.tests, problem.images).any()
    assert not suite.failing.any()
