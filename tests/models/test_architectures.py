import math

import numpy as np
import pytest

from robot import engine
from robot.engine import keras, ops
from robot.hardening.training import Trainer
from robot.metrics.loss import log_odds
from robot.models.architectures import ARCHITECTURES, build
from tests.helpers import rng, wrap


@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("lenet1", (28, 28, 1), 7_206),
        ("lenet4", (28, 28, 1), 69_362),
        ("vgg11", (32, 32, 3), 9_231_114),
        ("resnet18", (32, 32, 3), 11_173_962),
    ],
)
def test_at_full_width_they_have_the_usual_number_of_weights(name, shape, weights):
    assert sum(math.prod(w.shape) for w in build(name, shape, 10).trainable_weights) == weights


@pytest.mark.parametrize("name", [n for n in ARCHITECTURES if n.startswith(("vgg", "res", "goo"))])
def test_a_deep_one_has_the_depth_in_its_name(name):
    assert name.endswith(str(depth_of(build(name, (16, 16, 3), 4, width=1 / 32))))


@pytest.mark.parametrize(
    "name",
    ["lenet5", "vgg11", "resnet18", "resnet20", "googlenet12"]
    + [name for name in ARCHITECTURES if name.endswith("-cnn")],
)
def test_each_family_takes_a_training_step(name):
    keras.utils.set_random_seed(1)  # So narrow a network can start with every ReLU dead.
    model = build(name, (16, 16, 3), 4, width=1 / 16)
    first = model.trainable_weights[0]
    before, images = first.numpy(), rng().random((8, 16, 16, 3), np.float32)
    classifier = wrap(keras.Model(model.input, model.layers[-1].input))

    def loss(images):
        return ops.mean(log_odds(classifier.logits(images, training=True), np.arange(8) % 4))

    # Trainer would take much longer to compile.
    assert np.isfinite(
        engine.descend(loss, ops.array(images), [first], keras.optimizers.SGD(1e-2))[0]
    )
    assert (first.numpy() != before).any()


def depth_of(model):
    """Layers with a kernel on the longest path. VGG lacks two of its dense layers."""
    depths = {}
    for layer in model.layers:
        inputs = layer._inbound_nodes[0].input_tensors
        before = max((depths[tensor._keras_history.operation] for tensor in inputs), default=0)
        depths[layer] = before + hasattr(layer, "kernel")
    return max(depths.values()) + 2 * model.name.startswith("vgg")


def test_a_narrow_strided_shortcut_keeps_its_values_and_does_not_crash():
    shortcut = keras.layers.Conv2D(8, 1, (2, 3), "same")
    model = keras.Sequential([keras.Input((15, 16, 4)), shortcut, keras.layers.Flatten()])
    classifier, images = wrap(model), rng().random((8, 15, 16, 4), np.float32)
    np.testing.assert_allclose(classifier.predict_logits(images), model(images), atol=1e-5)
    trainer = Trainer(classifier)
    losses = [trainer.update(images, np.arange(8), 1e-2) for _ in range(20)]
    assert losses[-1] < losses[0]
