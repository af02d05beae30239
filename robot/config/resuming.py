"""What a resumed run may change: nothing that would have altered the rounds already run."""

import math

from robot.config.layers import Values, prefer_local_data
from robot.config.schema import Config
from robot.errors import RobotError
from robot.records import merged

_MAY_RISE = ("target", "max_rounds", "max_minutes", "patience", "max_setbacks")
_FREE = ("audit", "audit_samples", "audit_seconds", "export")


def resumed(stored: Values, asked: Values) -> Config:
    if asked.get("data") != stored.get("data"):
        asked = prefer_local_data(asked)
    before, after = Config.parse(stored), Config.parse(merged(stored, asked))
    old, new = before.model_dump(), after.model_dump()
    for key in old:
        if old[key] == new[key] or key in _FREE or (key, new[key]) == ("attack", "strong"):
            continue
        was, wanted = (math.inf if value is None else value for value in (old[key], new[key]))
        # A first time limit, on a run that had none, only says when to pause.
        if key in _MAY_RISE and (wanted > was or old[key] is None):
            continue
        while isinstance(was, dict) and isinstance(wanted, dict):
            inner = next(name for name in {**was, **wanted} if was.get(name) != wanted.get(name))
            key, was, wanted = f"{key}.{inner}", was.get(inner), wanted.get(inner)
        was, wanted = ("unset" if value == math.inf else value for value in (was, wanted))
        raise RobotError(
            f"--resume cannot change {key} (--{key.replace('_', '-')}) from {was} to {wanted}. It "
            "may raise the target or the budget, or ask for --attack strong. For other changes, "
            "start a new run."
            if "." not in key
            else f"--resume cannot change {key} from {was} to {wanted}. Start a new run."
        )
    return after
