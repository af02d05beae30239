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

_BATCH = re.compile(r"(data_batch_\d+|test_batch)(\.bin)?|(train|test)(\.bin)?", re.IGNORECASE)
_META = re.compile(r"batches\.meta(\.txt)?|meta|(fine|coarse)_label_names\.txt")
_VALUES = 3 * 32 * 32


def is_batch(path: Path) -> bool:
    """The Python batches of CIFAR-100 are called just `train` and `test`."""
    if not _BATCH.fullmatch(path.name) or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name.lower() not in ("train", "test") or file.read(1) == pickle.PROTO


def read_files(paths: Sequence[Path], source: str, request: Request) -> RawSplits:
    chosen = [path for path in paths if is_batch(path) or _META.fullmatch(path.name)]
    limits.check_memory(sum(path.stat().st_size for path in chosen), source)
    request.ledger.use(chosen)
    return _read({path.name: path.read_bytes() for path in chosen}, source, request)


def read_archive(archive: tarfile.TarFile, source: str, request: Request) -> RawSplits:
    contents, others, size = {}, [], 0
    for member in archive:
        name, size = member.name.rpartition("/")[2], size + member.size
        limits.check_swelling(size, Path(source))
        if not member.isfile():
            continue
        if (_BATCH.fullmatch(name) or _META.fullmatch(name)) and name not in contents:
            contents[name] = (archive.extractfile(member) or io.BytesIO()).read()
        else:
            others.append(member.name)
    if not any(map(_BATCH.fullmatch, contents)):
        raise RobotError(f"{source} is an archive without CIFAR batches. Unpack it first.")
    request.ledger.leave_out("file", others, "not a CIFAR batch", may_matter=False)
    return _read(contents, source, request)


def _read(contents: Mapping[str, bytes], source: str, request: Request) -> RawSplits:
    """CIFAR-100 has 100 fine classes in 20 coarse ones. The model's outputs say which it knows."""
    wanted = request.label_column or ("coarse" if request.outputs == 20 else "fine")
    grain = "coarse" if wanted.startswith("coarse") else "fine"
    batches: dict[SplitName, list[tuple[Array, Array]]] = {}
    names: list[str] = []
    for name, content in sorted(contents.items()):
        where = source if source.endswith(name) else f"{source}/{name}"
        with blame(f"{where} cannot be read", "The file may be corrupt or truncated."):
            if name.endswith(".txt"):
                names = content.decode().split() if name.startswith((grain, "batches")) else names
            elif not _BATCH.fullmatch(name):
                meta = _unpickle(content, where)
                names = meta.get(f"{grain}_label_names") or meta["label_names"]
            else:
                read = _binary if name.lower().endswith(".bin") else _python
                split: SplitName = "test" if name.lower().startswith("test") else "train"
                rows, labels = read(content, where, grain)
                images = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                if len(images) != len(labels):
                    raise RobotError(f"{where}: {len(images)} images but {len(labels)} labels.")
                batches.setdefault(split, []).append((images, labels))
    return {
        split: Raw(
            np.concatenate([images for images, _ in parts]),
            np.concatenate([labels for _, labels in parts]),
            f"{source} ({split} batches)",
            class_names=tuple(map(str, names)),
        )
        for split, parts in batches.items()
    }


def _binary(content: bytes, where: str, grain: str) -> tuple[Array, Array]:
    # CIFAR-100, whose files are train.bin and test.bin, puts a coarse label before the fine one.
    width = _VALUES + (1 if "batch" in where.rpartition("/")[2].lower() else 2)
    if len(content) % width:
        raise RobotError(f"{where} is truncated: it ends in row {len(content) // width:,}.")
    rows = np.frombuffer(content, np.uint8).reshape(-1, width)
    return rows[:, -_VALUES:], rows[:, 0 if grain == "coarse" else -_VALUES - 1]


def _python(content: bytes, where: str, grain: str) -> tuple[Array, Array]:
    batch = _unpickle(content, where)
    labels = batch[f"{grain}_labels" if f"{grain}_labels" in batch else "labels"]
    return batch["data"].array, labels.array if isinstance(labels, _Array) else np.array(labels)


class _Dtype:
    """Stands in for `numpy.dtype`, and admits plain numbers only."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[uif][1248]", code):
            raise pickle.UnpicklingError(f"it holds an array of type {code}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    """Stands in for `numpy.ndarray`, whose own unpickling trusts the file with raw memory."""

    def __init__(self, *_: object) -> None:
        self.array: Array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype, fortran, content = state
        self.array = _from_buffer(content, dtype, shape, "F" if fortran else "C").array


def _from_buffer(content: Any, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> _Array:
    made = _Array()
    buffer = _latin_1(content) if isinstance(content, str) else bytes(memoryview(content))
    made.array = np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)
    return made


def _latin_1(text: str, *_: object) -> bytes:
    return text.encode("latin-1")


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "_reconstruct"): _Array,
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin_1,
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if stand_in := _STAND_INS.get((module.partition(".")[0], name)):
            # A fresh function each time: a pickle may set attributes on what it is handed.
            return lambda *arguments: stand_in(*arguments)
        raise pickle.UnpicklingError(f"it calls {module}.{name}")


def _unpickle(content: bytes, where: str) -> dict[str, Any]:
    def text(value: Any) -> Any:
        if isinstance(value, list):
            return [text(item) for item in value]
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value

    try:
        loaded = _ArraysOnly(io.BytesIO(content), encoding="latin-1").load()
    except pickle.UnpicklingError as error:
        raise RobotError(f"{where} is not a whole pickle of plain arrays: {error}.") from None
    return {text(key): text(value) for key, value in loaded.items()}
