import numpy as np
import pytest

from robot import RobotError
from robot.engine import keras, ops
from robot.hardening.training import Trainer
from robot.metrics.loss import log_odds_gradient
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.models.neurons import activations, neurons_of
from tests.helpers import BUNDLED, SHAPE, linear, mnist, rng, wrap

layers = keras.layers
IMAGES = rng().random((5, *SHAPE), np.float32)


def names(classifier, images=IMAGES):
    return {layer.name: layer.width for layer in neurons_of(classifier, images).layers}


def test_they_are_the_channel_means_that_keras_gives():
    model, images = keras.saving.load_model(BUNDLED), mnist(20)[0]
    counted = [
        one for one in model.layers[:-1] if type(one).__name__ not in ("InputLayer", "Flatten")
    ]
    outputs = keras.Model(model.inputs[0], [one.output for one in counted])(images)
    means = [np.reshape(output, (20, -1, output.shape[-1])).mean(axis=1) for output in outputs]
    classifier = wrap(model, "softmax")
    np.testing.assert_allclose(activations(classifier, images)[0], np.hstack(means), atol=1e-4)
    neurons = neurons_of(classifier, images)
    assert neurons.widths == (6, 6, 16, 16, 120, 84, 10)
    assert neurons.named(None)[1] == slice(164, 248)
    np.testing.assert_allclose(
        neurons.mean_weights()[:6], model.get_weights()[0].mean((0, 1, 2)), atol=1e-6
    )


class Block(layers.Layer):
    def __init__(self, parts, **options):
        super().__init__(**options)
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


class Subclassed(keras.Model):
    def __init__(self, block, head):
        super().__init__()
        self.head, self.block = head, block

    def call(self, x):
        return self.head(self.block(x))


def test_packaging_changes_nothing():
    body = [
        layers.Rescaling(2.0), layers.Conv2D(4, 3, name="conv"),
        layers.BatchNormalization(name="norm"),
        layers.Dropout(0.5), layers.Flatten(), layers.Dense(7, "relu", name="hidden"),
    ]  # fmt: skip
    head = layers.Dense(3)
    flat = wrap(keras.Sequential([keras.Input(SHAPE), *body, head]))
    assert names(flat) == {"conv": 4, "norm": 4, "hidden": 7}
    assert neurons_of(flat, IMAGES).named(None)[0] == "hidden"
    inner = keras.Sequential([keras.Sequential(body[:3], name="deep"), *body[3:]], name="base")
    nested = wrap(keras.Sequential([keras.Input(SHAPE), inner, head]))
    assert list(names(nested)) == ["base/deep/conv", "base/deep/norm", "base/hidden"]
    subclassed = Subclassed(Block(body), head)
    subclassed(IMAGES)
    for other in (nested, wrap(subclassed)):
        np.testing.assert_allclose(
            activations(other, IMAGES)[0], activations(flat, IMAGES)[0], atol=1e-6
        )
    assert all("call" not in vars(layer) for layer in body)


def test_shared_recurrent_and_attention_layers():
    image, shared = keras.Input(SHAPE), layers.Dense(6, name="shared")
    rows = shared(shared(layers.Reshape((6, 6))(image)))
    rows = layers.MultiHeadAttention(2, 4, name="attention")(rows, rows)
    model = keras.Model(image, layers.Dense(2)(layers.LSTM(5, name="lstm")(rows)))
    assert names(wrap(model)) == {"shared": 6, "shared#2": 6, "attention": 6, "lstm": 5}


def test_channels_first():
    pool = layers.ZeroPadding2D(1, data_format="channels_first", name="pad")
    parts = [
        keras.Input((1, 6, 6)),
        pool,
        layers.ReLU(name="relu"),
        layers.Flatten(),
        layers.Dense(2),
    ]
    classifier = Classifier(keras.Sequential(parts), InputConvention("channels first"), "logits")
    assert names(classifier) == {"pad": 1, "relu": 1}


def test_a_model_of_one_layer_and_one_of_none():
    assert neurons_of(linear(3).classifier, IMAGES).widths == (3,)

    class Bare(keras.Model):
        def call(self, x):
            return ops.reshape(x, (-1, 36))

    with pytest.raises(RobotError, match="no neurons"):
        activations(wrap(Bare()), IMAGES)
    with pytest.raises(RobotError, match="no neurons in a layer 'nope'"):
        neurons_of(linear(3).classifier, IMAGES).named("nope")


def test_passes_count_real_images_and_double_for_a_gradient():
    classifier = wrap(keras.Sequential([keras.Input(SHAPE), layers.Flatten(), layers.Dense(3)]))
    images, labels = rng().random((301, *SHAPE), np.float32), np.zeros(301, np.int64)
    classifier.predict(images)
    assert classifier.passes == 301
    classifier.run(log_odds_gradient, images, labels)
    assert classifier.passes == 3 * 301
    Trainer(classifier).update(images, labels, 0.1)
    assert classifier.passes == 5 * 301


def test_a_block_with_weights_of_its_own_counts_itself():
    class Owner(Block):
        def build(self, shape):
            self.kernel = self.add_weight(shape=(36, 20))

        def call(self, x):
            return super().call(ops.tanh(x @ self.kernel))

    parts = [layers.Flatten(), Owner([layers.Dropout(0.1)], name="own"), layers.Dense(1)]
    assert names(wrap(keras.Sequential([keras.Input(SHAPE), *parts]))) == {"own": 20}


@pytest.mark.core
def test_a_layer_that_runs_inside_a_loop_is_passed_over():
    class Repeated(keras.Layer):
        def __init__(self):
            super().__init__()
            self.inner = keras.layers.Dense(36, name="inner")
            self.inner.build((None, 36))

        def call(self, values):
            return keras.ops.fori_loop(0, 2, lambda _, last: self.inner(last), values)

        def compute_output_shape(self, shape):
            return shape

    parts = [keras.layers.Flatten(), Repeated(), keras.layers.Dense(5), keras.layers.Dense(3)]
    classifier = wrap(keras.Sequential([keras.Input((6, 6, 1)), *parts]))
    assert activations(classifier, np.ones((2, 6, 6, 1), np.float32))[0].shape == (2, 5)
