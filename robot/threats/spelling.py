"""The threats that `--threat` knows, and how text such as `rotate=30,shift=0.1` becomes one."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from robot.base.errors import RobotError, blame, suggest
from robot.base.records import as_items
from robot.threats.natural import NaturalChanges
from robot.threats.threat import Threat

_BUILT_IN: list[type[Threat]] = [NaturalChanges]
_EXAMPLE = "such as rotate=30,shift=0.1"
_OTHER_NAMES = {"rotation": "rotate", "translate": "shift", "translation": "shift", "zoom": "scale"}
_Kind = TypeVar("_Kind", bound=type[Threat])


@functools.cache
def _by_name() -> dict[str, type[Threat]]:
    kinds: list[type[Threat]] = []
    for point in entry_points(group="robot.threats"):
        with blame(f"The threat plug-in '{point.name}' does not load"):
            kinds.append(point.load())
    return {name: kind for kind in kinds + _BUILT_IN for name in kind.names()}


def known_threats() -> list[type[Threat]]:
    return list(dict.fromkeys(_by_name().values()))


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


def read_threat(value: Any) -> Threat:
    """Make a threat from text, a mapping or a threat, or raise a `ValueError` that says why not."""
    if isinstance(value, Threat):
        value = {"eps": value.eps} if value.ball else value.written()
    if isinstance(value, Mapping):
        value = [f"{name}={size}" for name, size in value.items()]
    given: dict[str, str] = {}
    for item in map(str, as_items(value)):
        name, equals, size = (part.strip().lower() for part in item.partition("="))
        if name.isdigit() and given:
            raise ValueError(f"--threat takes sizes with a decimal point, {_EXAMPLE}.")
        if name in ("linf", "l2", "eps"):
            raise ValueError("--threat is for natural changes. For pixel noise, pass --eps.")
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
        raise ValueError(f"--threat cannot combine {' and '.join(given)}. Choose one threat.")
    return kinds.pop().read(given)


def as_text(value: Any) -> str:
    """Return the one spelling of a threat that settings store."""
    pairs = read_threat(value).written().items()
    return ",".join(f"{name}={str(size).removesuffix('.0')}" for name, size in pairs)
