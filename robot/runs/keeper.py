"""Keep a hardening run's progress and its models safe in the run folder."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robot.base.files import sha256_of
from robot.evaluation import exports
from robot.evaluation.levels import Level
from robot.hardening import stopping
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.closing_plan import ClosingSettings
from robot.hardening.hardener import Hardener, LoopResult
from robot.models.converting import SAVED_MODEL
from robot.models.model import fingerprint
from robot.models.twin.trainable import OnnxTwin
from robot.results.events import Stage
from robot.results.release import Export
from robot.runs import rundir
from robot.runs.front_keeper import FrontKeeper
from robot.runs.ownership import remove

_SAVE_EVERY_SECONDS = 60


class Keeper:
    """Writes a run's checkpoints and models. It tries saving and exporting when it is created.

    `identity` and `settings` go into each checkpoint, for a resumed run to be checked against.
    """

    def __init__(
        self,
        run: rundir.RunFolder,
        hardener: Hardener,
        identity: Mapping[str, str],
        settings: Mapping[str, Any],
        closing: ClosingSettings,
        unfreeze: bool,
    ) -> None:
        began, subject = time.monotonic(), hardener.subject
        self._run, self._subject, self._recipe = run, subject, hardener.recipe
        self._identity, self._settings, self._export = identity, settings, closing
        self._writer = subject.ready_to_retrain(unfreeze, folder=run.path)
        models = [path.name for path in self._writer.paths(Path(), "model").values()]
        run.models.check([*models, *closing.file_names, rundir.IMAGES, rundir.FAILURES])
        exports.try_exports(subject, closing)
        self._front = FrontKeeper(run.path, hardener, closing)
        self._latest, self._saved_at = hardener.stored, time.monotonic()
        self.saving_seconds = self._saved_at - began
        self.paths: dict[str, str] = {}
        """The files of the result, by their roles."""

    def on_checkpoint(self, state: Checkpoint) -> None:
        """Store the state after each round, and at least once a minute."""
        self._latest = state
        is_overdue = time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS
        if not state.progress.current.cycles:
            history = state.progress.history
            self._front.keep_rounds(history, {history[-1].round: state.result})
        if is_overdue or not state.progress.current.cycles:
            self._run.save_checkpoint(state, self._identity, self._settings)
            self._saved_at = time.monotonic()

    @contextmanager
    def saving_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._latest:
                run, classifier = self._run, self._subject.classifier
                run.save_checkpoint(self._latest, self._identity, self._settings)
                classifier.runner.on_batch = lambda images: None
                classifier.set_state(self._latest.best)
                history = self._latest.progress.history
                if radius := history[stopping.best_round(history, self._recipe)].eps:
                    self._subject.take_radius(radius)
                with run.models.adding() as folder:
                    self._writer.write(folder, run.models.free_stem("best-so-far"))
            raise

    def save_result(self, outcome: LoopResult) -> LoopResult:
        """Write the front, and the result's weights, which the classifier holds afterwards."""
        run, classifier = self._run, self._subject.classifier
        # An earlier summary or export must never stand beside a model that it does not describe.
        for name in (rundir.SUMMARY, rundir.REPORT):
            remove(run / name)
        outcome = self._front.finish(outcome)
        self._subject.emit(Stage("saving the model"))
        classifier.set_state(outcome.result)
        with run.models.adding(alone=True) as folder:
            files = self._writer.write(folder, "model")
            if outcome.most_robust:
                with classifier.holding(outcome.most_robust):
                    stem = run.models.free_stem("most-robust")
                    files["most_robust_model"] = self._writer.write(folder, stem)["model"]
        self.paths |= {role: str(run / path.name) for role, path in files.items()}
        return outcome

    def export(self, images: int, level: Level) -> tuple[Export, ...]:
        """Write and measure the files that ship, and note the hashes of the result's files."""
        run, subject = self._run, self._subject
        with run.models.adding() as scratch:
            found = exports.export(subject, self._recipe, self._export, scratch, images, level)
        found = tuple(one.but(path=str(run / Path(one.path).name)) for one in found)
        if SAVED_MODEL in self._export.exported_as:
            self.paths["saved_model"] = str(run / exports.SAVED_MODEL_FOLDER)
        self.paths |= {one.kind: one.path for one in found}
        # An ONNX file's weights are known by the hash of the file.
        whole, is_onnx = sha256_of(Path(self.paths["model"])), isinstance(subject.loaded, OnnxTwin)
        subject.briefing.provenance |= {
            "hardened_file_sha256": whole,
            **{f"{one.kind}_file_sha256": one.sha256 for one in found},
            "hardened_weights_sha256": whole if is_onnx else fingerprint(subject.classifier.model),
        }
        return found
