"""However one function is packaged, its score is the same."""

import functools
from pathlib import Path

import numpy as np
import pytest

import robot
from robot.engine import keras, ops
from robot.methods.attacks.gradient import PGD
from robot.models.conventions import fit_convention
from robot.models.fitting import fit_head
from robot.models.inputs import InputConvention, input_shape
from robot.threats.balls import Threat
from tests.helpers import BUNDLED, SHAPE, blobs, linear_model, mnist, rng

layers = keras.layers
DATA = mnist(300, "train"), mnist(50, "val"), mnist(60)


@functools.cache
def logits_model():
    model = keras.saving.load_model(BUNDLED)
    return keras.Model(model.inputs[0], model.layers[-1].input)


def stack(*parts, shape=(28, 28, 1)):
    return keras.Sequential([keras.Input(shape), *parts])


def ending(function):
    images = keras.Input((28, 28, 1))
    return keras.Model(images, function(logits_model()(images)))


def score(model, data=DATA, eps=0.07, **settings):
    return robot.evaluate(model, data, eps=eps, attack="standard", verbose=False, **settings)


@functools.cache
def reference():
    result = score(logits_model())
    assert 0.3 < result.robustness < 0.8
    return result


def assert_same(result):
    assert result.clean_accuracy == reference().clean_accuracy
    assert result.robustness == reference().robustness


def fitted_to(model, images, labels):
    fitted = fit_head(model, InputConvention(input_shape(model).layout), images)
    return fit_convention(fitted, images, labels, may_standardise=True, may_swap_channels=True)


def survivors(classifier):
    """Return which test images are right when clean, and which after three steps of PGD."""
    (images, labels), attack = DATA[2], PGD(steps=3, step_size=0.5, random_start=False)
    tests = attack.generate(classifier, images, labels, Threat("linf", 0.07), rng()).images
    return classifier.predict(images) == labels, classifier.predict(tests) == labels


@functools.cache
def usual_survivors():
    clean, robust = survivors(fitted_to(logits_model(), *DATA[0]).classifier)
    assert 0.3 < robust.mean() < 0.8
    return clean, robust


def folded(scale, offset):
    """For inputs x * scale + offset, with no layer that gives the range away."""
    undo = layers.Conv2D(1, 1)
    model = stack(undo, logits_model())
    undo.set_weights([np.full((1, 1, 1, 1), 1 / scale), np.full(1, -offset / scale)])
    return model


def with_dense_softmax():
    dense = layers.Dense(10, "softmax")
    model = stack(logits_model(), dense)
    dense.set_weights([np.eye(10), np.zeros(10)])
    return model


def named_input_and_output():
    images = keras.Input((28, 28, 1), name="image")
    return keras.Model({"image": images}, {"scores": logits_model()(images)})


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.inner = logits_model()

    def call(self, images):
        return ops.softmax(self.inner(images))


def built(model):
    model(np.zeros((1, 28, 28, 1), np.float32))
    return model


@pytest.mark.parametrize(
    ("build", "understood"),
    [
        (lambda: stack(stack(logits_model(), layers.Softmax())), "softmax"),
        (
            lambda: stack(logits_model(), layers.Activation("softmax"), layers.Dropout(0.5)),
            "softmax",
        ),
        (with_dense_softmax, "softmax"),
        (lambda: ending(lambda z: ops.softmax(z * 1000)), "softmax"),
        (lambda: ending(ops.log_softmax), "log-softmax"),
        (lambda: ending(lambda z: ops.log(ops.softmax(z) + 1e-7)), "log-softmax"),
        (lambda: ending(lambda z: ops.softmax(z) * 0.5 + ops.softmax(z) * 0.5), "probabilities"),
        (lambda: ending(lambda z: ops.softmax(ops.reshape(z, (-1, 1, 1, 10)))), "softmax"),
        (lambda: built(Subclassed()), "softmax"),
        (lambda: stack(layers.ReLU(max_value=1.0), layers.Rescaling(1), logits_model()), "0..1"),
        (named_input_and_output, "logits"),
        (
            lambda: stack(layers.Reshape((28, 28, 1)), logits_model(), shape=(28, 28)),
            "no channel axis",
        ),
        (lambda: stack(layers.Reshape((28, 28, 1)), logits_model(), shape=(784,)), "flat"),
        (
            lambda: stack(layers.Permute((2, 3, 1)), logits_model(), shape=(1, 28, 28)),
            "channels first",
        ),
        (
            lambda: stack(layers.Resizing(28, 28), logits_model(), shape=(None, None, 1)),
            "channels last",
        ),
        (lambda: stack(layers.RandomRotation(0.2), logits_model()), "0..1"),
        (lambda: stack(layers.Rescaling(1 / 255), logits_model()), "0..255"),
        (lambda: stack(layers.Rescaling(1, 0.5), logits_model()), "-0.5..0.5"),
        (lambda: folded(255, 0), "0..255"),
        (lambda: folded(2, -1), "-1..1"),
        (lambda: folded(1, -0.5), "-0.5..0.5"),
    ],
)
def test_the_same_score(build, understood):
    fitted = fitted_to(build(), *DATA[0])
    classifier, inputs = fitted.classifier, fitted.classifier.inputs
    assert understood in (classifier.head, inputs.layout, inputs.describe())
    clean, robust = survivors(classifier)
    np.testing.assert_array_equal(clean, usual_survivors()[0])
    # Sharper logits weigh the wrong classes a little differently.
    assert np.sum(robust != usual_survivors()[1]) <= 1
    is_warned = any("cannot be recovered" in note for note in fitted.notes)
    assert is_warned == (understood == "probabilities")


@pytest.mark.usefixtures("_no_short_searches")
def test_a_command_understands_the_layout_the_range_and_the_output():
    parts = layers.Reshape((28, 28, 1)), folded(2, -1), layers.Softmax()
    result = score(stack(*parts, shape=(784,)))
    for words in ("output softmax", "range -1..1", "flat"):
        assert words in " ".join(result.understood.values())
    assert_same(result)


def test_faint_logits_that_weaken_pgd_fail_a_self_check():
    faint = score(ending(lambda z: z / 100), eps=0.1, input_range=(0, 1))
    assert faint.robustness > score(logits_model(), eps=0.1).robustness + 0.1
    assert "better_gradient_attack" in [check.name for check in faint.checks if not check.passed]


@pytest.mark.usefixtures("_no_short_searches")
def test_stated_conventions():
    Path("my_preprocessing.py").write_text("def standardise(x):\n    return (x - 33) / 78\n")
    model = folded(255 / 78, -33 / 78)
    assert_same(score(model, mean=33 / 255, std=78 / 255))
    assert_same(score(model, mean=33, std=78))
    assert_same(score(model, preprocess="my_preprocessing:standardise"))
    assert_same(score(model, input_range=(-33 / 78, 222 / 78)))


@pytest.mark.parametrize("function", [np.asarray, lambda x: ops.round(x * 255) / 255])
def test_preprocessing_must_be_differentiable(function):
    with pytest.raises(robot.RobotError, match="must be differentiable"):
        score(logits_model(), preprocess=function)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
@pytest.mark.usefixtures("_no_short_searches")
def test_mixed_precision(policy):
    model = keras.saving.load_model(BUNDLED)
    for layer in model.layers[1:]:
        layer.dtype_policy = policy
    assert score(model).robustness == pytest.approx(reference().robustness, abs=0.02)


def two_classes(channels=1):
    data = blobs()
    for split in ("train", "val", "test"):
        keep = data[f"y_{split}"] < 2
        data[f"y_{split}"], images = data[f"y_{split}"][keep], data[f"x_{split}"][keep]
        data[f"x_{split}"] = images if channels == 1 else np.stack([images, 0 * images, ~images], 3)
    difference = 4.0 * np.array([-1, 1, 0] * 12)[:, None]
    difference[:3] = 0
    return data, difference


@pytest.mark.usefixtures("_no_short_searches")
def test_one_sigmoid_unit_scores_like_two_logits():
    data, weights = two_classes()
    models = (
        linear_model(np.c_[0 * weights, weights], np.zeros(2)),
        linear_model(weights, np.zeros(1)),
        linear_model(weights * 500, np.zeros(1), SHAPE, layers.Activation("sigmoid")),
    )
    scores = {score(model, data, 0.04, input_range=(0, 1)).robustness for model in models}
    assert len(scores) == 1
    assert 0.1 < scores.pop() < 0.9


@pytest.mark.usefixtures("_no_short_searches")
def test_near_chance_names_the_channel_order():
    data, weights = two_classes(channels=3)
    blue_first = np.c_[0 * weights, 0 * weights, weights].reshape(-1, 1)
    model = linear_model(blue_first, np.zeros(1), (6, 6, 3))
    with pytest.raises(robot.RobotError, match=r"100.0% with --channel-order bgr"):
        score(model, data, input_range=(0, 1))
    assert score(model, data, channel_order="bgr").clean_accuracy == 1


@pytest.mark.usefixtures("_no_short_searches")
def test_near_chance_names_the_class_order_that_works():
    shifted = tuple((images, (labels + 1) % 10) for images, labels in DATA)
    with pytest.raises(robot.RobotError, match=r"near chance.*--classes 1,2,3,4,5,6,7,8,9,0"):
        score(logits_model(), shifted, input_range=(0, 1))
    assert_same(score(logits_model(), shifted, classes="1,2,3,4,5,6,7,8,9,0"))


@pytest.mark.usefixtures("_no_short_searches")
def test_a_range_that_cannot_be_known_is_said_to_be_unsettled():
    data, weights = two_classes()
    result = score(linear_model(weights * 9, np.zeros(1)), data)
    assert "range 0..1" in result.understood["input"]
    assert any("--input-range" in warning for warning in result.warnings)


@pytest.mark.parametrize(("scale", "found"), [(0.2, "0..1"), (3, "0..1"), (1 / 255, "0..255")])
def test_a_model_without_errors_is_not_given_a_wider_range_for_its_sharper_logits(scale, found):
    data, weights = two_classes()
    images = data["x_train"][..., None] / np.float32(255)
    fitted = fitted_to(linear_model(weights * scale, np.zeros(1)), images, data["y_train"])
    assert fitted.classifier.inputs.describe() == found


def test_a_wide_range_gains_nothing_from_probabilities_that_round_to_zero():
    logits = logits_model()
    halves = [0.5 * keras.ops.softmax(logits.outputs[0]) for _ in range(2)]
    model = keras.Model(logits.inputs[0], halves[0] + halves[1])
    assert fitted_to(model, *mnist(100, "train")).classifier.inputs.describe() == "0..1"


def two_inputs():
    left, right = keras.Input((28, 28, 1)), keras.Input((10,))
    return keras.Model([left, right], logits_model()(left) + right)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (two_inputs, "several inputs"),
        (lambda: ending(lambda z: [z, z * 2]), "several outputs"),
        (lambda: ending(layers.Dense(1)), "Regression"),
        (lambda: stack(layers.Conv2D(3, 1)), "Segmentation"),
        (lambda: ending(layers.Dense(4)), r"row \d+: the label 9 is out of range"),
        (lambda: ending(lambda z: z * np.nan), "NaN"),
        (
            lambda: stack(layers.Flatten(), layers.Dense(10), shape=(32, 32, 3)),
            "--image-size 32x32",
        ),
    ],
)
def test_other_models_are_refused_by_name(build, message):
    with pytest.raises(robot.RobotError, match=message):
        score(build())
