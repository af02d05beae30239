"""KerasHub's image classifiers, whose `predict` runs a preprocessor that calling them does not."""

import json
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.models.published import converter_for

_SCHEMES = _HUGGING_FACE, _KAGGLE = "hf://", "kaggle://"
_INSTALL = "Install robot's extra hub: pip install 'robot-dl[hub]'."
_FIT_IT_YOURSELF = "Give it a preprocessor in KerasHub, and pass the saved .keras file."
_TRANSFORMERS_CONFIG = "preprocessor_config.json"
_UNIT_SCALE = 0.1
"""A preprocessor that scales by less than this takes pixels in 0..255."""


def is_preset(source: object) -> bool:
    """An address on a model hub, or a folder that was downloaded or saved as a preset."""
    if not isinstance(source, str | os.PathLike):
        return False
    return str(source).startswith(_SCHEMES) or os.path.isfile(Path(source, "config.json"))


def check_installed(what: object) -> None:
    if not find_spec("keras_hub"):
        raise RobotError(f"{what} needs KerasHub. {_INSTALL}")


def library() -> Any:
    engine.start()
    with blame(f"KerasHub does not import beside Keras {keras.__version__}", _INSTALL):
        import keras_hub
    return keras_hub


def load_preset(preset: str, image_size: tuple[int, int] | None) -> tuple[Any, bool]:
    """The classifier, and whether the preset has a head of its own."""
    from_preset = library().models.ImageClassifier.from_preset
    if preset.startswith(_HUGGING_FACE):
        _check_offered(preset)
    with blame(f"KerasHub cannot load {preset} as an image classifier"):
        try:
            task, has_head = from_preset(preset), True
        except TypeError:  # A backbone alone, which leaves the number of classes open.
            task, has_head = from_preset(preset, num_classes=2), False
    add_published_converter(task, preset)
    if image_size and (converter := _converter(task)):
        if (fixed := tuple(task.input.shape[1:3])) not in (image_size, (None, None)):
            raise RobotError("{} takes only {}x{}. Leave out --image-size.".format(preset, *fixed))
        if len(_steps(task)) == 1:  # Any other pipeline already ends at the network's fixed size.
            converter.image_size = image_size
    return task, has_head


def add_published_converter(task: Any, preset: str) -> None:
    """KerasHub gives a model of the Transformers library no image processor, or a rough one."""
    if not hasattr(task.preprocessor, "image_converter"):
        return
    with blame(f"{preset} does not say how its images are prepared", _FIT_IT_YOURSELF):
        if task.preprocessor.image_converter is not None and not _is_of_transformers(preset):
            return
        config = _read_json(preset, _TRANSFORMERS_CONFIG)
    with blame(f"The image processor of {preset} cannot be rebuilt", _FIT_IT_YOURSELF):
        task.preprocessor.image_converter = converter_for(task, config)


def _is_of_transformers(preset: str) -> bool:
    return not preset.startswith(_KAGGLE) and "model_type" in _read_json(preset, "config.json")


def _read_json(preset: str, name: str) -> Any:
    file = Path(preset, name)
    if preset.startswith(_HUGGING_FACE):
        from huggingface_hub import hf_hub_download

        file = Path(hf_hub_download(preset.removeprefix(_HUGGING_FACE), name))
    return json.loads(file.read_bytes())


def _check_offered(preset: str) -> None:
    """KerasHub reports a hub that does not answer as a preset without its files."""
    with blame("hf:// needs huggingface-hub", _INSTALL):
        from huggingface_hub import errors, hf_hub_download, logging

    logging.set_verbosity_error()  # It announces every retry.
    absent = f"The hub does not offer {preset}. Check its name, and whether it needs a login."
    try:
        hf_hub_download(preset.removeprefix(_HUGGING_FACE), "config.json")
    except errors.LocalEntryNotFoundError as error:
        if (
            isinstance(error.__cause__, errors.HfHubHTTPError)
            and error.__cause__.response.is_client_error
        ):
            raise RobotError(absent) from error
        raise RobotError(
            f"The hub of {preset} cannot be reached. Check the connection, or pass a folder that "
            "holds the preset's files."
        ) from error
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        raise RobotError(absent) from error


def with_new_head(task: Any, classes: int) -> Any:
    """The same backbone and preprocessor, with a last layer for so many classes."""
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
    """`None` for any model but a KerasHub task that has one."""
    hub = sys.modules.get("keras_hub")
    return model.preprocessor if hub and isinstance(model, hub.models.Task) else None


def _steps(model: Any) -> list[Any]:
    """The layers of the task's preprocessor, if they are stock and begin with an `ImageConverter`.

    That is the converter alone, or the pipeline of `converter_for`.
    """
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


def _converter(model: Any) -> Any:
    """The `ImageConverter` that first resizes the task's images, or `None`."""
    return next(iter(_steps(model)), None)


def preprocessed(model: Any, images: Tensor) -> Tensor:
    """What `model.predict` would feed the network, in operations that both engines can trace."""
    if (preprocessor := preprocessor_of(model)) is None:
        return images
    if not (steps := _steps(model)):
        return preprocessor(images)
    for step in steps:
        if _is_converter(step):
            images = _converted(step, images)
        else:
            images = ops.clip(images, *step.value_range) if _only_clips(step) else step(images)
    return images


def _converted(converter: Any, images: Tensor) -> Tensor:
    if converter.image_size and tuple(converter.image_size) != tuple(images.shape[1:3]):
        images = ops.image.resize(images, converter.image_size, **_options(converter))
    if converter.scale is not None:
        images = images * np.array(converter.scale, np.float32)
    return images if converter.offset is None else images + np.array(converter.offset, np.float32)


def resizing_options(model: Any) -> dict[str, Any]:
    return _options(_converter(model))


def _options(converter: Any) -> dict[str, Any]:
    keys = ("interpolation", "antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio")
    return {key: getattr(converter.resizing, key) for key in keys}


def check_preprocessing(model: Any, images: Array) -> None:
    """Refuse a task whose own preprocessor gives anything else than `preprocessed`."""
    ours = engine.Compiler()(lambda batch: preprocessed(model, batch), images)
    theirs = np.asarray(model.preprocess_samples(images), np.float32)
    if ours.shape != theirs.shape or not np.allclose(
        ours, theirs, atol=0.02 * np.abs(theirs).max()
    ):
        raise RobotError(
            "The model's preprocessor is random, or does more than robot can follow, so the "
            "figures would describe another pipeline. Give it a plain ImageConverter."
        )


def size_after_preprocessing(model: Any) -> tuple[int, int] | None:
    """Before any crop, so that an image of this size passes the resizing unchanged."""
    size = getattr(_converter(model), "image_size", None)
    return (int(size[0]), int(size[1])) if size else None


def resizer(model: Any) -> Callable[[Array, tuple[int, int]], Array]:
    """From one image and a size to what the preprocessor's way of resizing makes of them."""
    options = resizing_options(model)
    return lambda image, size: np.asarray(
        ops.image.resize(image[None].astype(np.float32), size, **options)
    )[0]


def takes_8_bit_range(model: Any) -> bool:
    scales = [step.scale for step in _steps(model) if getattr(step, "scale", None) is not None]
    return any(np.max(np.abs(scale)) < _UNIT_SCALE for scale in scales)


def describe_preprocessor(model: Any) -> str:
    if preprocessor_of(model) is None:
        return ""
    size = size_after_preprocessing(model)
    crops = [step for step in _steps(model) if type(step) is keras.layers.CenterCrop]
    resized = " to {}x{}".format(*size) if size else ""
    cropped = "".join(f", cropped to {crop.height}x{crop.width}" for crop in crops)
    return f", then the model's preprocessor{resized}{cropped}"
