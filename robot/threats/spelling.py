"""`--threat rotate=30,shift=0.1`, read and written."""

import math
import re
from collections.abc import Mapping
from typing import Any

from robot.base.errors import suggest
from robot.base.records import as_items
from robot.threats.natural import FILLS, KINDS, NaturalChanges

_EXAMPLE = "such as rotate=30,shift=0.1"
_OTHER_NAMES = {"rotation": "rotate", "translate": "shift", "translation": "shift", "zoom": "scale"}


def read_threat(value: Any) -> NaturalChanges:
    """From text or a mapping. A `ValueError` says what is wrong with it."""
    given: dict[str, str] = {}
    for name, size in _pairs(value):
        if name in given:
            raise ValueError(f"--threat names {name} twice.")
        given[name] = size
    if (fill := given.pop("fill", FILLS[0])) not in FILLS:
        raise ValueError(f"--threat takes fill={' or fill='.join(FILLS)}, not fill={fill:.40}.")
    sizes = {name: _size(name, text) for name, text in given.items()}
    if not (kinds := tuple(kind for kind in KINDS if sizes.get(kind))):
        raise ValueError(f"--threat allows no change. Give one a size above 0, {_EXAMPLE}.")
    if fill != FILLS[0] and not {"rotate", "shift", "scale"} & {*kinds}:
        raise ValueError(f"--threat fill={fill} has no effect without rotate, shift or scale.")
    return NaturalChanges(kinds, tuple(sizes[kind] for kind in kinds), fill)


def as_text(value: Any) -> str:
    """The one spelling of a threat that settings store."""
    pairs = read_threat(value).as_mapping().items()
    return ",".join(f"{name}={str(size).removesuffix('.0')}" for name, size in pairs)


def _pairs(value: Any) -> list[tuple[str, str]]:
    if isinstance(value, Mapping):
        value = [f"{name}={size}" for name, size in value.items()]
    pairs: list[tuple[str, str]] = []
    for item in map(str, as_items(value)):
        name, equals, size = (part.strip().lower() for part in item.partition("="))
        if name.isdigit() and pairs:
            raise ValueError(f"--threat takes sizes with a decimal point, {_EXAMPLE}.")
        if name in ("linf", "l2", "eps"):
            raise ValueError("--threat is for natural changes. For pixel noise, pass --eps.")
        if not equals:
            raise ValueError(f"--threat takes changes with sizes, {_EXAMPLE}, not '{item:.40}'.")
        if name != "fill" and name not in KINDS:
            hint = suggest(_OTHER_NAMES.get(name, name), KINDS)
            raise ValueError(f"--threat knows no change '{name:.40}'. {hint}")
        pairs.append((name, size))
    return pairs


def _size(name: str, text: str) -> float:
    kind, is_share = KINDS[name], "share" in KINDS[name].meaning
    try:
        top, _, bottom = re.sub("%$", "/100", text).partition("/")
        size = float(top) / float(bottom or 1) if is_share else float(text)
    except (ValueError, ZeroDivisionError):
        size = math.nan
    if not 0 <= size <= kind.limit:
        raise ValueError(
            f"--threat {name} takes {kind.meaning}, from 0 to {kind.limit:g}, not '{text:.40}'."
        )
    return round(size, 12)
