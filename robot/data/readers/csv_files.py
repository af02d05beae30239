"""CSV data: a label and one column per pixel, or a label and an image's file name."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.data.dataset import Raw, RawSplits, Request, SplitName
from robot.data.labels import parse_label_texts
from robot.data.names import role_of, split_of
from robot.data.readers import images
from robot.data.readers.listed_files import column_of_stems, find_files, names_a_file
from robot.data.readers.tables import Row, read_rows
from robot.errors import RobotError, suggest
from robot.records import Array

_INDEX_COLUMN = re.compile(r"|id|index|idx|row|no\.?|#|unnamed: ?\d+|(image|row)[ _]?id")
_SPLIT_COLUMN = re.compile(r"(data[ _]?)?(split|set)|subset|usage|partition")


def read_csv(path: Path, request: Request) -> RawSplits:
    rows = read_rows(path)
    head = list(itertools.islice(rows, 200))
    width = len(head[0].cells)
    file_column = next(
        (at for at in range(width) if images.is_image_name(head[-1].cells[at])), None
    )
    if file_column is None and width < 5:
        file_column = column_of_stems(path, head[-1])
    header = (
        [name.lower() for name in head.pop(0).cells] if _is_header(path, head, file_column) else []
    )
    if not head:
        raise RobotError(f"{path} has a header but no rows.")
    split_column = next((at for at, n in enumerate(header) if _SPLIT_COLUMN.fullmatch(n)), None)
    spare = {at for at, name in enumerate(header) if _INDEX_COLUMN.fullmatch(name)}
    spare |= {at for at in range(width) if not any(row.cells[at] for row in head)}
    columns = [at for at in range(width) if at not in {*spare, file_column, split_column}]
    label_column = _label_column(path, header, head, columns, request)
    body = itertools.chain(head, rows)
    if file_column is None:
        pixel_columns = _pixel_columns(header, head, [at for at in columns if at != label_column])
        if len(pixel_columns) < 4:
            raise RobotError(f"{path} has neither a column per pixel nor image file names.")
        kept, pixels = _read_pixels(path, body, pixel_columns, (label_column, split_column or 0))
        raw = Raw(pixels, np.array([row.cells[0] for row in kept]), str(path))
        split_names = [row.cells[1] for row in kept]
    else:
        kept = list(body)
        files = find_files(path, kept, file_column)
        request, notes = images.settle_shape(files, request)
        labels = np.array([row.cells[label_column] for row in kept])
        raw = Raw(images.decode(files, request), labels, str(path), decoded=True, notes=notes)
        split_names = [row.cells[split_column or 0] for row in kept]
    raw = replace(raw, places=[f"line {row.line}" for row in kept])
    raw = replace(raw, labels=parse_label_texts(raw.labels, raw))
    return {None: raw} if split_column is None else _by_split(raw, split_names)


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def _is_header(path: Path, head: list[Row], file_column: int | None) -> bool:
    cells = head[0].cells
    if file_column is not None:
        name = cells[file_column]
        return not images.is_image_name(name) and not names_a_file(path, name)
    numbers = [number for number in map(_number, cells) if number is not None]
    # As pandas names columns, with the label's own 0 perhaps at either end.
    counts_up = len(numbers) > 4 and set(np.diff(numbers[1:-1])) == {1} and 0 in numbers[:2]
    return counts_up or 2 * len(numbers) < len(cells)


def _label_column(
    path: Path, header: list[str], head: list[Row], columns: list[int], request: Request
) -> int:
    if wanted := request.label_column:
        if wanted.lower() in header:
            return header.index(wanted.lower())
        if wanted.isdecimal() and 1 <= int(wanted) <= len(head[0].cells):
            return int(wanted) - 1
        hint = suggest(wanted.lower(), header[:20]) if header else "Give its number, from 1."
        raise RobotError(f"{path} has no column '{wanted}'. {hint}")
    named = [at for at in columns if header and role_of(header[at]) == "labels"]
    named = named or [at for at in columns if header and header[at] == "classes"]
    candidates = named or sorted({*columns[:1], *columns[-1:]})
    if len(candidates) > 1 and not named:
        candidates = [at for at in candidates if _could_be_labels([r.cells[at] for r in head])]
    if len(candidates) != 1:
        raise RobotError(
            f"{path}: it is unclear which column holds the labels, if any does. Pass "
            "--label-column with its name or its number, counted from 1."
        )
    return candidates[0]


def _pixel_columns(header: list[str], head: list[Row], columns: list[int]) -> list[int]:
    """Without columns of text, and in the order of their names if those are numbered."""
    columns = [at for at in columns if any(_number(row.cells[at]) is not None for row in head)]
    names = [re.fullmatch(r"(\D*)(\d+)", header[at]) for at in columns] if header else []
    numbered = [(name[1], int(name[2])) for name in names if name]
    if len(numbered) == len(columns) and len({stem for stem, _ in numbered}) == 1:
        return [at for _, at in sorted(zip(numbered, columns, strict=True))]
    return columns


def _could_be_labels(cells: list[str]) -> bool:
    """Names, or several small whole numbers; a corner pixel is constant or spread widely."""
    numbers = {_number(cell) for cell in cells}
    values = [number for number in numbers if number is not None]
    if len(values) < len(numbers):
        return True
    return len(values) > 1 and all(v % 1 == 0 for v in values) and max(values) <= len(values) + 1


def _read_pixels(
    path: Path, rows: Iterable[Row], columns: list[int], keep: tuple[int, int]
) -> tuple[list[Row], Array]:
    """The pixels, and of each row only the cells in `keep`: all cells as text would fill memory."""
    kept, pixels = [], []
    for row in rows:
        cells = [row.cells[at] for at in columns]
        try:
            pixels.append(np.array(cells, np.float32))
        except ValueError:
            numbers = [_number(cell) for cell in cells]
            if None in numbers:
                at = numbers.index(None)
                raise RobotError(
                    f"{path}, line {row.line}, column {columns[at] + 1}: "
                    f"'{cells[at]}' is not a pixel value."
                ) from None
            pixels.append(np.array(numbers, np.float32))
        kept.append(Row(row.line, [row.cells[at] for at in keep]))
    return kept, np.stack(pixels)


def _by_split(raw: Raw, names: list[str]) -> RawSplits:
    rows: dict[SplitName, list[int]] = {}
    for row, name in enumerate(names):
        if not (split := split_of(name)):
            raise RobotError(f"{raw.place(row)}: '{name}' is not train, validation or test.")
        rows.setdefault(split, []).append(row)
    return {
        split: replace(
            raw,
            images=raw.images[chosen],
            labels=raw.labels[chosen],
            source=f"{raw.source} ({split} rows)",
            places=[raw.places[row] for row in chosen],
        )
        for split, chosen in rows.items()
    }
