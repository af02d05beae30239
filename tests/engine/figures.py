"""Figures that both engines must agree on. As a script, it stores them without TensorFlow."""

import sys

import numpy as np

from robot import engine
from robot.hardening.training import Trainer
from robot.methods.attacks.gradient import PGD
from robot.methods.fuzzers.fol_fuzz import FolFuzz
from robot.methods.generators import make_suite
from robot.models.fitting import as_classifier
from robot.models.loading import load_model
from robot.models.neurons import activations
from robot.threats.balls import Ball
from tests.helpers import mnist, rng


def figures():
    images, labels = mnist(32)
    classifier = as_classifier(load_model("lenet5-mnist").model, images)
    found = {"logits": classifier.predict_logits(images)}
    found["neurons"] = activations(classifier, images)[0]
    for name, generator in (("pgd", PGD(steps=3)), ("fol-fuzz", FolFuzz(iterations=1))):
        suite = make_suite(generator, classifier, images, labels, Ball("l2", 1.0), rng(), "exact")
        found |= {name: suite.tests, f"{name} zol": suite.zol, f"{name} fol": suite.fol}
    found["losses"] = np.array(
        Trainer(classifier).updates([(suite.tests, labels)] * 3, 1e-4).losses
    )
    return found | {"passes": np.array(classifier.passes)}


if __name__ == "__main__":
    sys.modules["tensorflow"] = None
    assert engine.start().__name__ == "jax"
    np.savez(sys.argv[1], **figures())
