"""Modules under the names that they had in release 1, so that programs which import them go on."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

_HOMES = {
    "base": "errors records randomness files intervals usercode resources",
    "hardening": "loop corpus retraining training recipe budget",
    "methods": "attacks fuzzers registry suite subject",
    "store": "rundir suitefile",
    "engine": "spill",
    "data": "archives",
    "results": "events",
    "reporting": "verdicts",
}
MOVED = {name: f"{home}.{name}" for home, names in _HOMES.items() for name in names.split()} | {
    "policy": "hardening.stopping",
    "state": "hardening.checkpoint",
    "pool": "hardening.fixed_model",
    "selection": "methods.selectors",
    "threat": "threats.balls",
}


class OldNames:
    """An import hook that answers `robot.errors` with the module `robot.base.errors` itself."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package, *parts = name.split(".")
        is_moved = package == "robot" and parts and parts[0] in MOVED
        return ModuleSpec(name, self) if is_moved and find_spec(_new(name)) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_new(module.__name__))


def _new(name: str) -> str:
    _, old, *below = name.split(".")
    return ".".join(["robot", MOVED[old], *below])
