"""The Python code that settings name. It runs only if the command line asks for it."""

from collections.abc import Iterator, Mapping
from typing import Any

from robot.base import usercode
from robot.base.errors import RobotError, list_names
from robot.base.records import as_items
from robot.methods.registry import base_name

_NEVER_CODE = (
    "data", "validation_data", "test_data", "weights", "suite", "classes", "label_column",
    "class_weight",
)  # fmt: skip


def refuse_unasked(values: Mapping[str, Any], asked: Mapping[str, Any], file: object) -> None:
    """Refuse code that the settings `file` has put into `values`, and that was not `asked` for."""
    if unasked := sorted(modules_in(values) - modules_in(asked)):
        raise RobotError(
            f"{file} would run the code in {list_names(unasked)}. If you trust that file and that "
            "code, pass --trust-model."
        )


def modules_in(values: Mapping[str, Any]) -> set[str]:
    return set(_modules(values))


def _modules(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _modules(str(name))
            yield from () if name in _NEVER_CODE and not key else _modules(inner, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _modules(item, key)
    elif isinstance(value, str) or (key == "imports" and value is not None):
        text = str(value)
        items = as_items(text.replace("/", ",") if key == "methods" else text)
        names = items if key == "methods" else {text, *items}
        for name in {*names, *map(base_name, names)}:
            if key == "imports":
                yield usercode.anchored(name)
            elif usercode.is_reference(name):
                yield usercode.anchored(name).rpartition(":")[0]
