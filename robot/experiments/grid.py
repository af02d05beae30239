"""The grid runner: each cell is stored as it finishes, and a failed one costs only itself."""

import functools
import hashlib
import json
import re
import tempfile
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from robot.base.errors import RobotError, blame, brief
from robot.base.files import write_file
from robot.base.records import check_format
from robot.results import Cell, CellResult
from robot.results.study import StudyCell, StudyCellResult
from robot.results.testing import TestingCell, TestingCellResult
from robot.workers import Shared, WorkerDiedError, Workers

_RESULT, _TRACEBACK = "result.json", "traceback.txt"

_Files = dict[str, bytes]
_AnyCell = Cell | StudyCell | TestingCell
_AnyResult = CellResult | StudyCellResult | TestingCellResult
_Cell = TypeVar("_Cell", Cell, StudyCell, TestingCell)
_Result = TypeVar("_Result", CellResult, StudyCellResult, TestingCellResult)


def cell_name(cell: _AnyCell) -> str:
    """Readable, safe as a folder's name, and different for every cell."""
    words = [re.sub(r"[^A-Za-z0-9+-]+", "-", word)[-40:] for word in cell.words()]
    return "_".join([*words, hashlib.sha256(_as_bytes(cell)).hexdigest()[:6]])


def _as_bytes(cell: _AnyCell) -> bytes:
    try:
        return cell.model_dump_json().encode()
    except ValueError:  # A path that is not UTF-8.
        return cell.to_json().encode()


def finished(folder: Path, cell: _AnyCell, kind: type[_Result]) -> _Result | None:
    path = folder / cell_name(cell) / _RESULT
    if not path.exists():
        return None
    with blame(f"{path} is damaged", "Delete it, and the cell will run again."):
        stored = json.loads(path.read_bytes())
        check_format(stored.get("format_version"), path)
        result = kind.model_validate(stored)
    return None if result.error else result


def about_failures(results: Sequence[_AnyResult], resume: str) -> list[str]:
    failed = sum(bool(result.error) for result in results)
    return [f"{failed} of {len(results)} cells failed. To run them again: {resume}"] * bool(failed)


@dataclass(frozen=True)
class Grid(Generic[_Cell, _Result]):
    folder: Path
    run: Callable[[_Cell, Path], _Result]
    """Given the cell's own folder. Those of the cells that it builds on lie beside that."""
    kind: type[_Result]
    workers: Workers | None = None

    def results(
        self,
        cells: Sequence[_Cell],
        together: Callable[[_Cell], Hashable] = lambda cell: cell,
        builds_on: Callable[[_Cell], _Cell] | None = None,
    ) -> Iterator[_Result]:
        """Each once it is stored. Cells for which `together` is equal go to one worker."""
        if not self.workers or not cells:
            return (self._stored(self._attempt(cell, self.folder)) for cell in cells)
        groups: dict[Hashable, list[_Cell]] = {}
        for cell in cells:
            groups.setdefault(together(cell), []).append(cell)
        tasks = (
            (group, _files(self.folder, map(builds_on, group)) if builds_on else {})
            for group in groups.values()
        )
        return self._received(self.workers.as_finished(self._shared, tasks))

    @functools.cached_property
    def _shared(self) -> Shared:
        assert self.workers
        return self.workers.share(Grid(Path(self.folder.name), self.run, self.kind)._on_a_worker)

    def _on_a_worker(self, cells: list[_Cell], needed: _Files) -> tuple[list[_Result], _Files]:
        with tempfile.TemporaryDirectory() as scratch:
            _write(folder := Path(scratch, self.folder), needed)
            return [self._attempt(cell, folder) for cell in cells], _files(folder, cells)

    def _received(self, outcomes: Iterable[tuple[Any, Any]]) -> Iterator[_Result]:
        for (cells, needed), outcome in outcomes:
            if isinstance(outcome, WorkerDiedError) and cells[1:] and self.workers:
                apart = (([cell], needed) for cell in cells)  # Only one of them may be guilty.
                yield from self._received(self.workers.as_finished(self._shared, apart))
                continue
            if isinstance(outcome, WorkerDiedError):
                outcome = [self._failure(cell, outcome) for cell in cells], {}
            _write(self.folder, outcome[1])
            yield from map(self._stored, outcome[0])

    def _attempt(self, cell: _Cell, folder: Path) -> _Result:
        own = folder / cell_name(cell)
        try:
            return self.run(cell, own)
        except (Exception, SystemExit) as error:
            write_file(own / _TRACEBACK, traceback.format_exc())
            return self._failure(cell, error)

    def _failure(self, cell: _Cell, error: BaseException) -> _Result:
        name = "" if isinstance(error, RobotError) else f"{type(error).__name__}: "
        return self.kind.model_validate({"cell": cell, "error": name + brief(error)})

    def _stored(self, result: _Result) -> _Result:
        """Last, since the result marks the cell as finished."""
        own = self.folder / cell_name(result.cell)
        if not result.error:
            (own / _TRACEBACK).unlink(missing_ok=True)
        write_file(own / _RESULT, result.to_json())
        return result


def _files(folder: Path, cells: Iterable[_AnyCell]) -> _Files:
    paths = (path for cell in cells for path in folder.glob(f"{cell_name(cell)}/*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _write(folder: Path, files: _Files) -> None:
    for name, content in files.items():
        write_file(folder / name, content)
