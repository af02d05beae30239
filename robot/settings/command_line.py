"""The command line that gives a set of settings."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from robot.base.sharing import shareable
from robot.methods import registry
from robot.settings import layers
from robot.settings.schema import CONVENTION, IN_MEMORY, Config

_FLAGS = (
    "model", "weights", "source", "baseline", "baseline_source", "data", "validation_data",
    "test_data", "eps", "norm", "threat", "attack", "target", "max_accuracy_drop", "max_rounds",
    "max_minutes", "require", "require_class", "tolerance", "split", "samples", "seed",
    *CONVENTION, *(f"baseline_{key}" for key in CONVENTION),
)  # fmt: skip
_CHOOSE_PRESETS = ("model", "data", "protocol", "eps", "threat", "max_minutes")
_ALWAYS = ("model", "eps", "threat")


def as_command(command: str, config: Config, trust_model: bool) -> str | None:
    """With only what differs from the defaults. `None` if an input was a Python object."""
    values = config.model_dump(mode="json")
    if IN_MEMORY in json.dumps(values):
        return None
    choices = (*_CHOOSE_PRESETS, *["attack"] * config.proves)
    usual = layers.resolve_for(command, {key: values[key] for key in choices})
    defaults = usual.model_dump(mode="json")
    defaults |= {key: value for key, value in Config().model_dump().items() if key in choices}
    for kind in ("generator", "selector", "attack"):
        for name in filter(lambda one: registry.is_built_in(kind, one), values[f"{kind}s"]):
            options = defaults[f"{kind}s"].get(name, {})
            defaults[f"{kind}s"][name] = registry.resolve(kind, name, options)[1]
    changed = dict(_changes(values, defaults)) | {k: values[k] for k in _ALWAYS if values[k]}
    changed = {key: value for key, value in changed.items() if not key.startswith("default_eps")}
    if command == "evaluate":  # Its default follows the model.
        changed["attack"] = config.attack
    words = ["robot", command]
    for key in sorted(changed, key=lambda key: _FLAGS.index(key) if key in _FLAGS else len(_FLAGS)):
        words += _words(key, shareable(changed[key]))
    return shlex.join(words + ["--trust-model"] * trust_model)


def _changes(values: Mapping[str, Any], usual: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        default = usual.get(key) if isinstance(usual, Mapping) else None
        if isinstance(value, Mapping) and not any("." in inner for inner in value):
            yield from _changes(value, default, f"{prefix}{key}.")
        elif value != default:
            yield prefix + key, value


def _words(key: str, value: Any) -> list[str]:
    if key in ("corruptions", "held_out", "confirm"):
        return [f"--{'no-' * (not value)}{key.replace('_', '-')}"]
    if key not in _FLAGS or value is None:
        is_word = isinstance(value, str) and value.replace("-", "").isidentifier()
        return ["--set", f"{key}={value if is_word else json.dumps(value)}"]
    items, flag = (
        list(map(str, value if isinstance(value, list) else [value])),
        key.replace("_", "-"),
    )
    if key == "eps":
        items = list(map(_as_typed, items))
    return [f"--{flag}", *(items if key.endswith("range") else [",".join(items)])]


def _as_typed(radius: str) -> str:
    levels = round(255 * float(radius))
    return f"{levels}/255" if len(radius) > 8 and levels / 255 == float(radius) else radius
