"""Data passed from Python: arrays, `tf.data.Dataset` and `keras.utils.PyDataset`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.randomness import image_keys
from robot.base.records import Array
from robot.data.accounting import Ledger
from robot.data.dataset import SPLIT_NAMES, Raw, RawSplits
from robot.data.names import assign_splits, role_of
from robot.data.readers.arrays import in_memory, pair_up
from robot.engine import spill

_FORMS = (
    "Pass a path, (images, labels), a tf.data.Dataset or a PyDataset; or two or three of those, "
    "as (train, test), (train, validation, test) or a dict; or a dict like {'x_train': ...}."
)
_VARIES = (
    "In {}, the images change from one pass to the next, as under augmentation. robot reads them "
    "once. Pass plain images, and the random changes as augmentation=."
)


def read_objects(data: Any, ledger: Ledger) -> RawSplits:
    with blame("The data cannot be read", _FORMS):
        if isinstance(data, Mapping):
            if not all(map(_is_split, data.values())):
                entries = {str(key): in_memory(np.asarray(value)) for key, value in data.items()}
                return pair_up(entries, "data", ledger)
            splits = assign_splits(list(map(str, data)))
            if len(set(splits.values()) - {None}) < len(data):
                keys = ", ".join(map(repr, data))
                raise RobotError(f"The keys {keys} must be train, validation or test, once each.")
            return {splits[str(key)]: _read(part, f"data[{key!r}]") for key, part in data.items()}
        if isinstance(data, tuple | list) and len(data) in (2, 3) and all(map(_is_split, data)):
            names = SPLIT_NAMES if len(data) == 3 else SPLIT_NAMES[::2]
            return {n: _read(part, f"the {n} data") for n, part in zip(names, data, strict=True)}
        if _is_split(data):
            return {None: _read(data, "the data")}
    raise RobotError(f"A {type(data).__name__} is not data that robot knows. {_FORMS}")


def _is_stream(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator") or hasattr(data, "on_epoch_end")


def _is_split(data: Any) -> bool:
    """A split is a stream, `(images, labels)`, or those with sample weights."""
    if _is_stream(data) or not isinstance(data, tuple | list):
        return _is_stream(data)
    return len(data) == 2 or (len(data) == 3 and all(hasattr(one, "shape") for one in data))


def _read(data: Any, source: str) -> Raw:
    if not _is_stream(data):
        images, labels, *weights = map(np.asarray, data)
        return Raw(images, labels, source, weights=_checked(weights, len(labels), source))
    return _read_stream(data, source)


def _read_stream(stream: Any, source: str) -> Raw:
    pile, labels, weights = spill.Pile(), list[Array](), list[Array]()
    for images, label, *weight in _batches(stream, source):
        pile.add(images)
        labels.append(label)
        weights += weight
    if not labels:
        raise RobotError(f"{source} holds no images.")
    names, images = tuple(getattr(stream, "class_names", None) or ()), pile.whole()
    raw = Raw(images, np.concatenate(labels), source, class_names=names)
    again = [batch[0] for batch in islice(_batches(stream, source), 4)]
    if again and np.isin(image_keys(np.concatenate(again)), image_keys(images)).mean() < 0.8:
        raw = replace(raw, notes=(_VARIES.format(source),))
    return replace(raw, weights=_checked(weights, len(images), source))


def _batches(stream: Any, source: str) -> Iterator[list[Array]]:
    """Yield batches of images and labels, and of sample weights if the stream has them."""
    if hasattr(stream, "as_numpy_iterator"):
        endless, items = int(stream.cardinality()) == -1, stream.as_numpy_iterator()
    else:
        count = stream.num_batches if hasattr(stream, "num_batches") else len(stream)
        endless, items = count is None, (stream[index] for index in range(count or 0))
    if endless:
        raise RobotError(f"{source} never ends. Pass it without .repeat(), or with a length.")
    is_batched = None
    for item in items:
        if isinstance(item, Mapping):
            by_role = {role_of(key): value for key, value in item.items()}
            weights = [value for key, value in item.items() if "weight" in key.lower()]
            item = by_role["images"], by_role["labels"], *weights
        if not isinstance(item, tuple | list) or len(item) not in (2, 3):
            raise RobotError(f"{source} must yield (images, labels), or those and sample weights.")
        parts = [np.asarray(part) for part in item if part is not None]
        is_batched = _is_batched(*parts[:2]) if is_batched is None else is_batched
        yield parts if is_batched else [part[None] for part in parts]


def _checked(parts: Sequence[Array], count: int, source: str) -> Array | None:
    if not parts:
        return None
    weights = np.concatenate([part.ravel() for part in parts])
    if len(weights) != count or weights.dtype.kind not in "buif":
        raise RobotError(f"{source} must have one number for each image as its sample weight.")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise RobotError(f"{source}: sample weights must be finite, 0 or more, and not all 0.")
    return weights.astype(np.float32)


def _is_batched(images: Any, labels: Any) -> bool:
    if images.ndim == 4 or labels.ndim == 2:
        return True
    # One image with a one-hot label also has a label axis, but ends in its channels.
    one_image = images.ndim == 3 and images.shape[2] in (1, 3, 4)
    return labels.ndim == 1 and len(labels) == len(images) and not one_image
