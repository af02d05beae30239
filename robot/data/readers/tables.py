"""Tables of cells, from CSV, JSON Lines and Parquet files. `columns.py` gives them a meaning."""

import gzip
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from csv import field_size_limit, reader
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame, check_extra
from robot.data import folders, limits, text
from robot.data.accounting import NoLabelsError
from robot.data.dataset import Request
from robot.data.readers.pictures import Embedded

HEAD_ROWS = 200
"""This many rows are enough to tell what a column holds."""
_NARROW = 32
"""Up to this many columns, all cells are read as text, so that a name like 007 stays whole."""
_CHUNK = 2**20
_LONGEST_CELL = 2**28


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """The list is empty if the columns have no names."""
    cells: Any
    """A `pandas.DataFrame`, indexed by places such as `line 4`. An empty cell is NaN."""
    notes: tuple[str, ...] = ()
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The names that the file gives to the numbers in a column."""


def json_lines(path: Path, request: Request) -> Table:
    """Read one object from each line, as in Hugging Face's `metadata.jsonl`."""
    import pandas as pd

    content, notes = _text(path, request)
    rows = {}
    for number, line in enumerate(content.split("\n"), start=1):
        if line.strip():
            with blame(f"{path}, line {number}, is not a JSON object"):
                rows[f"line {number}"] = {k: _cell(v) for k, v in json.loads(line).items()}
    cells = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    return Table(path, list(cells), cells, notes)


def parquet(path: Path, request: Request) -> Table:
    """Read a table that may embed images and name classes, as Hugging Face's `datasets` does."""
    check_extra(path, "parquet", "pyarrow")
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as opened:
        file = ParquetFile(opened)
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        limits.check_memory(sum(group.total_byte_size for group in groups), path)
        stored = file.read()
    about = json.loads((stored.schema.metadata or {}).get(b"huggingface", "{}"))
    features = about.get("info", {}).get("features", {}).items()
    names = {key: tuple(map(str, one["names"])) for key, one in features if "names" in one}
    cells = stored.to_pandas().set_axis([f"row {row}" for row in range(len(stored))])
    for column in cells.select_dtypes(exclude=("number", "bool")):
        cells[column] = [_cell(value, f"{path}, {row}") for row, value in cells[column].items()]
    return Table(path, list(map(str, cells)), cells, class_names=names)


def _cell(value: Any, place: str = "") -> Any:
    """Return an image as `Embedded` or as its path, and a list as items with spaces between."""
    if isinstance(value, dict) and {"bytes", "path"} & value.keys():
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return Embedded(place, value)
    if isinstance(value, list | np.ndarray):
        return " ".join(str(_cell(item)) for item in value)
    return value


def csv(path: Path, request: Request) -> Table:
    """Find the delimiter, any titles and the header in the first rows. pandas reads the rest."""
    content, notes = _text(path, request)
    delimiter = _delimiter(content)
    head = dict(islice(_rows(content, delimiter), HEAD_ROWS))
    widths = Counter(len(_trimmed(cells)) for cells in head.values())
    width = max(widths, key=lambda count: (widths[count], count), default=0)
    titles = []
    while head and _is_title(head[min(head)], width):
        titles.append(f"{path}, line {min(head)}")
        del head[min(head)]
    request.ledger.leave_out("line", titles, "a title", may_matter=False)
    if not head:
        raise NoLabelsError(f"{path} needs a column of labels, and pixels or file names.")
    header = _trimmed(head.pop(min(head))) if _has_header(list(head.values()), path) else []
    if not head:
        raise RobotError(f"{path} has a header but no rows.")
    if len(header) == width - 1 and [cells[0] for cells in head.values()][:2] == ["1", "2"]:
        header.insert(0, "")  # R names its rows, and not their column.
    width = max(width, len(header))
    cells = _parsed(content, delimiter, head, width, path)
    surplus = cells.iloc[:, width:].astype(object).fillna("").map(lambda c: bool(str(c).strip()))
    for place in cells.index[surplus.any(axis=1)]:
        raise RobotError(f"{path}, {place}: more values than the {width} of other rows.")
    header += [""] * (width - len(header)) if header else []
    return Table(path, header, cells.iloc[:, :width], notes)


def _text(path: Path, request: Request) -> tuple[str, tuple[str, ...]]:
    """Return the file's text with plain line breaks, and any doubt about its encoding."""
    limits.check_memory(path.stat().st_size * 3, path)
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file, io.BytesIO() as unpacked:
            while unpacked.write(file.read(_CHUNK)):
                limits.check_swelling(unpacked.tell(), path)
            stored = unpacked.getvalue()
    else:
        stored = path.read_bytes()
    content, notes = text.decode(stored, request.encoding, path)
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    return content.lstrip("\ufeff").rstrip("\x1a"), notes


def _lines(content: str) -> Iterator[str]:
    """Yield the lines without making a copy of the whole text."""
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", content))


def _delimiter(content: str) -> str:
    """Return the first mark that most lines have. Commas come late: they are also decimal marks."""
    lines = islice(filter(str.strip, _lines(content)), HEAD_ROWS)
    bare = [re.sub(r'"[^"]*"', "", line) for line in lines]
    common = (mark for mark in "\t;|, " if 2 * sum(mark in line for line in bare) > len(bare))
    return next(common, next((mark for mark in "\t;" if bare and mark in bare[0]), ","))


def _rows(content: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not empty, after the number of the line on which it starts."""
    field_size_limit(max(field_size_limit(), _LONGEST_CELL))
    rows, line = reader(_lines(content), delimiter=delimiter, skipinitialspace=True), 1
    for fields in rows:
        if any(cells := [cell.strip() for cell in fields]):
            yield line, cells
        line = rows.line_num + 1


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: 1 + max(at for at, cell in enumerate(cells) if cell)]


def _holds_an_image(cells: list[str]) -> bool:
    return any(folders.is_image_name(cell) or text.holds_pixels(cell) for cell in cells)


def _is_title(cells: list[str], width: int) -> bool:
    filled, is_comment = sum(map(bool, cells)), cells[0].startswith("# ") and not any(cells[3:])
    return is_comment or ((filled < 2 or 2 * filled < width) and not _holds_an_image(cells))


def _has_header(rows: list[list[str]], path: Path) -> bool:
    cells = _trimmed(rows[0])
    numbers = [value for value in map(text.number, cells) if value is not None]
    if _holds_an_image(cells):
        return False
    if len(cells) < 5 and len(numbers) < 2 and folders.ImageIndex(path).find(cells[0]):
        return False
    # pandas names columns 0, 1, 2 and so on, and the labels may add a 0 at either end.
    counts_up = len(numbers) > 4 and set(np.diff(numbers[1:-1])) == {1} and 0 in numbers[:2]
    return counts_up or any(map(_holds_an_image, rows[1:3])) or 2 * len(numbers) < len(cells)


def _parsed(content: str, mark: str, head: dict[int, list[str]], width: int, path: Path) -> Any:
    """Return all rows that are not empty, from the first row of `head` on."""
    import pandas as pd

    start, rows = min(head), list(head.values())
    columns = range(max(width, *map(len, rows)))
    numeric = {at for at, cell in enumerate(rows[0]) if text.number(cell) is not None}
    texts = [at for at in columns if width <= _NARROW or at not in numeric]
    has_commas = mark != "," and any("," in cell for cells in rows[:9] for cell in cells)
    body = content[sum(map(len, islice(_lines(content), start - 1))) :].encode()

    def read(dtype: Any) -> Any:
        return pd.read_csv(
            io.BytesIO(body), sep=mark, names=columns, dtype=dtype, skipinitialspace=True,
            decimal="," if has_commas else ".", skip_blank_lines=False,
            keep_default_na=False, na_values=[""],
        )  # fmt: skip

    with warnings.catch_warnings(action="ignore"):
        cells = None
        with suppress(ValueError, OverflowError):  # 8-bit numbers take an eighth of the memory.
            cells = None if texts else read(dtype=np.uint8)
        try:
            cells = read(dtype=dict.fromkeys(texts, object) or None) if cells is None else cells
        except pd.errors.ParserError as error:
            place = re.search(r"(line|row) (\d+)", str(error))
            line = start + (int(place[2]) - (place[1] == "line") if place else 0)
            surplus = f"more values than the {width} of other rows"
            fault = "a quote is never closed" if "inside string" in str(error) else surplus
            raise RobotError(f"{path}, line {line}: {fault}.") from None
    lines = np.ones(len(cells), np.int64)
    for at in texts if '"' in content else ():
        lines += cells[at].fillna("").str.count("\n").to_numpy(np.int64)
    cells.index = [f"line {line}" for line in start + lines.cumsum() - lines]
    return cells.dropna(how="all") if cells[0].isna().any() else cells
