"""Arrays in an `.npz` file, with a JSON header that carries the format's version."""

import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.files import replacing
from robot.base.records import FORMAT_VERSION, Array, check_format
from robot.engine import spill


def save_arrays(path: Path, header: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with blame(f"{path} is damaged"), zipfile.ZipFile(path) as archive:
        arrays = {name: read_member(archive, name) for name in members(archive)}
        return read_header(arrays.pop("header"), path), arrays


def members(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_member(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(f"{name}.npy") as file:
        return read_npy(file, f"{archive.filename} ({name})")


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the order is Fortran's, and the type."""
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def read_npy(file: IO[bytes], source: str) -> Array:
    """Read an array as `numpy.load` does, without ever unpickling."""
    shape, is_fortran, dtype = npy_header(file)
    if dtype.hasobject:
        raise RobotError(
            f"{source} holds pickled Python objects, which could run code and are never "
            "loaded. Save it as a plain array: labels.astype(str), or np.stack(images)."
        )
    array = read_raw(file, shape[::-1] if is_fortran else shape, dtype, source)
    return array.T if is_fortran else array


def read_raw(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], source: str) -> Array:
    """Read an array's bytes. A large array goes to disk."""
    spill.check_room(math.prod(shape) * dtype.itemsize, source)
    with blame(f"{source} cannot be read", "The file may be corrupt or truncated."):
        array, size = spill.read_exactly(file, shape, dtype)
        if size < array.nbytes:
            raise EOFError(f"it ends after {size:,} of {array.nbytes:,} bytes")
    return array


def read_header(stored: Array, path: Path) -> dict[str, Any]:
    header: dict[str, Any] = json.loads(stored.tobytes())
    check_format(header.get("format_version"), path)
    return header
