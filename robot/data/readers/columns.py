"""Labelled images from a table: which columns hold the images, the labels and the split."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, suggest
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.data import folders, text
from robot.data.accounting import NoLabelsError
from robot.data.dataset import Raw, RawSplits, Request
from robot.data.names import role_of, split_of, words
from robot.data.readers.pictures import Embedded
from robot.data.readers.tables import HEAD_ROWS, Table

_INDEX = re.compile(r"|id|index|idx|row|no\.?|#|unnamed: ?\d+|(image|row)[ _]?id", re.IGNORECASE)
_SPLIT = re.compile(r"(data[ _]?)?(split|set)|subset|usage|partition", re.IGNORECASE)
_MOST_UNNAMED_CLASSES = 200
"""A column without a telling name holds pixels rather than labels if it has more numbers."""
_ASK = "Pass --label-column with its name or its number, counted from 1"


@dataclass(eq=False)
class Column:
    """A `pandas.Series` with its position. Without a header, its name is its number from 1."""

    position: int
    name: str
    cells: Any

    def __str__(self) -> str:
        return f"'{self.name}'"

    @cached_property
    def texts(self) -> Array:
        """The cells without surrounding space."""
        codes, values = self.cells.factorize()
        return np.asarray(np.array([*(str(one).strip() for one in values), ""], object)[codes])

    @cached_property
    def values(self) -> set[str]:
        return {str(one).strip() for one in self.cells.dropna().unique()} - {""}

    @property
    def is_numeric(self) -> bool:
        """Whether the file's reader has parsed it as numbers."""
        return self.cells.dtype.kind in "buif"

    @property
    def has_names(self) -> bool:
        return any(text.number(value) is None for value in self.values)

    @property
    def is_binary(self) -> bool:
        return all(_flag(value) is not None for value in self.values)

    @property
    def is_set(self) -> Array:
        ones = [value for value in self.cells.unique() if _flag(str(value).strip())]
        return np.asarray(self.cells.isin(ones))

    @cached_property
    def is_named_like_labels(self) -> bool:
        """Whether its name means labels. A `y` beside other words, as in `Roi.Y1`, does not."""
        found = words(self.name)
        telling = " ".join(word for word in found if word != "y" or found in (["y"], ["y", "true"]))
        return role_of(telling) == "labels" or found == ["classes"]


def _flag(cell: str) -> bool | None:
    spellings = {"true": True, "false": False, 1.0: True, 0.0: False}
    return spellings.get(cell.lower(), spellings.get(text.number(cell)))


def read_table(parse: Callable[[Path, Request], Table], path: Path, request: Request) -> RawSplits:
    """Read a table whose rows hold pixels, an embedded image or the name of an image file."""
    table, ledger = parse(path, request), request.ledger
    if table.cells.empty:
        raise RobotError(f"{path} has no rows.")
    names = table.header or [str(at + 1) for at in range(table.cells.shape[1])]
    columns = [Column(at, name.strip(), table.cells.iloc[:, at]) for at, name in enumerate(names)]
    labelling, pictured = _stated_labels(table, columns, request), _image_column(table, columns)
    free = _without(columns, [pictured, *labelling])
    splitting, split_names = _split_column(free)
    free = [one for one in free if one is not splitting and not _INDEX.fullmatch(one.name)]
    unclear = [one for one in free if _SPLIT.fullmatch(one.name)]
    free, notes = _without(free, unclear), list(table.notes)
    labelling = labelling or _label_columns(table, free, not pictured, notes)
    free = _without(free, labelling)
    pixels = [] if pictured else _pixel_columns(path, free)
    images = _images_in(path, pictured) if pictured else _numbers(table, pixels)
    raw = Raw(images, np.empty(0), str(path), list(table.cells.index), notes=tuple(notes))
    raw = _labelled(replace(raw, are_files=images.dtype == object), table, labelling)

    unused = [str(one) for one in _without(free, pixels) if one.values]
    ledger.leave_out("column", unused, "neither images nor labels", may_matter=False)
    ledger.leave_out("column", list(map(str, unclear)), f"{path} names no known split in it")
    return raw.divided(split_names, ledger) if splitting else raw.by_folder(path.parent, ledger)


def _without(columns: list[Column], taken: Sequence[Column | None]) -> list[Column]:
    return sorted(set(columns).difference(taken), key=lambda one: one.position)


def _stated_labels(table: Table, columns: list[Column], request: Request) -> list[Column]:
    """Return the column that the user names, or else the one that gave the training labels."""
    wanted = request.label_column or (request.label_column_of_train if table.header else None)
    names = [one.name.lower() for one in columns]
    if wanted and wanted.lower() in names:
        return [columns[names.index(wanted.lower())]]
    has_its_own = not request.label_column and any(one.is_named_like_labels for one in columns)
    if not wanted or has_its_own:
        return []
    if wanted.isdecimal() and 1 <= int(wanted) <= len(columns):
        return [columns[int(wanted) - 1]]
    hint = suggest(wanted.lower(), names[:20]) if table.header else "Give its number, from 1."
    raise NoLabelsError(f"{table.path} has no column '{wanted}'. {hint}")


def _image_column(table: Table, columns: list[Column]) -> Column | None:
    """Return the column with embedded images, names of files, or all the pixels of an image."""
    heads = {one: one.texts[:HEAD_ROWS] for one in columns if not one.is_numeric}
    for column in heads:
        if any(isinstance(cell, Embedded) for cell in column.cells.iloc[:HEAD_ROWS]):
            return column
    for fits in (folders.is_image_name, lambda cell: text.holds_pixels(cell) and len(cell) > 30):
        for column, cells in heads.items():
            if 2 * sum(map(fits, cells)) >= len(cells):
                return column
    family = _numbered_family(columns)
    if len(columns) > 64 or (len(family) > 4 - bool(table.header) and not _is_one_hot(family)):
        return None
    nearby = folders.ImageIndex(table.path)
    for column, cells in heads.items():  # Names without a suffix do not repeat, as labels do.
        is_a_key = len(set(cells)) > 0.9 * len(cells) and not column.is_named_like_labels
        if is_a_key and 2 * sum(bool(nearby.find(cell)) for cell in cells) > len(cells):
            return column
    return None


def _split_column(columns: list[Column]) -> tuple[Column | None, list[str]]:
    """Return the column that gives each row's split, and the name of that split for each row."""
    for column in columns:
        split = split_of(column.name) if len(words(column.name)) < 4 else None
        if split and column.is_binary and all(column.texts):
            # Among other 0/1 columns, one that is named `train` is a class.
            has_labels = any(one.is_named_like_labels for one in columns)
            is_alone = not any(one.is_binary for one in columns if one is not column)
            if "is" in words(column.name) or has_labels or is_alone:
                other = "test" if split == "train" else "train"
                return column, np.where(column.is_set, split, other).tolist()
        if not column.is_numeric and not column.is_named_like_labels and len(column.values) < 20:
            splits = list(map(split_of, column.values))
            if (any(splits) and _SPLIT.fullmatch(column.name)) or (all(splits) and splits[1:]):
                return column, column.texts.tolist()
    return None, []


def _label_columns(
    table: Table, columns: list[Column], has_pixel_columns: bool, notes: list[str]
) -> list[Column]:
    """Return the column with the labels, or a 0/1 column for each class."""
    named = [one for one in columns if one.is_named_like_labels]
    candidates = named or columns
    if has_pixel_columns and not named:
        pixels = _numbered_family(columns)
        others = [one for one in _without(columns, pixels) if one.values]
        is_beside_pixels = 0 < len(others) < len(pixels) or _is_one_hot(others)
        candidates = others if is_beside_pixels else columns[:1] + columns[1:][-1:]
    candidates = [one for one in candidates if one.values] or candidates[-1:]
    flags = [one for one in candidates if table.header and one.is_binary]
    if len(flags) > 1 and (_is_one_hot(flags) or flags == candidates):
        return family if len(family := _numbered_family(flags)) == len(flags) else flags
    if len(candidates) > 1:
        candidates = [one for one in candidates if _could_be_labels(one)]
    if not candidates:
        raise NoLabelsError(f"{table.path} seems to have no column of labels. If it has: {_ASK}.")
    numbers = [one for one in candidates if not one.has_names]
    groups = set(zip(*(one.texts for one in candidates), strict=True))
    if len(numbers) < 2 and all(len(groups) == len(set(one.texts)) for one in candidates):
        # They sort the images alike, as a class's number and its name do. Numbers give the order.
        return numbers or candidates[:1]
    if named or has_pixel_columns:
        listed = " or ".join(map(str, candidates))
        raise RobotError(f"{table.path}: the labels could be in column {listed}. {_ASK}.")
    chosen, *rivals = sorted(candidates, key=lambda one: not one.has_names)
    guess = f"{table.path}: column {chosen} was taken for the labels"
    rival = f"Column {' or '.join(map(str, rivals))} could be too"
    notes.append(Doubt.of("the label column", guess, rival, _ASK))
    return [chosen]


def _could_be_labels(column: Column) -> bool:
    """Tell whether the column holds names that repeat, or a few small whole numbers."""
    if column.has_names:
        return 1 < len(column.values) < max(len(column.cells), 10)
    values = {text.number(value) or 0.0 for value in column.values}
    are_whole = len(values) > 1 and all(value % 1 == 0 for value in values)
    are_few = len(values) < _MOST_UNNAMED_CLASSES and max(values, default=0) <= len(values) + 1
    return are_whole and (column.is_named_like_labels or are_few)


def _is_one_hot(columns: Sequence[Column]) -> bool:
    """Tell whether these are 0/1 columns, of which most rows set exactly one."""
    are_flags = len(columns) > 1 and all(one.is_binary for one in columns)
    return are_flags and bool(np.mean(sum(one.is_set for one in columns) == 1) > 0.5)


def _numbered_family(columns: Sequence[Column]) -> list[Column]:
    """Return the most columns that are named alike, such as `pixel0` to `pixel783`, in order."""
    found = {one: match for one in columns if (match := re.fullmatch(r"(\D*)(\d+)", one.name))}
    stems = Counter(match[1] for match in found.values()).most_common(1)
    family = [one for one, match in found.items() if match[1] == stems[0][0]]
    return sorted(family, key=lambda one: int(found[one][2]))


def _pixel_columns(path: Path, columns: list[Column]) -> list[Column]:
    """Return the columns of numbers, in the order of their names if those are numbered."""
    numeric = [
        one
        for one in columns
        if one.is_numeric or any(text.number(cell) is not None for cell in one.texts[:HEAD_ROWS])
    ]
    if len(numeric) < 4:
        raise NoLabelsError(f"{path} has neither pixels nor the names of image files.")
    family = _numbered_family(numeric)
    return family if len(family) > 0.8 * len(numeric) else numeric


def _numbers(table: Table, columns: list[Column]) -> Array:
    """Return the cells as uint8 or float32, of shape (rows, columns). Each must be a number."""
    import pandas as pd

    cells = table.cells.iloc[:, [one.position for one in columns]]
    if (cells.dtypes == np.uint8).all():
        return np.ascontiguousarray(cells.to_numpy())
    for at, column in enumerate(columns):
        if not column.is_numeric:
            pointed = pd.Series(column.texts).str.replace(",", ".")
            cells.isetitem(at, pd.to_numeric(pointed, errors="coerce").to_numpy())
    values: Array = cells.to_numpy(np.float32)
    if (missing := np.isnan(values)).any():
        row, at = divmod(int(missing.argmax()), len(columns))
        place = f"{table.path}, {cells.index[row]}, column {columns[at].position + 1}"
        raise RobotError(f"{place}: '{columns[at].texts[row]}' is not a pixel value.")
    return values


def _images_in(path: Path, column: Column) -> Array:
    """Return rows of pixels, or an array of the image files that are still to be decoded."""
    is_packed, nearby = any(map(text.holds_pixels, column.texts[:2])), folders.ImageIndex(path)
    images: list[Any] = []
    for (place, cell), content in zip(column.cells.items(), column.texts, strict=True):
        try:
            if is_packed:
                images.append(np.array(text.spaced(content).split(), np.float32))
                if (count := len(images[-1])) != len(images[0]):
                    raise ValueError(f"{count:,} pixel values, after rows of {len(images[0]):,}")
            else:
                images.append(cell if isinstance(cell, Embedded) else nearby.only(content))
        except ValueError as error:
            raise RobotError(f"{path}, {place}: {error}.") from None
    return np.stack(images) if is_packed else np.fromiter(images, object)


def _labelled(raw: Raw, table: Table, columns: list[Column]) -> Raw:
    if len(columns) == 1:
        [column] = columns
        if not column.values:
            raise NoLabelsError(f"{table.path}: the label column {column} is empty.")
        names, key = table.class_names.get(column.name, ()), column.name if table.header else None
        return replace(raw, labels=column.texts.astype(str), class_names=names, label_column=key)
    is_set = np.stack([one.is_set for one in columns], axis=1)
    classes = np.array([one.name for one in columns])
    for row in np.flatnonzero(is_set.sum(axis=1) > 1).tolist():
        both = " and ".join(classes[is_set[row]][:2])
        raise RobotError(f"{raw.place(row)}: the image is in both {both}. It must be in one class.")
    labels = np.where(is_set.any(axis=1), classes[is_set.argmax(axis=1)], "")
    return replace(raw, labels=labels, class_names=tuple(classes.tolist()), named=True)
