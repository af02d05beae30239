"""Every file, array, row and column of the data is either used or named here, with the reason."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from robot.base.errors import RobotError, amount
from robot.base.records import Record
from robot.data import folders

_EXAMPLES = 3
_SPLIT_WORD = re.compile("train|test|split|(?<![a-z])val", re.IGNORECASE)
_ARCHIVES = (".npy", ".zip", ".tar", ".gz", ".tfrecord")


class NoLabelsError(RobotError):
    """A source has no labels. As one split among others, it is left out instead of refused."""


class LeftOut(Record):
    """Some part of the user's data that no figure describes."""

    count: int
    what: str
    """A noun in the singular, such as `image`, `row` or `column`."""
    reason: str
    examples: tuple[str, ...]
    may_matter: bool
    """It could hold images or labels, so it draws a warning."""

    def describe(self) -> str:
        more = ", ..." if self.count > len(self.examples) > 1 else ""
        return f"{amount(self.count, self.what)} ({', '.join(self.examples)}{more}): {self.reason}"


class Ledger:
    """Readers enter what they use and what they leave out, and `audit` finds all the rest."""

    def __init__(self) -> None:
        self.left_out: list[LeftOut] = []
        self._used: set[str] = set()
        self._reasons: dict[Path, tuple[str, bool]] = {}

    def use(self, files: Iterable[Path]) -> None:
        self._used.update(map(os.path.abspath, files))

    def leave_out(
        self, what: str, names: Sequence[str], reason: str, count: int = 0, may_matter: bool = True
    ) -> None:
        """Enter the things that `names` lists, or `count` things that lie in those places."""
        count, reason, examples = count or len(names), reason.rstrip("."), tuple(names[:_EXAMPLES])
        entry = LeftOut(
            count=count, what=what, reason=reason, examples=examples, may_matter=may_matter
        )
        if names and entry not in self.left_out:
            self.left_out.append(entry)

    def pass_over(self, path: Path, reason: str, may_matter: bool = True) -> None:
        """Give the reason for a file, or for all files below a folder, unless they get used."""
        self._reasons[path] = reason, may_matter

    def audit(self, folder: Path, data_suffixes: tuple[str, ...]) -> None:
        """Enter every file below `folder` that no reader has used."""
        groups: dict[tuple[str, str, bool], list[str]] = {}
        for file in folders.files_under(folder):
            if os.path.abspath(file) not in self._used:  # noqa: PTH100
                explanation = self._explain(file, data_suffixes + _ARCHIVES)
                groups.setdefault(explanation, []).append(str(file.relative_to(folder)))
        for (what, reason, may_matter), names in groups.items():
            self.leave_out(what, names, reason, may_matter=may_matter)

    def _explain(self, file: Path, data_suffixes: tuple[str, ...]) -> tuple[str, str, bool]:
        """Return what the file is, why it is unused, and whether that may matter."""
        given = next((self._reasons[p] for p in (file, *file.parents) if p in self._reasons), None)
        if folders.is_readable_image(file):
            return "image", *(given or ("no class folder or list gives a label", True))
        if folders.is_image_name(file.name):
            return "image", *(given or ("Pillow cannot read the format. Convert to PNG", True))
        if file in self._reasons or file.name.lower().endswith(data_suffixes):
            usual = "other files supply the images and labels. To read it, pass it as --data"
            return "file", *(given or (usual, True))
        if file.suffix.lower() in (".txt", ".json", ".lst") and _SPLIT_WORD.search(file.stem):
            return "file", "it may assign splits, which only a table with labels can do here", True
        return "file", "neither an image nor data", False
