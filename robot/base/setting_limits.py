"""How large a setting may be. Beyond these, a job would overflow, fill memory or never end."""

from typing import Any

from pydantic import BaseModel

from robot.base.errors import RobotError

MAX_DEPTH = 20
"""Lists and sections may lie so deep within each other."""
MAX_VALUES = 100_000
"""One file may hold so many values, with each YAML alias counted as what it stands for."""
MAX_FILE_BYTES = 2**20
MAX_FILES = 64
"""One configuration may extend so many files in all."""

LARGEST = 1e30
"""This limits any number not in `LIMITS`. A budget may well be far out of reach."""
LIMITS: dict[float, tuple[str, ...]] = {
    100: ("clean_ratio",),
    1000: (
        "GridSettings.seeds", "StudySettings.seeds", "checkpoints", "suites", "area_radii",
        "search_steps",
    ),
    10_000: (
        "eps", "linf", "l2", "radii", "step_size", "image_size", "epochs", "retraining_epochs",
        "restarts", "mutants", "tries", "picks", "population", "batches", "trades_weight",
    ),
    100_000: (
        "batch_size", "iterations", "steps", "fol_steps", "queue_depth", "neurons", "history",
        "sections", "ramp_rounds", "anneal_rounds",
    ),
    10**7: ("queries", "CorpusOptions.seeds", "tests", "candidates", "step_tests"),
    1e12: ("input_range", "data_range", "suite_range", "mean", "std"),
}  # fmt: skip
_BY_NAME = {name: limit for limit, names in LIMITS.items() for name in names}
_LARGEST_WHOLE = 2**62


def check_numbers(record: BaseModel, given: Any, prefix: str) -> None:
    """Refuse a number in `record` that is beyond its limit, or that was `given` as yes or no."""
    for name, value in record:
        typed = given.get(name) if isinstance(given, dict) else None
        if isinstance(value, BaseModel):
            check_numbers(value, typed, f"{prefix}{name}.")
        for number in value if isinstance(value, tuple) else (value,):
            if not isinstance(number, int | float) or isinstance(number, bool):
                continue
            if isinstance(typed, bool):
                raise RobotError(f"'{prefix}{name}' takes a number, not yes or no.")
            usual = _LARGEST_WHOLE if isinstance(number, int) and name != "seed" else LARGEST
            limit = _BY_NAME.get(f"{type(record).__name__}.{name}", _BY_NAME.get(name, usual))
            if abs(number) > limit:
                shown = f"{limit:,.0f}" if limit < 1e12 else f"{limit:.2g}"
                raise RobotError(f"'{prefix}{name}' is {number!s:.30}, and its limit is {shown}.")
