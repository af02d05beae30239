"""`load_dataset` opens any source: it reads `Raw` splits, decodes image files, and checks both."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.randomness import image_keys
from robot.data import named
from robot.data.accounting import Ledger
from robot.data.dataset import Dataset, RawSplits, Request, Split, SplitName
from robot.data.declared import in_models_order
from robot.data.labels import encode_labels, lacks_labels
from robot.data.names import split_of
from robot.data.pixels import prepare_images
from robot.data.readers import formats
from robot.data.readers.images import decode_files
from robot.data.readers.layouts import one_split, read_path
from robot.data.readers.memory import read_objects


def load_dataset(
    data: object, request: Request, held_out: Mapping[SplitName, object] | None = None
) -> Dataset:
    """Read `data`, with any `held_out` sources in place of its validation and test splits.

    A source is a path, the name of a data set, or arrays or streams in memory.
    """
    ledger, held_out = Ledger(), held_out or {}
    request = replace(request, ledger=ledger)
    raws = _read(data, request)
    if held_out and len(raws) == 1:
        raws = {"train": raws.popitem()[1]}
    for name in sorted(held_out.keys() & raws.keys(), key=str):
        raws.pop(name).leave_out(f"--{name}-data takes their place", ledger, may_matter=False)
    raws = decode_files(raws, request)
    for name, source in held_out.items():
        if first := next(iter(raws.values()), None):
            size = request.size or (first.images.shape[1:3] if first.decoded else None)
            request = replace(request, size=size, label_column_of_train=first.label_column)
        raw = one_split(_read(source, request), name, ledger)
        raws |= decode_files({name: raw}, request)
    for path in map(_path, (data, *held_out.values())):
        if path and path.is_dir():
            ledger.audit(path, formats.suffixes())
    return _prepare(raws, request)


def _path(source: object) -> Path | None:
    is_a_name = isinstance(source, str) and source in named.NAMES
    return Path(source) if isinstance(source, str | os.PathLike) and not is_a_name else None


def _read(source: object, request: Request) -> RawSplits:
    if path := _path(source):
        if not path.exists():
            raise RobotError(f"The data {path} does not exist.")
        with blame(f"{path} cannot be read"):
            raws = read_path(path, request)
        if None in raws and not raws[None].lies_in:
            raws[None] = replace(raws[None], lies_in=split_of(path.name))
    elif isinstance(source, str):
        raws = named.read_named(source, request)
    else:
        raws = read_objects(source, request.ledger)
    for name, raw in list(raws.items()):
        others = [other for other in raws.values() if other is not raw]
        if others and (reason := lacks_labels(raw, others)):
            raws.pop(name).leave_out(reason, request.ledger)
    return raws


def _prepare(raws: RawSplits, request: Request) -> Dataset:
    for raw in raws.values():
        if not raw.images.ndim or not raw.images.size:
            raise RobotError(f"{raw.source} holds no images.")
    left_out = tuple(request.ledger.left_out)
    notes = [f"Left out {entry.describe()}." for entry in left_out if entry.may_matter]
    notes += [note for raw in raws.values() for note in raw.notes]
    encoded, class_names, named_classes = encode_labels(list(raws.values()), request, notes)
    encoded, class_names, origin = in_models_order(
        encoded, class_names, named_classes, request, notes
    )
    given: dict[SplitName | None, Split] = {}
    for (name, raw), labels in zip(raws.items(), encoded, strict=True):
        images = prepare_images(raw, request, notes)
        for other_name, other in given.items():
            if other.shape != images.shape[1:]:
                raise RobotError(
                    f"{raw.source} has images of shape {images.shape[1:]}, but "
                    f"{raws[other_name].source} has {other.shape}. Pass --image-size."
                )
        keys, rows = image_keys(images), np.arange(len(labels))
        split = Split(images, labels, keys, raw.weights, rows, (raw.source, raw.places), raw.paths)
        given[name] = split = split.take(np.lexsort((labels, keys)))
        conflicts = ((split.keys[1:] == split.keys[:-1]) & (np.diff(split.labels) != 0)).sum()
        if conflicts > len(split) / 100:
            fault = "are there again under another label, so one must be wrong"
            notes.append(f"{raw.source}: {conflicts:,} images {fault}.")
    raw, labels = max(zip(raws.values(), encoded, strict=True), key=lambda pair: pair[1].max())
    return Dataset(
        given,
        class_names,
        named_classes,
        largest_label=raw.place(int(labels.argmax())),
        notes=list(dict.fromkeys(notes)),
        sources={name: raw.source for name, raw in raws.items()},
        left_out=left_out,
        is_training_data=[name or raw.lies_in for name, raw in raws.items()] == ["train"],
        names_from=origin,
        class_order=class_names if origin or request.classes or request.background else (),
    )
