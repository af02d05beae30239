"""The user's own Keras model, not a copy, with data as their `model.fit` takes it."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.commands.call import Call
from robot.data.accounting import Ledger
from robot.data.dataset import Split
from robot.data.readers.memory import read_objects
from robot.models.adapter import Classifier
from robot.models.inputs import input_shape
from robot.models.model import Trainable
from robot.settings import layers
from robot.subject.feeding import feed
from robot.subject.settings import ModelSettings

_OF_THE_DATA = ("input_range", "mean", "std")


class Live(NamedTuple):
    classifier: Classifier
    images: Split
    class_names: tuple[str, ...]
    given_labels: Array
    """The labels in the form in which the user gave them."""


def call_of(owner: str, given: Mapping[str, Any], allowed: tuple[str, ...]) -> Call:
    """Resolve the settings as `harden` does. The `owner` takes only some of them."""
    for key in given:
        if key.split(".")[0] not in (names := (*allowed, "eps", "norm", "seed", *_OF_THE_DATA)):
            raise RobotError(f"{owner} takes no '{key}'. It takes: {', '.join(sorted(names))}.")
    values = layers.user_values(None, {**given, "data": "<fit>"})
    settings = layers.resolve_for("harden", values)
    settings.attacker.check_trainable(owner)
    return Call("harden", settings)


def attach(model: Any, data: Any, call: Call) -> Live:
    """Wrap a Keras model for its data, which is already in the range that the model takes."""
    raw, *more = read_objects(data, Ledger()).values()
    if more or raw.images.dtype.kind not in "buif" or not raw.images.size:
        raise RobotError("Pass one set of images and labels, as model.fit takes them.")
    settings = call.settings.model
    bounds = settings.input_range or _range_of(raw.images, settings)
    if not settings.input_range:
        guess = "robot reads the pixels as {}..{}, on which the radius depends.".format(*bounds)
        print(f"{guess} input_range states another.", file=sys.stderr)
    is_standardised = bool(settings.mean or settings.std)
    arrays = [raw.images, raw.labels] + ([] if raw.weights is None else [raw.weights])
    call = call.but(input_range=bounds, data_range=None if is_standardised else bounds)
    inputs = replace(call, objects={"data": tuple(arrays), "model": model}).inputs
    shape = input_shape(model)
    dataset = inputs.read_data(shape._replace(resizing=None))
    [images] = dataset.given.values()
    fed = feed(inputs, Trainable(model, model.name), shape, dataset, images.sample(32))
    for note in (*raw.notes, *fed.fitted.notes):
        warnings.warn(note, stacklevel=3)
    return Live(fed.classifier, images, fed.class_names, raw.labels)


def _range_of(images: Array, settings: ModelSettings) -> tuple[float, float]:
    lowest, highest = float(images.min()), float(images.max())
    if settings.mean or settings.std:
        lowest, highest = 0, highest * max(settings.std or [1]) + max(settings.mean or [0])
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
