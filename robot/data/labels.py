"""From stored labels to class indices, numbered alike in every split."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.data import text
from robot.data.dataset import Raw, Request

_MAX_CLASSES = 100_000
_EMPTY = ("", "nan", "#n/a")
_GAPS = ("n/a", "na", "n.a.", "null", "none", "-", "?")


def lacks_labels(raw: Raw, others: Sequence[Raw]) -> str | None:
    """Give the reason if a split's labels are placeholders, as in a competition's test set."""
    if raw.labels.ndim != 1 or len(found := set(map(str, raw.labels.tolist()))) != 1:
        return None
    [label] = found
    if any(label in map(str, other.labels.ravel().tolist()) for other in others):
        return None
    if raw.named and label and any(len(other.class_names) > 1 for other in others):
        return f"their one folder, '{label}', is no class of the other splits"
    is_placeholder = label.lower() in (*_EMPTY, *_GAPS, "-1", "-1.0")
    return "they have no labels" if is_placeholder else None


def encode_labels(
    raws: Sequence[Raw], request: Request, notes: list[str]
) -> tuple[list[Array], tuple[str, ...], bool]:
    """Return each split's class indices, the class names, and whether the labels were names."""
    raws = [_by_folders_if_stale(raw, raws, notes) for raw in raws]
    columns = [_one_per_image(raw, request, notes) for raw in raws]
    listed = [_canonical(name) for name in request.classes]
    if len(set(listed)) < len(listed):
        raise RobotError("--classes names a class twice.")
    if not set(map(_canonical, _present(columns))) <= set(listed):
        columns = _of_one_kind(columns, raws, request, notes)
    named = any(column.dtype.kind == "U" for column in columns)
    if named or (listed and set(_present(columns)) <= set(listed)):
        names = listed or _in_order(columns, raws, request.outputs)
        texts = [column.astype(str) for column in columns]
        return [_look_up(*pair, names) for pair in zip(texts, raws, strict=True)], (*names,), named
    _check_range(columns, raws, len(listed), request.outputs or 0)
    stored = (raw.class_names for raw in raws if raw.class_names and not raw.named)
    names, count = listed or list(next(stored, ())), 1 + max(int(one.max()) for one in columns)
    return columns, tuple(names if len(names) >= count else map(str, range(count))), False


def _by_folders_if_stale(raw: Raw, raws: Sequence[Raw], notes: list[str]) -> Raw:
    """Label listed images by their folders, if only the folders name the other splits' classes."""
    known = {str(one) for other in raws if other.named for one in np.unique(other.labels)}
    homes = [Path(path).parent.name for path in raw.paths] if known and not raw.named else []
    if len(set(homes)) < 2 or set(homes) - known or set(map(str, raw.labels.tolist())) <= known:
        return raw
    notes.append(f"{raw.source} names other classes than the folders do, so the folders were used.")
    return replace(raw, labels=np.array(homes), named=True)


def _present(columns: Sequence[Array]) -> list[str]:
    return sorted({str(label) for column in columns for label in np.unique(column)})


def _of_one_kind(
    columns: list[Array], raws: Sequence[Raw], request: Request, notes: list[str]
) -> list[Array]:
    """Turn names into numbers, or numbers into names, if the splits or the model call for it."""
    of_names = [column for column in columns if column.dtype.kind == "U"]
    of_numbers = [column for column in columns if column.dtype.kind != "U"]
    if not of_names:
        return columns
    names = _in_order(of_names, raws, request.outputs)
    are_digits = all(name.isdecimal() and len(name) < 10 for name in _present(of_names))
    if are_digits and (of_numbers or len(names) < (request.outputs or 0)):
        return [column.astype(np.int64) for column in columns]
    numbers, order = _present(of_numbers), np.array(request.classes or names)
    if not set(numbers) & set(names) and all(0 <= int(one) < len(order) for one in numbers):
        if numbers and not request.classes:
            guess = f"Some splits name their classes and others number them, so 0 is '{names[0]}'"
            rival, remedy = "The numbers may follow another order", "Give it with --classes"
            notes.append(Doubt.of("the class order", guess + ", and so on", rival, remedy))
        return [column if column.dtype.kind == "U" else order[column] for column in columns]
    return columns


def _in_order(columns: Sequence[Array], raws: Sequence[Raw], outputs: int | None) -> list[str]:
    """Return the classes in the order that the files give, or else sorted.

    A class without images counts, as for Keras, unless the model has outputs for the others alone.
    """
    present = _present(columns)
    declared = [raw.class_names for raw in raws if raw.named]
    everything = {*present, *(name for names in declared for name in names)}
    order = next((names for names in declared if set(names) == everything), sorted(everything))
    names, used = list(dict.fromkeys(map(_canonical, order))), set(map(_canonical, present))
    return [name for name in names if name in used] if len(used) == outputs else names


def _canonical(name: str) -> str:
    """Compose accents, which macOS stores apart, and escape any byte that is not UTF-8."""
    whole = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", whole)


def _one_per_image(raw: Raw, request: Request, notes: list[str]) -> Array:
    """Return the labels as a column of integers or of names."""
    labels = raw.labels
    if labels.ndim > 1 and labels.size == len(raw.images):
        labels = labels.reshape(-1)
    if labels.ndim == 0 or len(labels) != len(raw.images):
        count = len(labels) if labels.ndim else 1
        raise RobotError(f"{raw.source}: {len(raw.images):,} images but {count:,} labels.")
    if labels.dtype.kind in "OS" and labels.ndim == 1:
        values = labels.tolist()
        if stored := sorted({value for value in values if isinstance(value, bytes)}):
            joined, doubts = text.decode(b"\n".join(stored), request.encoding, raw.source)
            names = dict(zip(stored, joined.split("\n"), strict=False))
            values = [names[value] if isinstance(value, bytes) else value for value in values]
            notes += doubts
        labels = np.array(values)
    if labels.dtype.kind == "U" and labels.ndim == 1:
        _refuse_first(labels == "", raw, "is missing")
        labels = labels if raw.named else _parsed(labels, raw)  # Keras sorts folder 10 before 2.
        if labels.dtype.kind == "U":
            return labels
    if labels.dtype.kind not in "buif" or labels.ndim > 2 or not labels.size:
        raise RobotError(
            f"{raw.source}: labels of shape {labels.shape} and type {labels.dtype} are not one "
            "class per image."
        )
    sums = labels.reshape(len(labels), -1).sum(axis=1)
    _refuse_first(~np.isfinite(sums), raw, "is NaN or infinite")
    if labels.ndim == 2:
        fault = "is not one-hot. Multi-label and regression data are not supported"
        _refuse_first((np.abs(sums - 1) > 0.01) | (labels.min(axis=1) < 0), raw, fault)
        return np.asarray(labels.argmax(axis=1), np.int64)
    _refuse_first(labels % 1 != 0, raw, "is not a whole number. Regression is not supported")
    _refuse_first(np.abs(labels.astype(np.float64)) > 2**53, raw, "is too large for a class")
    return labels.astype(np.int64)


def _parsed(texts: Array, raw: Raw) -> Array:
    """Return numbers if every text is one, and otherwise names without surrounding space."""
    distinct, which = np.unique(texts, return_inverse=True)
    names = np.char.strip(distinct)
    _refuse_first(np.isin(np.char.lower(names), _EMPTY)[which], raw, "is missing")
    gaps = np.isin(np.char.lower(names), _GAPS) | np.char.startswith(names, "#")
    if gaps.any() and not gaps.all() and np.char.isdecimal(names[~gaps]).all():
        _refuse_first(gaps[which], raw, f"is missing ('{texts[gaps[which].argmax()].strip()}')")
    try:
        numbers = np.asarray(np.char.replace(names, ",", "."), np.float64)
    except ValueError:
        return names[which]
    are_words = (np.char.find(names, "_") >= 0).any()  # To Python, 1_0 is a number too.
    return (names if are_words else numbers)[which]


def _refuse_first(faulty: Array, raw: Raw, fault: str) -> None:
    if faulty.any():
        raise RobotError(f"{raw.place(int(faulty.argmax()))}: the label {fault}.")


def _look_up(texts: Array, raw: Raw, names: list[str]) -> Array:
    index = {name: place for place, name in enumerate(names)}
    distinct, which = np.unique(texts, return_inverse=True)
    encoded = np.array([index.get(_canonical(name), -1) for name in distinct], np.int64)[which]
    _refuse_first(encoded < 0, raw, f"'{texts[encoded.argmin()]}' is not among --classes")
    return encoded


def _check_range(columns: list[Array], raws: Sequence[Raw], listed: int, outputs: int) -> None:
    """Refuse a label that is out of range. A single one far above all others is a typing error."""
    numbers, counts = np.unique(np.concatenate(columns), return_counts=True)
    is_far = numbers[-1] >= max(outputs or listed, 2 * len(numbers))
    has_a_stray = len(raws) > 1 and counts[-1] == 1 and is_far
    limit = min(listed or _MAX_CLASSES, numbers[-1] if has_a_stray else np.inf)
    remedy = "To map other numbers, list them in the model's order with --classes"
    for labels, raw in zip(columns, raws, strict=True):
        outside = (labels < 0) | (labels >= limit)
        fault = f"{labels[outside.argmax()]} is out of range: classes count up from 0. {remedy}"
        _refuse_first(outside, raw, fault)
