"""Checks that a call, a copy or an export of a model gives the answers of its own `predict`."""

from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.randomness import stream
from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.outputs import as_declared, call_model

_IMAGES, _NOISE, _TINY = 8, 0.01, 1e-30


def as_predict_takes(model: Any, images: Any) -> Any:
    """Put images in the list or dict that the model takes. A preprocessor takes them bare."""
    return as_declared(model, images) if hub.preprocessor_of(model) is None else images


def predicted(classifier: Classifier, fed: Array) -> Any:
    """Return what the model's own `predict` returns. Its random layers keep their seeds."""
    model = classifier.model
    with blame("The model's predict fails"), classifier.holding():
        return model.predict(as_predict_takes(model, fed), batch_size=len(fed), verbose=0)


def rounding_of(model: Any, in_float32: float) -> float:
    """Return the share of the largest score by which two ways of computing it may differ."""
    is_coarse = any("16" in str(layer.compute_dtype) for layer in all_layers(model))
    return 0.05 if is_coarse else in_float32


def own_noise(expected: Array, again: Array) -> float:
    """Return the slack for a model that is random at inference, from two of its own runs."""
    return 4 * float(np.nan_to_num(np.abs(again - expected)).max())


def agrees(found: Array, expected: Array, again: Array, share: float, least: float = 1) -> bool:
    """Compare scores, to a `share` of the largest one or of `least`, beyond the model's noise."""
    size = float(np.nan_to_num(np.abs(expected)).max(initial=least))
    slack = share * size + own_noise(expected, again)
    return found.size == expected.size and np.allclose(
        found.reshape(expected.shape), expected, rtol=0, atol=slack, equal_nan=True
    )


def with_noise(images: Array, size: float) -> Array:
    """Append noisy copies, which show a step that leaves 8-bit images as they are."""
    noise = stream(0, "predict").uniform(-size, size, images.shape).astype(np.float32)
    return np.concatenate([images, (images + noise).clip(0, 1)])


def check_against_predict(classifier: Classifier, images: Array) -> None:
    """Refuse a model whose `predict` does more than call it."""
    model, fed = classifier.model, classifier.inputs.fed(with_noise(images[:_IMAGES], _NOISE))

    def called(batch: Tensor) -> Tensor:
        return ops.cast(call_model(model, batch, training=False), "float32")

    compiler = engine.Compiler()
    ours, again = (compiler(called, fed) for _ in range(2))
    theirs = np.asarray(keras.tree.flatten(predicted(classifier, fed))[0], np.float32)
    if ours.min() >= 0 and ours.max() <= 1:  # A sure answer shows changes only in its logarithm.
        ours, again, theirs = (np.log(np.maximum(one, _TINY)) for one in (ours, again, theirs))
    if not agrees(theirs, ours, again, rounding_of(model, 2e-4)):
        raise RobotError(
            "model.predict gives other answers than calling the model does, so no figure would "
            "describe it. If the model overrides predict or predict_step, move that work into call."
        )
