"""What commands return. Each record is also the JSON that they print and store."""

from robot.results.comparison import Cell, CellResult, Comparison, Row
from robot.results.core import (
    AttackStep,
    Audit,
    Certification,
    Check,
    ClassResult,
    Confirmation,
    CurvePoint,
    Evaluation,
    Hardening,
    Interval,
    Measurement,
    Replay,
    Result,
    Round,
    SingleAttack,
    StopReason,
    Training,
)
from robot.results.steps import Coverage, Fuzzing, Retraining, Selection
from robot.results.study import Study

__all__ = [
    "AttackStep", "Audit", "Cell", "CellResult", "Certification", "Check", "ClassResult",
    "Comparison",
    "Confirmation", "Coverage", "CurvePoint", "Evaluation", "Fuzzing", "Hardening", "Interval",
    "Measurement", "Replay", "Result", "Retraining", "Round", "Row", "Selection", "SingleAttack",
    "StopReason", "Study", "Training",
]  # fmt: skip
