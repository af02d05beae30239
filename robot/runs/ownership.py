"""The one place that decides whether a path which the user can name may be written or removed.

robot writes where nothing is, and replaces or removes only what it wrote itself. It knows a report
by its first lines, and a model in a run folder by the hash that it noted when it wrote it.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from robot import migrate
from robot.base.errors import RobotError, blame
from robot.base.files import PARTIAL_PREFIX, sha256_of, write_file, writing

_LEFT_BY_BROWSING = (".DS_Store", "Thumbs.db", "desktop.ini")
"""A file manager writes these into any folder that the user looks at."""
_HASHES = ".written.json"


def check_writable(path: Path) -> None:
    with writing(path):
        tempfile.TemporaryFile(dir=next(p for p in path.absolute().parents if p.exists())).close()


def check_new_file(path: Path, suffix: str) -> None:
    """Refuse, before the work, an `--out` that could not take its result."""
    if path.suffix != suffix:
        raise RobotError(f"--out takes the name of a {suffix} file, not {path}.")
    with writing(path):
        if path.exists() or path.is_symlink():
            raise RobotError(f"{path} exists, and is never overwritten. Name another with --out.")
    check_writable(path)


def check_new_folder(folder: Path, flag: str) -> None:
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise RobotError(f"{flag} needs a new or empty folder, and {folder} is not.")
    check_writable(folder / "file")


def check_report(path: Path, flag: str, is_own: bool) -> None:
    """Refuse to write a report over any file but an empty one, or a report that `is_own`."""
    with writing(path):
        is_free = not path.exists() or (path.is_file() and not path.stat().st_size)
    if not is_free and not is_own:
        raise RobotError(f"{flag} {path} would overwrite something else. Name a new file.")
    check_writable(path)


class ModelFiles:
    """The models, exports, records and failures that robot has put into a run folder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._list = folder, folder / _HASHES
        self._hashes: dict[str, list[str]] = {}
        self._unsure: set[str] = set()
        """The run may have written these files. They are set aside, and never replaced."""
        if self._list.exists():
            with blame(f"{self._list} is damaged"):
                self._hashes = dict(json.loads(self._list.read_bytes()))
        else:
            self._hashes, self._unsure = migrate.models_of_a_run(folder)

    def _is_foreign(self, path: Path) -> bool:
        if path.is_symlink():
            return True
        return path.exists() and _hash_of(path) not in self._hashes.get(path.name, ())

    def check(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._unsure and self._is_foreign(path := self._folder / name):
                raise RobotError(
                    f"{path} is not the one that this run wrote, and is never overwritten. Move it "
                    "out of the folder."
                )

    def free_stem(self, stem: str) -> str:
        """Return `stem`, with a number added if a file of the user's has that name."""
        return next(
            s for s in numbered(stem) if not any(map(self._is_foreign, self._folder.glob(f"{s}.*")))
        )

    @contextmanager
    def adding(self, alone: bool = False) -> Iterator[Path]:
        """Yield a scratch folder, whose files move in together. If `alone`, the earlier ones go."""
        scratch = self._folder / f"{PARTIAL_PREFIX}models"
        try:
            with writing(self._folder):
                remove(scratch)
                scratch.mkdir()
            yield scratch
            with writing(self._folder):
                self._move_in(scratch, alone)
        finally:
            remove(scratch)

    def _move_in(self, scratch: Path, alone: bool) -> None:
        new = {path.name: _hash_of(path) for path in scratch.iterdir()}
        moving = [name for name in new if not _holds(self._folder / name, new[name])]
        self.check(moving)
        for name in self._unsure & set(moving):
            set_aside(self._folder / name)
            self._unsure.remove(name)
        # Noted first, so that the files are known whenever the process dies.
        for name in moving:
            self._hashes.setdefault(name, []).append(new[name])
        write_file(self._list, json.dumps(self._hashes))
        for path in list(self._folder.iterdir()) if alone else ():
            if path.name in self._hashes.keys() - new.keys() and not self._is_foreign(path):
                remove(path)
        for name in moving:
            if (self._folder / name).is_dir():
                remove(self._folder / name)
            (scratch / name).replace(self._folder / name)


def numbered(name: str) -> Iterator[str]:
    """Yield `name`, `name-2`, `name-3` and so on."""
    return (name if number == 1 else f"{name}-{number}" for number in count(1))


def set_aside(path: Path) -> None:
    """Put `earlier-` before the name of the path, with a number if that name is taken."""
    names = (path.with_name(f"{mark}-{path.name}") for mark in numbered("earlier"))
    with suppress(FileNotFoundError):
        path.rename(next(name for name in names if not os.path.lexists(name)))


def remove(path: Path) -> None:
    """Remove a file or a folder. The caller must know it to be robot's own."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _holds(path: Path, digest: str) -> bool:
    return path.exists() and _hash_of(path) == digest


def _hash_of(path: Path) -> str:
    if not path.is_dir():
        return sha256_of(path)
    own = sorted(inner for inner in path.iterdir() if inner.name not in _LEFT_BY_BROWSING)
    listed = [(inner.name, _hash_of(inner)) for inner in own]
    return hashlib.sha256(repr(listed).encode()).hexdigest()
