"""Named arrays: `.npz`, HDF5 and MATLAB containers, and loose `.npy` and IDX files."""

import gzip
import math
import re
import struct
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array
from robot.data import limits
from robot.data.accounting import Ledger, NoLabelsError
from robot.data.archives import members, npy_header, read_member, read_npy
from robot.data.dataset import Raw, RawSplits, SplitName
from robot.data.names import role_of, split_of
from robot.engine import spill

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_DAMAGED = "The file may be corrupt or truncated."


class Entry(NamedTuple):
    """An array whose header has been read, so that it can be refused before it is unpacked."""

    shape: tuple[int, ...]
    item_size: int
    load: Callable[[], Array]


def in_memory(array: Array) -> Entry:
    return Entry(array.shape, 0, lambda: array)


def pair_up(entries: Mapping[str, Entry], source: str, ledger: Ledger) -> RawSplits:
    """Find each split's images and labels by their names."""
    found: dict[SplitName | None, dict[str, list[str]]] = {}
    for name, entry in entries.items():
        role = role_of(name)
        if role is None and split_of(name) and len(entry.shape) > 2:
            role = "images"
        if role == "class names" and split_of(name):
            role = "labels"
        if role == "labels" or (role == "images" and len(entry.shape) > 1):
            found.setdefault(split_of(name), {"images": [], "labels": []})[role].append(name)
    if len(entries) == 2 and not any(all(roles.values()) for roles in found.values()):
        labels, images = sorted(entries, key=lambda name: math.prod(entries[name].shape))
        if role_of(labels) != "images" and role_of(images) != "labels":
            found = {split_of(images): {"images": [images], "labels": [labels]}}
    reasons: dict[str, str] = {}
    if len(found) > 1 and (plain := found.pop(None, None)) and all(plain.values()):
        found.setdefault("train", plain)
    if any(all(roles.values()) for roles in found.values()):
        for split in [split for split, roles in found.items() if not roles["labels"]]:
            reasons |= dict.fromkeys(found.pop(split)["images"], "there are no labels for it")
    if not found:
        raise RobotError(
            f"{source}: no images and labels among its arrays ({', '.join(entries) or 'none'}). "
            "Name them x_train, y_train, x_test and y_test, or images and labels."
        )
    pairs = {split: _the_pair(roles, split, source) for split, roles in found.items()}
    used = [entries[name] for pair in pairs.values() for name in pair]
    spill.check_room(sum(math.prod(e.shape) * e.item_size for e in used), source)
    listing, names = _class_names(entries)
    taken = {listing, *(name for pair in pairs.values() for name in pair)}
    for name in [name for name in entries if name not in taken]:
        shape = entries[name].shape
        holds_images = len(shape) > 2 or (len(shape) == 2 and role_of(name) == "images")
        usual = "its name gives no split" if holds_images else "neither images nor their labels"
        reason = reasons.get(name, usual)
        what, count = ("image", shape[0]) if holds_images else ("array", 1)
        ledger.leave_out(what, [f"{name} in {source}"], reason, count, may_matter=holds_images)
    return {
        split: Raw(entries[x].load(), entries[y].load(), f"{source} ({x}, {y})", class_names=names)
        for split, (x, y) in pairs.items()
    }


def _the_pair(roles: dict[str, list[str]], split: str | None, source: str) -> tuple[str, str]:
    for role, names in roles.items():
        if not names:
            have = ", ".join(roles["images"] + roles["labels"])
            error = NoLabelsError if role == "labels" else RobotError
            raise error(f"{source}: there are no {role} to go with {have}.")
        if len(names) > 1:
            raise RobotError(
                f"{source}: {' and '.join(names)} could each be the {split or 'only'} {role}. "
                "Keep one."
            )
    return roles["images"][0], roles["labels"][0]


def _class_names(entries: Mapping[str, Entry]) -> tuple[str | None, tuple[str, ...]]:
    """The array that names the classes, and those names."""
    for name, entry in entries.items():
        about_classes = re.search("class|label", name, re.IGNORECASE) and not split_of(name)
        if role_of(name) == "class names" and about_classes and len(entry.shape) == 1:
            try:
                values = entry.load().tolist()
            except RobotError:  # Pickled names are a nicety that the data can do without.
                continue
            names = [
                one.decode(errors="backslashreplace") if isinstance(one, bytes) else str(one)
                for one in values
            ]
            if len(set(names)) == len(names):
                return name, tuple(names)
    return None, ()


def container_kind(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(10)
    kinds = {b"PK": "npz", b"\x89HDF": "hdf5", b"MATLAB 7.3": "hdf5 mat", b"MATLAB": "mat"}
    return next((kind for magic, kind in kinds.items() if start.startswith(magic)), None)


def read_container(path: Path, ledger: Ledger, keep_ten: bool = False) -> RawSplits:
    with blame(f"{path} cannot be read", _DAMAGED):
        kind = container_kind(path)
        if kind == "npz":
            return _read_npz(path, ledger)
        if kind == "hdf5":
            return _read_hdf5(path, ledger, matlab=False)
        raws = _read_mat(path, ledger) if kind == "mat" else _read_hdf5(path, ledger, matlab=True)
        return {split: _from_matlab(raw, keep_ten) for split, raw in raws.items()}


def _read_npz(path: Path, ledger: Ledger) -> RawSplits:
    with zipfile.ZipFile(path) as archive:
        if not (names := members(archive)):
            raise RobotError(f"{path} is a zip archive without arrays. Unpack it first.")
        entries = {
            name: _npy(partial(archive.open, f"{name}.npy"), f"{path} ({name})") for name in names
        }
        return pair_up(entries, str(path), ledger)


def _read_hdf5(path: Path, ledger: Ledger, matlab: bool) -> RawSplits:
    import h5py

    entries = {}

    def load(node: Any) -> Array:
        array = spill.by_pieces(node.__getitem__, node.shape) if node.ndim > 1 else node[()]
        return np.asarray(array.T if matlab else array)  # MATLAB stores its axes in reverse.

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            entries[name] = Entry(node.shape, node.dtype.itemsize, partial(load, node))

    with h5py.File(path, "r") as file:
        if "model_config" in file.attrs or "layer_names" in file.attrs:
            raise RobotError(f"{path} is a Keras model, not data. Pass it as --model.")
        file.visititems(visit)
        return pair_up(entries, str(path), ledger)


def _read_mat(path: Path, ledger: Ledger) -> RawSplits:
    from scipy.io import loadmat, whosmat

    def load(name: str) -> Array:
        return np.asarray(loadmat(path, variable_names=[name])[name])

    entries = {
        name: Entry(shape, 1 if kind == "uint8" else 8, partial(load, name))
        for name, shape, kind in whosmat(path)
    }
    limits.check_memory(sum(math.prod(e.shape) * e.item_size for e in entries.values()), path)
    return pair_up(entries, str(path), ledger)


def _from_matlab(raw: Raw, keep_ten: bool) -> Raw:
    """SVHN's conventions: images count along the last axis, and the digit 0 is labelled 10."""
    count = raw.labels.size
    if raw.images.shape[-1] != count or (len(raw.images) == count and raw.images.ndim < 4):
        return raw
    raw = replace(raw, images=np.moveaxis(raw.images, -1, 0))
    if (
        raw.images.ndim == 4
        and not keep_ten
        and count
        and raw.labels.min() >= 1
        and raw.labels.max() == 10
    ):
        note = "Label 10 was read as the digit 0, as in SVHN."
        return replace(raw, labels=raw.labels % 10, notes=(note,))
    return raw


def is_loose_array(path: Path) -> bool:
    return path.is_file() and bool(re.search(r"\.npy$|ubyte|\bidx\d?\b", path.name.lower()))


def halves_of_pairs(paths: Sequence[Path]) -> list[Path]:
    """Containers that are named for their one array, as `train-imgs.npz` and `train-labels.npz`."""
    halves = [
        path for path in paths if role_of(path.name) and container_kind(path) in ("npz", "hdf5")
    ]
    are_paired = {role_of(path.name) for path in halves} == {"images", "labels"}
    return halves if are_paired else []


def _only_array(path: Path) -> Entry:
    import h5py

    def only(names: Sequence[str]) -> str:
        if len(names) != 1:
            raise RobotError(f"{path} is named like one array, but holds {len(names)}.")
        return names[0]

    if container_kind(path) == "npz":
        with zipfile.ZipFile(path) as archive:
            return in_memory(read_member(archive, only(members(archive))))
    with h5py.File(path, "r") as file:
        stored = file[only(list(file))]
        return in_memory(spill.by_pieces(stored.__getitem__, stored.shape))


def read_loose(paths: Sequence[Path], source: str, ledger: Ledger) -> RawSplits:
    """Files that hold one array each. A `.gz` beside its unpacked copy counts once."""
    entries = {}
    for path in sorted(paths):
        if path.name.removesuffix(".gz") not in entries:
            read = _npy_file if path.suffix.lower() == ".npy" else _idx
            with blame(f"{path} cannot be read", _DAMAGED):
                entry = (read if is_loose_array(path) else _only_array)(path)
            entries[path.name] = entry
    ledger.use(paths)
    return pair_up(entries, source, ledger)


def _npy_file(path: Path) -> Entry:
    """A large one is used where it lies."""
    if path.stat().st_size >= spill.LARGE:
        with suppress(ValueError):  # Reading it then names the fault.
            return in_memory(np.asarray(np.load(path, mmap_mode="r")))
    return _npy(lambda: path.open("rb"), str(path))


def _npy(opener: Callable[[], IO[bytes]], source: str) -> Entry:
    with opener() as file:
        shape, _, dtype = npy_header(file)

    def load() -> Array:
        with blame(f"{source} cannot be read", _DAMAGED), opener() as file:
            return read_npy(file, source)

    return Entry(shape, dtype.itemsize, load)


def _idx(path: Path) -> Entry:
    with path.open("rb") as probe:
        opener: Any = gzip.open if probe.read(2) == b"\x1f\x8b" else open
    with opener(path, "rb") as file:
        zeros, code, axes = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _IDX_TYPES:
            raise RobotError(f"{path} does not start like an IDX file. {_DAMAGED}")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
    dtype = np.dtype(_IDX_TYPES[code])

    def load() -> Array:
        with blame(f"{path} cannot be read", _DAMAGED), opener(path, "rb") as file:
            file.seek(4 + 4 * axes)
            array, size = spill.read_exactly(file, shape, dtype)
        if size < array.nbytes:
            row = size * shape[0] // array.nbytes
            raise RobotError(f"{path} is truncated: it ends in row {row:,} of {shape[0]:,}.")
        return array

    return Entry(shape, dtype.itemsize, load)
