"""The user's own Keras model, not a copy, with data as their `model.fit` takes it."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.data.accounting import Ledger
from robot.data.dataset import Split
from robot.data.readers.memory import read_objects
from robot.engine import keras
from robot.models.adapter import Classifier
from robot.models.loading import LoadedModel
from robot.models.shapes import input_shape
from robot.results.events import ignore
from robot.settings import layers
from robot.settings.schema import Config
from robot.workflows.inputs import Inputs
from robot.workflows.methods import check_threat

_OF_THE_DATA = ("input_range", "mean", "std")


class Live(NamedTuple):
    classifier: Classifier
    images: Split
    class_names: tuple[str, ...]
    given_labels: Array
    """In the form in which the user gave them."""


def settings_of(owner: str, given: Mapping[str, Any], allowed: tuple[str, ...]) -> Config:
    """`harden`'s settings, of which `owner` takes only some."""
    for key in given:
        if key.split(".")[0] not in (names := (*allowed, "eps", "norm", "seed", *_OF_THE_DATA)):
            raise RobotError(f"{owner} takes no '{key}'. It takes: {', '.join(sorted(names))}.")
    values = layers.user_values(None, {**given, "data": "<fit>"})
    check_threat(config := layers.resolve_for("harden", values), owner)
    return config


def attach(model: Any, data: Any, config: Config) -> Live:
    """The data is already what the model takes, so its range is the model's."""
    if not isinstance(model, keras.Model):
        raise RobotError(f"This takes a Keras 3 model, not a {type(model).__name__}.")
    raw, *more = read_objects(data, Ledger()).values()
    if more or raw.images.dtype.kind not in "buif" or not raw.images.size:
        raise RobotError("Pass one set of images and labels, as model.fit takes them.")
    bounds = config.input_range or _range_of(raw.images, config)
    if not config.input_range:
        guess = "robot reads the pixels as {}..{}, on which the radius depends.".format(*bounds)
        print(f"{guess} input_range states another.", file=sys.stderr)
    is_standardised = bool(config.mean or config.std)
    config = config.but(input_range=bounds, data_range=None if is_standardised else bounds)
    arrays = (raw.images, raw.labels, *[raw.weights] * (raw.weights is not None))
    inputs, shape = Inputs(config, ignore, {"data": arrays, "model": model}), input_shape(model)
    dataset = inputs.read_data(shape._replace(resizing=None))
    [images] = dataset.given.values()
    fitted, _ = inputs.fit(LoadedModel(model, model.name), shape, dataset, images.sample(32))
    for note in (*raw.notes, *fitted.notes):
        warnings.warn(note, stacklevel=3)
    names = (*dataset.class_names, *map(str, range(len(dataset.class_names), fitted.classes)))
    return Live(fitted.classifier, images, names, raw.labels)


def _range_of(images: Array, config: Config) -> tuple[float, float]:
    lowest, highest = float(images.min()), float(images.max())
    if config.mean or config.std:
        lowest, highest = 0, highest * max(config.std or [1]) + max(config.mean or [0])
        return (0, 255) if highest > 32 else (0, 1)
    # The images must come near both ends, or another range would hold them as well.
    if -0.01 <= lowest < 0.25 and 0.75 < highest <= 1.01:
        return 0, 1
    if -1.02 <= lowest < -0.75 and 0.75 < highest <= 1.02:
        return -1, 1
    if lowest >= -3 and 32 < highest <= 258:
        return 0, 255
    raise RobotError(
        f"The pixels run from {lowest:.4g} to {highest:.4g}, so a radius has no meaning yet. State "
        "input_range=(black, white), and mean and std if the images are standardised."
    )
