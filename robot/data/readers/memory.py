"""Data passed from Python: arrays, `tf.data.Dataset` and `keras.utils.PyDataset`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.data.accounting import Ledger
from robot.data.dataset import SPLIT_NAMES, Raw, RawSplits, SplitName
from robot.data.names import assign_splits, role_of
from robot.data.readers.arrays import in_memory, pair_up
from robot.engine import spill

_FORMS = (
    "Pass a path, (images, labels), a tf.data.Dataset or a PyDataset; or two or three of those, "
    "as (train, test), (train, validation, test) or a dict; or a dict like {'x_train': ...}."
)


def read_objects(data: Any, ledger: Ledger) -> RawSplits:
    with blame("The data cannot be read", _FORMS):
        if isinstance(data, Mapping):
            if not all(map(_is_split, data.values())):
                entries = {str(key): in_memory(np.asarray(value)) for key, value in data.items()}
                return pair_up(entries, "data", ledger)
            keys = _keys_by_split(data)
            return {name: _read(data[key], f"data[{key!r}]") for name, key in keys.items()}
        if isinstance(data, tuple | list) and len(data) in (2, 3) and all(map(_is_split, data)):
            names = SPLIT_NAMES if len(data) == 3 else SPLIT_NAMES[::2]
            return {n: _read(part, f"the {n} data") for n, part in zip(names, data, strict=True)}
        if _is_split(data):
            return {None: _read(data, "the data")}
    raise RobotError(f"A {type(data).__name__} is not data that robot knows. {_FORMS}")


def _keys_by_split(data: Mapping[Any, Any]) -> dict[SplitName, Any]:
    keys, splits = dict[SplitName, Any](), assign_splits(list(map(str, data)))
    for key in data:
        if not (name := splits[str(key)]):
            raise RobotError(f"The data's key {key!r} is not train, validation or test.")
        if keys.setdefault(name, key) != key:
            raise RobotError(
                f"The data's keys {keys[name]!r} and {key!r} both name the {name} split."
            )
    return keys


def _is_stream(data: Any) -> bool:
    return hasattr(data, "as_numpy_iterator") or hasattr(data, "on_epoch_end")


def _is_split(data: Any) -> bool:
    return _is_stream(data) or (isinstance(data, tuple | list) and len(data) == 2)


def _read(data: Any, source: str) -> Raw:
    if not _is_stream(data):
        return Raw(np.asarray(data[0]), np.asarray(data[1]), source)
    if hasattr(data, "as_numpy_iterator"):
        endless, items = int(data.cardinality()) == -1, data.as_numpy_iterator()
    else:
        count = data.num_batches if hasattr(data, "num_batches") else len(data)
        endless, items = count is None, (data[index] for index in range(count or 0))
    if endless:
        raise RobotError(f"{source} never ends. Pass it without .repeat(), or with a length.")
    images, labels, is_batched = spill.Pile(), list[Any](), False
    for item in items:
        if isinstance(item, Mapping):
            by_role = {role_of(key): value for key, value in item.items()}
            item = by_role["images"], by_role["labels"]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise RobotError(f"{source} must yield (images, labels).")
        image, label = np.asarray(item[0]), np.asarray(item[1])
        is_batched = is_batched if labels else _is_batched(image, label)
        images.add(image if is_batched else image[None])
        labels.append(label if is_batched else label[None])
    if not labels:
        raise RobotError(f"{source} holds no images.")
    names = tuple(getattr(data, "class_names", None) or ())
    return Raw(images.whole(), np.concatenate(labels), source, class_names=names)


def _is_batched(images: Any, labels: Any) -> bool:
    if images.ndim == 4 or labels.ndim == 2:
        return True
    # One image with a one-hot label also has a label axis, but ends in its channels.
    one_image = images.ndim == 3 and images.shape[2] in (1, 3, 4)
    return labels.ndim == 1 and len(labels) == len(images) and not one_image
