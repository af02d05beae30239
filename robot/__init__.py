"""Make Keras image classifiers robust to adversarial inputs.

Names load on first use, so that importing the package, or asking it for `--help`, is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot.api import evaluate, harden, train
    from robot.errors import RobotError
    from robot.results import Evaluation, Hardening, Training
    from robot.suite import Candidates, Generator, Suite
    from robot.threat import Threat

__all__ = [
    "Candidates",
    "Evaluation",
    "Generator",
    "Hardening",
    "RobotError",
    "Suite",
    "Threat",
    "Training",
    "evaluate",
    "harden",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("robot-dl")
    if name in __all__:
        for home in ("errors", "threat", "suite", "results", "api"):
            if found := getattr(importlib.import_module(f"robot.{home}"), name, None):
                return found
    raise AttributeError(f"module 'robot' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
