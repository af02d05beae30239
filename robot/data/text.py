"""Text in tables and labels: its encoding, and the numbers that it spells."""

import re

import charset_normalizer

from robot.base.errors import RobotError
from robot.base.guesses import Doubt

_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_REMEDY = "Name its encoding with --encoding, such as cp1251 or shift_jis, or save it as UTF-8"
_BETWEEN_PIXELS = str.maketrans("[](),;\n\t", "        ")
_SEVERAL_NUMBERS = re.compile(r"\s*(?:[-+]?\.?\d[\d.eE+-]*\s+){3}")


def decode(content: bytes, encoding: str | None, source: object) -> tuple[str, tuple[str, ...]]:
    """Return the text, and a warning if letters beyond ASCII rest on a guess of the encoding."""
    if encoding:
        try:
            return content.decode(encoding), ()
        except UnicodeError as error:
            raise RobotError(f"{source} is not in --encoding {encoding}: {error}.") from None
    # The threshold admits names that look nothing like prose. Valid Unicode is always preferred.
    readings = charset_normalizer.from_bytes(content, threshold=99, cp_isolation=_USUAL_ENCODINGS)
    found = min(readings, key=lambda one: not one.encoding.startswith("utf"), default=None)
    if found is None:
        raise RobotError(f"{source} is not text in UTF-8, UTF-16 or cp1252. {_REMEDY}.")
    if found.encoding.startswith("utf") or content.isascii():
        return str(found), ()
    guess = f"{source} is not Unicode, and was read as {found.encoding} (Western European)"
    rival = "Another encoding would give other names, which may sort in another class order"
    return str(found), (Doubt.of("the encoding", guess, rival, _REMEDY),)


def number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return None


def spaced(cell: str) -> str:
    """Replace the brackets and commas in a list of numbers with spaces."""
    return cell.translate(_BETWEEN_PIXELS)


def holds_pixels(cell: str) -> bool:
    """Tell whether a cell holds a whole image as numbers, as in FER2013."""
    return bool(_SEVERAL_NUMBERS.match(spaced(cell[:200])))
