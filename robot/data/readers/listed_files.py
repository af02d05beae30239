"""Find the image files that a CSV lists."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

from robot.data.names import split_of
from robot.data.readers import images
from robot.data.readers.tables import Row
from robot.errors import RobotError


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/").split("/")


def _nearby(table: Path) -> dict[str, list[Path]]:
    """The images below the CSV's folder, by name, with and without their suffix."""
    found: dict[str, list[Path]] = {}
    for file in images.images_under(table.parent):
        for name in (file.name, file.stem):
            found.setdefault(_parts(name)[0], []).append(file)
    return found


def names_a_file(table: Path, cell: str) -> bool:
    return _parts(cell)[-1] in _nearby(table)


def column_of_stems(table: Path, row: Row) -> int | None:
    """The column that names images without their suffix, if one does."""
    nearby = _nearby(table)
    return next((at for at, cell in enumerate(row.cells) if _parts(cell)[-1] in nearby), None)


def find_files(table: Path, rows: Sequence[Row], column: int) -> list[Path]:
    """Paths count from the CSV's folder; otherwise the file below it whose path ends most alike."""
    nearby: dict[str, list[Path]] = {}
    files = []
    for row in rows:
        name = row.cells[column].replace("\\", "/")
        found = [place for place in (table.parent / name, Path(name)) if place.is_file()][:1]
        if not found:
            nearby = nearby or _nearby(table)
            *folders, last = _parts(name)
            found = nearby.get(last, [])
            for depth, folder in enumerate(reversed(folders), start=2):
                alike = [f for f in found if _parts(f.as_posix())[-depth:][:1] == [folder]]
                found = alike or found
        if len(found) > 1 and (split := split_of(table.stem)):
            found = [file for file in found if split_of(file.parent.name) == split] or found
        if len(found) != 1:
            fault = f"could be {found[0]} or {found[1]}" if found else "does not exist"
            raise RobotError(f"{table}, line {row.line}: the image '{name}' {fault}.")
        files.append(found[0])
    listed_as: dict[Path, str] = {}
    for row, file in zip(rows, files, strict=True):
        name = row.cells[column]
        if _parts(listed_as.setdefault(file, name))[-2:] != _parts(name)[-2:]:
            raise RobotError(
                f"{table}, line {row.line}: '{name}' and '{listed_as[file]}' both lead to {file}. "
                "One of the two images is missing."
            )
    return files
