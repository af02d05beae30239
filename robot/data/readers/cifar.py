"""CIFAR batches, binary and Python. The Python ones are pickles, read without running them."""

import io
import pickle
import re
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import limits
from robot.data.dataset import Raw, RawSplits, Request, SplitName

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?", re.IGNORECASE)
_META = re.compile(r"batches\.meta(\.txt)?|meta|(fine|coarse)_label_names\.txt")
_VALUES = 3 * 32 * 32


def is_batch(path: Path) -> bool:
    """Tell a batch by its name. CIFAR-100's `train` and `test` must also start like pickles."""
    if not _BATCH.fullmatch(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.lower() not in ("train", "test") or file.read(1) == pickle.PROTO


def read_batch(path: Path, request: Request) -> RawSplits:
    return read_batches([path], path, request)


def read_batches(paths: Sequence[Path], source: Path, request: Request) -> RawSplits:
    chosen = [path for path in paths if is_batch(path) or _META.fullmatch(path.name)]
    limits.check_memory(sum(path.stat().st_size for path in chosen), source)
    request.ledger.use(chosen)
    return _read({path.name: path.read_bytes() for path in chosen}, source, request)


def read_archive(path: Path, request: Request) -> RawSplits:
    contents, size = {}, 0
    with tarfile.open(path) as archive:
        for member in archive:
            name, size = member.name.rpartition("/")[2], size + member.size
            limits.check_swelling(size, path)
            is_wanted = (_BATCH.fullmatch(name) or _META.fullmatch(name)) and name not in contents
            if member.isfile() and is_wanted:
                contents[name] = (archive.extractfile(member) or io.BytesIO()).read()
            elif member.isfile():
                request.ledger.leave_out("file", [member.name], "not a batch", may_matter=False)
    if not any(map(_BATCH.fullmatch, contents)):
        raise RobotError(f"{path} is an archive without CIFAR batches. Unpack it first.")
    return _read(contents, path, request)


def _read(contents: Mapping[str, bytes], source: Path, request: Request) -> RawSplits:
    """Join the batches of each split. A model with 20 outputs gets CIFAR-100's coarse labels."""
    wanted = request.label_column or ("coarse" if request.outputs == 20 else "fine")
    grain = "coarse" if wanted.startswith("coarse") else "fine"
    batches: dict[SplitName, list[Raw]] = {}
    names: list[str] = []
    for name, content in sorted(contents.items()):
        where = source if source.name == name else source / name
        with blame(f"{where} cannot be read", "The file may be corrupt or truncated."):
            if _BATCH.fullmatch(name):
                split: SplitName = "test" if name.lower().startswith("test") else "train"
                rows, labels = _rows_and_labels(name.lower(), content, grain)
                images = rows.reshape(len(labels), 3, 32, 32).transpose(0, 2, 3, 1)
                batches.setdefault(split, []).append(Raw(images, labels, name))
            elif not name.endswith(".txt"):
                meta = _unpickle(content)
                names = list(map(_text, meta.get(f"{grain}_label_names") or meta["label_names"]))
            elif name.startswith((grain, "batches")):
                names = content.decode().split()
    return {
        split: Raw(
            np.concatenate([part.images for part in parts]),
            np.concatenate([part.labels for part in parts]),
            f"{source} ({split} batches)",
            class_names=tuple(names),
        )
        for split, parts in batches.items()
    }


def _rows_and_labels(name: str, content: bytes, grain: str) -> tuple[Array, Array]:
    if name.endswith(".bin"):
        # CIFAR-100, whose files are train.bin and test.bin, has a coarse label before the fine one.
        rows = np.frombuffer(content, np.uint8).reshape(-1, _VALUES + (1 if "batch" in name else 2))
        return rows[:, -_VALUES:], rows[:, 0 if grain == "coarse" else -_VALUES - 1]
    batch = _unpickle(content)
    labels = batch[f"{grain}_labels" if f"{grain}_labels" in batch else "labels"]
    return batch["data"].array, labels.array if isinstance(labels, _Array) else np.array(labels)


class _Dtype:
    """This stands in for `numpy.dtype`, and admits plain numbers only."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[uif][1248]", code):
            raise pickle.UnpicklingError(f"the pickle holds an array of type {code}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """This stands in for `numpy.ndarray`, whose own unpickling trusts the file with raw memory."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, is_fortran, content = state
        self.fill(content, dtype, shape, "F" if is_fortran else "C")

    def fill(self, content: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> "_Array":
        is_text = isinstance(content, str)
        buffer = content.encode("latin-1") if is_text else bytes(memoryview(content))
        self.array = np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)
        return self


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each function is made afresh, since a pickle may set attributes on what it is handed.
        match module.partition(".")[0], name:
            case "numpy", "_reconstruct" | "ndarray":
                return lambda *_: _Array()
            case "numpy", "dtype":
                return lambda *arguments: _Dtype(*arguments)
            case "numpy", "_frombuffer":
                return lambda *arguments: _Array().fill(*arguments)
            case "_codecs", "encode":
                return lambda text, _: str.encode(text, "latin-1")
        raise pickle.UnpicklingError(f"the pickle calls {module}.{name}, which is never run")


def _unpickle(content: bytes) -> dict[str, Any]:
    loaded = _ArraysOnly(io.BytesIO(content), encoding="latin-1").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
