"""Deployed files, made with the converters themselves and not by robot."""

import functools
import warnings

import numpy as np
import pytest

from robot import engine
from robot.engine import keras
from tests.helpers import BUNDLED, mnist


def to_tflite(model, examples=None, ends="int8", batch=None):
    tf = engine.start()
    spec = tf.TensorSpec((batch, *model.input_shape[1:]))
    traced = tf.function(lambda x: model(x), autograph=False).get_concrete_function(spec)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    if examples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([np.float32(one[None])] for one in examples)
        converter.inference_input_type = converter.inference_output_type = getattr(tf, ends)
    with warnings.catch_warnings(action="ignore"):
        return converter.convert()


@functools.cache
def _lenet_in_int8():
    return to_tflite(keras.saving.load_model(BUNDLED), mnist(100, "train")[0])


@pytest.fixture
def int8_lenet(tmp_path):
    (tmp_path / "lenet.tflite").write_bytes(_lenet_in_int8())
    return "lenet.tflite"
