"""Work out what a file or folder holds, and hand it to its reader."""

import tarfile
from dataclasses import replace
from pathlib import Path

from robot.data.dataset import RawSplits, Request, SplitName, noting_unused
from robot.data.names import role_of, split_of, without_role
from robot.data.readers import arrays, cifar, images
from robot.data.readers.csv_files import read_csv
from robot.errors import RobotError, blame

_TABLES = (".csv", ".tsv")
_CONTAINERS = (".npz", ".h5", ".hdf5", ".hdf", ".mat")
_FORMATS = (
    "robot reads .npz, .npy pairs, HDF5, IDX, .mat, CIFAR batches, CSV, and class folders of images"
)


def read_path(path: Path, request: Request) -> RawSplits:
    if not path.exists():
        raise RobotError(f"The data {path} does not exist.")
    with blame(f"{path} cannot be read"):
        return _read_folder(path, request) if path.is_dir() else _read_file(path, request)


def _read_file(path: Path, request: Request) -> RawSplits:
    suffix = path.suffix.lower()
    if not path.stat().st_size:
        raise RobotError(f"{path} is empty.")
    if cifar.is_batch(path.name):
        return cifar.read_files([path], str(path))
    if arrays.container_kind(path):
        return arrays.read_container(path, keep_ten="10" in request.classes)
    if suffix in (*_TABLES, ".txt") or path.name.lower().endswith(".csv.gz"):
        return read_csv(path, request)
    if arrays.is_loose_array(path):
        return arrays.read_loose(_with_partner(path), str(path.parent))
    if suffix in _CONTAINERS:
        raise RobotError(f"{path} does not start like a {suffix} file. It may be corrupt.")
    if suffix in (".pkl", ".pickle", ".p", ".pt", ".joblib"):
        raise RobotError(
            f"{path} is a pickle, which could run code and is never loaded. Save the arrays with "
            "numpy.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)."
        )
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as archive:
            return cifar.read_archive(archive, str(path))
    raise RobotError(f"{path} is in no known format: {_FORMATS}.")


def _with_partner(path: Path) -> list[Path]:
    partners = [
        other
        for other in images.visible(path.parent)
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


def _read_folder(folder: Path, request: Request) -> RawSplits:
    entries = images.visible(folder)
    files = [path for path in entries if path.is_file()]
    folders = [path for path in entries if path.is_dir()]
    pictured = [path for path in folders if any(images.images_under(path))]
    if any(cifar.is_batch(path.name) for path in files):
        return cifar.read_files(files, str(folder))

    # A folder named "train" that holds only images is a class of vehicles, or belongs to a CSV.
    has_classes = any(_is_flat(path) and not split_of(path.name) for path in pictured)
    maybe_splits = [p for p in folders if not _is_flat(p) and not (has_classes and _has_images(p))]
    if split_folders := _by_split(maybe_splits, folder):
        if all(path in pictured and not _data_files(path) for path in split_folders.values()):
            raws = images.read_class_folders(dict(split_folders.items()), request)
        else:
            raws = _read_each(split_folders, request)
        return noting_unused(raws, [p.name for p in pictured if p not in split_folders.values()])
    if len(pictured) > 1 and not all(split_of(path.name) for path in pictured):
        return images.read_class_folders({None: folder}, request)
    if loose := [path for path in files if arrays.is_loose_array(path)]:
        return arrays.read_loose(loose, str(folder))
    data_files = _data_files(folder)
    if split_files := _by_split(data_files, folder):
        unused = [path.name for path in data_files if path not in split_files.values()]
        return noting_unused(_read_each(split_files, request), unused)
    if len(data_files) == 1:
        return _read_file(data_files[0], request)
    if data_files:
        names = ", ".join(path.name for path in data_files[:5])
        raise RobotError(f"{folder} holds several data files ({names}). Pass one of them.")
    if len(folders) == 1 and not _is_flat(folders[0]):
        return _read_folder(folders[0], request)
    if len(pictured) == 1:
        return images.read_class_folders({None: folder}, request)
    if pictured or _is_flat(folder):
        raise RobotError(
            f"{folder} holds images without labels. Put each class in a subfolder, or pass a CSV "
            "file that lists the images and their labels."
        )
    raise RobotError(f"{folder} holds no data: {_FORMATS}.")


def _data_files(folder: Path) -> list[Path]:
    suffixes = _TABLES + _CONTAINERS
    return [p for p in images.visible(folder) if p.is_file() and p.suffix.lower() in suffixes]


def _is_flat(folder: Path) -> bool:
    """It holds images, but neither class folders nor a list of labels."""
    has_folders = any(path.is_dir() for path in images.visible(folder))
    return _has_images(folder) and not has_folders and not _data_files(folder)


def _has_images(folder: Path) -> bool:
    return any(images.is_image_name(path.name) for path in images.visible(folder))


def _by_split(paths: list[Path], folder: Path) -> dict[SplitName, Path]:
    found: dict[SplitName, Path] = {}
    for path in paths:
        if split := split_of(path.stem if path.is_file() else path.name):
            if split in found:
                raise RobotError(
                    f"{folder}: {found[split].name} and {path.name} could each be the {split} "
                    "split. Name the splits with --data, --validation-data and --test-data."
                )
            found[split] = path
    return found


def _read_each(paths: dict[SplitName, Path], request: Request) -> RawSplits:
    raws: RawSplits = {}
    for split in sorted(paths, key=lambda name: name != "train"):
        found = read_path(paths[split], request)
        raw = raws[split] = found.get(split) or next(iter(found.values()))
        if raw.decoded and not request.size:
            request = replace(request, size=raw.images.shape[1:3], channels=raw.images.shape[3])
    return raws
