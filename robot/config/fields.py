"""Kinds of setting, each of which takes the spellings that people use."""

import os
import re
from fractions import Fraction
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveFloat, PositiveInt, ValidationInfo

from robot.records import as_items


def _number(value: Any, name: str) -> float:
    try:
        top, slash, bottom = str(value).partition("/")
        return float(Fraction(top.strip()) / Fraction(bottom.strip() if slash else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        flag = "--" + name.replace("_", "-")
        raise ValueError(f"{flag} takes numbers such as 0.3 or 8/255, not '{value}'.") from None


def _numbers(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    items = [
        part for item in as_items(value) for part in re.split(r"(?<=\d) +(?=[-\d])", str(item))
    ]
    return tuple(_number(item, str(info.field_name)) for item in items)


def _range(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    ends = _numbers(value.replace("..", ",") if isinstance(value, str) else value, info)
    if len(ends) != 2 or ends[0] >= ends[1]:
        flag = "--" + str(info.field_name).replace("_", "-")
        raise ValueError(f"{flag} takes the lowest value and then the highest, such as 0 255.")
    return ends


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


Text = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: tuple(map(str, as_items(v))))]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]
Options = dict[str, dict[str, Any]]
PositiveFloats = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_numbers)]
PositiveInts = Annotated[tuple[PositiveInt, ...], BeforeValidator(_numbers)]
Radii = Annotated[float | tuple[float, ...], BeforeValidator(_radii)]
Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_size)]
