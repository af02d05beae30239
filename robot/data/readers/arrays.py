"""Named arrays: `.npz`, HDF5 and MATLAB containers, and loose `.npy` and IDX files."""

import gzip
import math
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import folders, limits
from robot.data.accounting import Ledger, NoLabelsError
from robot.data.archives import members, npy_header, read_npy, read_raw
from robot.data.dataset import Raw, RawSplits, Request, SplitName
from robot.data.names import role_of, split_of, without_role
from robot.engine import spill

CONTAINERS = (".npz", ".h5", ".hdf5", ".hdf", ".mat")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class Entry(NamedTuple):
    """An array whose header has been read, so that it can be refused before it is unpacked."""

    shape: tuple[int, ...]
    item_size: int
    load: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.item_size


def in_memory(array: Array) -> Entry:
    return Entry(array.shape, 0, lambda: array)


def is_container(path: Path) -> bool:
    return _start(path).startswith((b"PK\x03", b"\x89HDF", b"MATLAB"))


def is_loose(path: Path) -> bool:
    return path.is_file() and bool(re.search(r"\.npy$|ubyte|\bidx\d?\b", path.name.lower()))


def read_container(path: Path, request: Request) -> RawSplits:
    with ExitStack() as stack:
        raws = pair_up(_open(path, stack), str(path), request.ledger)
    if _start(path).startswith(b"MATLAB"):
        return {split: _from_matlab(raw, request) for split, raw in raws.items()}
    return raws


def read_pair(path: Path, request: Request) -> RawSplits:
    """Read a file of images or of labels together with the file beside it that has the other."""
    beside = filter(is_loose, folders.visible(path.parent))
    alike = [other for other in beside if without_role(other.name) == without_role(path.name)]
    partners = [other for other in alike if role_of(other.name) != role_of(path.name)]
    if not partners:
        raise RobotError(
            f"{path} holds one array. Put its partner beside it, named alike: x_train.npy with "
            "y_train.npy, or images.npy with labels.npy."
        )
    return read_loose([path, *partners], request.ledger)


def read_loose(paths: Sequence[Path], ledger: Ledger) -> RawSplits:
    """Read files that hold one array each. A `.gz` beside its unpacked copy counts once."""
    entries = {}
    ledger.use(paths)
    with ExitStack() as stack:
        for path in sorted(paths):
            with blame(f"{path} cannot be read", "The file may be corrupt or truncated."):
                held = list(_open(path, stack).values())
            if len(held) != 1:
                raise RobotError(f"{path} is named like one array, but holds {len(held)}.")
            if path.name.removesuffix(".gz") not in entries:
                entries[path.name] = held[0]
        return pair_up(entries, str(paths[0].parent), ledger)


def pair_up(entries: Mapping[str, Entry], source: str, ledger: Ledger) -> RawSplits:
    """Load each split's images and labels, and enter all other arrays in the ledger."""
    pairs = _pairs(entries, source)
    used = [name for pair in pairs.values() for name in pair]
    spill.check_room(sum(entries[name].size for name in used), source)
    class_names: tuple[str, ...] = ()
    for name in [name for name in entries if name not in used]:
        shape, place = entries[name].shape, f"{name} in {source}"
        if len(shape) > 2 or (len(shape) == 2 and role_of(name) == "images"):
            reason = "its name gives no split, or there are no labels for it"
            ledger.leave_out("image", [place], reason, shape[0])
        elif class_names or not (class_names := _class_names(name, entries[name])):
            ledger.leave_out("array", [place], "neither images nor their labels", may_matter=False)
    return {
        split: Raw(entries[x].load(), entries[y].load(), f"{source} ({x}, {y})", (), class_names)
        for split, (x, y) in pairs.items()
    }


def _pairs(entries: Mapping[str, Entry], source: str) -> dict[SplitName | None, tuple[str, str]]:
    """Return the names of each split's images and labels."""
    images, labels = (defaultdict[SplitName | None, list[str]](list) for _ in range(2))
    for name, entry in entries.items():
        role, split, axes = role_of(name), split_of(name), len(entry.shape)
        if role == "labels" or (role == "class names" and split):
            labels[split].append(name)
        elif (role == "images" and axes > 1) or (not role and split and axes > 2):
            images[split].append(name)
    splits = [split for split in images if split in labels]
    if not splits and len(entries) == 2:  # As numpy.savez names them: arr_0 and arr_1.
        small, large = sorted(entries, key=lambda name: math.prod(entries[name].shape))
        if role_of(small) != "images" and role_of(large) != "labels":
            return {split_of(large): (large, small)}
    if not splits:
        raise (NoLabelsError if images else RobotError)(
            f"{source}: no images with labels among its arrays ({', '.join(entries) or 'none'}). "
            "Name them x_train, y_train, x_test and y_test, or images and labels."
        )
    for split in labels.keys() - images.keys() - {None}:
        raise RobotError(f"{source}: there are no images to go with {labels[split][0]}.")
    # Beside arrays of other splits, those whose names give no split are for training.
    plain: SplitName | None = "train" if len(images | labels) > 1 else None
    pairs = {}
    for split in splits:
        if split or "train" not in splits:
            for names in (images[split], labels[split]):
                if len(names) > 1:
                    raise RobotError(f"{source}: {' and '.join(names)} are named alike. Keep one.")
            pairs[split or plain] = images[split][0], labels[split][0]
    return pairs


def _class_names(name: str, entry: Entry) -> tuple[str, ...]:
    """Return the array's values if it lists the classes, and otherwise nothing."""
    is_named_so = role_of(name) == "class names" and re.search("class|label", name.lower())
    if is_named_so and len(entry.shape) == 1:
        with suppress(RobotError):  # The data can do without names that are pickled.
            names = [
                one.decode(errors="backslashreplace") if isinstance(one, bytes) else str(one)
                for one in entry.load().tolist()
            ]
            return tuple(names) if len(set(names)) == len(names) else ()
    return ()


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def _open(path: Path, stack: ExitStack) -> dict[str, Entry]:
    """Return the arrays of any file by their names. They can be loaded until `stack` closes."""
    start = _start(path)
    if start.startswith(b"PK"):
        archive = stack.enter_context(zipfile.ZipFile(path))
        if not (names := members(archive)):
            raise RobotError(f"{path} is a zip archive without arrays. Unpack it first.")
        files = {name: stack.enter_context(archive.open(f"{name}.npy")) for name in names}
        return {name: _npy(file, f"{path} ({name})") for name, file in files.items()}
    if start.startswith((b"\x89HDF", b"MATLAB 7.3")):
        return _hdf5(path, stack, is_matlab=start.startswith(b"MATLAB"))
    if start.startswith(b"MATLAB"):
        return _mat(path)
    if start.startswith(b"\x93NUMPY") and path.stat().st_size >= spill.LARGE:
        with suppress(ValueError):  # A large file is used where it lies, unless it is faulty.
            return {path.name: in_memory(np.asarray(np.load(path, mmap_mode="r")))}
    opener: Any = gzip.open if start.startswith(b"\x1f\x8b") else open
    read = _npy if start.startswith(b"\x93NUMPY") else _idx
    return {path.name: read(stack.enter_context(opener(path, "rb")), str(path))}


def _npy(file: IO[bytes], source: str) -> Entry:
    shape, _, dtype = npy_header(file)
    file.seek(0)
    return Entry(shape, dtype.itemsize, partial(read_npy, file, source))


def _idx(file: IO[bytes], source: str) -> Entry:
    zeros, code, axes = struct.unpack(">HBB", file.read(4))
    if zeros or code not in _IDX_TYPES:
        raise ValueError("it does not start like a file of arrays")
    shape, dtype = struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(_IDX_TYPES[code])
    return Entry(shape, dtype.itemsize, partial(read_raw, file, shape, dtype, source))


def _hdf5(path: Path, stack: ExitStack, is_matlab: bool) -> dict[str, Entry]:
    import h5py

    def load(node: Any) -> Array:
        array = spill.by_pieces(node.__getitem__, node.shape)
        return np.asarray(array.T if is_matlab else array)  # MATLAB stores its axes in reverse.

    file, nodes = stack.enter_context(h5py.File(path, "r")), dict[str, Any]()
    if "model_config" in file.attrs or "layer_names" in file.attrs:
        raise RobotError(f"{path} is a Keras model, not data. Pass it as --model.")
    file.visititems(nodes.__setitem__)
    return {
        name: Entry(node.shape, node.dtype.itemsize, partial(load, node))
        for name, node in nodes.items()
        if isinstance(node, h5py.Dataset) and node.shape
    }


def _mat(path: Path) -> dict[str, Entry]:
    from scipy.io import loadmat, whosmat

    def load(name: str) -> Array:
        return np.asarray(loadmat(path, variable_names=[name])[name])

    entries = {
        name: Entry(shape, 1 if kind == "uint8" else 8, partial(load, name))
        for name, shape, kind in whosmat(path)
    }
    limits.check_memory(sum(entry.size for entry in entries.values()), path)
    return entries


def _from_matlab(raw: Raw, request: Request) -> Raw:
    """Follow SVHN, where images count along the last axis and the digit 0 has the label 10."""
    images, labels = raw.images, raw.labels
    if images.shape[-1] != labels.size or (len(images) == labels.size and images.ndim < 4):
        return raw
    raw = replace(raw, images=np.moveaxis(images, -1, 0))
    is_svhn = images.ndim == 4 and labels.size and labels.min() >= 1 and labels.max() == 10
    if is_svhn and "10" not in request.classes:
        note = "Label 10 was read as the digit 0, as in SVHN."
        return replace(raw, labels=labels % 10, notes=(note,))
    return raw
