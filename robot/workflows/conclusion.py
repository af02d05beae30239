"""The end of a hardening run: the model is written, and the test split is measured, once."""

import math
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from robot.base.files import sha256_of, write_file
from robot.base.records import Array
from robot.data.dataset import Split
from robot.engine.keras_internals import all_layers
from robot.evaluation import scorecard
from robot.evaluation.audit import audit
from robot.evaluation.measure import Measured
from robot.evaluation.proofs import Proofs
from robot.hardening import stopping
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.pacing import Clock
from robot.models import converting, loading
from robot.models.notes import remember
from robot.models.saving import ModelWriter
from robot.report import requirements, verdicts
from robot.report.html import write_report
from robot.results import Audit, Hardening, Round, StopReason
from robot.results.events import Stage
from robot.results.release import Export
from robot.runs import rundir
from robot.runs.ownership import remove
from robot.settings.schema import Config
from robot.workflows import shipping
from robot.workflows.closing_plan import ClosingPlan, ClosingSizes
from robot.workflows.job import Job, gallery, threat_keys

_SAVED_MODEL = "saved_model"
_FROM_PYTHON = (
    "An input was a Python object, so no command can resume this run. In place of that one, "
    "pass the same objects to robot.harden, with resume=True and its flags as keywords."
)


def resume_command(folder: Path, trust_model: bool, command: str = "harden") -> str:
    trust = " --trust-model" if trust_model else ""
    return f"robot {command} --resume --out {shlex.quote(str(folder))}{trust}"


def result_files(writer: ModelWriter, config: Config) -> list[str]:
    """The names in the run folder that the result will take."""
    models = [path.name for path in writer.paths(Path(), "model").values()]
    return models + [converting.FILES.get(kind, _SAVED_MODEL) for kind in config.exported_as]


@dataclass(frozen=True)
class Conclusion:
    job: Job
    config: Config
    run: rundir.RunFolder
    writer: ModelWriter
    resume: str
    repeat: str | None
    """`None` if an input was a Python object."""
    plan: ClosingPlan
    clock: Clock

    def reach(
        self, reason: StopReason, state: Checkpoint, original: Sequence[Array], by_frozen_set: bool
    ) -> Hardening:
        job, config, history = self.job, self.config, state.progress.history
        met = reason == "met"
        best_round, final = stopping.best_round(history, config), state.best
        if reason in ("met", "few_images"):
            best_round = stopping.candidate(history, config).round
            final = state.of_candidate(best_round)
        deadline = time.perf_counter() + self.clock.for_closing()
        paths = self._write_models(final, state, met)

        sizes = self.plan.sizes(deadline - time.perf_counter())
        test = job.splits["test"]
        if sizes.tested < self.plan.usual_images:
            job.warn(f"There was time to attack {sizes.tested:,} of the {len(test):,} test images.")
            test = test.sample(4 * sizes.tested)
        with job.classifier.holding(original):
            before, fol_before = self._measure("testing the original", sizes, freeze=True)
            assert before.frozen
            frozen_before = before.frozen.accuracy(job.classifier)
            answers_before = self._answers(test)
        after, fol_after = before, fol_before
        answers_after = self._answers(test)
        if best_round:
            after, fol_after = self._measure("testing the result", sizes)
        figures = after.figures.but(frozen_accuracy=before.frozen.accuracy(job.classifier))
        job.warn(*verdicts.sacrificed_classes(before.figures, figures, config.max_class_drop))
        exports = self._export(sizes)
        if converting.SAVED_MODEL in config.exported_as:
            paths["saved_model"] = self.run / _SAVED_MODEL
        paths |= {one.kind: Path(one.path) for one in exports}
        audit = self._audit(after, met, self.plan.audit_seconds(deadline - time.perf_counter()))
        on_test = requirements.on_test_images(config, figures, audit, exports)
        if met and not all(one.passed for one in on_test):
            met, reason = False, "refuted"
        confirmed = met if config.level.steps or config.confirms_by_cascade else None

        judged_by = "frozen-set" if by_frozen_set else config.level.label
        judged_by = config.attack if config.proves else judged_by
        advice = self._advice(reason, history, met)
        forecast = None if reason in ("met", "refuted", "few_images") else state.progress.forecast
        if forecast and reason in ("max_rounds", "max_minutes", "plateau"):
            advice.append(verdicts.of_forecast(forecast))
        if met and not best_round:
            advice.append("The model met the requirement as it came, and is saved unchanged.")
        elif history[-1].round and not best_round and reason != "refuted":
            advice.insert(
                1, "No round beat the original within the accuracy limit, so it is saved unchanged."
            )
        advice += [*self._audit_advice(audit), *verdicts.short_exports(exports, config.target)]
        resuming = [at for at, line in enumerate(advice) if self.resume in line]
        if resuming and not self.repeat:
            advice.insert(resuming[0] + 1, _FROM_PYTHON)
        verdict = verdicts.of_hardening(
            reason, judged_by, config, figures, config.threat, audit, history[best_round]
        )
        result = Hardening(
            status="met" if met else "not_met",
            judged_by=judged_by,
            confirmed=confirmed,
            stop_reason=reason,
            verdict=" ".join([verdict, *map(verdicts.of_export, exports)]),
            advice=tuple(advice),
            requirements=(
                *requirements.of_hardening(history, best_round, config, reason),
                *on_test,
            ),
            repeat=self.repeat,
            exports=exports,
            target=config.target,
            **threat_keys(config.threat),
            rounds=history[-1].round,
            best_round=best_round,
            loop_seconds=sum(report.seconds for report in history),
            before=before.figures.but(frozen_accuracy=frozen_before),
            after=figures,
            audit=audit,
            changes=scorecard.of_retraining(answers_before, answers_after, test.labels),
            history=history,
            forecast=forecast,
            warnings=tuple(job.warnings),
            data=job.data_use,
            understood=job.understood,
            provenance={
                **job.provenance,
                "hardened_file_sha256": sha256_of(paths["model"]),
                **{f"{one.kind}_file_sha256": one.sha256 for one in exports},
                "hardened_weights_sha256": loading.fingerprint(job.classifier.model),
            },
            paths={key: str(path) for key, path in paths.items()},
            model=job.classifier.model,
        )
        evidence = {**gallery(after.failures), "fol_before": fol_before, "fol_after": fol_after}
        job.emit(Stage("writing the report"))
        self.run.save_evidence(job.class_names, evidence)
        write_report(self.run, result)
        write_file(self.run / rundir.SUMMARY, result.to_json())
        remember(job.classifier)
        return result

    def _advice(self, reason: StopReason, history: Sequence[Round], met: bool) -> list[str]:
        run = history, self.config, self.resume
        if met:
            return verdicts.unfinished_annealing(*run)
        return verdicts.obstacles(reason, *run, self._frozen_weights(), self.job.class_names)

    def _write_models(
        self, final: Sequence[Array], state: Checkpoint, met: bool
    ) -> dict[str, Path]:
        run, classifier, history = self.run, self.job.classifier, state.progress.history
        self.job.emit(Stage("saving the model"))
        # An earlier summary or export must never stand beside a model that it does not describe.
        for name in (rundir.SUMMARY, rundir.REPORT):
            remove(run / name)
        classifier.set_state(final)
        sturdiest = stopping.best_round(history, self.config, within_limit=False)
        with run.models.adding(alone=True) as folder:
            files = self.writer.write(folder, "model")
            if not met and sturdiest != stopping.best_round(history, self.config):
                with classifier.holding(state.most_robust):
                    stem = run.models.free_stem("most-robust")
                    files["most_robust_model"] = self.writer.write(folder, stem)["model"]
        paths = {"run": run.path} | {role: run / path.name for role, path in files.items()}
        return paths | {"report": run / rundir.REPORT, "tensorboard": run / "tensorboard"}

    def _export(self, sizes: ClosingSizes) -> tuple[Export, ...]:
        with self.run.models.adding() as folder:
            if converting.SAVED_MODEL in self.config.exported_as:
                images = self.job.splits["train"].images(slice(8))
                converting.export_saved_model(self.job.classifier, folder / _SAVED_MODEL, images)
            task = self.job, self.config, folder, sizes.exported, sizes.level_for_exports
            exports = shipping.export(*task)
        return tuple(one.but(path=str(self.run / Path(one.path).name)) for one in exports)

    def _answers(self, test: Split) -> Array:
        self.job.emit(Stage("comparing answers", len(test), True))
        return scorecard.probabilities(self.job.classifier, test)

    def _measure(
        self, title: str, sizes: ClosingSizes, freeze: bool = False
    ) -> tuple[Measured, Array]:
        evaluator = replace(self.job.evaluator, title=title, probe_images=sizes.probed)
        test = self.job.splits["test"]
        few = test.sample(sizes.charted)
        measured = evaluator.measure(test.sample(sizes.tested), self.config.level, freeze=freeze)
        figures = measured.figures.but(curve=evaluator.curve(few, self.job.report_radii()))
        if self.config.proves:
            proofs = Proofs(self.job.prover, measured.trial.split, self.job.ball, self.job.emit)
            figures = figures.but(proof=proofs.brackets([measured.trial], sizes.proof_seconds)[0])
        return measured._replace(figures=figures), evaluator.fol_of_attacks(few)

    def _audit(self, after: Measured, met: bool, seconds: float) -> Audit | None:
        """None where the figures already come from the cascade or the strong attacks."""
        config = self.config
        if not config.audit or config.level.steps:
            return None
        found = audit(after.trial, config.audit_samples, seconds, self.job.class_names)
        if found.robustness is None or found.robustness >= config.target:
            return found
        is_frozen = config.rules.judges_by_frozen_set
        command = self._fresh_command() if is_frozen else f"{self.resume} --attack strong"
        # A run that sought confirmation has either got it, or has advice of its own.
        is_needed = met and not config.confirms_by_cascade
        return found.but(below_target=True, next_command=command if is_needed else None)

    def _fresh_command(self) -> str:
        """A run under the paper's protocol cannot go on under another, so this starts anew."""
        stored = shlex.quote(str(self.run / rundir.CONFIG))
        return f"robot harden --config {stored} --protocol fresh --attack strong{self._trust}"

    @property
    def _trust(self) -> str:
        return " --trust-model" if self.resume.endswith("--trust-model") else ""

    def _audit_advice(self, audit: Audit | None) -> list[str]:
        if audit and audit.robustness is None:
            seconds = math.ceil(10 * max(self.config.audit_seconds, audit.seconds))
            command = f"{self.resume} --set audit_seconds={seconds}"
            if self.config.max_minutes:
                model, settings = (
                    shlex.quote(str(self.run / name)) for name in ("model.keras", rundir.CONFIG)
                )
                command = f"robot evaluate --config {settings} --model {model}{self._trust}"
            return [f"For a figure under the cascade on test images: {command}"]
        if not audit or not audit.next_command:
            return []
        return [
            f"The cascade's {audit.robustness:.1%} on {audit.samples} images is below the target. "
            f"To meet it under the strong attacks: {audit.next_command}"
        ]

    def _frozen_weights(self) -> int:
        frozen = {
            id(weight): math.prod(weight.shape)
            for layer in all_layers(self.job.classifier.model)
            if not layer.trainable
            for weight in layer.weights
        }
        return int(sum(frozen.values()))
