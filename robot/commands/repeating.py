"""The command line that repeats a call."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from robot.base.errors import flag_of
from robot.base.fields import IN_MEMORY
from robot.base.sharing import shareable
from robot.commands.flags import COMMANDS, Flag
from robot.methods import registry
from robot.settings import layers
from robot.settings.schema import Settings

_CHOOSE_PRESETS = ("model", "data", "protocol", "eps", "threat", "max_minutes")
_ALWAYS = ("model", "eps", "threat")


def as_command(command: str, settings: Settings, trusted: bool) -> str | None:
    """Name only what differs from the defaults. Return `None` if an input was a Python object."""
    values = settings.as_stored()
    if IN_MEMORY in json.dumps(values):
        return None
    choices = (*_CHOOSE_PRESETS, "attack") if settings.attacker.proves else _CHOOSE_PRESETS
    defaults = layers.resolve_for(command, {key: values[key] for key in choices}).as_stored()
    unchosen = Settings.parse({}).as_stored() | {"eps": None}
    defaults |= {key: unchosen[key] for key in choices}
    for kind in ("generator", "selector", "attack"):
        for name in filter(lambda one: registry.is_built_in(kind, one), values[f"{kind}s"]):
            options = defaults[f"{kind}s"].get(name, {})
            defaults[f"{kind}s"][name] = registry.resolve(kind, name, options)[1]
    del values["default_eps"]
    changed = {key: values[key] for key in _ALWAYS if values[key]}
    changed.update(_changes(values, defaults))
    if changed.pop("find_eps", False):
        changed["eps"] = "auto"
    if command == "evaluate":  # Its default follows the model.
        changed["attack"] = values["attack"]
    flags = {key: flag for key, (_, flag) in COMMANDS[command].flags.items()}
    words = ["robot", command]
    for key in sorted(changed, key=lambda key: key not in flags):
        words += _words(key, shareable(changed[key]), flags.get(key))
    return shlex.join([*words, "--trust-model"] if trusted else words)


def _changes(values: Mapping[str, Any], usual: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        default = usual.get(key) if isinstance(usual, Mapping) else None
        if isinstance(value, Mapping) and not any("." in inner for inner in value):
            yield from _changes(value, default, f"{prefix}{key}.")
        elif value != default:
            yield prefix + key, value


def _words(key: str, value: Any, flag: Flag | None) -> list[str]:
    if flag and isinstance(value, bool) and (value or flag.spelling):
        return [flag_of(key if value else f"no_{key}")]
    items = value if isinstance(value, list) else [value]
    if flag and key == "threat":
        return [word for item in items for word in ("--threat", item)]
    is_plain = isinstance(value, str) or all(type(item) in (int, float) for item in items)
    if not (flag and items and is_plain):
        is_word = isinstance(value, str) and value.replace("-", "").isidentifier()
        return ["--set", f"{key}={value if is_word else json.dumps(value)}"]
    texts = [_as_typed(item) if key == "eps" and item != "auto" else str(item) for item in items]
    return [flag_of(key), *(texts if flag.value == "LOW HIGH" else [",".join(texts)])]


def _as_typed(radius: float) -> str:
    levels = round(255 * radius)
    return f"{levels}/255" if len(str(radius)) > 8 and levels / 255 == radius else str(radius)
