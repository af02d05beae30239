"""A CSV file as a `Table`, however a spreadsheet or a script saved it.

The first rows show the delimiter, any titles and the header. pandas reads the rest.
"""

import csv
import functools
import gzip
import itertools
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError, blame
from robot.data import limits, text
from robot.data.accounting import NoLabelsError
from robot.data.dataset import Request
from robot.data.readers.cells import holds_an_image, number
from robot.data.readers.listed_files import NearbyImages
from robot.data.readers.tables import HEAD_ROWS, Table

_NARROW = 32
"""Up to this many columns, all cells are read as text, so that a name like 007 stays whole."""
_CHUNK = 2**20
_LONGEST_CELL = 2**28


class _Row(NamedTuple):
    lines_above: int
    cells: list[str]
    """Without empty ones at the end."""
    delimited: int
    """How many there are with those."""


def read_csv(path: Path, request: Request) -> Table:
    content, notes = text.decode(_content(path), request.encoding, path)
    content = content.lstrip("\ufeff").rstrip("\x1a")
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    delimiter = _delimiter(content)
    head = _first_rows(content, delimiter, path)
    widths = Counter(len(row.cells) for row in head)
    width = max(widths, key=lambda count: (widths[count], count))
    titles = list(itertools.takewhile(lambda row: _is_title(row.cells, width), head))
    if not (head := head[len(titles) :]):
        raise NoLabelsError(f"{path} has one column. It needs labels, and pixels or file names.")
    header = head.pop(0).cells if _is_header(path, head) else []
    if not head:
        raise RobotError(f"{path} has a header but no rows.")
    if len(header) == width - 1 and [row.cells[0] for row in head[:2]] == ["1", "2"]:
        header = ["", *header]  # R names its rows, and not their column.
    width = max(width, len(header))
    cells = _parsed(content, delimiter, head, width, path)
    is_comment = _is_comment(cells)
    skipped = [row.lines_above + 1 for row in titles] + cells.index[is_comment].tolist()
    places = [f"{path}, line {line}" for line in skipped]
    request.ledger.leave_out("line", places, "a title or a comment", may_matter=False)
    cells = cells[~is_comment] if is_comment.any() else cells
    surplus = cells.iloc[:, width:].astype(object).fillna("").map(lambda c: bool(str(c).strip()))
    for line in cells.index[surplus.any(axis=1)][:1]:
        raise RobotError(f"{path}, line {line}: more values than the {width} of other rows.")
    header += [""] * (width - len(header)) if header else []
    places = [f"line {line}" for line in cells.index]
    return Table(path, header, cells.iloc[:, :width].reset_index(drop=True), places, notes=notes)


def _content(path: Path) -> bytes:
    limits.check_memory(path.stat().st_size * 3, path)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    content = bytearray()
    with gzip.open(path) as file:
        while chunk := file.read(1 << 26):
            content += chunk
            limits.check_swelling(len(content), path)
    return bytes(content)


def _lines(content: str) -> Iterator[str]:
    """One at a time, without a copy of the whole."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", content))


def _delimiter(content: str) -> str:
    """Commas come late in the list, since they are also decimal marks."""
    lines = itertools.islice(filter(str.strip, _lines(content)), HEAD_ROWS)
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]
    common = (mark for mark in "\t;|, " if 2 * sum(mark in line for line in bare) > len(bare))
    return next(common, next((mark for mark in "\t;" if bare and mark in bare[0]), ","))


def _first_rows(content: str, delimiter: str, path: Path) -> list[_Row]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    reader = csv.reader(_lines(content), delimiter=delimiter, skipinitialspace=True)
    rows, lines_above = list[_Row](), 0
    with blame(f"{path} cannot be read as CSV"):
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            rows += [_Row(lines_above, cells, len(fields))] if cells else []
            lines_above = reader.line_num
            if len(rows) == HEAD_ROWS:
                break
    if not rows:
        raise RobotError(f"{path} is empty.")
    return rows


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    if cells[0].startswith("# ") and not any(cells[3:]):
        return True
    return (filled < 2 or 2 * filled < width) and not any(map(holds_an_image, cells))


def _is_comment(cells: Any) -> Any:
    starts = cells[0].astype(str).str.startswith("# ", na=False).to_numpy(bool)
    return starts & cells.iloc[:, 3:].isna().all(axis=1).to_numpy() if starts.any() else starts


def _is_header(path: Path, head: list[_Row]) -> bool:
    cells = head[0].cells
    if any(map(holds_an_image, cells)):
        return False
    numbers = [value for value in map(number, cells) if value is not None]
    # As pandas names columns, with the label's own 0 perhaps at either end.
    counts_up = len(numbers) > 4 and set(np.diff(numbers[1:-1])) == {1} and 0 in numbers[:2]
    is_a_list = any(holds_an_image(cell) for row in head[1:3] for cell in row.cells)
    if len(cells) < 5 and len(numbers) < 2 and cells[0] in NearbyImages(path):
        return False
    return counts_up or is_a_list or 2 * len(numbers) < len(cells)


def _parsed(content: str, delimiter: str, head: list[_Row], width: int, path: Path) -> Any:
    """The rows from the first of `head` on, without empty ones, indexed by their line."""
    import pandas as pd

    columns = range(max(width, *(row.delimited for row in head)))
    start = sum(map(len, itertools.islice(_lines(content), head[0].lines_above)))
    first = head[0].cells
    is_text = [
        at for at in columns if width <= _NARROW or number("".join(first[at : at + 1])) is None
    ]
    has_commas = delimiter != "," and any("," in cell for row in head[:9] for cell in row.cells)
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            # Given a path, and only then, pandas reads on several cores.
            with (body := Path(folder, "rows.csv")).open("wb") as file:
                for at in range(start, len(content), _CHUNK):
                    file.write(content[at : at + _CHUNK].encode())
            read = functools.partial(
                pd.read_csv, body, sep=delimiter, names=columns, skipinitialspace=True,
                decimal="," if has_commas else ".", skip_blank_lines=False,
                keep_default_na=False, na_values=[""],
            )  # fmt: skip
            cells = None
            with suppress(ValueError, OverflowError):  # 8-bit numbers take an eighth of the memory.
                cells = None if is_text else read(dtype=np.uint8)
            cells = read(dtype=dict.fromkeys(is_text, object) or None) if cells is None else cells
    except pd.errors.ParserError as error:
        place = re.search(r"(line|row) (\d+)", str(error))
        line = head[0].lines_above + (int(place[2]) + (place[1] == "row") if place else 1)
        surplus = f"more values than the {width} of other rows"
        fault = "a quote is never closed" if "inside string" in str(error) else surplus
        raise RobotError(f"{path}, line {line}: {fault}.") from None
    lines = np.ones(len(cells), np.int64)
    for at in is_text if '"' in content else ():
        lines += cells[at].fillna("").str.count("\n").to_numpy(np.int64)
    cells.index = head[0].lines_above + 1 + lines.cumsum() - lines
    return cells.dropna(how="all") if cells[0].isna().any() else cells
