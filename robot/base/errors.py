"""The exceptions for a user's mistake and for an interrupt, and helpers for their messages."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


class RobotError(Exception):
    """Bad input. The message names the cause; the command prints it and exits with status 2."""


class MisfitError(RobotError):
    """The model and the data are each sound, but the model is not for these images."""


class Interrupted(KeyboardInterrupt):
    """The run was stopped. Its message gives the command that resumes it."""

    def __init__(self, folder: Path, command: str, is_saved: bool = True) -> None:
        lead = "Progress is saved. To go on" if is_saved else "No progress is saved. To start again"
        super().__init__(f"{lead}: {command}")
        self.folder, self.command = folder, command


def amount(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 test` or `2,000 tests`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(value: float) -> str:
    """Write a share as a percentage, with no more digits than the user gave."""
    return f"{100 * value:.6g}%"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{5 * math.ceil(seconds / 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"


def list_names(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 20 else (*names[:10], "...", *names[-2:]))


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or else all of them."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word, choices, n=1)
    if nearest:
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to set."


def missing(what: str, source: str, names: Iterable[str]) -> RobotError:
    """Return the error for a missing path. A bare word may be one of the `names`, misspelt."""
    is_a_word = not Path(source).suffix and len(Path(source).parts) == 1
    hint = f" Nor is it a name: {suggest(source, names)}" if is_a_word else ""
    return RobotError(f"The {what} {source} does not exist.{hint}")


def check_extra(what: object, extra: str, *modules: str) -> None:
    """Refuse `what` unless the modules that it needs from one of robot's extras are installed."""
    if not all(map(find_spec, modules)):
        raise RobotError(f"{what} needs robot's extra {extra}: pip install 'robot-dl[{extra}]'.")


def brief(error: BaseException, most: int = 300) -> str:
    """Put a library's error on one line, without the configuration that Keras appends."""
    while error.__cause__ or (error.__context__ and "Exception encountered" in str(error)):
        error = error.__cause__ or error.__context__ or error
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    text = re.split(r"Full object config|Arguments received by|Received: config", text)[0]
    text = " ".join(text.split()) or type(error).__name__
    return text if len(text) <= most else text[: most - 3] + "..."


@contextmanager
def blame(what: str, advice: str = "") -> Iterator[None]:
    """Turn any failure of the user's file or code inside the block into a `RobotError`."""
    try:
        yield
    except RobotError:
        raise
    except Exception as error:
        raise RobotError(f"{what}: {brief(error).rstrip('.')}. {advice}".strip()) from error


def flag_of(key: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + key.replace("_", "-")
