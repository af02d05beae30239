"""Bounds against what they bound: sampled and attacked points, closed forms, and SciPy."""

import numpy as np
import pytest
from scipy import optimize, special

from robot import RobotError, engine
from robot.bounds import propagation, rounding
from robot.bounds.curves import CURVES
from robot.bounds.operations import Box
from robot.bounds.prover import Prover
from robot.engine import keras, ops
from robot.methods.attacks.gradient import PGD
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.threats.balls import Ball
from tests.helpers import SHAPE, linear, linear_model, rng, wrap

layers = keras.layers
COLOUR = (7, 6, 3)


class Residual(layers.Layer):
    def __init__(self):
        super().__init__()
        self.inner = layers.Conv2D(4, 1, activation="elu")

    def build(self, shape):
        self.inner.build(shape)

    def call(self, x):
        return 1 - 0.5 * self.inner(x) - ops.clip(x, -0.2, 0.4) / 3


def convolutional(x):
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(layers.Rescaling(-2, 1)(x))
    x = layers.ZeroPadding2D(((1, 0), (0, 1)))(layers.MaxPooling2D(3, 2, "same")(x))
    x = layers.BatchNormalization()(layers.Conv2D(3, 2, 2, activation=layers.ReLU(0.7))(x))
    return layers.Flatten()(layers.LeakyReLU(0.3)(layers.Dropout(0.5)(x)))


def branching(x):
    x = layers.Conv2D(4, 2)(layers.Resizing(5, 5, "bicubic")(x))
    nested = keras.Sequential([layers.DepthwiseConv2D(3, padding="same"), layers.ReLU(0.5)])
    both = layers.Concatenate()([layers.Add()([x, nested(x)]), Residual()(x)])
    both = layers.AveragePooling2D(3, 2, "same")(layers.Activation("tanh")(both))
    pools = layers.GlobalMaxPooling2D()(both), layers.GlobalAveragePooling2D()(both)
    return layers.Dense(5, "sigmoid")(layers.Subtract()(pools))


def pooling_first(x):
    x = layers.MaxPooling2D()(
        layers.SeparableConv2D(3, 2)(
            layers.Cropping2D(((1, 0), (0, 0)))(layers.RandomCrop(7, 6)(x))
        )
    )
    x = layers.Reshape((-1,))(layers.Permute((2, 1, 3))(layers.PReLU(shared_axes=(1, 2))(x)))
    return layers.Maximum()([layers.Dense(4, "gelu")(x), ops.maximum(layers.Dense(4)(x), x2=0.1)])


def arithmetic(x):
    x = layers.Flatten()(x)
    first, second = layers.Dense(4)(x), layers.Dense(4, "relu")(x)
    return layers.Average()([ops.minimum(first, 0.5) - 1, 2 - second, first + 3])


def random_model(features, shape=COLOUR, seed=0):
    images = keras.Input(shape)
    model = keras.Model(images, layers.Dense(3, "softmax")(features(images)))
    random = rng(seed)
    for weight in model.weights:
        drawn = random.normal(0, 0.4, weight.shape)
        weight.assign(np.abs(drawn) + 0.3 if "variance" in weight.name else drawn)
    return model


def margins(classifier, images, labels):
    logits = classifier.predict_logits(images)
    own = np.take_along_axis(logits, labels[:, None], 1)
    return np.where(np.arange(logits.shape[1]) == labels[:, None], np.inf, own - logits)


def points_near(classifier, image, label, threat):
    """Random points, corners, and the ends of attacks."""
    seeds = np.repeat(image[None], 96, 0)
    members = threat.draw(seeds.shape, rng(1))
    members[:48] = np.asarray(threat.direction(members[:48]))
    points = threat.apply(members, seeds)
    attacked = PGD().generate(classifier, seeds[:8], np.full(8, label), threat, rng(2)).images
    return np.concatenate([points, classifier.judge(attacked, seeds[:8], threat)[0]])


@pytest.mark.parametrize(
    ("features", "threat"),
    [
        (convolutional, Ball("linf", 0.06)),
        (branching, Ball("linf", 0.03)),
        (pooling_first, Ball("l2", 0.3)),
        (arithmetic, Ball("linf", 0.06)),
    ],
)
@pytest.mark.usefixtures("eagerly")
def test_every_sampled_and_attacked_point_lies_within_every_bound(features, threat, monkeypatch):
    monkeypatch.setattr("robot.bounds.prover._SLOPE_STEPS", 3)
    convention = InputConvention(high=2, mean=(0.9, 1, 1.1), std=(0.5, 1, 0.7), bgr=True)
    classifier = Classifier(random_model(features), convention, "softmax")
    prover, images = Prover(classifier, COLOUR), rng().uniform(-0.2, 1.2, (2, *COLOUR))
    images = images.clip(0, 1).astype(np.float32)
    labels, gains = classifier.predict(images), []
    for image, label, loose in zip(
        images, labels, prover.by_intervals(images, labels, threat), strict=True
    ):
        points = points_near(classifier, image, label, threat)
        relaxation = prover.by_crown(image, label, threat)
        values = [points]
        for node, box in zip(prover.network.nodes[1:], relaxation.boxes[1:], strict=True):
            values.append(node.operation.forward(*(ops.array(values[at]) for at in node.inputs)))
            assert np.all((box.lower <= values[-1]) & (values[-1] <= box.upper)), node.layer
        reached = margins(classifier, points, np.full(len(points), label)).min(axis=0)
        assert np.all(relaxation.margins <= reached)
        rivals = np.flatnonzero(np.arange(3) != label)
        optimised = prover.with_best_slopes(relaxation, rivals, enough=np.inf)
        assert np.all(optimised <= reached[rivals])
        assert loose <= relaxation.margin + 1e-4
        gains.append(relaxation.margin - loose)
    assert max(gains) > 1e-3, "CROWN is tighter than intervals"


@pytest.mark.parametrize("name", CURVES)
def test_each_activation_lies_between_its_lines_whatever_their_slopes(name):
    stock = {"leakyrelu": "leaky_relu", "hardtanh": "hard_tanh", "hardsigmoid": "hard_sigmoid"}
    full = (stock | {"hardsilu": "hard_silu"}).get(name, name)
    others = {"absolute": ops.abs, "prelu": lambda x: ops.leaky_relu(x, -0.5)}
    function = others.get(name) or keras.activations.get(full)
    curve, random = CURVES[name](function, None), rng()
    middle = random.normal(size=(1, 150)) * random.choice([0.1, 2, 30], 150)
    radius = np.abs(random.normal(size=(1, 150))) * random.choice([0, 1e-3, 1, 20], 150)
    lower, upper = (ops.array(middle + sign * radius, "float32") for sign in (-1, 1))
    x = np.linspace(np.asarray(lower), np.asarray(upper), 301)[:, 0].astype(np.float32)
    y, box = np.asarray(function(x)), curve.interval([Box(lower, upper)], rounds=True)
    assert np.all((np.asarray(box.lower) <= y) & (y <= np.asarray(box.upper)))
    signs = np.concatenate([np.eye(150), -np.eye(150)], dtype=np.float32)
    for shares in (None, tuple(ops.array(random.random((2, 1, 300, 150)), "float32"))):
        [slopes], offsets = curve.relax(ops.array(signs[None]), [Box(lower, upper)], box, shares)
        lines = x.astype(float) @ np.asarray(slopes)[0].T + np.asarray(offsets)
        assert np.all(lines <= y @ signs.T)
        assert np.all((y @ signs.T - lines).min(axis=0) < 0.7), "each line comes near its curve"


IN_FLOAT64 = {
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, 0),
    "elu": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "selu": lambda x: 1.050700987 * (np.maximum(x, 0) + 1.673263242 * np.expm1(np.minimum(x, 0))),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_silu": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


@pytest.mark.core
@pytest.mark.parametrize("name", IN_FLOAT64)
def test_the_engine_approximates_each_activation_as_closely_as_a_proof_assumes(name):
    x = np.linspace(-30, 30, 200_001, dtype=np.float32)
    exact = IN_FLOAT64[name](x.astype(float))
    error = np.abs(np.asarray(keras.activations.get(name)(ops.array(x))) - exact)
    assert np.all(error <= rounding.APPROXIMATION / 2 * (1 + np.abs(exact)))


def test_an_undecided_relu_gets_the_lines_of_crown():
    box = Box(ops.array([[-1.0, -3.0]]), ops.array([[3.0, 1.0]]))
    under, over = CURVES["relu"](ops.relu, None).slopes(box).chosen()
    assert (np.asarray(under).tolist(), np.asarray(over).tolist()) == ([[1, 0]], [[0.75, 0.25]])


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_is_proved_up_to_its_nearest_boundary_and_no_further(norm):
    case = linear(4)
    prover = Prover(case.classifier, SHAPE)
    for image, label, distance in list(
        zip(case.images, case.labels, case.distances(norm), strict=True)
    )[:6]:
        below, above = (Ball(norm, float(distance + step)) for step in (-2e-4, 1e-6))
        assert prover.by_crown(image, label, below).margin > 0
        assert prover.by_crown(image, label, above).margin < 0
        if norm == "linf":
            assert prover.by_intervals(image[None], label[None], below) > 0
            assert prover.by_intervals(image[None], label[None], above) < 0


def test_the_pixel_range_cuts_an_l2_ball_as_scipy_finds():
    case, threat = linear(2), Ball("l2", 1.5)
    image = rng().uniform(-0.5, 1.5, SHAPE).clip(0, 1).astype(np.float32)
    normal, x = (case.weights[:, 0] - case.weights[:, 1]).astype(float), image.ravel().astype(float)
    inside = {"type": "ineq", "fun": lambda p: threat.eps**2 - np.sum((p - x) ** 2)}
    least = optimize.minimize(lambda p: normal @ p, x, bounds=[(0, 1)] * 36, constraints=inside).fun
    bound = Prover(case.classifier, SHAPE).by_crown(image, 0, threat).margin
    assert 0 < least + case.bias[0] - case.bias[1] - bound < 3e-3
    assert least - (normal @ x - threat.eps * np.linalg.norm(normal)) > 1


def least_by_milp(model, image, eps, direction):
    """Of direction . logits, with a binary variable for each ReLU. Rows are (x, h, on) <= limit."""
    *hidden, (last, last_bias) = (
        [w.astype(float) for w in one.get_weights()] for one in model.layers if one.weights
    )
    pixels, units, big = image.size, sum(len(bias) for _, bias in hidden), 100
    unit = np.eye(pixels + 2 * units)
    rows, limits, before, done = [], [], unit[:pixels], 0
    for weights, bias in hidden:
        own = slice(pixels + done, pixels + done + len(bias))
        z, h, on = weights.T @ before, unit[own], unit[units:][own]
        rows += [z - h, h - z + big * on, h - big * on]
        limits += [-bias, bias + big, 0 * bias]
        before, done = h, done + len(bias)
    low = np.r_[(image.ravel() - eps).clip(0, 1), np.zeros(2 * units)]
    high = np.r_[(image.ravel() + eps).clip(0, 1), np.full(units, big), np.ones(units)]
    found = optimize.milp(
        last @ direction @ before,
        integrality=np.arange(len(unit)) >= pixels + units,
        bounds=optimize.Bounds(low, high),
        constraints=optimize.LinearConstraint(np.vstack(rows), ub=np.concatenate(limits)),
    )
    assert found.success, found.message
    return found.fun + last_bias @ direction


@pytest.mark.core
def test_tiny_relu_networks_agree_with_a_mixed_integer_program():
    def features(x):
        return layers.Dense(6, "relu")(layers.Dense(6, "relu")(layers.Flatten()(x)))

    model, gaps = random_model(features, (2, 2, 1), seed=3), {}
    prover = Prover(wrap(model, "softmax"), (2, 2, 1))
    for image in rng().random((8, 2, 2, 1), np.float32):
        for eps in (0.003, 0.3):
            relaxation = prover.by_crown(image, 0, Ball("linf", eps))
            [optimised] = prover.with_best_slopes(relaxation, np.array([1]), enough=np.inf)
            exact = least_by_milp(model, image, eps, np.array([1, -1, 0]))
            gaps.setdefault(eps, []).append([exact - relaxation.margins[1], exact - optimised])
    small, large = map(np.array, gaps.values())
    assert min(small.min(), large.min()) > 0
    assert np.median(small) < 2e-4, "where no ReLU is undecided, the bound is exact"
    assert np.max(large[:, 0] - large[:, 1]) > 0.01, "optimised slopes come nearer"


def test_the_margin_for_rounding_covers_what_float32_loses_in_a_sum():
    """1e8 + 3 - 1e8 is 0 in float32, so class 1 is not safely ahead of 1.5."""
    weights = np.array([[0, 1e8], [0, 3], [0, -1e8]], np.float32)
    classifier = wrap(linear_model(weights, np.array([1.5, 0], np.float32), (1, 3, 1)))
    bound = Prover(classifier, (1, 3, 1)).by_crown(np.ones((1, 3, 1), "f"), 1, Ball("linf", 0.0))
    assert bound.margin < -1.5


def test_bounds_that_overflow_prove_nothing():
    model = random_model(
        lambda x: keras.Sequential([layers.Dense(4, "relu") for _ in range(5)])(layers.Flatten()(x))
    )
    model.set_weights([1e9 * weights for weights in model.get_weights()])
    network = Prover(wrap(model, "softmax"), COLOUR).network
    task = np.zeros((2, *COLOUR), "f"), np.array([0, 1]), Ball("linf", 0.5)
    assert not np.any(engine.Compiler()(propagation.margins_by_intervals, network, *task) > 0)


@pytest.mark.parametrize(
    ("head", "units", "is_proved"), [("sigmoid", [30], True), ("sigmoids", [30, 40], False)]
)
def test_sigmoids_that_both_round_to_one_are_not_told_apart(head, units, is_proved):
    weights = np.zeros((36, len(units)), np.float32)
    model = linear_model(weights, np.float32(units), SHAPE, layers.Activation("sigmoid"))
    task = np.zeros((1, *SHAPE), "f"), np.array([1]), Ball("linf", 0.1)
    assert (Prover(wrap(model, head), SHAPE).by_intervals(*task) > 1e-4) == is_proved


class Noisy(layers.Layer):
    def call(self, x, training=None):
        return x if isinstance(x, keras.KerasTensor) else x + 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: layers.LayerNormalization(name="odd")(x), r"'odd' \(LayerNormalization\)"),
        (lambda x: layers.Multiply(name="odd")([x, x]), "'odd' .* depends on the image"),
        (lambda x: 2 / x, "depends on the image"),
        (lambda x: layers.ReLU(threshold=0.5, name="odd")(x), "'odd' .* jumps"),
        (lambda x: layers.Dense(2, "exponential", name="odd")(x), "'odd' .* exponential"),
        (lambda x: layers.Dense(2, dtype="mixed_float16", name="odd")(x), "'odd' .* float32"),
        (lambda x: layers.Dropout(0.5, name="odd")(x, training=True), "'odd' .* training mode"),
        (lambda x: layers.Softmax(name="odd")(x), "follows the softmax 'odd'"),
        (lambda x: x - ops.mean(x, axis=0), r"\(Mean\): it mixes the images"),
        (lambda x: ops.pad(x, ((0, 0), (1, 1)), constant_values=1), r"\(Pad\): .* constant"),
        (lambda x: layers.Lambda(ops.sin, name="odd")(x), r"\(Sin\), inside 'odd'"),
        (lambda x: Noisy()(x), "other answers than its layers"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(step, message):
    classifier = wrap(random_model(lambda x: step(layers.Flatten()(x)), SHAPE), "softmax")
    task = np.zeros((2, *SHAPE), "f"), np.array([0, 1]), Ball("linf", 0.1)
    with pytest.raises(RobotError, match=message):
        Prover(classifier, SHAPE).by_intervals(*task)


def test_the_preprocessing_of_keras_applications_is_bounded_too():
    convention = InputConvention(high=255, preprocess=keras.applications.resnet.preprocess_input)
    classifier = Classifier(random_model(layers.Flatten()), convention, "softmax")
    images = rng().random((4, *COLOUR), np.float32)
    labels = classifier.predict(images)
    bounds = Prover(classifier, COLOUR).by_intervals(images, labels, Ball("linf", 0.0))
    assert bounds == pytest.approx(margins(classifier, images, labels).min(axis=1), abs=0.5)
