"""The rows of a CSV file, however a spreadsheet or a script saved it."""

import csv
import gzip
import io
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from robot.data import limits
from robot.errors import RobotError

_SAMPLE_ROWS = 60


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rows(path: Path) -> Iterator[Row]:
    """Rows of equal width, from the header or the first data on. Titles and gaps are skipped."""
    limits.check_memory(path.stat().st_size * 3, path)
    content = _unpacked(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(content, cp_isolation=encodings).best()
    if decoded is None:
        raise RobotError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    text = str(decoded).lstrip("\ufeff").rstrip("\x1a")
    delimiter = _delimiter(text)
    sample = list(itertools.islice(_filled_rows(text, delimiter, path), _SAMPLE_ROWS))
    if not sample:
        raise RobotError(f"{path} is empty.")
    widths = Counter(len(row.cells) for row in sample)
    width = max(widths, key=lambda count: (widths[count], count))
    started = False
    for row in _filled_rows(text, delimiter, path):
        filled = sum(map(bool, row.cells))
        if not started and (filled < 2 or 2 * filled < width):
            continue
        started = True
        # The last cell may be the empty label, which has a message of its own.
        if not width - 1 <= len(row.cells) <= width:
            raise RobotError(
                f"{path}, line {row.line}: {len(row.cells)} values, where other rows have {width}."
            )
        yield Row(row.line, row.cells + [""] * (width - len(row.cells)))
    if not started:
        raise RobotError(f"{path} has one column. It needs labels, and pixels or file names.")


def _unpacked(path: Path) -> bytes:
    content = bytearray()
    with gzip.open(path) as file:
        while chunk := file.read(1 << 26):
            content += chunk
            limits.check_memory(len(content), path)
    return bytes(content)


def _delimiter(text: str) -> str:
    """Commas come late in the list, since they are also decimal marks."""
    head = itertools.islice(io.StringIO(text, newline=None), _SAMPLE_ROWS)
    lines = [line for line in head if line.strip()]
    common = (mark for mark in "\t;|, " if 2 * sum(mark in line for line in lines) > len(lines))
    return next(common, ",")


def _filled_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = cells and cells[0].startswith("# ") and not any(cells[3:])
            if cells and not is_comment:
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise RobotError(f"{path}, line {reader.line_num}: {error}.") from None
