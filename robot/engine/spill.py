"""Arrays that may outgrow memory. A large one lies in a nameless file, mapped into memory."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.files import cache_folder, writing
from robot.base.records import Array

LARGE = 128 * 2**20
"""An array of this many bytes or more goes to disk."""
_VALUES_PER_PIECE = 4_000_000


def _folder() -> Path:
    """Prefer robot's cache, since the system's temporary folder is often in memory."""
    try:
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    return Path(tempfile.gettempdir())


def has_room(size: int) -> bool:
    return size < LARGE or size <= shutil.disk_usage(_folder()).free


def check_room(size: int, source: object) -> None:
    if not has_room(size):
        raise RobotError(
            f"{source} unpacks to {size / 1e9:,.1f} GB, more than is free in {_folder()}. Set "
            "ROBOT_CACHE to a folder on a larger disk, or use fewer or smaller images."
        )


def _mapped(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> Array:
    return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LARGE:
        return np.empty(shape, dtype)
    with writing(folder := _folder()), tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # A full disk would otherwise kill the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return _mapped(file, shape, dtype)


def pieces(shape: tuple[int, ...]) -> Iterator[slice]:
    """Yield at least one slice of rows, each of which is small enough to work on."""
    size = max(_VALUES_PER_PIECE // max(math.prod(shape[1:]), 1), 1)
    return (slice(start, start + size) for start in range(0, max(shape[0], 1), size))


def by_pieces(make: Callable[[slice], Array], shape: tuple[int, ...]) -> Array:
    """Join what `make` gives for each piece. `shape` is that of the largest array it handles."""
    portions = pieces(shape)
    first = make(next(portions))
    if len(first) == shape[0]:
        return first
    whole = empty((shape[0], *first.shape[1:]), first.dtype)
    whole[: len(first)] = first
    for rows in portions:
        whole[rows] = make(rows)
    return whole


def mapped(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply a function that treats each row by itself to all rows."""
    return by_pieces(lambda rows: function(*(array[rows] for array in arrays)), arrays[0].shape)


def take(array: Array, rows: Array) -> Array:
    if array.nbytes < LARGE and array.nbytes * np.size(rows) < LARGE * max(len(array), 1):
        return np.asarray(array[rows])
    numbers = np.arange(len(array))[rows]
    return by_pieces(lambda some: array[numbers[some]], (len(numbers), *array.shape[1:]))


def concatenate(parts: Sequence[Array]) -> Array:
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    return np.concatenate(parts, out=empty(shape, np.result_type(*{p.dtype for p in parts})))


class Pile:
    """Rows that arrive a portion at a time. All have the shape and type of the first."""

    def __init__(self) -> None:
        self._held: list[Array] = []
        self._file: IO[bytes] | None = None
        self._rows = self.nbytes = 0

    def add(self, rows: Array) -> None:
        self._rows, self.nbytes = self._rows + len(rows), self.nbytes + rows.nbytes
        self._held.append(rows)
        if self.nbytes >= LARGE:
            first = self._held[0]
            with writing(_folder()):
                self._file = self._file or tempfile.TemporaryFile(dir=_folder())  # noqa: SIM115
                for part in self._held:
                    if part.shape[1:] != first.shape[1:]:
                        raise ValueError(f"shapes differ: {first.shape[1:]} and {part.shape[1:]}")
                    self._file.write(np.ascontiguousarray(part, first.dtype).tobytes())
                self._file.flush()
            self._held = [first[:0].copy()]

    def whole(self) -> Array:
        """Call it once, at the end."""
        if not self._file:
            return np.concatenate(self._held)
        with self._file as file:
            return _mapped(file, (self._rows, *self._held[0].shape[1:]), self._held[0].dtype)


def read_exactly(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> tuple[Array, int]:
    """Read an array from raw bytes, and return it with the number of bytes that were there."""
    array = empty(shape, dtype)
    flat, done = array.reshape(-1).view(np.uint8), 0
    while content := file.read(min(len(flat) - done, 2**24)):
        flat[done : done + len(content)] = np.frombuffer(content, np.uint8)
        done += len(content)
    file.read(1)  # Reading past the end makes an archive check its sum.
    return array, done
