"""Make Keras image classifiers robust to adversarial inputs.

Names load on first use, so that importing the package, or asking it for `--help`, is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot import metrics
    from robot.api import compare, coverage, evaluate, fuzz, harden, retrain, select, study, train
    from robot.errors import RobotError
    from robot.results import (
        Comparison,
        Coverage,
        Evaluation,
        Fuzzing,
        Hardening,
        Retraining,
        Selection,
        Study,
        Training,
    )
    from robot.subject import Subject
    from robot.suite import Candidates, Generator, Suite
    from robot.threat import Threat

__all__ = [
    "Candidates",
    "Comparison",
    "Coverage",
    "Evaluation",
    "Fuzzing",
    "Generator",
    "Hardening",
    "Retraining",
    "RobotError",
    "Selection",
    "Study",
    "Subject",
    "Suite",
    "Threat",
    "Training",
    "compare",
    "coverage",
    "evaluate",
    "fuzz",
    "harden",
    "metrics",
    "retrain",
    "select",
    "study",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("robot-dl")
    if name == "metrics":
        return importlib.import_module("robot.metrics")
    if name in __all__:
        homes = ["api"] if name.islower() else ["errors", "threat", "suite", "subject", "results"]
        for home in homes:
            if found := getattr(importlib.import_module(f"robot.{home}"), name, None):
                return found
    raise AttributeError(f"module 'robot' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
