"""Work out how a folder lays out its splits and labels, and read each split in its own way."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.data import folders
from robot.data.accounting import Ledger, NoLabelsError
from robot.data.dataset import SPLIT_NAMES, Raw, RawSplits, Request, SplitName
from robot.data.names import assign_splits, split_of, words
from robot.data.readers import arrays, cifar
from robot.data.readers.paths import FORMATS, read_file
from robot.data.readers.pictures import as_column
from robot.data.readers.table_data import split_by_folder

_ABOUT_A_MODEL = re.compile(r"submission|pred(ictions?|s)?|history|metrics|loss")
"""Words in the name of a table that a model or its training wrote. It is never the labels."""
_ABOUT_LABELS = re.compile(r"label|meta|annot|class|truth", re.IGNORECASE)
_MASKS = re.compile(r"\w*(masks?|segmentations?|ground_?truth)", re.IGNORECASE)
_SHARD = re.compile(r"\d+-of-(\d+)")
_NO_SPLIT = "its name gives no split. Name held-out data with --validation-data and --test-data"


def read_folder(folder: Path, request: Request) -> RawSplits:
    entries = folders.visible(folder)
    files = [path for path in entries if path.is_file()]
    inner = [path for path in entries if path.is_dir()]
    pictured = [path for path in inner if any(folders.images_under(path))]
    if any(map(cifar.is_batch, files)):
        return cifar.read_files(files, str(folder), request)
    data_files = _data_files(folder)
    loose = [path for path in files if arrays.is_loose_array(path)] or arrays.halves_of_pairs(
        data_files
    )
    has_classes = len(pictured) > 1 and not all(split_of(path.name) for path in pictured)
    split_folders = _split_folders(inner, pictured)
    split_files = [] if loose else [path for path in data_files if split_of(path.name)]
    try:
        if split_folders or split_files:
            return _read_splits(split_folders, split_files, [*inner, *data_files], request)
    except NoLabelsError:
        if not has_classes and set(data_files) <= set(split_files):
            raise
    data_files = [path for path in data_files if path not in split_files]
    if has_classes:
        return _better_list(data_files, request) or _read_class_folders(folder, request)
    if loose:
        return arrays.read_loose(loose, str(folder), request.ledger)
    if data_files:
        return _read_together(data_files, "the data", request)
    if len(inner) == 1 and not _is_flat(inner[0]):
        return read_folder(inner[0], request)
    if (
        len(pictured) == 1
        and not _has_images(pictured[0])
        and len(folders.visible(pictured[0])) > 1
    ):
        return read_folder(pictured[0], request)
    if len(pictured) == 1:
        return _read_class_folders(folder, request)
    if pictured or _has_images(folder):
        raise NoLabelsError(
            f"{folder} holds images without labels. Put each class in a subfolder, or pass a CSV "
            "file that lists the images and their labels."
        )
    others = [file for file in folders.files_under(folder) if folders.is_image_name(file.name)]
    if others:
        raise RobotError(f"Pillow cannot read {others[0]}, or any image beside it. Convert to PNG.")
    raise NoLabelsError(f"{folder} holds no data: {FORMATS}.")


def one_split(found: RawSplits, split: SplitName, ledger: Ledger) -> Raw:
    """What a source that stands for one `split` supplies. Any other split in it is left out."""
    if len(found) > 1 and split not in found:
        source = next(iter(found.values())).source
        raise RobotError(f"{source} is one of several splits there, and none is {split}.")
    raw = found.get(split) or next(iter(found.values()))
    for other in found.values():
        if other is not raw:
            leave_out(other, f"only the {split} split is taken from there", ledger, False)
    return raw


def leave_out(raw: Raw, reason: str, ledger: Ledger, may_matter: bool = True) -> None:
    ledger.use(raw.files())
    ledger.leave_out("image", [raw.source], reason, len(raw.images), may_matter)


def _split_folders(inner: Sequence[Path], pictured: Sequence[Path]) -> list[Path]:
    """Those with labels of their own. One named `train` with only images may be a class."""
    has_classes = any(_is_flat(path) and not split_of(path.name) for path in pictured)
    return [
        path
        for path in inner
        if split_of(path.name) and not _is_flat(path)
        if not (has_classes and _has_images(path) and not _data_files(path))
    ]


def _read_splits(
    split_folders: list[Path], split_files: list[Path], beside: list[Path], request: Request
) -> RawSplits:
    splits = assign_splits([path.name for path in beside])
    ledger, raws, faults = request.ledger, RawSplits(), list[NoLabelsError]()
    # Once one split needs its list, lists decide for all: they may share out a single folder.
    needs_lists = {splits[p.name] for p in split_files} - {splits[p.name] for p in split_folders}
    for path in beside:
        if not splits[path.name]:
            ledger.pass_over(path, _NO_SPLIT)
        elif _is_flat(path):
            ledger.pass_over(path, f"no class folder or list gives a label in {path}")
    for split in SPLIT_NAMES:
        lists = [path for path in split_files if splits[path.name] == split]
        homes = [path for path in split_folders if splits[path.name] == split]
        for source in filter(None, (lists, homes) if needs_lists else (homes, lists)):
            try:
                found = _read_together(source, f"the {split} split", request)
            except NoLabelsError as fault:
                faults.append(fault)
                for path in [path for path in beside if splits[path.name] == split]:
                    ledger.pass_over(path, str(fault).split(". ")[0])
            else:
                raws[split] = one_split(found, split, ledger)
                request = replace(
                    request, label_column_of_train=next(iter(raws.values())).label_column
                )
                break
    if not raws:
        raise faults[0]
    shared_lists = [path for path in beside if path.is_file() and not splits[path.name]]
    if any(_is_flat(path) and splits[path.name] not in (None, *raws) for path in beside):
        for key, raw in (_better_list(shared_lists, request) or {}).items():
            if key := key or raw.lies_in:
                raws.setdefault(key, raw)
    return raws


def _read_together(paths: Sequence[Path], role: str, request: Request) -> RawSplits:
    """One file or folder, or the numbered shards of a table."""
    if (shard := _SHARD.search(paths[0].name)) and len(paths) < (count := int(shard[1])):
        reason = f"of {count} shards, the folder has only {len(paths)}"
        request.ledger.leave_out("shard", [f"beside {paths[0]}"], reason, count - len(paths))
    if len(paths) == 1:
        return (read_folder if paths[0].is_dir() else read_file)(paths[0], request)
    if len({re.sub(r"-[0-9a-f]{16}|\d+", "", path.name) for path in paths}) > 1 or not all(
        _SHARD.search(path.name) or path.suffix == ".parquet" for path in paths
    ):
        names = " and ".join(path.name for path in paths[:5])
        raise RobotError(
            f"{paths[0].parent}: {names} could each be {role}. Name the splits with --data, "
            "--validation-data and --test-data."
        )
    shards = [read_file(path, request) for path in paths]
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
    """A list of image files that says more than their folders do: splits, or other labels."""
    for table in [path for path in tables if path.name.lower().endswith(folders.TABLES)]:
        try:
            found = read_file(table, replace(request, ledger=Ledger()))
        except RobotError as fault:
            request.ledger.pass_over(table, str(fault))
            continue
        raw = next(iter(found.values()))
        pairs = set(zip((file.parent for file in raw.files()), raw.labels, strict=False))
        follows_folders = len(pairs) == len(dict(pairs)) == len(set(raw.labels))
        says_more = len(found) > 1 or raw.lies_in or _ABOUT_LABELS.search(table.name)
        if raw.are_files and says_more and (len(found) > 1 or not follows_folders):
            return read_file(table, request)
        if raw.are_files and follows_folders:
            request.ledger.pass_over(table, "the class folders give the same labels", False)
    return None


def _read_class_folders(folder: Path, request: Request) -> RawSplits:
    """An empty folder is a class too, as it is for Keras."""
    classes = [path for path in folders.visible(folder) if path.is_dir()]
    pairs = [(file, path.name) for path in classes for file in folders.images_under(path)]
    files, labels = zip(*pairs, strict=True)
    places = [str(file.relative_to(folder)) for file in files]
    names = tuple(path.name for path in classes)
    masks = [place for place in places if any(map(_MASKS.fullmatch, Path(place).parts[1:-1]))]
    note = (
        f"{len(masks):,} files like {folder / masks[0]} look like masks, and are read as images."
        if masks
        else ""
    )
    raw = Raw(as_column(files), np.array(labels), str(folder), places, names, True, are_files=True)
    return split_by_folder(replace(raw, notes=(note,) * bool(masks)), folder, request)


def _data_files(folder: Path) -> list[Path]:
    files = [path for path in folders.visible(folder) if path.is_file()]
    return [
        path
        for path in files
        if path.name.lower().endswith(folders.TABLES + folders.CONTAINERS) or _is_text_list(path)
        if not _is_about_a_model(path)
    ]


def _is_about_a_model(path: Path) -> bool:
    """`test_results.csv` is, and `biopsy_results.csv` need not be."""
    found = words(path.name)
    is_a_record = split_of(path.name) and {"result", "results", "log", "logs"} & set(found)
    return bool(is_a_record) or any(map(_ABOUT_A_MODEL.fullmatch, found))


def _is_text_list(path: Path) -> bool:
    """A `.txt` file whose first line holds the name of an image, and more."""
    if path.suffix.lower() != ".txt":
        return False
    with path.open(encoding="latin-1") as file:
        cells = re.split(r"[\s,;]+", file.readline(1000).strip())
    return len(cells) > 1 and folders.is_image_name(cells[0])


def _is_flat(path: Path) -> bool:
    """A folder that holds images, but neither class folders nor a list of labels."""
    if not path.is_dir() or any(inner.is_dir() for inner in folders.visible(path)):
        return False
    return _has_images(path) and not _data_files(path)


def _has_images(folder: Path) -> bool:
    files = (path for path in folders.visible(folder) if path.is_file())
    return any(map(folders.is_readable_image, files))
