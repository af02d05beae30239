"""The kinds of value that settings have. Each kind takes the spellings that people use."""

import math
import os
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, ValidationInfo

from robot.base.errors import flag_of
from robot.base.records import as_items

IN_MEMORY = "<Python object>"
"""Stored settings hold this text in place of an object that was passed from Python."""

_DECIMAL_COMMA = re.compile(r"(?<![\d.,/])(0,\d+|\d,(?:0\d+|5|25|75))(?![\d.,/])|^0,\d+(?=,0,\d)")
"""This finds a comma that is likely a decimal one: in `0,1` and `1,5`, but not `1,2`."""


def _flag(info: ValidationInfo) -> str:
    key = str(info.field_name)
    spelled = {"retire": "corpus.retire", "class_floor": key, "require_threat": "--require"}
    return spelled.get(key, flag_of(key))


def _number(text: str, flag: str) -> float:
    top, slash, bottom = text.partition("/")
    try:
        number = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError):
        number = math.nan
    underflows = number == 0 and re.search("[1-9]", re.split("[eE]", top)[0])
    if not math.isfinite(number) or underflows:
        raise ValueError(f"{flag} takes numbers such as 0.3 or 8/255, not '{text:.40}'.")
    return number + 0.0  # The sum turns -0 into 0.


def _names(value: Any, info: ValidationInfo) -> list[str]:
    items = as_items(value)
    if any(isinstance(item, list | tuple | dict) for item in items):
        raise ValueError(f"'{info.field_name}' takes a plain list, with no list or key inside it.")
    return list(map(str, items))


def _listed_numbers(value: Any, info: ValidationInfo) -> tuple[float, ...]:
    parts = (re.split(r"(?<=\d) +(?=[-\d])", item) for item in _names(value, info))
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


def _radii(value: Any, info: ValidationInfo) -> float | tuple[float, ...]:
    if str(value).strip().lower() == "auto":
        raise ValueError(
            "Only robot harden takes --eps auto. Give a radius, or several for a curve."
        )
    radii = sorted(set(_numbers(value, info)))
    if not radii or radii[0] < 0:
        raise ValueError(f"--eps takes radii of 0 or more, not '{value}'.")
    return radii[0] if len(radii) == 1 else tuple(radii)


def _share(value: Any, info: ValidationInfo) -> float:
    flag, text = _flag(info), str(value).strip().replace(",", ".")
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError(f"{flag} takes a share such as 0.6 or 60%, not '{value or ''}'.") from None
    if not 0 <= share <= 1:
        hint = f" Did you mean {share / 100:g}, or {share:g}%?" if 1 < share <= 100 else ""
        raise ValueError(f"{flag} {value} is not between 0 and 1.{hint}")
    return round(share, 12)


Text = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_numbers)]
PositiveFloats = Annotated[tuple[PositiveFloat, ...], BeforeValidator(_numbers)]
PositiveInts = Annotated[tuple[PositiveInt, ...], BeforeValidator(_numbers)]
Range = Annotated[tuple[float, float], BeforeValidator(_range)]
Radii = Annotated[float | tuple[float, ...], BeforeValidator(_radii)]
Share = Annotated[float, BeforeValidator(_share)]
PositiveShare = Annotated[float, Field(gt=0), BeforeValidator(_share)]
