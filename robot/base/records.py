"""Frozen, validated records, and the array types that the package shares."""

import json
import re
import reprlib
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from robot.base.errors import RobotError, suggest
from robot.base.setting_limits import check_numbers

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = tuple[Array, ...]
Tensor: TypeAlias = Any
"""A tensor of the engine, inside a compiled kernel."""
Rng: TypeAlias = np.random.Generator

FORMAT_VERSION = 2
"""Every stored file carries this: settings, summary, event log, checkpoint, suite and cell."""


class Record(BaseModel):
    """Options and results are records: immutable, hashable and strict about their keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def but(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return self.model_copy(update=changes)

    def to_json(self) -> str:
        """Write JSON in ASCII, so that a file's name that is not UTF-8 survives as an escape."""
        return json.dumps(self.model_dump(mode="json"), indent=2) + "\n"

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate a user's values. `prefix` is their place in the configuration."""
        try:
            record = cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
        else:
            if cls.__module__.startswith("robot."):  # A plug-in sets its own limits.
                check_numbers(record, values, prefix)
            return record
        # Pydantic also lists positions, and the branches of a union.
        path = [step for step in fault["loc"] if isinstance(step, str) and "[" not in step]
        name = prefix + ".".join(path)
        if fault["type"] in ("extra_forbidden", "invalid_key"):
            section: Any = cls
            for step in path[:-1]:
                section = section.model_fields[step].annotation
            known = _keys(section)
            hint = suggest(path[-1] if path else "", known)
            nested = [key for key in known if path and key.endswith("." + path[-1])]
            if nested:
                hint = f"Did you mean '{nested[0]}'?"
            raise RobotError(f"Unknown setting '{name}'. {hint}")
        if fault["type"] == "value_error":
            raise RobotError(fault["msg"].removeprefix("Value error, "))
        if fault["type"] == "model_type":
            raise RobotError(
                f"'{name}' is a section, not {reprlib.repr(fault['input'])}. Set {name}.KEY."
            )
        raise RobotError(
            f"Bad value {reprlib.repr(fault['input'])} for '{name}': {fault['msg'].lower()}."
        )


def _keys(record: type[Record]) -> list[str]:
    keys = []
    for name, field in record.model_fields.items():
        keys.append(field.alias or name)
        if isinstance(field.default, Record):
            keys += [f"{name}.{inner}" for inner in _keys(type(field.default))]
    return keys


def as_items(value: Any) -> list[Any]:
    """Return the items of a list, of one value, or of text with commas."""
    if value is None:
        return []
    if isinstance(value, str):
        enclosed = re.fullmatch(r"\s*[\[(]([^\[\]()]*)[\])]\s*", value)
        items = (enclosed[1] if enclosed else value).split(",")
        return [item.strip() for item in items if item.strip()]
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


def check_format(version: object, source: object) -> None:
    """Refuse a stored file that this release cannot read."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise RobotError(
            f"{source} has format_version {version}, but this release of robot reads "
            f"up to version {FORMAT_VERSION}. Upgrade robot."
        )


def merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Lay `over` on `base`, section by section."""
    result = dict(base)
    for key, value in over.items():
        nested = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if nested else value
    return result
