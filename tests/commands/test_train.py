import numpy as np
import pytest

import robot
from robot.engine import keras
from robot.models import architectures
from tests.helpers import mnist


def test_a_trained_model_is_repeatable_and_as_accurate_as_reported():
    data = mnist(1500, "train"), mnist(100, "val"), mnist(200)
    first, second = (robot.train(data, epochs=3, out=f"{n}.keras", verbose=False) for n in "ab")
    images, labels = data[2]
    predicted = np.argmax(keras.saving.load_model("a.keras")(images), axis=1)
    assert np.mean(predicted == labels) == first.clean_accuracy > 0.75
    np.testing.assert_array_equal(first.model.get_weights()[0], second.model.get_weights()[0])
    with pytest.raises(robot.RobotError, match="never overwritten"):
        robot.train(data, out="a.keras")


def test_a_model_that_is_not_saved_is_reported_without_a_path(capsys):
    result = robot.train((mnist(100, "train"), mnist(50)), "lenet1", epochs=1)
    assert not result.paths
    assert "Clean accuracy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "shape", "weights"),
    [
        ("lenet5", (28, 28, 1), 107_786),
        ("resnet20", (32, 32, 3), 274_442),
        ("cw-cnn", (28, 28, 1), 312_202),
        ("strided-cnn", (28, 28, 1), 832 + 2 * 9_248 + 200_832 + 1_290),
    ],
)
def test_architectures_have_their_published_size(name, shape, weights):
    assert architectures.build(name, shape, 10).count_params() == weights
