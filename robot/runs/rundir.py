"""The run folder: claimed by one process, written atomically, never overwritten by a new run."""

import functools
import json
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import fields
from datetime import datetime
from pathlib import Path
from typing import Any

import filelock

from robot.base.errors import RobotError, blame
from robot.base.files import PARTIAL_PREFIX, write_file, writing
from robot.base.records import FORMAT_VERSION, Array
from robot.data.archives import load_arrays, read_header, read_member, save_arrays
from robot.hardening.checkpoint import Checkpoint, Progress
from robot.models import training_record
from robot.results import Round
from robot.results.events import Confirmed, Event, RoundFinished
from robot.runs.ownership import ModelFiles, numbered, remove, set_aside

RUNS = Path("runs")
CONFIG, SUMMARY, EVIDENCE, REPORT = "config.yaml", "summary.json", "evidence.npz", "report.html"
CELLS, ORIGINAL, CHECKPOINT = "cells", "original.keras", "checkpoint.npz"
IMAGES, FAILURES, PREVIEW = "images.csv", "failures", "radius.png"
_EVENTS, _LOCK = "events.jsonl", ".lock"
_IDENTITY = "identity.json"
_ARRAY_FIELDS = [field.name for field in fields(Checkpoint) if field.name != "progress"]


def latest_run(command: str = "harden") -> Path:
    """Find the command's run under `runs/` that was written to last."""
    found = [path.parent for path in RUNS.glob(f"*/{CONFIG}") if _is_of(command, path.parent)]
    if not found:
        raise RobotError(f"There is no run to resume under {RUNS}/. Name its folder with --out.")
    return max(found, key=lambda run: max(_changed(run / n) for n in (CONFIG, _EVENTS, CELLS)))


def _changed(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _is_of(command: str, folder: Path) -> bool:
    config = folder / CONFIG
    return config.is_file() and f"command: {command}".encode() in config.read_bytes()


@contextmanager
def new_run(out: Path | None) -> Iterator["RunFolder"]:
    """Claim an empty folder. It is removed if the input proves bad before any work is kept."""
    created = [] if out is None else [p for p in (out, *out.parents) if not p.exists()]
    if out is None:
        created = [] if RUNS.exists() else [RUNS]
        out = _timestamped()
        created.insert(0, out)
    elif out.exists() and not out.is_dir():
        raise RobotError(f"--out {out} is a file. Name a new folder.")
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    if not (out / _LOCK).exists():
        _refuse_if_used(out)  # Before locking, which would leave a file in the user's folder.
    with _locked(out):
        _refuse_if_used(out)
        try:
            yield RunFolder(out)
        except RobotError:
            if not (out / CHECKPOINT).exists() and not (out / CELLS).exists():
                _discard(out, created)
            raise


@contextmanager
def existing_run(folder: Path, command: str = "harden") -> Iterator["RunFolder"]:
    if not _is_of(command, folder):
        raise RobotError(f"{folder} holds no run of robot {command} to resume.")
    with _locked(folder):
        for leftover in folder.rglob(f"{PARTIAL_PREFIX}*"):
            remove(leftover)
        yield RunFolder(folder)


def _timestamped() -> Path:
    for name in numbered(datetime.now().strftime("%Y%m%d-%H%M%S")):
        folder = RUNS / name
        with writing(folder), suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
        if not RUNS.is_dir():
            raise RobotError(f"{RUNS} is a file. Name a folder for the run with --out.")
    return folder


def _refuse_if_used(out: Path) -> None:
    if any(p.name != _LOCK and not p.name.startswith(PARTIAL_PREFIX) for p in out.iterdir()):
        resumable = any(_is_of(command, out) for command in ("harden", "compare", "study"))
        hint = ", or pass --resume to go on with that run" if resumable else ""
        raise RobotError(f"{out} is not empty, and is never overwritten. Name a new folder{hint}.")


def _discard(out: Path, created: list[Path]) -> None:
    for name in (CONFIG, ORIGINAL, PREVIEW, training_record.PATTERN, _EVENTS, "tensorboard", _LOCK):
        for path in out.glob(name):
            remove(path)
    with suppress(OSError):
        for folder in created:
            folder.rmdir()


def _locked(folder: Path) -> AbstractContextManager[Any]:
    with writing(folder):
        try:
            return filelock.FileLock(folder / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise RobotError(f"Another robot process is using {folder}.") from None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rounds: dict[int, Round] = {}

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @functools.cached_property
    def models(self) -> ModelFiles:
        return ModelFiles(self.path)

    @property
    def has_progress(self) -> bool:
        return any((self / name).exists() for name in (ORIGINAL, CHECKPOINT, CELLS))

    def replace_config(self, text: str) -> None:
        """Store the settings. If they have changed, the earlier result is set aside."""
        with writing(self.path):
            if (self / CONFIG).read_bytes() != text.encode(errors="backslashreplace"):
                for name in (SUMMARY, REPORT):
                    set_aside(self / name)
                write_file(self / CONFIG, text)

    def log(self, event: Event) -> None:
        """Listen for rounds. One that is confirmed later replaces its own line."""
        if isinstance(event, RoundFinished | Confirmed):
            self.write_events((self._rounds | {event.report.round: event.report}).values())

    def write_events(self, rounds: Iterable[Round]) -> None:
        """Write the whole log anew. It is never read, so a resumed run mends a damaged one."""
        self._rounds = {report.round: report for report in rounds}
        opening = {"format_version": FORMAT_VERSION, "event": "round"}
        lines = (json.dumps(opening | report.model_dump()) for report in self._rounds.values())
        write_file(self / _EVENTS, "".join(f"{line}\n" for line in lines))

    def made_under(self) -> dict[str, Any]:
        """Return the settings that the stored work records, if it records any."""
        if not (path := self / CHECKPOINT).exists():
            return dict(self.check_claim({}).get("settings", {}))
        with blame(f"{path} is damaged"), zipfile.ZipFile(path) as archive:
            return dict(read_header(read_member(archive, "header"), path).get("settings", {}))

    def save_checkpoint(
        self, state: Checkpoint, identity: Mapping[str, str], settings: Mapping[str, Any]
    ) -> None:
        groups = {name: getattr(state, name) for name in _ARRAY_FIELDS}
        header = {
            "identity": dict(identity),
            "settings": settings,
            "progress": state.progress.model_dump(),
            "sizes": {name: len(group) for name, group in groups.items()},
        }
        arrays = {f"{n}/{at}": a for n, group in groups.items() for at, a in enumerate(group)}
        save_arrays(self / CHECKPOINT, header, arrays)

    def load_checkpoint(self, identity: Mapping[str, str]) -> Checkpoint | None:
        """Load the checkpoint, if there is one. The run's `identity` must not have changed."""
        path = self / CHECKPOINT
        if not path.exists():
            return None
        header, arrays = load_arrays(path)
        with blame(f"{path} is damaged"):
            self.check_identity(header["identity"], identity)
            groups = {
                name: tuple(arrays[f"{name}/{at}"] for at in range(header["sizes"].get(name, 0)))
                for name in _ARRAY_FIELDS
            }
            return Checkpoint(Progress.model_validate(header["progress"]), **groups)

    def check_claim(self, identity: Mapping[str, str]) -> dict[str, Any]:
        """Return what a grid's cells rest on. Whatever is recorded already must be the same."""
        path, stored = self / CELLS / _IDENTITY, dict[str, Any](format_version=FORMAT_VERSION)
        if path.exists():
            with blame(f"{path} is damaged"):
                stored = json.loads(path.read_bytes())
                self.check_identity(stored, identity)
        return {**stored, **identity}

    def claim(self, identity: Mapping[str, str], settings: Mapping[str, Any]) -> None:
        record = self.check_claim(identity) | {"settings": settings}
        write_file(self / CELLS / _IDENTITY, json.dumps(record))

    def check_identity(self, stored: Mapping[str, str], current: Mapping[str, str]) -> None:
        for name, value in current.items():
            if stored.get(name, value) != value:
                raise RobotError(
                    f"The {name} is not the one that {self.path} began with, so --resume "
                    "cannot go on. Restore it, or start a new run."
                )

    def save_evidence(self, class_names: tuple[str, ...], arrays: Mapping[str, Array]) -> None:
        save_arrays(self / EVIDENCE, {"class_names": class_names}, arrays)

    def load_evidence(self) -> tuple[list[str], dict[str, Array]]:
        header, arrays = load_arrays(self / EVIDENCE)
        return header["class_names"], arrays
