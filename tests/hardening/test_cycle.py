"""The seams of the loop: a new level, and a plug-in that scores its own tests."""

import numpy as np

import robot
from robot.evaluation.levels import LEVELS, Level
from robot.methods.attacks.gradient import PGD
from robot.methods.generators import make_suite
from robot.methods.suite import Suite
from robot.threats.balls import Ball
from tests.helpers import blobs, fragile_model, linear, rng


def test_a_new_attack_level_is_one_line_of_data(monkeypatch):
    def longer(trial):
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

    problem, threat = linear(3), Ball("linf", 1e-6)
    task = problem.classifier, problem.images, problem.labels, threat, rng()
    suite = make_suite(Boastful(), *task, "exact", starts=problem.images)
    assert not threat.excludes(suite.tests, problem.images).any()
    assert not suite.failing.any()
