"""What a resumed run may change: nothing that would have altered the rounds already run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from robot.base.errors import RobotError
from robot.base.records import merged
from robot.evaluation.levels import LEVELS
from robot.settings.layers import ROUNDS_IN_A_BUDGET, Values, prefer_local_data
from robot.settings.schema import Config

_MAY_RISE = ("target", "max_rounds", "max_minutes", "patience", "max_setbacks")
_FREE = (
    "confirm", "audit", "audit_samples", "audit_seconds", "proof_seconds", "export", "backend",
    "accelerate", "held_out",
)  # fmt: skip
_AXES = ("generators", "selectors", "methods", "seconds", "passes", "keep")


def resume_harden(stored: Values, asked: Values) -> Config:
    before, after = _both(stored, asked)
    old, new = before.model_dump(), after.model_dump()
    for key in old:
        if old[key] == new[key] or key in _FREE:
            continue
        if key == "attack" and (before.proves or after.proves):  # Its rounds are judged otherwise.
            raise refusal(key, old[key], new[key])
        # A name that is no level at all gets the usual message later.
        if key == "attack" and new[key] not in list(LEVELS)[: list(LEVELS).index(old[key])]:
            continue
        was, wanted = (math.inf if value is None else value for value in (old[key], new[key]))
        # A first limit, on a run that had none, only says when to pause.
        had_none = old[key] is None or (key, was) == ("max_rounds", ROUNDS_IN_A_BUDGET)
        if key in _MAY_RISE and (wanted > was or had_none):
            continue
        allowed = "raise the target or the budget, or ask for a stronger --attack"
        raise refusal(key, old[key], new[key], allowed)
    if before.converted_to and after.export:  # Each file must describe the model beside it.
        return after.but(export=tuple(dict.fromkeys((*before.exported_as, *after.exported_as))))
    return after


def resume_compare(stored: Values, asked: Values, in_use: Mapping[str, Sequence[str]]) -> Config:
    """A comparison may gain cells. The options `in_use`, by section, must stay as they are."""
    before, after = _both(stored, asked)
    old, new = before.model_dump(), after.model_dump()
    grown: dict[str, Any] = {"seeds": max(before.compare.seeds, after.compare.seeds)}
    for key in _AXES:
        both = (*(old["compare"][key] or ()), *(new["compare"][key] or ()))
        grown[key] = tuple(dict.fromkeys(both)) or new["compare"][key]
    grown["controls"] = before.compare.controls or after.compare.controls
    for values in (old, new):
        values["compare"] |= grown
        for section, names in in_use.items():
            values[section] = {name: values[section].get(name) for name in names}
    for key in old:
        if old[key] != new[key]:
            raise refusal(key, old[key], new[key], "add methods, budgets and seeds")
    return after.but(compare=after.compare.but(**grown))


def resume_study(stored: Values, asked: Values) -> Config:
    """A study may gain models, seeds and designs, and be read by another coefficient."""
    before, after = _both(stored, asked)
    old, new = before.model_dump(), after.model_dump()
    grown: dict[str, Any] = {
        key: tuple(dict.fromkeys(old["study"][key] + new["study"][key]))
        for key in ("models", "designs")
    }
    if after.study.seeds < before.study.seeds:
        raise refusal("seeds", before.study.seeds, after.study.seeds, "add to them")
    grown["seeds"] = after.study.seeds
    for values in (old, new):
        values["study"] |= grown | {"correlation": None}
    for key in old:
        if old[key] != new[key]:
            raise refusal(key, old[key], new[key], "add models, seeds and designs")
    return after.but(study=after.study.but(**grown))


def _both(stored: Values, asked: Values) -> tuple[Config, Config]:
    if asked.get("data") != stored.get("data"):
        asked = prefer_local_data(asked)
    return Config.parse(stored), Config.parse(merged(stored, asked))


def refusal(key: str, was: Any, wanted: Any, allowed: str = "") -> RobotError:
    while isinstance(was, dict) and isinstance(wanted, dict):
        inner = next(name for name in {**was, **wanted} if was.get(name) != wanted.get(name))
        key, was, wanted = f"{key}.{inner}", was.get(inner), wanted.get(inner)
    was, wanted = ("unset" if value is None else value for value in (was, wanted))
    if "." in key or not allowed:
        return RobotError(f"--resume cannot change {key} from {was} to {wanted}. Start a new run.")
    return RobotError(
        f"--resume cannot change {key} from {was} to {wanted}. It "
        f"may {allowed}. For other changes, start a new run."
    )
