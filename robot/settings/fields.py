"""Kinds of setting, each of which takes the spellings that people use."""

import codecs
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
)

from robot.base.errors import flag_of, suggest
from robot.base.records import as_items
from robot.models.converting import FILES, SAVED_MODEL

_DECIMAL_COMMA = re.compile(r"(?<![\d.,/])(0,\d+|\d,(?:0\d+|5|25|75))(?![\d.,/])|^0,\d+(?=,0,\d)")
"""Two whole numbers that more likely are one: `0,1` and `1,5`, but not `1,2` or `0,8/255`."""


def _flag(info: ValidationInfo) -> str:
    return flag_of(str(info.field_name))


def _number(text: str, flag: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        number = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        number = math.nan
    underflows = number == 0 and re.search("[1-9]", re.split("[eE]", top)[0])
    if not math.isfinite(number) or underflows:
        raise ValueError(f"{flag} takes numbers such as 0.3 or 8/255, not '{text:.40}'.")
    return number + 0.0  # Never -0.


def _plain_items(value: Any, info: ValidationInfo) -> list[str]:
    items = as_items(value)
    if any(isinstance(item, list | tuple | dict) for item in items):
        raise ValueError(f"'{info.field_name}' takes a plain list, with no list or key inside it.")
    return list(map(str, items))


def _listed_numbers(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    parts = (re.split(r"(?<=\d) +(?=[-\d])", item) for item in _plain_items(value, info))
    return tuple(_number(text, _flag(info)) for part in parts for text in part)


def _numbers(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    if isinstance(value, str) and (unclear := _DECIMAL_COMMA.search(value)):
        whole, rest = unclear[0].split(",")
        raise ValueError(
            f"{_flag(info)} {value:.40}: is {unclear[0]} one number or two? Write {whole}.{rest} "
            f"for one, or {whole}.0,{rest} for two."
        )
    return _listed_numbers(value, info)


def _range(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    ends = _listed_numbers(value.replace("..", ",") if isinstance(value, str) else value, info)
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError(
            f"{_flag(info)} takes the lowest value and then the highest, such as 0 255."
        )
    return ends


def _encoding(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except (LookupError, ValueError):
        raise ValueError(f"--encoding '{name}' is unknown. Try cp1251 or shift_jis.") from None
    return codecs.lookup(name).name


def _radii(value: Any, info: ValidationInfo) -> float | tuple[float, ...]:
    radii = sorted(set(_numbers(value, info)))
    if not radii or radii[0] < 0:
        raise ValueError(f"--eps takes radii of 0 or more, not '{value}'.")
    return radii[0] if len(radii) == 1 else tuple(radii)


def _size(value: Any) -> list[Any]:
    sides = as_items(
        re.sub(r"\s*[xX*\s]\s*", ",", value.strip()) if isinstance(value, str) else value
    )
    if len(sides) not in (1, 2):
        raise ValueError(f"--image-size takes HEIGHTxWIDTH, such as 32x32, not '{value}'.")
    return sides * 2 if len(sides) == 1 else sides


def norm_name(value: Any) -> Any:
    spelled = re.sub(r"[-_ ]", "", str(value).lower()).removeprefix("l")
    return {"inf": "linf", "infinity": "linf", "2": "l2"}.get(spelled, value)


def class_weights(value: Any) -> Any:
    """`balanced`; or pairs of a class and its weight, from a mapping or from `cat=2,dog=1`."""
    if isinstance(value, str) and value.strip() == "balanced":
        return "balanced"
    items = value.items() if isinstance(value, Mapping) else as_items(value)
    try:
        pairs = [one.rsplit("=", 1) if isinstance(one, str) else one for one in items]
        found = tuple((str(name).strip(), float(weight)) for name, weight in pairs)
    except (TypeError, ValueError):
        found = ()
    if not found or not all(0 <= weight < math.inf for _, weight in found):
        raise ValueError(
            "--class-weight takes balanced, or classes with weights of 0 or more: cat=2,dog=1."
        )
    return found


def export_kinds(value: Any) -> bool | tuple[str, ...]:
    """Names, or whether to write a SavedModel."""
    with suppress(ValidationError):
        return TypeAdapter(bool).validate_python(value)
    kinds = tuple(dict.fromkeys(str(one).lower().replace("_", "-") for one in as_items(value)))
    for kind in kinds:
        if kind not in (known := (*FILES, SAVED_MODEL)):
            raise ValueError(f"--export knows no format '{kind:.40}'. {suggest(kind, known)}")
    return kinds


def _as_number(value: Any) -> Any:
    """YAML takes `3e-4` for text."""
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


Arguments = dict[str, Annotated[Any, BeforeValidator(_as_number)]]
ClassWeight = Annotated[
    Literal["balanced"] | tuple[tuple[str, float], ...], BeforeValidator(class_weights)
]
Text = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Names = Annotated[tuple[str, ...], BeforeValidator(_plain_items)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]
Options = dict[str, dict[str, Any]]
PositiveFloats = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_numbers)]
PositiveInts = Annotated[tuple[PositiveInt, ...], BeforeValidator(_numbers)]
Radii = Annotated[float | tuple[float, ...], BeforeValidator(_radii)]
Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_size)]
