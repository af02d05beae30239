"""The threats that `--threat` knows, and how text such as `rotate=30,shift=0.1` becomes one."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from robot.base.errors import RobotError, blame, suggest
from robot.base.records import as_items
from robot.threats.balls import Ball
from robot.threats.natural import NaturalChanges
from robot.threats.occlusion import Occlusion
from robot.threats.patch import Patch
from robot.threats.threat import Threat
from robot.threats.union import Survey, Union

_BUILT_IN: list[type[Threat]] = [Ball, NaturalChanges, Patch, Occlusion]
ALL = "all"
_USUAL_SIZES = (
    "patch=0.05 occlusion=0.05 rotate=15 shift=0.1 scale=0.1 blur=1 hue=0.05 saturation=0.3 "
    "contrast=0.3 brightness=0.1 jpeg=50"
)
_EXAMPLE = "such as rotate=30,shift=0.1"
_OTHER_NAMES = {
    "rotation": "rotate", "translate": "shift", "translation": "shift", "zoom": "scale",
    "eps": "linf", "noise": "linf", "sticker": "patch",
}  # fmt: skip
_Kind = TypeVar("_Kind", bound=type[Threat])


@functools.cache
def _by_name() -> dict[str, type[Threat]]:
    kinds: list[type[Threat]] = []
    for point in entry_points(group="robot.threats"):
        with blame(f"The threat plug-in '{point.name}' does not load"):
            kinds.append(point.load())
    return {name: kind for kind in kinds + _BUILT_IN for name in kind.names()}


def known_threats() -> list[type[Threat]]:
    return [*(kind for kind in dict.fromkeys(_by_name().values()) if kind.searches), Union]


def register_threat(kind: _Kind) -> _Kind:
    """Make a subclass of `Threat` known to the setting `threat`. It can be used as a decorator.

    A package can also list the class under the entry-point group `robot.threats`.

    Args:
        kind: A frozen dataclass that derives from `Threat`. `help(robot.Threat)` describes it.

    Returns:
        The same class.

    Raises:
        RobotError: If the class has no field, or takes a name of a built-in threat.

    Example:
        >>> robot.register_threat(Square)
        >>> robot.harden(model, data, threat="square=3")
    """
    if not (isinstance(kind, type) and issubclass(kind, Threat) and kind.names()):
        raise RobotError("A threat is a frozen dataclass that derives from Threat and has a field.")
    if taken := [name for name in kind.names() if _by_name().get(name) in _BUILT_IN]:
        raise RobotError(f"--threat {taken[0]} is built in. Give {kind.__name__} another name.")
    _by_name().update(dict.fromkeys(kind.names(), kind))
    return kind


def survey(linf: float, l2: float) -> Threat:
    """Return what `--threat all` stands for, on data that has these usual radii."""
    return Survey((Ball("linf", linf), Ball("l2", l2), *map(_one, _USUAL_SIZES.split())))


def read_threat(value: Any) -> Threat:
    """Make a threat from text, a mapping or a threat, or a union from a list of those.

    Raises a `ValueError` that says what is wrong.
    """
    listed = value.parts if isinstance(value, Threat) else value
    listed = listed if isinstance(listed, list | tuple) and listed else [listed]
    parts = tuple(dict.fromkeys(map(_one, listed)))
    names = [part.name for part in parts]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"--threat names {twice[0]} twice. Keep the larger size.")
    return Union(parts) if len(parts) > 1 else parts[0]


def _one(value: Any) -> Threat:
    if isinstance(value, Threat):
        value = value.written()
    if isinstance(value, Mapping):
        value = [f"{name}={size}" for name, size in value.items()]
    given: dict[str, str] = {}
    for item in map(str, as_items(value)):
        name, equals, size = (part.strip().lower() for part in item.partition("="))
        if name.isdigit() and given:
            raise ValueError(f"--threat takes sizes with a decimal point, {_EXAMPLE}.")
        if name == ALL:
            raise ValueError("--threat all stands alone, and takes no size.")
        if not equals:
            raise ValueError(f"--threat takes changes with sizes, {_EXAMPLE}, not '{item:.40}'.")
        if name not in _by_name():
            hint = suggest(_OTHER_NAMES.get(name, name), _by_name())
            raise ValueError(f"--threat knows no change '{name:.40}'. {hint}")
        if name in given:
            raise ValueError(f"--threat names {name} twice.")
        given[name] = size
    kinds = {_by_name()[name] for name in given} or {NaturalChanges}
    if len(kinds) > 1:
        raise ValueError(
            f"--threat cannot combine {' and '.join(given)} in one image. To withstand each, give "
            "each a --threat of its own."
        )
    return kinds.pop().read(given)


def as_text(value: Any) -> str | tuple[str, ...]:
    """Return the one spelling that settings store, which for a union has a text for each part."""
    if [str(item).strip().lower() for item in as_items(value)] == [ALL]:
        return ALL
    first, *others = (part.spelled() for part in read_threat(value).parts)
    return (first, *others) if others else first
