"""The Python code that a settings file makes robot run, for the user to read before it does."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from robot.base import usercode
from robot.base.records import as_items
from robot.config import layers
from robot.config.schema import Config
from robot.methods.registry import base_name

_NEVER_CODE = (
    "data",
    "validation_data",
    "test_data",
    "weights",
    "suite",
    "classes",
    "label_column",
    "class_weight",
)


def announcements(source: str | Path | None, config: Config) -> list[str]:
    """A line for each module that `config` will import because `source`, or a file that it
    extends, names it."""
    in_use = set(_modules(config.model_dump()))
    asking = {
        module: file
        for file, values in (layers.files_of(source) if source else ())
        for module in _modules(values)
        if module in in_use
    }
    return [f"Running the code in {module}, as {file} asks." for module, file in asking.items()]


def _modules(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _modules(str(name))
            yield from () if name in _NEVER_CODE and not key else _modules(inner, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _modules(item, key)
    elif isinstance(value, str):
        items = as_items(value.replace("/", ",") if key == "methods" else value)
        for name in map(base_name, items if key == "methods" else {value, *items}):
            if key == "imports":
                yield usercode.anchored(name)
            elif usercode.is_reference(name):
                yield usercode.anchored(name).rpartition(":")[0]
