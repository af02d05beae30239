"""A `Classifier` for a bare Keras model, for functions that users call without a job."""

from dataclasses import replace
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.engine import keras
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.fitting import fit_head
from robot.models.inputs import InputConvention
from robot.models.notes import read_notes
from robot.models.shapes import input_shape

_ANY_SIDE = 32


def as_classifier(model: Any, images: Array | None = None) -> Classifier:
    """The model takes pixels in 0..1, unless robot or its own preprocessor knows better."""
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, keras.Model):
        raise RobotError(
            f"This takes a Keras 3 model, not a {type(model).__name__}. For a file, or for another "
            "input range than 0..1, use robot.evaluate(..., metrics=...)."
        )
    shape = input_shape(model)
    if images is None:
        size = (shape.flat, 1) if shape.flat else shape.size or (_ANY_SIDE, _ANY_SIDE)
        images = stream(0, "probe").random((8, *size, shape.channels or 1), np.float32)
    usual = InputConvention(high=255.0 if hub.takes_8_bit_range(model) else 1.0)
    convention = replace(read_notes(model).convention or usual, layout=shape.layout)
    return fit_head(model, convention, images).classifier
