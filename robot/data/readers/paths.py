"""Work out what kind of data a file holds, and hand it to its reader."""

import tarfile
from pathlib import Path

from robot.base.errors import RobotError, blame
from robot.data import folders
from robot.data.dataset import RawSplits, Request
from robot.data.names import role_of, without_role
from robot.data.readers import arrays, cifar
from robot.data.readers.table_data import read_table

FORMATS = (
    "robot reads .npz, .npy pairs, HDF5, IDX, .mat, CIFAR batches, CSV, JSON Lines, Parquet, and "
    "class folders of images"
)


def read_file(path: Path, request: Request) -> RawSplits:
    with blame(f"{path} cannot be read"):
        raws = _read(path, request)
    request.ledger.use([path])
    return raws


def _read(path: Path, request: Request) -> RawSplits:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise RobotError(f"{path} is empty.")
    if cifar.is_batch(path):
        return cifar.read_files([path], str(path), request)
    if arrays.container_kind(path):
        return arrays.read_container(path, request.ledger, keep_ten="10" in request.classes)
    if path.name.lower().endswith((*folders.TABLES, ".txt")):
        return read_table(path, request)
    if arrays.is_loose_array(path):
        return arrays.read_loose(_with_partner(path), str(path.parent), request.ledger)
    if suffix in folders.CONTAINERS:
        raise RobotError(f"{path} does not start like a {suffix} file. It may be corrupt.")
    if suffix in (".pkl", ".pickle", ".p", ".pt", ".joblib"):
        raise RobotError(
            f"{path} is a pickle, which could run code and is never loaded. Save the arrays with "
            "numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
        )
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            return cifar.read_archive(archive, str(path), request)
    raise RobotError(f"{path} is in no known format: {FORMATS}.")


def _with_partner(path: Path) -> list[Path]:
    partners = [
        other
        for other in folders.visible(path.parent)
        if arrays.is_loose_array(other)
        and without_role(other.name) == without_role(path.name)
        and role_of(other.name) != role_of(path.name)
    ]
    if not partners:
        raise RobotError(
            f"{path} holds one array. Put its partner beside it, named alike: x_train.npy with "
            "y_train.npy, or images.npy with labels.npy."
        )
    return [path, *partners]
