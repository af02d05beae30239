"""The grid runner: each cell is stored as it finishes, and a failed one costs only itself."""

import hashlib
import json
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from robot.errors import RobotError, blame, brief
from robot.files import write_file
from robot.records import check_format
from robot.results import Cell, CellResult
from robot.results.study import StudyCell, StudyCellResult

_RESULT, _TRACEBACK = "result.json", "traceback.txt"

_Cell = TypeVar("_Cell", Cell, StudyCell)
_Result = TypeVar("_Result", CellResult, StudyCellResult)


def cell_name(cell: Cell | StudyCell) -> str:
    """Readable, safe as a folder's name, and different for every cell."""
    words = [re.sub(r"[^A-Za-z0-9+-]+", "-", word)[-40:] for word in cell.words()]
    return "_".join([*words, hashlib.sha256(cell.model_dump_json().encode()).hexdigest()[:6]])


def finished(folder: Path, cell: Cell | StudyCell, kind: type[_Result]) -> _Result | None:
    path = folder / cell_name(cell) / _RESULT
    if not path.exists():
        return None
    with blame(f"{path} is damaged", "Delete it, and the cell will run again."):
        stored = json.loads(path.read_bytes())
        check_format(stored.get("format_version"), path)
        result = kind.model_validate(stored)
    return None if result.error else result


def run_grid(
    folder: Path,
    cells: Sequence[_Cell],
    run: Callable[[_Cell, Path], _Result],
    kind: type[_Result],
) -> Iterator[_Result]:
    """Run each cell with a folder of its own, and yield its result once that is stored."""
    for cell in cells:
        own = folder / cell_name(cell)
        try:
            result = run(cell, own)
            (own / _TRACEBACK).unlink(missing_ok=True)
        except (Exception, SystemExit) as error:
            name = "" if isinstance(error, RobotError) else f"{type(error).__name__}: "
            result = kind.model_validate({"cell": cell, "error": name + brief(error)})
            write_file(own / _TRACEBACK, traceback.format_exc())
        write_file(own / _RESULT, result.model_dump_json(indent=2) + "\n")
        yield result
