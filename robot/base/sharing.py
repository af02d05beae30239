"""Paths in what users pass on, which must not give away their name or the layout of their disk."""

import os
import re
from pathlib import Path
from typing import Any

from robot.base.records import Record

_START = r"(?<![\w.~:/-])"
_FOLDERS = re.compile(rf"{_START}/(?:[^/\n]+/)+")


def from_home(text: str) -> str:
    """Replace the user's home folder with `~`."""
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(f"{_START}{re.escape(home)}/", "~/", text) if home else text


def shareable(value: Any) -> Any:
    """Make every path in a text, or in records of text, count from the working folder or `~`."""
    if isinstance(value, Record):
        return value.but(**shareable(dict(value)))
    if isinstance(value, dict):
        return {key: shareable(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(shareable, value))
    if not isinstance(value, str) or "/" not in value:
        return value
    is_at_home = Path.cwd().is_relative_to(os.path.expanduser("~"))
    text = value if is_at_home else from_home(value)
    at = 0
    while found := _FOLDERS.search(text, at):
        # The match may run on into the rest of a sentence, so only existing folders count.
        folder = next(one for one in Path(found[0], "_").parents if os.path.isdir(one))
        at = found.start() + 1
        if folder.name and found[0].startswith(f"{folder}/"):
            relative = f"{os.path.relpath(folder)}/".removeprefix("./")
            text = text[: found.start()] + relative + text[found.start() + len(str(folder)) + 1 :]
    return text
