"""What was worked out from each of many files, kept until that file changes."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.files import cache_folder, replacing
from robot.base.records import Array
from robot.engine import spill

_LAYOUT = 2
_UNUSED_SECONDS = 30 * 24 * 3600
_FILES_AT_ONCE = 256
_MOST_THREADS = 16


class _Entry(NamedTuple):
    path: Path
    marks: Array
    """For each row: a hash of the file's name, and one of its name, size and times."""
    rows: Array


def _hash(*parts: object) -> int:
    text = repr(parts).encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


def _marks(name: str) -> tuple[int, int]:
    found = Path(name).stat()
    return _hash(name), _hash(name, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def cached_rows(
    files: Sequence[Any],
    work: Callable[[Any], Array],
    purpose: object,
    on_progress: Callable[[int, int], None] | None = None,
) -> Array:
    """`work` of every file, in parallel. `purpose` must name all else that the rows depend on.

    Anything but a `Path` among `files` has no time of change, so then nothing is kept.
    """
    if not all(isinstance(file, Path) for file in files):
        return _all_rows(lambda at: work(files[at]), len(files), on_progress)
    names = [os.path.abspath(file) for file in files]  # noqa: PTH100
    marks = np.array([_marks(name) for name in names], np.uint64)
    family = f"{_hash(_LAYOUT, Path(names[0]).parent.parent, purpose):016x}"
    path = cache_folder() / f"{family}-{_hash(marks.tobytes()):016x}.rows"
    if entry := _opened(path):
        with suppress(OSError):
            path.touch()
        return entry.rows
    earlier = list(filter(None, map(_opened, path.parent.glob(f"{family}-*.rows"))))
    known = {
        mark: (entry.rows, at)
        for entry in earlier
        for at, mark in enumerate(entry.marks[:, 1].tolist())
    }

    def row_of(at: int) -> Array:
        found = known.get(int(marks[at, 1]))
        return work(files[at]) if found is None else np.asarray(found[0][found[1]])

    entry = _Entry(path, marks, _all_rows(row_of, len(files), on_progress))
    with suppress(RobotError, OSError):  # Without a cache, the next run is only slower.
        _store(entry, earlier)
    return (_opened(path) or entry).rows


def _all_rows(
    row_of: Callable[[int], Array], count: int, on_progress: Callable[[int, int], None] | None
) -> Array:
    threads, pile = min(os.cpu_count() or 1, _MOST_THREADS), spill.Pile()
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads) as pool:
        for start in range(0, count, _FILES_AT_ONCE):
            stop = min(start + _FILES_AT_ONCE, count)
            pile.add(np.stack(list(pool.map(row_of, range(start, stop)))))
            if on_progress:
                on_progress(stop, count)
    return pile.whole()


def _store(entry: _Entry, earlier: Sequence[_Entry]) -> None:
    """In place of earlier versions of the same files, and of whatever has long been unused."""
    with replacing(entry.path) as partial, partial.open("wb") as file:
        np.save(file, entry.marks)
        np.save(file, entry.rows)
    stale = [e.path for e in earlier if np.isin(e.marks[:, 0], entry.marks[:, 0]).mean() > 0.5]
    for other in entry.path.parent.glob("*.rows"):
        if other in stale or time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
            other.unlink()


def _opened(path: Path) -> _Entry | None:
    """A damaged entry counts as a missing one."""
    try:
        with path.open("rb") as file:
            marks = np.load(file)
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            rows = np.asarray(np.memmap(file, dtype, "r", file.tell(), shape))
        return _Entry(path, marks, rows) if marks.shape == (len(rows), 2) else None
    except (OSError, ValueError, EOFError):
        return None
