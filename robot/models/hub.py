"""KerasHub's image classifiers, whose `predict` runs a preprocessor that calling them does not."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.records import Array, Tensor
from robot.data.dataset import Resizing
from robot.engine import keras, ops

HUGGING_FACE, KAGGLE = "hf://", "kaggle://"
INSTALL = "Install robot's extra hub: pip install 'robot-dl[hub]'."
_UNIT_SCALE = 0.1
"""A preprocessor that scales by less than this takes pixels in 0..255."""


def is_preset(source: object) -> bool:
    """Return whether it is an address on a model hub, or a folder that holds a preset."""
    if not isinstance(source, str | os.PathLike):
        return False
    is_address = str(source).startswith((HUGGING_FACE, KAGGLE))
    return is_address or os.path.isfile(Path(source, "config.json"))


def library() -> Any:
    engine.start()
    with blame(f"KerasHub does not import beside Keras {keras.__version__}", INSTALL):
        import keras_hub
    return keras_hub


def with_new_head(task: Any, classes: int) -> Any:
    """Return the same backbone and preprocessor, with a last layer for so many classes."""
    if not isinstance(getattr(task, "output_dense", None), keras.layers.Dense):
        raise RobotError(
            f"robot cannot fit a head for a {type(task).__name__}. Fit one in KerasHub, and pass "
            "the saved .keras file."
        )
    shared = {"backbone": task.backbone, "preprocessor": task.preprocessor}
    new = type(task).from_config(task.get_config() | shared | {"num_classes": classes})
    for weight, old in zip(new.weights, task.weights, strict=True):
        if weight is not old and weight.shape == old.shape:
            weight.assign(old)
    return new


def preprocessor_of(model: Any) -> Any:
    """Return a KerasHub task's preprocessor, or `None` for any other model."""
    hub = sys.modules.get("keras_hub")
    return model.preprocessor if hub and isinstance(model, hub.models.Task) else None


def steps_of(model: Any) -> list[Any]:
    """Return the preprocessor's layers, if all are known and the first is an `ImageConverter`."""
    preprocessor = preprocessor_of(model)
    converter = getattr(preprocessor, "image_converter", preprocessor)
    steps = converter.layers if type(converter) is keras.layers.Pipeline else [converter]
    is_known = _is_stock(preprocessor) and all(
        _is_converter(step) or _only_clips(step) or type(step) is keras.layers.CenterCrop
        for step in steps
    )
    return list(steps) if is_known and _is_converter(steps[0]) else []


def _is_stock(layer: Any) -> bool:
    return bool(type(layer).__module__.startswith("keras_hub."))


def _is_converter(layer: Any) -> bool:
    return _is_stock(layer) and hasattr(layer, "resizing")


def _only_clips(layer: Any) -> bool:
    return type(layer) is keras.layers.RandomBrightness and not any(layer.factor)


def _resizing_options(converter: Any) -> dict[str, Any]:
    keys = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    return {key: getattr(converter.resizing, key) for key in keys}


def preprocessed(model: Any, images: Tensor) -> Tensor:
    """Return what `model.predict` would feed the network, by operations that can be traced."""
    if (preprocessor := preprocessor_of(model)) is None:
        return images
    if not (steps := steps_of(model)):
        return preprocessor(images)
    for step in steps:
        if _is_converter(step):
            images = _converted(step, images)
        else:
            images = ops.clip(images, *step.value_range) if _only_clips(step) else step(images)
    return images


def _converted(converter: Any, images: Tensor) -> Tensor:
    if converter.image_size and tuple(converter.image_size) != tuple(images.shape[1:3]):
        images = ops.image.resize(images, converter.image_size, **_resizing_options(converter))
    if converter.scale is not None:
        images = images * np.array(converter.scale, np.float32)
    return images if converter.offset is None else images + np.array(converter.offset, np.float32)


def check_preprocessing(model: Any, images: Array) -> None:
    """Refuse a task whose own preprocessor gives anything else than `preprocessed`."""
    ours = engine.Compiler()(lambda batch: preprocessed(model, batch), images)
    theirs = np.asarray(model.preprocess_samples(images), np.float32)
    slack = 0.02 * np.abs(theirs).max()
    if ours.shape != theirs.shape or not np.allclose(ours, theirs, atol=slack):
        raise RobotError(
            "The model's preprocessor is random, or does more than robot can follow, so the "
            "figures would describe another pipeline. Give it a plain ImageConverter."
        )


def resizing_of(model: Any) -> Resizing | None:
    """Return the preprocessor's first resizing, which comes before any crop."""
    if not (steps := steps_of(model)) or not steps[0].image_size:
        return None
    (height, width), options = map(int, steps[0].image_size), _resizing_options(steps[0])

    def resize(image: Array, size: tuple[int, int]) -> Array:
        return np.asarray(ops.image.resize(image[None].astype(np.float32), size, **options)[0])

    return Resizing((height, width), resize, repr({**options, "size": (height, width)}))


def takes_8_bit_range(model: Any) -> bool:
    scales = [step.scale for step in steps_of(model) if getattr(step, "scale", None) is not None]
    return any(np.max(np.abs(scale)) < _UNIT_SCALE for scale in scales)


def describe_preprocessor(model: Any) -> str:
    if preprocessor_of(model) is None:
        return ""
    crops = [step for step in steps_of(model) if type(step) is keras.layers.CenterCrop]
    resized = " to {}x{}".format(*resizing.size) if (resizing := resizing_of(model)) else ""
    cropped = "".join(f", cropped to {crop.height}x{crop.width}" for crop in crops)
    return f", then the model's preprocessor{resized}{cropped}"
