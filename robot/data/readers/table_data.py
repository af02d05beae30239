"""Labelled images from a table, whose rows hold pixels, an embedded image or a file's name."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.data.accounting import NoLabelsError
from robot.data.dataset import Raw, RawSplits, Request, SplitName
from robot.data.names import assign_splits
from robot.data.readers import columns
from robot.data.readers.cells import holds_pixels, number, spaced
from robot.data.readers.csv_files import read_csv
from robot.data.readers.listed_files import find_files, splits_by_folder
from robot.data.readers.pictures import Embedded, as_column
from robot.data.readers.tables import HEAD_ROWS, Table, read_json_lines, read_parquet

_READERS = {".jsonl": read_json_lines, ".parquet": read_parquet}


def read_table(path: Path, request: Request) -> RawSplits:
    table = _READERS.get(path.suffix.lower(), read_csv)(path, request)
    stated = [columns.stated_column(table, request.label_column)] if request.label_column else []
    stated = stated or columns.like_train(table, request.label_column_of_train)
    image_column = columns.image_column(table)
    free = [at for at in range(table.width) if at != image_column and at not in stated]
    split_column, split_names = columns.split_column(table, free) or (None, None)
    free = [at for at in free if at != split_column and not columns.is_index(table, at)]
    unclear = [at for at in free if columns.is_named_like_splits(table, at)]
    free = [at for at in free if at not in unclear]
    labelling, doubts = (
        (stated, ()) if stated else columns.label_columns(table, free, image_column is None)
    )
    free = [at for at in free if at not in labelling]
    pixel_columns = _pixel_columns(table, free) if image_column is None else []
    if image_column is None:
        raw = Raw(table.numbers(pixel_columns), np.empty(0), str(path))
    else:
        raw = _images_in(table, image_column)
    raw = _labelled(replace(raw, places=table.places, notes=table.notes + doubts), table, labelling)

    unused = sorted(set(free) - set(pixel_columns))
    names = [table.name(at) for at in unused if not table.is_empty(at)]
    request.ledger.leave_out("column", names, "neither images nor labels", may_matter=False)
    names = list(map(table.name, unclear))
    request.ledger.leave_out("column", names, f"{path} has no train, validation or test in it")
    if split_names is not None:
        return _by_split(raw, list(split_names), request)
    return split_by_folder(raw, path.parent, request)


def split_by_folder(raw: Raw, root: Path, request: Request) -> RawSplits:
    """In the splits that the folders of its files are named after, if they are."""
    by_folder = splits_by_folder(root, raw.images) if raw.are_files else None
    if by_folder and len(set(by_folder)) > 1:
        return _by_split(raw, by_folder, request)
    return {None: replace(raw, lies_in=by_folder[0] if by_folder else None)}


def _images_in(table: Table, column: int) -> Raw:
    source, unlabelled, cells = str(table.path), np.empty(0), table.cells[column].tolist()
    names = table.texts(column)
    if any(map(holds_pixels, names[:2])):
        return Raw(_unpacked(table, names), unlabelled, source)
    rows = [row for row, cell in enumerate(cells) if not isinstance(cell, Embedded)]
    files = find_files(table.path, names[rows].tolist(), [table.places[row] for row in rows])
    for row, file in zip(rows, files, strict=True):
        cells[row] = file
    return Raw(as_column(cells), unlabelled, source, are_files=True)


def _unpacked(table: Table, cells: Array) -> Array:
    """From one cell of numbers for each image."""
    rows: list[Array] = []
    for place, cell in zip(table.places, cells, strict=True):
        try:
            rows.append(np.array(spaced(cell).split(), np.float32))
        except ValueError as error:
            raise RobotError(f"{table.path}, {place}: among its pixels, {error}.") from None
        if len(rows[-1]) != len(rows[0]):
            raise RobotError(
                f"{table.path}, {place}: {len(rows[-1]):,} pixel values, where "
                f"{table.places[0]} has {len(rows[0]):,}."
            )
    return np.stack(rows)


def _pixel_columns(table: Table, free: list[int]) -> list[int]:
    """Without columns of text, and in the order of their names if those are numbered."""
    texts = set(columns.text_columns(table))
    numeric = [
        at
        for at in free
        if at not in texts or any(number(cell) is not None for cell in table.texts(at, HEAD_ROWS))
    ]
    family = columns.numbered_family(table, numeric)
    if len(numeric) < 4:
        raise NoLabelsError(f"{table.path} has neither pixels nor the names of image files.")
    return family if len(family) > 0.8 * len(numeric) else numeric


def _labelled(raw: Raw, table: Table, labelling: Sequence[int]) -> Raw:
    if len(labelling) == 1:
        labels, name = table.texts(labelling[0]).astype(str), table.name(labelling[0])
        if not any(labels):
            raise NoLabelsError(f"{table.path}: the label column {name} is empty.")
        key = table.header[labelling[0]] if table.header else ""
        return replace(
            raw, labels=labels, class_names=table.class_names.get(key, ()), label_column=key
        )
    is_set, names = columns.is_set(table, labelling), [table.header[at] for at in labelling]
    for row in np.flatnonzero(is_set.sum(axis=1) > 1)[:1]:
        both = " and ".join(np.array(names)[is_set[row]][:2])
        raise RobotError(
            f"{raw.place(row)}: the image is in both {both}. Multi-label data is not supported."
        )
    labels = np.where(is_set.any(axis=1), np.array(names)[is_set.argmax(axis=1)], "")
    return replace(raw, labels=labels, class_names=tuple(names), named=True)


def _by_split(raw: Raw, names: Sequence[str], request: Request) -> RawSplits:
    splits = assign_splits(set(names))
    rows: dict[SplitName | None, list[int]] = {}
    for row, name in enumerate(names):
        rows.setdefault(splits[name], []).append(row)
    parts: RawSplits = {}
    for split, chosen in rows.items():
        spelled = " and ".join(sorted({f"'{names[row]}'" for row in chosen})[:5])
        if split:
            parts[split] = raw.rows(chosen, f"{raw.source} ({spelled} rows)")
        else:
            reason = f"{spelled} is not train, validation or test"
            request.ledger.leave_out("row", list(map(raw.place, chosen)), reason)
            request.ledger.use(raw.rows(chosen, raw.source).files())
    return parts
