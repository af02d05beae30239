"""The end of a hardening run in words: its verdict, its requirements, and what to do next."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robot.hardening.recipe import Recipe
from robot.report import advice, requirements, verdicts
from robot.results import Audit, Forecast, Measurement, Round, StopReason
from robot.results.release import Export
from robot.runs import rundir

_FROM_PYTHON = (
    "An input was a Python object, so no command can resume this run. In place of that one, "
    "pass the same objects to robot.harden, with resume=True and its flags as keywords."
)


@dataclass(frozen=True)
class NextSteps:
    """What the advice needs to know, to name a command that will work."""

    folder: Path
    trust_flag: str
    """This is ` --trust-model` if the stored settings need it, and otherwise empty."""
    is_from_python: bool
    audit_seconds: float
    frozen_weights: int
    class_names: Sequence[str]

    @property
    def resume(self) -> str:
        return f"robot harden --resume --out {shlex.quote(str(self.folder))}{self.trust_flag}"

    def path(self, name: str) -> str:
        return shlex.quote(str(self.folder / name))


@dataclass(frozen=True)
class Ending:
    """How a run ended, and what the test images showed."""

    recipe: Recipe
    reason: StopReason
    by_frozen_set: bool
    history: Sequence[Round]
    saved: int
    """The round whose weights are the result."""
    forecast: Forecast | None
    after: Measurement
    audit: Audit | None
    exports: Sequence[Export]

    def worded(self, steps: NextSteps) -> dict[str, Any]:
        """Return the fields of `Hardening` that judge the run."""
        recipe, reason, history = self.recipe, self.reason, self.history
        audit = self._judged_audit(steps)
        on_test = requirements.on_test_images(recipe, self.after, audit, self.exports)
        if reason == "met" and not all(one.passed for one in on_test):
            reason = "refuted"
        met = reason == "met"
        judged_by = "frozen-set" if self.by_frozen_set else recipe.level.label
        judged_by = recipe.attack if recipe.proves else judged_by
        verdict = verdicts.of_hardening(
            reason, judged_by, recipe, self.after, recipe.threat, audit, history[self.saved]
        )
        listed = requirements.of_hardening(history, self.saved, recipe, reason)
        return {
            "status": "met" if met else "not_met",
            "judged_by": judged_by,
            "confirmed": met if recipe.level.steps or recipe.confirms_by_cascade else None,
            "stop_reason": reason,
            "verdict": " ".join([verdict, *map(verdicts.of_export, self.exports)]),
            "advice": tuple(self._advice(reason, audit, steps)),
            "requirements": (*listed, *on_test),
            "audit": audit,
            "forecast": None if reason in ("met", "refuted", "few_images") else self.forecast,
        }

    def _judged_audit(self, steps: NextSteps) -> Audit | None:
        audit, recipe = self.audit, self.recipe
        if not audit or audit.robustness is None or audit.robustness >= recipe.target:
            return audit
        command = f"{steps.resume} --attack strong"
        if recipe.follows_paper:  # Such a run cannot go on under another protocol.
            flags = f"--protocol fresh --attack strong{steps.trust_flag}"
            command = f"robot harden --config {steps.path(rundir.CONFIG)} {flags}"
        # A run that sought confirmation has either got it, or has advice of its own.
        is_needed = self.reason == "met" and not recipe.confirms_by_cascade
        return audit.but(below_target=True, next_command=command if is_needed else None)

    def _advice(self, reason: StopReason, audit: Audit | None, steps: NextSteps) -> list[str]:
        run = self.history, self.recipe, steps.resume
        if reason == "met":
            lines = list(advice.unfinished_annealing(*run))
        else:
            lines = list(advice.obstacles(reason, *run, steps.frozen_weights, steps.class_names))
        if self.forecast and reason in ("max_rounds", "max_minutes", "plateau"):
            lines.append(advice.of_forecast(self.forecast))
        if reason == "met" and not self.saved:
            lines.append("The model met the requirement as it came, and is saved unchanged.")
        elif self.history[-1].round and not self.saved and reason != "refuted":
            lines.insert(
                1, "No round beat the original within the accuracy limit, so it is saved unchanged."
            )
        lines += self._audit_advice(audit, steps) if audit else []
        lines += advice.short_exports(self.exports, self.recipe.target)
        resuming = [at for at, line in enumerate(lines) if steps.resume in line]
        if resuming and steps.is_from_python:
            lines.insert(resuming[0] + 1, _FROM_PYTHON)
        return lines

    def _audit_advice(self, audit: Audit, steps: NextSteps) -> list[str]:
        if audit.robustness is None:
            seconds = math.ceil(10 * max(steps.audit_seconds, audit.seconds))
            command = f"{steps.resume} --set audit_seconds={seconds}"
            if self.recipe.max_minutes:
                flags = f"--model {steps.path('model.keras')}{steps.trust_flag}"
                command = f"robot evaluate --config {steps.path(rundir.CONFIG)} {flags}"
            return [f"For a figure under the cascade on test images: {command}"]
        if not audit.next_command:
            return []
        return [
            f"The cascade's {audit.robustness:.1%} on {audit.samples} images is below the target. "
            f"To meet it under the strong attacks: {audit.next_command}"
        ]
