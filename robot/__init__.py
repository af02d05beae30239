"""Make Keras image classifiers robust to adversarial inputs.

Names load on first use, so that importing the package, or asking it for `--help`, is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from robot import metrics
    from robot.api import (
        certify,
        compare,
        coverage,
        evaluate,
        fuzz,
        harden,
        retrain,
        select,
        study,
        train,
    )
    from robot.base.errors import RobotError
    from robot.methods.subject import Subject
    from robot.methods.suite import Candidates, Generator, Suite
    from robot.results import (
        Certification,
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
    from robot.threats.balls import Threat
    from robot.workflows.robust_model import RobustModel
    from robot.workflows.robustness_callback import RobustnessCallback

__all__ = [
    "Candidates",
    "Certification",
    "Comparison",
    "Coverage",
    "Evaluation",
    "Fuzzing",
    "Generator",
    "Hardening",
    "Retraining",
    "RobotError",
    "RobustModel",
    "RobustnessCallback",
    "Selection",
    "Study",
    "Subject",
    "Suite",
    "Threat",
    "Training",
    "certify",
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
_HOMES = (
    "base.errors",
    "threats.balls",
    "methods.suite",
    "methods.subject",
    "results",
    "workflows.robust_model",
    "workflows.robustness_callback",
)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("robot-dl")
    if name == "metrics":
        return importlib.import_module(f"robot.{name}")
    if name in __all__:
        homes = ("api",) if name.islower() else _HOMES
        for home in homes:
            if found := getattr(importlib.import_module(f"robot.{home}"), name, None):
                return found
    raise AttributeError(f"module 'robot' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
