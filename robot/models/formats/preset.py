"""KerasHub presets, from a hub or a folder, with the image processor that they publish."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame, check_extra
from robot.engine import keras
from robot.models import hub
from robot.models.model import Source, Trainable

_FIT_IT_YOURSELF = "Give it a preprocessor in KerasHub, and pass the saved .keras file."
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic"}
_DEFAULTS: dict[str, Any] = {
    "do_resize": True, "resample": 2, "do_center_crop": False, "do_rescale": True,
    "rescale_factor": 1 / 255, "do_normalize": True, "image_mean": 0.5, "image_std": 0.5,
}  # fmt: skip
_DEFAULTS_OF_DEIT = {"size": 256, "resample": 3, "do_center_crop": True}


class Preset(Trainable):
    @classmethod
    def recognises(cls, source: Source) -> bool:
        return hub.is_preset(source.name)

    @classmethod
    def check(cls, source: Source) -> None:
        check_extra(source.name, "hub", "keras_hub")

    @classmethod
    def open(cls, source: Source) -> Trainable:
        """The preprocessor is set to resize to the source's `image_size`."""
        preset, size = source.name, source.image_size
        from_preset = hub.library().models.ImageClassifier.from_preset
        if preset.startswith(hub.HUGGING_FACE):
            _check_offered(preset)
        with blame(f"KerasHub cannot load {preset} as an image classifier"):
            try:
                task, has_head = from_preset(preset), True
            except TypeError:  # A backbone alone leaves the number of classes open.
                task, has_head = from_preset(preset, num_classes=2), False
        add_published_converter(task, preset)
        if size and (steps := hub.steps_of(task)):
            if (fixed := tuple(task.input.shape[1:3])) not in (size, (None, None)):
                sides = "{}x{}".format(*fixed)
                raise RobotError(f"{preset} takes only {sides}. Leave out --image-size.")
            if len(steps) == 1:  # Any longer pipeline already ends at the network's fixed size.
                steps[0].image_size = size
        return cls(task, preset, has_head=has_head)


def _check_offered(preset: str) -> None:
    """Tell an unreachable hub from an unknown preset, for which KerasHub gives the same error."""
    with blame("hf:// needs huggingface-hub", hub.INSTALL):
        from huggingface_hub import errors, logging

    logging.set_verbosity_error()  # It announces every retry.
    not_found = errors.LocalEntryNotFoundError
    try:
        _fetched(preset, "config.json")
    except (not_found, errors.HfHubHTTPError, errors.HFValidationError) as error:
        cause = error.__cause__
        is_refused = isinstance(cause, errors.HfHubHTTPError) and cause.response.is_client_error
        if isinstance(error, not_found) and not is_refused:
            raise RobotError(
                f"The hub of {preset} cannot be reached. Check the connection, or pass a folder "
                "that holds the preset's files."
            ) from error
        raise RobotError(
            f"The hub does not offer {preset}. Check its name, and whether it needs a login."
        ) from error


def _fetched(preset: str, name: str) -> bytes:
    if not preset.startswith(hub.HUGGING_FACE):
        return Path(preset, name).read_bytes()
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(preset.removeprefix(hub.HUGGING_FACE), name)).read_bytes()


def add_published_converter(task: Any, preset: str) -> None:
    """Rebuild a Transformers model's image processor, which KerasHub omits or approximates."""
    if not hasattr(task.preprocessor, "image_converter"):
        return
    with blame(f"{preset} does not say how its images are prepared", _FIT_IT_YOURSELF):
        if task.preprocessor.image_converter is not None and (
            preset.startswith(hub.KAGGLE)
            or "model_type" not in json.loads(_fetched(preset, "config.json"))
        ):
            return
        published = json.loads(_fetched(preset, "preprocessor_config.json"))
    with blame(f"The image processor of {preset} cannot be rebuilt", _FIT_IT_YOURSELF):
        task.preprocessor.image_converter = _converter_for(task, published)


def _converter_for(task: Any, published: Mapping[str, Any]) -> Any:
    """Return stock layers that resize, crop and scale as a `preprocessor_config.json` says."""
    converter, taken = task.preprocessor.image_converter_cls, tuple(task.input.shape[1:3])
    named = published.get("image_processor_type") or published.get("feature_extractor_type")
    kind = named or converter.__name__
    defaults: dict[str, Any] = {"size": taken, "crop_size": taken} | _DEFAULTS
    defaults |= _DEFAULTS_OF_DEIT if kind.startswith("DeiT") else {}
    config = defaults | {key: value for key, value in published.items() if value is not None}
    for key in ("crop_pct", "do_pad", "do_flip_channel_order", "rescale_offset"):
        if config.get(key):
            raise ValueError(f"robot cannot follow its {key}")
    if config["resample"] not in _PILLOW_FILTERS:
        raise ValueError(f"Keras has no filter like Pillow's number {config['resample']}")

    size, crop = config["size"], _sides(config["crop_size"]) if config["do_center_crop"] else None
    if isinstance(size, int) and kind.startswith(("Bit", "CLIP")):
        size = {"shortest_edge": size}
    resizing: dict[str, Any] = {
        "image_size": _sides(size) if config["do_resize"] else None,
        "crop_to_aspect_ratio": isinstance(size, dict) and bool(size.get("shortest_edge")),
        "interpolation": _PILLOW_FILTERS[config["resample"]],
        "antialias": config["resample"] != 0,
    }
    if crop and np.greater(crop, resizing["image_size"] or 0).any():
        raise ValueError("robot follows a crop only within a resized image")
    if (given := crop or resizing["image_size"] or taken) != taken:
        raise ValueError("it gives {}x{}, and the model takes {}x{}".format(*given, *taken))

    between = []
    if config["do_resize"] and resizing["interpolation"] in ("bicubic", "lanczos3"):
        # These filters overshoot, and Pillow clips. A brightness of zero does only that, and
        # unlike a ReLU it runs in the `tf.data` pipeline of `predict` on every engine.
        between.append(keras.layers.RandomBrightness(0.0, value_range=(0, 255)))
    if crop and crop != resizing["image_size"]:
        between.append(keras.layers.CenterCrop(*crop))
    if not between:
        return converter(**resizing, **_scaling(config))
    return keras.layers.Pipeline([converter(**resizing), *between, converter(**_scaling(config))])


def _sides(size: Any) -> tuple[int, ...]:
    if isinstance(size, dict):
        size = size.get("shortest_edge") or (size["height"], size["width"])
    return tuple(np.broadcast_to(size, 2).tolist())


def _scaling(config: Mapping[str, Any]) -> dict[str, Any]:
    factor = config["rescale_factor"] if config["do_rescale"] else 1
    stated = (config["image_mean"], config["image_std"]) if config["do_normalize"] else (0, 1)
    mean, std = (np.broadcast_to(values, 3) for values in stated)
    return {"scale": (factor / std).tolist(), "offset": (-mean / std).tolist()}
