"""CLEVER and the Lipschitz bound."""

import numpy as np
import pytest
from scipy import stats

from robot import RobotError, engine, metrics
from robot.engine import keras, ops
from robot.metrics.clever_score import unit_ball, weibull_end
from robot.metrics.loss import logit_of
from tests.helpers import SHAPE, linear, linear_model, rng, smooth_model, wrap

layers = keras.layers


@pytest.mark.parametrize(("norm", "dual"), [("l1", np.inf), ("l2", 2), ("linf", 1)])
def test_clever_of_a_linear_model_is_the_distance_to_the_boundary(norm, dual):
    known = linear(4)
    normals = known.weights.T[known.labels][:, None] - known.weights.T[None]
    leads = known.logits.max(axis=1, keepdims=True) - known.logits
    with np.errstate(invalid="ignore"):
        truth = np.nanmin(leads / np.linalg.norm(normals, dual, axis=2), axis=1)
    found = metrics.clever(known.classifier, known.images[:5], norm, batches=5, batch_size=2)
    np.testing.assert_allclose(found.scores, truth[:5], rtol=1e-3)
    assert not found.poor_fit.any()


def test_clever_agrees_with_art():
    from art.estimators.classification import TensorFlowV2Classifier
    from art.metrics import clever_t

    model, images = smooth_model(classes=2), rng().uniform(0.3, 0.7, (2, *SHAPE)).astype("f4")
    theirs = TensorFlowV2Classifier(model, 2, SHAPE, clip_values=(0, 1))
    gradient = theirs.class_gradient  # It fails on the NumPy integer that clever_t passes it.
    theirs.class_gradient = lambda x, label: gradient(x, int(label))
    ours = metrics.clever(model, images, "l2", radius_l2=1.0)
    np.random.seed(0)  # noqa: NPY002
    for image, score in zip(images, ours.scores, strict=True):
        rival = int(theirs.predict(image[None]).argmin())
        assert score == pytest.approx(clever_t(theirs, image, rival, 20, 16, 1.0, 2), rel=0.1)
    assert ours.scores.max() < 1


@pytest.mark.core
def test_clever_is_undefined_without_a_gradient_and_capped_at_its_radius():
    flat = linear_model(np.zeros((36, 2)), np.array([1.0, 0]))
    assert np.isnan(metrics.clever(flat, linear(4).images[:1], batches=5).scores).all()
    found = metrics.clever(linear(4).classifier, linear(4).images[:1], radius_l2=1e-5, batches=5)
    assert found.scores[0] == found.radius == 1e-5


def test_the_fit_finds_a_known_end_and_says_when_it_is_poor():
    maxima = stats.weibull_max(3, loc=10, scale=2).rvs(300, random_state=rng())
    assert maxima.max() <= weibull_end(maxima) == pytest.approx(10, abs=0.3)
    assert weibull_end(np.repeat([1.0, 5.0], 50) + rng().normal(0, 0.01, 100)) is None


def test_draws_fill_the_l1_ball_evenly():
    sizes = np.abs(unit_ball("l1", (50_000, 1, 3, 1), rng())).sum(axis=(1, 2, 3))
    assert stats.kstest(sizes**3, "uniform").pvalue > 0.01


@pytest.mark.core
def test_the_bound_of_a_linear_model_is_exact():
    known = linear(4)
    assert metrics.lipschitz(known.classifier.model) == pytest.approx(
        np.abs(known.weights).sum(axis=0).max()
    )


def network(middle, shape=SHAPE):
    keras.utils.set_random_seed(2)
    images = keras.Input(shape)
    model = keras.Model(images, layers.Dense(3, "softmax")(layers.Flatten()(middle(images))))
    model.layers[-1].kernel.assign(np.abs(model.layers[-1].kernel))
    return model


@pytest.mark.parametrize(
    ("middle", "factor"),
    [
        (lambda x: layers.Add()([x, x]), 2),
        (lambda x: x + layers.Rescaling(3)(x), 4),
        (lambda x: layers.Concatenate()([x, layers.Rescaling(-3)(x)]), 3),
        (lambda x: layers.Average()([x, x * 5.0]), 3),
        (lambda x: layers.Activation("sigmoid")(x / 0.5), 0.5),
        (lambda x: layers.Normalization(mean=0.5, variance=0.25)(layers.Dropout(0.5)(x)), 2),
        (layers.PReLU(keras.initializers.Constant(-3)), 3),
        (layers.Activation(layers.LeakyReLU(4.0)), 4),
    ],
)
def test_branches_add_up_or_take_the_largest(middle, factor):
    model = network(middle)
    of_head = np.abs(model.layers[-1].kernel).sum(axis=0).max()
    assert metrics.lipschitz(model) == pytest.approx(factor * of_head, 1e-5)


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.Conv2D(1, 1, kernel_initializer=keras.initializers.Constant(0.1))

    def call(self, x):
        return ops.relu(x + self.inner(x))


def normalised(x):
    layer = layers.BatchNormalization(moving_variance_initializer=keras.initializers.Constant(0.01))
    return layer(layers.Conv2D(2, 1)(x))


def _steepest(classifier, images, labels):
    gradient = engine.input_gradient(lambda x: (logit_of(classifier.logits(x), labels), 0), images)
    return ops.sum(ops.abs(gradient[1]), axis=(1, 2, 3))


@pytest.mark.parametrize(
    "middle",
    [
        lambda x: Block()(Block()(x)),
        normalised,
        lambda x: ops.add(
            *ops.split(ops.pad(ops.clip(x, 0.1, 0.9), [(0, 0), (1, 1), (0, 0), (0, 0)]), 2, 1)
        ),
        lambda x: layers.Concatenate()(
            [layers.MaxPool2D(1)(x), layers.SeparableConv2D(2, 3, 1, "same")(x)]
        ),
        lambda x: keras.Sequential([layers.Conv2DTranspose(2, 2), layers.Activation("gelu")])(x),
        lambda x: layers.LeakyReLU(3.0)(layers.DepthwiseConv2D(2, depth_multiplier=2)(x - 1.0)),
    ],
)
def test_no_sampled_gradient_exceeds_the_bound(middle):
    model, images = network(middle), rng().random((96, *SHAPE), np.float32)
    steepest = wrap(model, "softmax").run(_steepest, images, np.arange(96) % 3).max()
    assert steepest <= metrics.lipschitz(model) * (1 + 1e-5) < 100 * steepest


@pytest.mark.parametrize(
    ("middle", "cause"),
    [
        (layers.LayerNormalization(name="norm"), "'norm'"),
        (lambda x: layers.Multiply()([x, x]), "depends on the image"),
        (lambda x: 2 / x, "depends on the image"),
        (layers.Resizing(9, 9, "bicubic"), "overshoot"),
        (layers.Activation("exponential"), "exponential"),
        (layers.ReLU(threshold=0.5), "jumps"),
    ],
)
def test_a_layer_without_a_bound_is_refused(middle, cause):
    with pytest.raises(RobotError, match=cause):
        metrics.lipschitz(network(middle))
