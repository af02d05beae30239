"""From stored labels to class indices, numbered alike in every split."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from robot.data.dataset import Raw
from robot.errors import RobotError
from robot.records import Array

_MAX_CLASSES = 100_000
_GAPS = ("n/a", "na", "n.a.", "null", "none", "-", "?")


def encode_labels(
    raws: Sequence[Raw], classes: Sequence[str]
) -> tuple[list[Array], tuple[str, ...], bool]:
    """Each split's class indices, the class names, and whether the labels were names."""
    columns = [_one_per_image(raw) for raw in raws]
    named = any(column.dtype.kind == "U" for column in columns)
    listed = [_canonical(name) for name in classes]
    if len(set(listed)) < len(listed):
        raise RobotError("--classes names a class twice.")
    texts = [column.astype(str) for column in columns]
    present = sorted({str(text) for column in texts for text in np.unique(column)})
    if named or (listed and set(present) <= set(listed)):
        names = listed or list(dict.fromkeys(map(_canonical, present)))
        encoded = [_look_up(*pair, names) for pair in zip(texts, raws, strict=True)]
    else:
        encoded = columns
        names = listed or next((list(raw.class_names) for raw in raws if raw.class_names), [])
        for column, raw in zip(columns, raws, strict=True):
            _check_range(column, raw, len(listed) or _MAX_CLASSES)
        count = 1 + max(int(column.max()) for column in columns)
        names = names if len(names) >= count else [str(index) for index in range(count)]
    _check_every_class_everywhere(encoded, raws, names)
    return encoded, tuple(names), named


def _canonical(name: str) -> str:
    """One spelling for an accented name, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def _one_per_image(raw: Raw) -> Array:
    """A column of integers or of names."""
    labels = raw.labels
    if labels.ndim > 1 and labels.size == len(raw.images):
        labels = labels.reshape(-1)
    if labels.ndim == 0 or len(labels) != len(raw.images):
        count = len(labels) if labels.ndim else 1
        raise RobotError(f"{raw.source}: {len(raw.images):,} images but {count:,} labels.")
    if labels.dtype.kind in "OS" and labels.ndim == 1:
        labels = np.array(
            [v.decode(errors="replace") if isinstance(v, bytes) else v for v in labels.tolist()]
        )
    if labels.dtype.kind == "U" and labels.ndim == 1:
        if raw.decoded:  # Folder names stay names: Keras sorts 10 before 2.
            return labels
        labels = parse_label_texts(labels, raw)
        if labels.dtype.kind == "U":
            return labels
    if labels.dtype.kind not in "buif" or labels.ndim > 2:
        raise RobotError(
            f"{raw.source}: labels of shape {labels.shape} and type {labels.dtype} are not one "
            "class per image."
        )
    _refuse_first(~np.isfinite(labels.reshape(len(labels), -1).sum(axis=1)), raw, "is NaN")
    if labels.ndim == 2:
        _refuse_first(
            (np.abs(labels.sum(axis=1) - 1) > 0.01) | (labels.min(axis=1) < 0),
            raw,
            "is not one-hot. Multi-label and regression data are not supported",
        )
        return np.asarray(labels.argmax(axis=1), np.int64)
    _refuse_first(labels % 1 != 0, raw, "is not a whole number. Regression is not supported")
    return labels.astype(np.int64)


def parse_label_texts(texts: Array, raw: Raw) -> Array:
    """Numbers if every text is one, else names without surrounding space."""
    texts = np.char.strip(texts)
    _refuse_first(np.isin(np.char.lower(texts), ["", "nan", "#n/a"]), raw, "is missing")
    gaps = np.isin(np.char.lower(texts), _GAPS) | np.char.startswith(texts, "#")
    if gaps.any() and not gaps.all() and np.char.isdecimal(texts[~gaps]).all():
        _refuse_first(gaps, raw, f"is missing ('{texts[gaps.argmax()]}')")
    try:
        return np.asarray(np.char.replace(texts, ",", "."), np.float64)
    except ValueError:
        return texts


def _refuse_first(faulty: Array, raw: Raw, fault: str) -> None:
    if faulty.any():
        raise RobotError(f"{raw.place(int(faulty.argmax()))}: the label {fault}.")


def _look_up(texts: Array, raw: Raw, names: list[str]) -> Array:
    index = {name: place for place, name in enumerate(names)}
    encoded = np.array([index.get(_canonical(text), -1) for text in texts.tolist()], np.int64)
    _refuse_first(encoded < 0, raw, f"'{texts[encoded.argmin()]}' is not among --classes")
    return encoded


def _check_range(labels: Array, raw: Raw, count: int) -> None:
    outside = (labels < 0) | (labels >= count)
    _refuse_first(
        outside,
        raw,
        f"{labels[outside.argmax()]} is out of range: classes count from 0. To map other "
        "numbers, list them in the model's order with --classes",
    )


def _check_every_class_everywhere(
    encoded: list[Array], raws: Sequence[Raw], names: list[str]
) -> None:
    for labels, raw in zip(encoded, raws, strict=True):
        for other_labels, other in zip(encoded, raws, strict=True):
            strangers = ~np.isin(other_labels, labels)
            if strangers.any():
                row = int(strangers.argmax())
                raise RobotError(
                    f"{raw.source} has no image of class '{names[other_labels[row]]}', which "
                    f"appears in {other.place(row)}. Correct that label if it is out of range; "
                    "otherwise every split needs every class."
                )
