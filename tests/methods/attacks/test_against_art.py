"""The standard attacks beside ART's, on the bundled model."""

import numpy as np
import pytest
from art.attacks.evasion import FastGradientMethod, ProjectedGradientDescent

from robot.engine import keras
from robot.methods.attacks.gradient import FGSM, PGD
from robot.threats.balls import Ball
from tests.helpers import BUNDLED, art_classifier, mnist, rng, wrap


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.08), ("l2", 1.3)])
def test_as_strong_as_art(norm, eps):
    model, (images, labels) = keras.saving.load_model(BUNDLED), mnist(100)
    ours, theirs = wrap(model, "softmax"), art_classifier(model)
    shared = {"norm": np.inf if norm == "linf" else 2, "eps": eps, "batch_size": 100}
    pgd = ProjectedGradientDescent(theirs, eps_step=eps / 6, max_iter=10, verbose=False, **shared)
    pairs = (FGSM(), FastGradientMethod(theirs, **shared)), (PGD(random_start=False), pgd)
    for attack, peer in pairs:
        tests, _ = attack.generate(ours, images, labels, Ball(norm, eps), rng())
        accuracy = np.mean(ours.predict(tests) == labels)
        expected = np.mean(ours.predict(peer.generate(images, np.eye(10)[labels])) == labels)
        assert 0.2 < expected < 0.9
        assert expected - 0.03 <= accuracy <= expected + 0.005
