"""A table of cells, from JSON Lines or Parquet or, through `csv_files`, from CSV."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import limits, text
from robot.data.dataset import Request
from robot.data.readers.pictures import Embedded

HEAD_ROWS = 200
"""Enough rows to tell what a column holds."""


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    """Empty if the columns have no names."""
    cells: Any
    """A `pandas.DataFrame` whose columns count from 0. An empty cell is NaN."""
    places: Sequence[str]
    """Of each row, such as `line 4`."""
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By the name of a column, the names that the file gives to its numbers."""
    notes: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return int(self.cells.shape[1])

    def name(self, column: int) -> str:
        """For a message: in quotes, or the number counted from 1."""
        named = self.header and self.header[column]
        return f"'{named}'" if named else str(column + 1)

    def texts(self, column: int, rows: int | None = None) -> Array:
        """The first `rows` cells of a column, or all, without surrounding space."""
        codes, values = self.cells[column].iloc[:rows].factorize()
        distinct = np.array([*(str(value).strip() for value in values), ""], object)
        return np.asarray(distinct[codes])

    def is_empty(self, column: int) -> bool:
        cells = self.cells[column]
        return bool(cells.dtype.kind not in "iu" and cells.isna().all())

    def numbers(self, columns: Sequence[int]) -> Array:
        """Shape (rows, columns), as uint8 or float32. A cell that is no number is refused."""
        import pandas as pd

        cells = self.cells[list(columns)]
        if (cells.dtypes == np.uint8).all():
            return np.ascontiguousarray(cells.to_numpy())
        for column in cells.select_dtypes(exclude=("number", "bool")):
            pointed = pd.Series(self.texts(column), cells.index).str.replace(",", ".")
            cells[column] = pd.to_numeric(pointed, errors="coerce")
        values: Array = cells.to_numpy(np.float32)
        if (missing := np.isnan(values)).any():
            row, at = divmod(int(missing.argmax()), len(columns))
            raise self._not_a_number(row, columns[at])
        return values

    def _not_a_number(self, row: int, column: int) -> RobotError:
        where, cell = f"{self.path}, {self.places[row]}", self.texts(column, row + 1)[row]
        if self.cells.iloc[row, column:].isna().all():
            return RobotError(f"{where}: {column} values, where other rows have {self.width}.")
        return RobotError(f"{where}, column {column + 1}: '{cell}' is not a pixel value.")


def read_json_lines(path: Path, request: Request) -> Table:
    """One object on each line, as in Hugging Face's `metadata.jsonl`."""
    import pandas as pd

    limits.check_memory(path.stat().st_size * 3, path)
    content, notes = text.decode(path.read_bytes(), request.encoding, path)
    rows = {}
    for number, line in enumerate(content.lstrip("\ufeff").split("\n"), start=1):
        if line.strip():
            with blame(f"{path}, line {number}, is not a JSON object"):
                rows[f"line {number}"] = {k: _cell(v) for k, v in json.loads(line).items()}
    return _named(path, pd.DataFrame(list(rows.values()), dtype=object), list(rows), {}, notes)


def read_parquet(path: Path, request: Request) -> Table:
    """Images may be embedded, and classes named, in the way of Hugging Face's `datasets`."""
    if not find_spec("pyarrow"):
        raise RobotError(f"{path} is a Parquet file. To read it, install 'robot-dl[parquet]'.")
    from pyarrow import parquet

    with blame(f"{path} cannot be read", "The file may be corrupt or truncated."):
        with path.open("rb") as opened:
            file = parquet.ParquetFile(opened)
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            limits.check_memory(sum(group.total_byte_size for group in groups), path)
            stored = file.read()
        about = json.loads((stored.schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {}).items()
        names = {key: tuple(map(str, one["names"])) for key, one in features if "names" in one}
        cells = stored.to_pandas()
    places = [f"row {row}" for row in range(len(cells))]
    for column in cells.select_dtypes(exclude=("number", "bool")):
        pairs = zip(cells[column], places, strict=True)
        cells[column] = [_cell(value, f"{path}, {place}") for value, place in pairs]
    return _named(path, cells, places, names)


def _cell(value: Any, place: str = "") -> Any:
    """An image as `Embedded` or as its path, and a list as its items with spaces between."""
    if isinstance(value, dict) and {"bytes", "path"} & value.keys():
        value = value.get("bytes") or value.get("path")
    if isinstance(value, bytes):
        return Embedded(place, value)
    if isinstance(value, list | np.ndarray):
        return " ".join(str(_cell(item)) for item in value)
    return value


def _named(
    path: Path,
    cells: Any,
    places: Sequence[str],
    class_names: Mapping[str, tuple[str, ...]],
    notes: tuple[str, ...] = (),
) -> Table:
    if cells.empty:
        raise RobotError(f"{path} has no rows.")
    header = [str(name).strip() for name in cells.columns]
    numbered = cells.set_axis(range(len(header)), axis=1).reset_index(drop=True)
    return Table(path, header, numbered, places, class_names, notes)
