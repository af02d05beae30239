"""Keep a hardening run's progress and its models safe in the run folder."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from robot.hardening import stopping
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.recipe import Recipe
from robot.models.adapter import Classifier
from robot.models.saving import ModelWriter
from robot.results import StopReason
from robot.runs import rundir
from robot.runs.ownership import remove

_SAVE_EVERY_SECONDS = 60


@dataclass
class Keeper:
    run: rundir.RunFolder
    classifier: Classifier
    writer: ModelWriter
    identity: Mapping[str, str]
    settings: Mapping[str, Any]
    latest: Checkpoint | None
    _saved_at: float = field(default_factory=time.monotonic)

    def on_checkpoint(self, state: Checkpoint) -> None:
        """Store the state after each round, and at least once a minute."""
        self.latest = state
        is_overdue = time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS
        if is_overdue or not state.progress.current.cycles:
            self.run.save_checkpoint(state, self.identity, self.settings)
            self._saved_at = time.monotonic()

    def on_interrupt(self) -> None:
        if self.latest:
            self.run.save_checkpoint(self.latest, self.identity, self.settings)
            self.classifier.runner.on_batch = lambda images: None
            self.classifier.set_state(self.latest.best)
            with self.run.models.adding() as folder:
                self.writer.write(folder, self.run.models.free_stem("best-so-far"))

    def save_result(
        self, reason: StopReason, state: Checkpoint, recipe: Recipe
    ) -> tuple[int, dict[str, Path]]:
        """Choose the round to keep, and write its weights, which the classifier holds afterwards.

        Returns that round, and each file by its role.
        """
        run, history = self.run, state.progress.history
        best = stopping.best_round(history, recipe)
        saved, final = best, state.best
        if reason in ("met", "few_images"):
            saved = stopping.candidate(history, recipe).round
            final = state.of_candidate(saved)
        # An earlier summary or export must never stand beside a model that it does not describe.
        for name in (rundir.SUMMARY, rundir.REPORT):
            remove(run / name)
        self.classifier.set_state(final)
        with run.models.adding(alone=True) as folder:
            files = self.writer.write(folder, "model")
            if reason != "met" and stopping.best_round(history, recipe, within_limit=False) != best:
                with self.classifier.holding(state.most_robust):
                    stem = run.models.free_stem("most-robust")
                    files["most_robust_model"] = self.writer.write(folder, stem)["model"]
        return saved, {role: run / path.name for role, path in files.items()}
