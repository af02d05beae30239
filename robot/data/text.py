"""From the bytes of a table, or of labels, to text."""

import charset_normalizer

from robot.base.errors import RobotError
from robot.base.guesses import Doubt

_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_REMEDY = "Name its encoding with --encoding, such as cp1251 or shift_jis, or save it as UTF-8"


def decode(content: bytes, encoding: str | None, source: object) -> tuple[str, tuple[str, ...]]:
    """The text, and a warning if letters beyond ASCII rest on a guess of the encoding."""
    if encoding:
        try:
            return content.decode(encoding), ()
        except UnicodeError as error:
            raise RobotError(f"{source} is not in --encoding {encoding}: {error}.") from None
    # However unlike prose the names look, they are admitted, and valid Unicode is Unicode.
    readings = charset_normalizer.from_bytes(content, threshold=99, cp_isolation=_USUAL_ENCODINGS)
    found = min(readings, key=lambda one: not one.encoding.startswith("utf"), default=None)
    if found is None:
        raise RobotError(f"{source} is not text in UTF-8, UTF-16 or cp1252. {_REMEDY}.")
    if found.encoding.startswith("utf") or content.isascii():
        return str(found), ()
    guess = f"{source} is not Unicode, and was read as {found.encoding} (Western European)"
    rival = "Another encoding would give other names, which may sort in another class order"
    return str(found), (Doubt.of("the encoding", guess, rival, _REMEDY),)
