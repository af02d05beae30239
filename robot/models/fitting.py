"""Fit the adapter to a model by trying it on real images."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.randomness import stream
from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.batching import batch_size, images_that_fit
from robot.models.inputs import InputConvention, input_shape
from robot.models.notes import read_notes
from robot.models.outputs import identify_head, probe


class Fitted(NamedTuple):
    """A classifier, its number of classes, and the warnings from trying it."""

    classifier: Classifier
    classes: int
    notes: list[str]


def fit_head(model: Any, inputs: InputConvention, images: Array) -> Fitted:
    """Identify the output. Images from dark to bright show whether it is always a probability."""
    _check_convention(inputs, images)
    room = min(batch_size(images[0].size) // 2, max(images_that_fit(model, images[0].size), 4))
    few = images[: min(24, room)]
    trial = np.concatenate([few, 1 - few[:4], few[:2] * 0.1, few[:2] * 0])
    shape = "x".join(map(str, images.shape[1:]))
    advice = (
        "Check --data and --image-size. A custom call() must work in a graph, with the batch "
        "size from keras.ops.shape(x)[0]."
    )
    with blame(f"The model fails on images of {shape}", advice):
        if not model.built:
            model(inputs.apply(trial[:1]))
        if hub.preprocessor_of(model) is not None:
            hub.check_preprocessing(model, inputs.fed(few[:4]))
        found = engine.Compiler()(lambda batch: probe(model, inputs.apply(batch)), trial)
    damage = broken_weights(model)
    head = identify_head(found, damage, getattr(model, "ends_in", ""))
    notes = [damage] if damage else []
    if head == "sigmoids":
        notes.append(
            f"The model ends in {found['output'].shape[1]} independent sigmoid units. Each image "
            "has one label, so it is judged by its largest output. Retraining keeps that rule, "
            "but not the meaning of a threshold such as 0.5."
        )
    if head == "probabilities" and model.weights:  # A deployed file has no gradient to lose.
        notes.append(
            "The model returns probabilities whose logits cannot be recovered, so attacks use "
            "log-probabilities. Their gradient vanishes where a probability rounds to zero."
        )
    return Fitted(Classifier(model, inputs, head), max(2, found["output"].shape[1]), notes)


def broken_weights(model: Any) -> str | None:
    """Return a sentence that names the first layer with a NaN or infinite weight, if any."""
    for weight in model.weights:
        if "float" in str(weight.dtype) and not np.isfinite(weight.numpy()).all():
            *_, layer = (one for one in all_layers(model) if id(weight) in map(id, one.weights))
            return f"The layer '{layer.name}' has NaN or infinite values in its {weight.name}."
    return None


def _check_convention(inputs: InputConvention, images: Array) -> None:
    channels = images.shape[3]
    if {len(inputs.mean), len(inputs.std)} - {0, 1, channels}:
        raise RobotError(
            f"--mean and --std take one value, or one for each of {channels} channels."
        )
    if not inputs.preprocess:
        return

    def slope(batch: Tensor) -> Tensor:
        def total(at: Tensor) -> tuple[Tensor, None]:
            return ops.sum(ops.sin(ops.cast(inputs.apply(at), "float32"))), None

        return engine.input_gradient(total, batch)[1]

    advice = "Write it with keras.ops or the engine's operations, without NumPy or rounding."
    with blame("--preprocess must be differentiable, and it fails on a batch of tensors", advice):
        gradient = engine.Compiler()(slope, images[:4])
    if not np.any(gradient):
        raise RobotError(f"--preprocess must be differentiable, but it has no gradient. {advice}")


def as_classifier(model: Any, images: Array | None = None) -> Classifier:
    """Wrap a bare Keras model. It takes 0..1, unless its notes or preprocessor say otherwise."""
    if isinstance(model, Classifier):
        return model
    if not isinstance(model, keras.Model):
        raise RobotError(
            f"This takes a Keras 3 model, not a {type(model).__name__}. For a file, or for another "
            "input range than 0..1, use robot.evaluate(..., metrics=...)."
        )
    shape = input_shape(model)
    if images is None:
        size = (shape.flat, 1) if shape.flat else shape.size or (32, 32)
        images = stream(0, "probe").random((8, *size, shape.channels or 1), np.float32)
    usual = InputConvention(high=255.0 if hub.takes_8_bit_range(model) else 1.0)
    convention = replace(read_notes(model).convention or usual, layout=shape.layout)
    return fit_head(model, convention, images).classifier
