"""Number the classes as the model does: by its own list of labels, and around a background."""

import re
import unicodedata
from collections import Counter

import numpy as np

from robot.base.errors import list_names
from robot.base.records import Array
from robot.data import text
from robot.data.dataset import Request

_NUMBERED = re.compile(r"(\d{1,6})[\s:;,.]+(\S.*)")
_BACKGROUND = "background"


def in_models_order(
    labels: list[Array], names: tuple[str, ...], named: bool, request: Request, notes: list[str]
) -> tuple[list[Array], tuple[str, ...], str]:
    """Return each split's labels, the class names, and the list that gave them, if one did."""
    origin, declared = _declared(request, notes)
    present = np.unique(np.concatenate(labels))
    places = _places([names[at] for at in present], declared)
    if places:
        table = np.zeros(len(names), np.int64)
        table[present] = places
        return [table[one] for one in labels], declared, origin
    keys, side = list(map(_key, declared)), request.background
    if not side and _BACKGROUND in keys and len(names) + 1 == len(keys) and not present[0]:
        side = "first" if keys[0] == _BACKGROUND else "last"
    if side == "first":
        labels, names = [one + 1 for one in labels], (_BACKGROUND, *names)
    elif side and len(names) + 1 == request.outputs:
        names = (*names, _BACKGROUND)
    if declared and named:
        notes.append(f"The data's classes are not those of {origin}: {list_names(declared)}.")
    return (labels, declared, origin) if declared and not named else (labels, names, "")


def _declared(request: Request, notes: list[str]) -> tuple[str, tuple[str, ...]]:
    """Read the first list that has a name for each output. Its lines may be numbered."""
    if request.classes:
        return "", ()
    if (stored := request.remembered_classes) and request.outputs in (None, len(stored)):
        return "the list stored in the model", stored
    for origin, content in request.label_lists:
        decoded, doubts = text.decode(content, request.encoding, origin)
        lines = [name for line in decoded.splitlines() if (name := line.strip('\ufeff\t ",;'))]
        found = sorted((int(m[1]), m[2]) for m in map(_NUMBERED.fullmatch, lines) if m)
        if [number - min(found[0][0], 1) for number, _ in found] == list(range(len(lines))):
            lines = [name.strip('"') for _, name in found]
        if len(lines) == request.outputs:
            notes += doubts
            counts = Counter(lines)
            return origin, tuple(f"{n}, {at}" if counts[n] > 1 else n for at, n in enumerate(lines))
        notes.append(f"Left out {origin}: its {len(lines):,} lines are not one for each output.")
    return "", ()


def _key(name: str) -> str:
    return re.sub(r"[\s_'\"-]", "", unicodedata.normalize("NFC", name).casefold())


def _places(names: list[str], declared: tuple[str, ...]) -> list[int]:
    """Return the one line that gives each name, or nothing if any name has no line of its own.

    A line may give several, as `n01440764 tench, Tinca tinca` gives three.
    """
    lines: dict[str, set[int]] = {}
    for at, line in enumerate(declared):
        for name in re.split(r",|(?<=^n\d{8}) ", line):
            lines.setdefault(_key(name), set()).add(at)
    lines |= {_key(line): {at} for at, line in enumerate(declared)}
    exact = {line: {at} for at, line in enumerate(declared)}  # `a` and `A` may be two classes.
    found = [exact.get(name) or lines.get(_key(name), set()) for name in names]
    places = [min(one) for one in found if len(one) == 1]
    return places if len(set(places)) == len(names) else []
