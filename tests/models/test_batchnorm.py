from unittest.mock import Mock

import numpy as np
import pytest

from robot.engine import keras, ops
from robot.hardening.set_up import Optimiser
from robot.hardening.training import Trainer
from robot.metrics.loss import log_odds, log_odds_gradient
from robot.models import speed
from tests.helpers import SHAPE, linear, rng, wrap

pytestmark = pytest.mark.core


def residual():
    """The first convolution's output is also read past its BatchNorm."""
    keras.utils.set_random_seed(0)
    layers, images = keras.layers, keras.Input(SHAPE)
    first = layers.Conv2D(4, 3, padding="same")(images)
    features = layers.ReLU()(layers.BatchNormalization(momentum=0.8)(first))
    features = layers.Conv2D(4, 3, padding="same", use_bias=False)(features)
    features = layers.BatchNormalization(momentum=0.8, scale=False)(features) + first
    model = keras.Model(images, layers.Dense(3)(layers.Flatten()(features)))
    model.set_weights([w + rng().uniform(0, 0.2, w.shape) for w in model.get_weights()])
    return model


def test_folded_batchnorm_gives_the_logits_of_keras():
    model, problem = residual(), linear(3)
    odds, _, logits = wrap(model).run(log_odds_gradient, problem.images, problem.labels)
    np.testing.assert_allclose(logits, expected := model(problem.images), atol=1e-4)
    np.testing.assert_allclose(odds, log_odds(expected, ops.array(problem.labels)), atol=1e-4)


def test_an_update_gives_the_weights_and_statistics_of_keras():
    ours, theirs, problem = residual(), residual(), linear(3)
    images, labels = problem.images[:3], problem.labels[:3]
    Trainer(wrap(ours), optimiser=Optimiser.like(keras.optimizers.SGD())).update(
        images, labels, 0.1
    )
    theirs.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    theirs.train_on_batch(images, labels)
    for found, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(("needed", "chosen"), [(0, True), (1e9, False)])
def test_bfloat16_is_chosen_only_if_it_gains_enough(monkeypatch, needed, chosen):
    classifier, images = wrap(residual()), linear(3).images
    monkeypatch.setattr(speed, "_WORTHWHILE", needed)
    assert not speed.is_faster_in_bfloat16(classifier, images)  # It is too small to be tried.
    monkeypatch.setattr(speed, "_FEWEST_ACTIVATIONS", 0)
    assert speed.is_faster_in_bfloat16(classifier, images) == chosen
    assert classifier.precision == "float32"


def test_only_a_missing_kernel_counts_against_bfloat16(monkeypatch):
    classifier, images = wrap(residual()), linear(3).images
    monkeypatch.setattr(speed, "_FEWEST_ACTIVATIONS", 0)
    monkeypatch.setattr(speed, "_gains", Mock(side_effect=[TypeError, KeyError]))
    assert not speed.is_faster_in_bfloat16(classifier, images)
    with pytest.raises(KeyError):
        speed.is_faster_in_bfloat16(classifier, images)
