"""From whatever the user names or passes as data to a checked `Dataset`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.data import named
from robot.data.dataset import Dataset, RawSplits, Request, Split, SplitName
from robot.data.labels import encode_labels
from robot.data.pixels import prepare_images
from robot.data.readers.memory import read_objects
from robot.data.readers.paths import read_path
from robot.errors import RobotError
from robot.randomness import image_keys


def load_dataset(
    data: object,
    request: Request,
    held_out: Mapping[SplitName, object] | None = None,
    on_download: named.OnDownload | None = None,
) -> Dataset:
    """Read `data`, with any `held_out` sources in place of its validation and test splits."""
    raws = _read(data, request, on_download)
    if held_out:
        if len(raws) == 1:
            raws = {"train": next(iter(raws.values()))}
        for name, source in held_out.items():
            if request.size is None and (first := next(iter(raws.values()))).decoded:
                request = replace(request, size=first.images.shape[1:3])
            found = _read(source, request, on_download)
            if len(found) > 1 and name not in found:
                raise RobotError(f"--{name}-data holds several splits, and none is {name}.")
            raws[name] = found.get(name) or next(iter(found.values()))
    return _prepare(raws, request)


def _read(source: object, request: Request, on_download: named.OnDownload | None) -> RawSplits:
    if isinstance(source, str) and source in named.NAMES:
        return named.read_named(source, on_download)
    if isinstance(source, str | os.PathLike):
        return read_path(Path(source), request)
    return read_objects(source)


def _prepare(raws: RawSplits, request: Request) -> Dataset:
    for raw in raws.values():
        if not raw.images.ndim or not raw.images.size:
            raise RobotError(f"{raw.source} holds no images.")
    encoded, class_names, named_classes = encode_labels(list(raws.values()), request.classes)
    notes = [note for raw in raws.values() for note in raw.notes]
    given: dict[SplitName | None, Split] = {}
    for (name, raw), labels in zip(raws.items(), encoded, strict=True):
        images = prepare_images(raw, request, notes)
        for other_name, other in given.items():
            if other.shape != images.shape[1:]:
                raise RobotError(
                    f"{raw.source} has images of shape {images.shape[1:]}, but "
                    f"{raws[other_name].source} has {other.shape}. Pass --image-size."
                )
        keys = image_keys(images)
        given[name] = Split(images, labels, keys).take(np.lexsort((labels, keys)))
    largest = next(iter(raws.values())).place(int(encoded[0].argmax()))
    return Dataset(given, class_names, named_classes, largest, list(dict.fromkeys(notes)))
