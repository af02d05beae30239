"""The image processor of a Transformers model, in layers that load wherever KerasHub does."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robot.engine import keras

_FILTERS = {0: "nearest", 1: "lanczos3", 2: "bilinear", 3: "bicubic"}
"""By their numbers in Pillow."""
_DEFAULTS: dict[str, Any] = {
    "do_resize": True, "resample": 2, "do_center_crop": False, "do_rescale": True,
    "rescale_factor": 1 / 255, "do_normalize": True, "image_mean": 0.5, "image_std": 0.5,
}  # fmt: skip
_DEFAULTS_OF_DEIT = {"size": 256, "resample": 3, "do_center_crop": True}


def converter_for(task: Any, published: Mapping[str, Any]) -> Any:
    """The layer that resizes, crops and scales as a `preprocessor_config.json` says.

    Raises `ValueError` for a step that these layers cannot make.
    """
    converter, taken = task.preprocessor.image_converter_cls, tuple(task.input.shape[1:3])
    named = published.get("image_processor_type") or published.get("feature_extractor_type")
    kind = named or converter.__name__
    defaults: dict[str, Any] = {"size": taken, "crop_size": taken} | _DEFAULTS
    defaults |= _DEFAULTS_OF_DEIT if kind.startswith("DeiT") else {}
    config = defaults | {key: value for key, value in published.items() if value is not None}
    for key in ("crop_pct", "do_pad", "do_flip_channel_order", "rescale_offset"):
        if config.get(key):
            raise ValueError(f"robot cannot follow its {key}")
    if config["resample"] not in _FILTERS:
        raise ValueError(f"Keras has no filter like Pillow's number {config['resample']}")

    size, crop = config["size"], _sides(config["crop_size"]) if config["do_center_crop"] else None
    if isinstance(size, int) and kind.startswith(("Bit", "CLIP")):
        size = {"shortest_edge": size}
    resizing: dict[str, Any] = {
        "image_size": _sides(size) if config["do_resize"] else None,
        "crop_to_aspect_ratio": isinstance(size, dict) and bool(size.get("shortest_edge")),
        "interpolation": _FILTERS[config["resample"]],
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
