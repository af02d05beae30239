"""Resizing compiles through XLA, and a fall from XLA is said."""

import numpy as np
import pytest

from robot import engine
from robot.engine import keras, ops
from tests.helpers import rng, wrap

tf = pytest.importorskip("tensorflow")  # The run on JAX has none.
layers = keras.layers
IMAGES = rng().random((2, 35, 6, 3), np.float32)


@pytest.fixture(autouse=True)
def _accelerated():
    engine.prefer(None, accelerate=True)
    yield
    engine.prefer(None)


def _gradient(classifier, images):
    def total(at):
        return ops.sum(classifier.logits(at, deployed=True) ** 2), None

    return engine.input_gradient(total, images)[1]


def notes_after_a_gradient(layer):
    model = keras.Sequential([keras.Input(IMAGES.shape[1:]), layer, layers.Flatten()])
    with tf.GradientTape() as tape:
        tape.watch(images := tf.constant(IMAGES))
        total = tf.reduce_sum(model(images) ** 2)
    classifier = wrap(model)
    expected = tape.gradient(total, images)
    np.testing.assert_allclose(classifier.run(_gradient, IMAGES), expected, atol=1e-4)
    return classifier.notes


@pytest.mark.parametrize(
    "layer",
    [
        layers.Resizing(9, 8, "bicubic", crop_to_aspect_ratio=True),
        layers.Resizing(9, 8, antialias=True, pad_to_aspect_ratio=True),
        layers.Resizing(4, 5, "nearest", data_format="channels_first"),
        layers.UpSampling2D(interpolation="bilinear"),
    ],
)
def test_every_resizing_of_keras_is_compiled(layer, monkeypatch):
    traced, usual = [], tf.function

    def noting(*given, jit_compile=None, **options):
        traced.append(jit_compile)
        return usual(*given, jit_compile=jit_compile, **options)

    monkeypatch.setattr(tf, "function", noting)
    assert (notes_after_a_gradient(layer), traced) == ([], [True])


def test_an_operation_that_xla_lacks_is_named():
    [note] = notes_after_a_gradient(layers.Lambda(lambda x: tf.image.resize(x, (9, 8), "bicubic")))
    assert "XLA cannot compile ResizeBicubic" in note
