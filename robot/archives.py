"""Arrays in an `.npz` file, with a JSON header that carries the format's version."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robot.errors import blame
from robot.files import replacing
from robot.records import FORMAT_VERSION, Array, check_format


def save_arrays(path: Path, header: dict[str, Any], arrays: Mapping[str, Array]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def load_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with blame(f"{path} is damaged"), np.load(io.BytesIO(path.read_bytes())) as archive:
        arrays = {name: archive[name] for name in archive.files if name != "header"}
        return read_header(archive["header"], path), arrays


def read_header(stored: Array, path: Path) -> dict[str, Any]:
    header: dict[str, Any] = json.loads(stored.tobytes())
    check_format(header.get("format_version"), path)
    return header
