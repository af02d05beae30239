"""Work out how a folder lays out its splits and labels, and read each split in its own format."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.data import folders
from robot.data.accounting import Ledger, NoLabelsError
from robot.data.dataset import SPLIT_NAMES, Raw, RawSplits, Request, SplitName
from robot.data.names import assign_splits, role_of, split_of, words
from robot.data.readers import arrays, cifar, formats

_ABOUT_A_MODEL = re.compile(r"submission|pred(ictions?|s)?|history|metrics|loss")
"""A table with such a word in its name was written by a model, and never gives the labels."""
_ABOUT_LABELS = re.compile(r"label|meta|annot|class|truth", re.IGNORECASE)
_MASKS = re.compile(r"\w*(masks?|segmentations?|ground_?truth)", re.IGNORECASE)
_SHARD = re.compile(r"\d+-of-(\d+)")
_NAME_THE_SPLITS = "Name the splits with --data, --validation-data and --test-data"


def read_path(path: Path, request: Request) -> RawSplits:
    """Read a file, or the first layout that a folder has.

    The layouts are CIFAR batches, files and folders that are named after splits, class folders,
    loose arrays, one data file, and a single folder that holds any of these.
    """
    if not path.is_dir():
        return formats.read_file(path, request)
    entries, data_files = folders.visible(path), _data_files(path)
    if any(map(cifar.is_batch, entries)):
        return cifar.read_batches(entries, path, request)
    inner = [one for one in entries if one.is_dir()]
    pictured = [one for one in inner if any(folders.images_under(one))]
    has_classes = len(pictured) > 1 and not all(split_of(one.name) for one in pictured)
    loose = list(filter(arrays.is_loose, entries)) or _halves_of_pairs(data_files)
    other_files = [one for one in data_files if loose or not split_of(one.name)]
    try:
        if raws := _read_splits(inner, [] if loose else data_files, request):
            return raws
    except NoLabelsError:
        if not has_classes and not other_files:
            raise
    if has_classes:
        return _better_list(other_files, request) or _read_class_folders(path, request)
    if loose:
        return arrays.read_loose(loose, request.ledger)
    if other_files:
        return _read_together(other_files, "the data", request)
    if len(inner) == 1 and not _is_flat(inner[0]):
        return read_path(inner[0], request)
    if len(pictured) == 1 and not _has_images(pictured[0]) and folders.visible(pictured[0])[1:]:
        return read_path(pictured[0], request)
    if len(pictured) == 1:
        return _read_class_folders(path, request)
    if pictured or _has_images(path):
        raise NoLabelsError(
            f"{path} holds images without labels. Put each class in a subfolder, or pass a CSV "
            "file that lists the images and their labels."
        )
    for file in folders.files_under(path):
        if folders.is_image_name(file.name):
            raise RobotError(f"Pillow cannot read {file}, or any image beside it. Convert to PNG.")
    raise NoLabelsError(f"{path} holds no data: {formats.known_formats()}.")


def one_split(found: RawSplits, split: SplitName, ledger: Ledger) -> Raw:
    """Return what a source that stands for one `split` supplies, and leave out its other splits."""
    first = next(iter(found.values()))
    if len(found) > 1 and split not in found:
        raise RobotError(f"{first.source} is one of several splits there, and none is {split}.")
    for other in found.values():
        if other is not found.get(split, first):
            other.leave_out(f"only the {split} split is taken from there", ledger, False)
    return found.get(split, first)


def _read_splits(inner: list[Path], data_files: list[Path], request: Request) -> RawSplits:
    """Read the folders and files that are named after a split, if there are any."""
    splits = assign_splits([path.name for path in inner + data_files])
    # Beside other classes, a folder of images that is named `train` is a class too.
    has_classes = any(_is_flat(path) and not splits[path.name] for path in inner)
    homes = [path for path in inner if splits[path.name] and not _is_flat(path)]
    homes = [one for one in homes if not has_classes or _data_files(one) or not _has_images(one)]
    lists = [path for path in data_files if splits[path.name]]
    if not homes and not lists:
        return {}
    for path in inner + data_files:
        if not splits[path.name]:
            request.ledger.pass_over(path, f"its name gives no split. {_NAME_THE_SPLITS}")
    # Once one split needs its list, lists decide for all: they may share out a single folder.
    needs_lists = {splits[path.name] for path in lists} - {splits[path.name] for path in homes}
    raws: RawSplits = {}
    faults = []
    for split in SPLIT_NAMES:
        for paths in (lists, homes) if needs_lists else (homes, lists):
            own = [path for path in paths if splits[path.name] == split]
            if not own or split in raws:
                continue
            try:
                found = _read_together(own, f"the {split} split", request)
            except NoLabelsError as fault:
                faults.append(fault)
                for path in own:
                    request.ledger.pass_over(path, str(fault).split(". ")[0])
            else:
                raws[split] = one_split(found, split, request.ledger)
                column = next(iter(raws.values())).label_column
                request = replace(request, label_column_of_train=column)
    if not raws:
        raise faults[0]
    return raws


def _read_together(paths: Sequence[Path], role: str, request: Request) -> RawSplits:
    """Read one file or folder, or the numbered shards of a table."""
    if (shard := _SHARD.search(paths[0].name)) and len(paths) < (count := int(shard[1])):
        reason = f"of {count} shards, the folder has only {len(paths)}"
        request.ledger.leave_out("shard", [f"beside {paths[0]}"], reason, count - len(paths))
    if len(paths) == 1:
        return read_path(paths[0], request)
    are_alike = len({re.sub(r"-[0-9a-f]{16}|\d+", "", path.name) for path in paths}) == 1
    if not are_alike or not (shard or paths[0].suffix == ".parquet"):
        names = " and ".join(path.name for path in paths[:5])
        raise RobotError(f"{paths[0].parent}: {names} could each be {role}. {_NAME_THE_SPLITS}.")
    shards = [formats.read_file(path, request) for path in paths]
    keys = dict.fromkeys(key for shard in shards for key in shard)
    return {key: _joined([shard[key] for shard in shards if key in shard]) for key in keys}


def _joined(shards: Sequence[Raw]) -> Raw:
    return replace(
        shards[0],
        images=np.concatenate([shard.images for shard in shards]),
        labels=np.concatenate([shard.labels for shard in shards]),
        source=f"{shards[0].source} and {len(shards) - 1} more",
        places=[shard.place(row) for shard in shards for row in range(len(shard.labels))],
        notes=tuple(note for shard in shards for note in shard.notes),
    )


def _better_list(tables: Sequence[Path], request: Request) -> RawSplits | None:
    """Read a list of image files that says more than their folders: splits, or other labels."""
    for table in [path for path in tables if not arrays.is_container(path)]:
        try:
            raw, *others = formats.read_file(table, replace(request, ledger=Ledger())).values()
        except RobotError as fault:
            request.ledger.pass_over(table, str(fault))
            continue
        pairs = set(zip((file.parent for file in raw.files()), raw.labels, strict=False))
        follows_folders = len(pairs) == len(dict(pairs)) == len(set(raw.labels))
        is_about_labels = raw.lies_in or _ABOUT_LABELS.search(table.name)
        if raw.are_files and (others or (is_about_labels and not follows_folders)):
            return formats.read_file(table, request)
        if follows_folders:
            request.ledger.pass_over(table, "the class folders give the same labels", False)
    return None


def _read_class_folders(folder: Path, request: Request) -> RawSplits:
    """Label each image by its top folder. An empty folder is a class too, as it is for Keras."""
    names = tuple(path.name for path in folders.visible(folder) if path.is_dir())
    files = [file for name in names for file in folders.images_under(folder / name)]
    places = [file.relative_to(folder) for file in files]
    labels = np.array([place.parts[0] for place in places])
    raw = Raw(np.fromiter(files, object), labels, str(folder), list(map(str, places)), names)
    if masks := [place for place in places if any(map(_MASKS.fullmatch, place.parts[1:-1]))]:
        those = f"{len(masks):,} files like {folder / masks[0]}"
        raw = replace(raw, notes=(f"{those} look like masks, and are read as images.",))
    return replace(raw, named=True, are_files=True).by_folder(folder, request.ledger)


def _halves_of_pairs(paths: Sequence[Path]) -> list[Path]:
    """Return containers that are named for one array each, as `imgs.npz` and `labels.npz` are."""
    halves = [one for one in paths if role_of(one.name) and arrays.is_container(one)]
    return halves if {role_of(one.name) for one in halves} == {"images", "labels"} else []


def _data_files(folder: Path) -> list[Path]:
    suffixes = formats.suffixes()
    return [
        path
        for path in folders.visible(folder)
        if path.name.lower().endswith(suffixes) or _is_text_list(path)
        if path.is_file() and not _is_about_a_model(path)
    ]


def _is_about_a_model(path: Path) -> bool:
    """Tell a model's own table, such as `test_results.csv`, but not `biopsy_results.csv`."""
    found = words(path.name)
    is_a_record = split_of(path.name) and {"result", "results", "log", "logs"} & set(found)
    return bool(is_a_record) or any(map(_ABOUT_A_MODEL.fullmatch, found))


def _is_text_list(path: Path) -> bool:
    """Tell whether this is a `.txt` file whose first line has the name of an image, and more."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open(encoding="latin-1") as file:
        cells = re.split(r"[\s,;]+", file.readline(1000).strip())
    return len(cells) > 1 and folders.is_image_name(cells[0])


def _is_flat(folder: Path) -> bool:
    """Tell whether a folder holds images, but neither class folders nor a list of labels."""
    has_folders = any(path.is_dir() for path in folders.visible(folder))
    return not has_folders and _has_images(folder) and not _data_files(folder)


def _has_images(folder: Path) -> bool:
    return any(one.is_file() and folders.is_readable_image(one) for one in folders.visible(folder))
