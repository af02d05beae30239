"""Which columns of a table hold the images, the labels and the split."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from robot.base.errors import RobotError, suggest
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.data.accounting import NoLabelsError
from robot.data.folders import is_image_name
from robot.data.names import role_of, split_of, words
from robot.data.readers.cells import holds_pixels, number
from robot.data.readers.listed_files import NearbyImages
from robot.data.readers.pictures import Embedded
from robot.data.readers.tables import HEAD_ROWS, Table

_INDEX = re.compile(r"|id|index|idx|row|no\.?|#|unnamed: ?\d+|(image|row)[ _]?id", re.IGNORECASE)
_SPLIT = re.compile(r"(data[ _]?)?(split|set)|subset|usage|partition", re.IGNORECASE)
_NUMBERED = re.compile(r"(\D*)(\d+)")
_MOST_UNNAMED_CLASSES = 200
"""More different numbers than this, in a column without a telling name, are rather pixels."""
_YES, _NO = ("1", "true"), ("0", "false")
_ASK = "Pass --label-column with its name or its number, counted from 1"


def text_columns(table: Table) -> list[int]:
    """Those that were not read as numbers. In a narrow CSV file, that is all of them."""
    return list(table.cells.select_dtypes(exclude=("number", "bool")).columns)


def numbered_family(table: Table, columns: Sequence[int]) -> list[int]:
    """The most columns that are named alike, such as `pixel0` to `pixel783`, in that order."""
    found = {at: _NUMBERED.fullmatch(table.header[at]) for at in columns} if table.header else {}
    parts = {at: (match[1], int(match[2])) for at, match in found.items() if match}
    stems = Counter(stem for stem, _ in parts.values()).most_common(1)
    return sorted((at for at in parts if parts[at][0] == stems[0][0]), key=parts.__getitem__)


def image_column(table: Table) -> int | None:
    """The one column with embedded images, names of files, or all the pixels of each image."""
    heads = {at: table.texts(at, HEAD_ROWS) for at in text_columns(table)}
    for at in heads:
        if any(isinstance(cell, Embedded) for cell in table.cells[at].iloc[:HEAD_ROWS]):
            return at
    for fits in (is_image_name, lambda cell: holds_pixels(cell) and len(cell) > 30):
        for at, cells in heads.items():
            if 2 * sum(map(fits, cells)) >= len(cells):
                return at
    family = numbered_family(table, range(table.width))
    has_pixel_columns = len(family) >= 4 and not is_one_hot(table, family)
    if has_pixel_columns or table.width >= (65 if table.header else 5):
        return None
    nearby = NearbyImages(table.path)
    for at, cells in heads.items():  # Names without a suffix. Labels repeat, and these do not.
        is_a_key = len(set(cells)) > 0.9 * len(cells) and not _names_labels(table, at)
        if is_a_key and 2 * sum(cell in nearby for cell in cells) > len(cells):
            return at
    return None


def split_column(table: Table, columns: Sequence[int]) -> tuple[int, Array] | None:
    """The column that gives the split of each row, and the split's name for each row."""
    for at in columns if table.header else ():
        name = table.header[at]
        # Among other 0/1 columns, one that is named `train` is a class.
        others = (_is_binary(table, other) for other in columns if other != at)
        is_flag = split_of(name) and (
            "is" in words(name) or _has_named_labels(table) or not any(others)
        )
        split = split_of(name) if is_flag and len(words(name)) < 4 else None
        if split and _holds(table, at, _YES + _NO).all():
            other = "test" if split == "train" else "train"
            return at, np.where(_holds(table, at, _YES), split, other)
    for at in set(columns) & set(text_columns(table)):
        if not _names_labels(table, at) and len(names := set(table.texts(at))) < 20:
            splits = [split_of(name) for name in names]
            if (any(splits) and is_named_like_splits(table, at)) or (all(splits) and splits[1:]):
                return at, table.texts(at)
    return None


def _has_named_labels(table: Table) -> bool:
    return any(_names_labels(table, at) for at in range(table.width))


def like_train(table: Table, name: str | None) -> list[int]:
    """The column that gave the training labels. Without it, only a telling name will do."""
    is_there = name and name.lower() in map(str.lower, table.header)
    if not name or not table.header or (not is_there and _has_named_labels(table)):
        return []
    return [stated_column(table, name)]


def is_named_like_splits(table: Table, column: int) -> bool:
    return bool(table.header and _SPLIT.fullmatch(table.header[column]))


def is_index(table: Table, column: int) -> bool:
    return bool(table.header and _INDEX.fullmatch(table.header[column]))


def stated_column(table: Table, wanted: str) -> int:
    header = [name.lower() for name in table.header]
    if wanted.lower() in header:
        return header.index(wanted.lower())
    if wanted.isdecimal() and 1 <= int(wanted) <= table.width:
        return int(wanted) - 1
    hint = suggest(wanted.lower(), header[:20]) if header else "Give its number, from 1."
    raise NoLabelsError(f"{table.path} has no column '{wanted}'. {hint}")


def label_columns(
    table: Table, columns: Sequence[int], among_pixels: bool
) -> tuple[list[int], tuple[str, ...]]:
    """The column with the labels, or a 0/1 column for each class; and a warning if it is close."""
    named = [at for at in columns if _names_labels(table, at)]
    filled = [at for at in columns if not table.is_empty(at)]
    if named and not set(named) & set(filled):
        raise NoLabelsError(f"{table.path}: the label column {table.name(named[0])} is empty.")
    candidates = [at for at in named if at in filled] or filled
    if among_pixels and not named:
        pixels = set(numbered_family(table, filled))
        others = [at for at in filled if at not in pixels]
        is_beside_pixels = 0 < len(others) < len(pixels) or is_one_hot(table, others)
        candidates = others if is_beside_pixels else sorted({*filled[:1], *filled[-1:]})
    elif not named and not filled and columns:
        raise NoLabelsError(f"{table.path}: the label column {table.name(columns[-1])} is empty.")
    flags = [at for at in candidates if _is_binary(table, at)] if table.header else []
    if len(flags) > 1 and (is_one_hot(table, flags) or flags == candidates):
        family = numbered_family(table, flags)
        return family if len(family) == len(flags) else flags, ()
    if len(candidates) > 1:
        candidates = [at for at in candidates if _could_be_labels(table.texts(at), bool(named))]
    if not candidates:
        raise NoLabelsError(f"{table.path} seems to have no column of labels. If it has: {_ASK}.")
    return _likeliest(table, candidates, may_guess=not named and not among_pixels)


def _likeliest(
    table: Table, candidates: list[int], may_guess: bool
) -> tuple[list[int], tuple[str, ...]]:
    columns = [table.texts(at) for at in candidates]
    of_names = [at for at, cells in zip(candidates, columns, strict=True) if _has_names(cells)]
    agree = all(len(set(zip(*columns, strict=True))) == len(set(cells)) for cells in columns)
    if agree and len(candidates) <= len(of_names) + 1:
        # They sort the images alike, as a class's number and its name do. Numbers give the order.
        return [min(candidates, key=of_names.__contains__)], ()
    listed = " or ".join(map(table.name, candidates))
    if not may_guess:
        raise RobotError(f"{table.path}: the labels could be in column {listed}. {_ASK}.")
    chosen = (of_names or candidates)[0]
    guess = f"{table.path}: column {table.name(chosen)} was taken for the labels"
    rivals = " or ".join(table.name(at) for at in candidates if at != chosen)
    return [chosen], (Doubt.of("the label column", guess, f"Column {rivals} could be too", _ASK),)


def is_set(table: Table, columns: Sequence[int]) -> Array:
    """Which cells of these 0/1 columns hold 1, shape (rows, columns)."""
    return np.stack([_holds(table, at, _YES) for at in columns], axis=1)


def is_one_hot(table: Table, columns: Sequence[int]) -> bool:
    """Whether these are 0/1 columns of which most rows set exactly one."""
    if len(columns) < 2 or not all(_is_binary(table, at) for at in columns):
        return False
    return bool(np.mean(is_set(table, columns).sum(axis=1) == 1) > 0.5)


def _holds(table: Table, column: int, spellings: tuple[str, ...], rows: int | None = None) -> Array:
    """For each row, whether its cell is one of these. Each distinct value is looked at once."""
    codes, values = table.cells[column].iloc[:rows].factorize()
    texts = [*(str(value).strip().lower() for value in values), ""]
    plain = [text if (value := number(text)) is None else f"{value:g}" for text in texts]
    return np.asarray(np.isin(plain, spellings)[codes])


def _is_binary(table: Table, column: int) -> bool:
    return all(_holds(table, column, (*_YES, *_NO, ""), n).all() for n in (HEAD_ROWS, None))


def _names_labels(table: Table, column: int) -> bool:
    """A `y` beside other words is a coordinate, as in `Roi.Y1`."""
    found = words(table.header[column]) if table.header else []
    telling = " ".join(word for word in found if word != "y" or found in (["y"], ["y", "true"]))
    return role_of(telling) == "labels" or found == ["classes"]


def _has_names(cells: Array) -> bool:
    return any(cell and number(cell) is None for cell in set(cells))


def _could_be_labels(cells: Array, is_named: bool) -> bool:
    """Names that repeat, or small whole numbers. A corner pixel is constant or spread widely."""
    distinct = set(cells) - {""}
    if _has_names(cells):
        return 1 < len(distinct) < max(len(cells), 10)
    values = {number(cell) or 0.0 for cell in distinct}
    are_few = len(values) < _MOST_UNNAMED_CLASSES and max(values, default=0) <= len(values) + 1
    return len(values) > 1 and all(value % 1 == 0 for value in values) and (is_named or are_few)
