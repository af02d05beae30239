"""Find the image files that a table lists."""

import functools
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from robot.base.errors import RobotError
from robot.data import folders
from robot.data.dataset import SplitName
from robot.data.names import assign_splits, split_of


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


class NearbyImages:
    """The images below a table's folder, by name, with and without their suffix."""

    def __init__(self, table: Path) -> None:
        self._folder = table.parent

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in folders.images_under(self._folder):
            for name in {file.name, file.stem}:
                found.setdefault(_parts(name)[0], []).append(file)
        return found

    def __contains__(self, name: str) -> bool:
        return _parts(name)[-1] in self._by_name

    @functools.cached_property
    def _splits(self) -> dict[Path, SplitName | None]:
        """For each folder with images, the split that its path names."""
        homes = {file.parent for files in self._by_name.values() for file in files}
        names = {home: home.relative_to(self._folder).parts for home in homes}
        return {home: next(filter(None, map(split_of, names[home])), None) for home in homes}

    def ending_like(self, name: str, split: SplitName | None) -> list[Path]:
        """Those of that name whose folders agree most with the folders in `name`.

        For the list of a `split` that has a folder, a namesake in another split's never counts.
        """
        *above, last = _parts(name)
        found = self._by_name.get(last, [])
        for depth, folder in enumerate(reversed(above), start=2):
            alike = [file for file in found if _parts(file.as_posix())[-depth:][:1] == [folder]]
            found = alike or found
        if split and split in self._splits.values():
            own = [file for file in found if self._splits[file.parent] == split]
            return own or [file for file in found if not self._splits[file.parent]]
        return found


def find_files(table: Path, names: Sequence[str], places: Sequence[str]) -> list[Path]:
    """Paths count from the table's folder; otherwise the file below it that ends most alike."""
    nearby, split = NearbyImages(table), split_of(table.stem)
    listed_as: dict[Path, str] = {}
    files = []
    for name, place in zip(names, places, strict=True):
        path = name.replace("\\", "/")
        found = list(filter(os.path.isfile, (table.parent / path, Path(path))))[:1]
        found = found or nearby.ending_like(name, split)
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else "does not exist"
            raise RobotError(f"{table}, {place}: the image '{name}' {fault}.")
        if _parts(listed_as.setdefault(found[0], name))[-2:] != _parts(name)[-2:]:
            raise RobotError(
                f"{table}, {place}: '{name}' and '{listed_as[found[0]]}' both lead to {found[0]}. "
                "One of the two images is missing."
            )
        files.append(found[0])
    return files


def splits_by_folder(root: Path, files: Iterable[object]) -> list[SplitName] | None:
    """The split of each file, if all lie in folders that are named after one, at one depth."""
    paths = [Path(os.path.relpath(file, root)) for file in files if isinstance(file, Path)]
    for depth in range(3):
        names = ["".join(path.parent.parts[depth : depth + 1]) for path in paths]
        splits = assign_splits(set(names))
        if paths and all(splits.values()):
            return [split for name in names if (split := splits[name])]
    return None
