"""`harden`: set up the loop, keep its progress safe, and hand over to the closing measurements."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot.base.errors import Interrupted, RobotError, amount
from robot.base.intervals import FEWEST_IMAGES, samples_to_prove
from robot.base.sharing import shareable
from robot.bounds.prover import Prover
from robot.data.splits import Splits
from robot.evaluation.validation import Validator
from robot.hardening.callbacks import RoundCallbacks, checked, unhonoured
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.pacing import Clock, Sizes, attacked_images, planned_seconds, probed_images
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.methods.generators import Traits
from robot.methods.subject import bound
from robot.models import hub
from robot.models.converting import check_convertible
from robot.models.loading import is_architecture
from robot.models.saving import ModelWriter
from robot.models.speed import UNLIMITED
from robot.report.tensorboard import TensorBoardLog
from robot.report.verdicts import duration, goal, share
from robot.results import Hardening
from robot.results.events import Event, Notice, Understood
from robot.runs import rundir
from robot.settings import layers
from robot.settings.command_line import as_command
from robot.settings.resuming import resume_harden
from robot.settings.schema import Config
from robot.workflows.closing_plan import ClosingPlan
from robot.workflows.conclusion import Conclusion, result_files, resume_command
from robot.workflows.idle_settings import MethodsInUse
from robot.workflows.inputs import OF_A_TRAINED_MODEL, Inputs
from robot.workflows.job import Job, prepare
from robot.workflows.methods import check_level, check_threat, settle
from robot.workflows.new_head import save_with_head
from robot.workflows.runs import open_run
from robot.workflows.set_up import describe_training, set_up_for, with_choices_made
from robot.workflows.shipping import try_exports
from robot.workflows.train import train

_SAVE_EVERY_SECONDS = 60
_FEW_FROZEN_TESTS = 50
_SHARE_FOR_CLEAN_TRAINING, _SHARE_FOR_PROBES = 0.3, 0.02


def harden(inputs: Inputs, out: Path | None, resume_with: layers.Values | None = None) -> Hardening:
    """A new run; or the stored one, with whatever may change taken from `resume_with`."""
    with open_run("harden", inputs, out, resume_with, resume_harden, _with_methods) as (
        run,
        settled,
    ):
        return _Run(*settled, run).to_the_end(inputs.config.eps is None and resume_with is None)


def _with_methods(inputs: Inputs) -> tuple[Inputs, dict[str, Any]]:
    """The generator and selector, and settings with every default that they have written out."""
    _check_settings(inputs.config)
    inputs.check_sources(with_model=not is_architecture(inputs.config.model))
    config, generators = settle(inputs, "generator", [inputs.config.generator])
    config, selectors = settle(replace(inputs, config=config), "selector", [config.selector])
    methods = {"generator": generators[config.generator], "selector": selectors[config.selector]}
    if config.rules.keeps_all_tests and not config.round_seeds:
        config = config.but(round_seeds=Traits.of(methods["generator"]).paper_seeds)
    return replace(inputs, config=config.with_radius()), methods


def _needs_first_training(config: Config) -> bool:
    return is_architecture(config.model) or hub.is_preset(config.model)


def _check_settings(config: Config) -> None:
    check_threat(config, "harden")
    check_level(config, "harden")
    if config.level.steps and config.rules.judges_by_frozen_set:
        raise RobotError(
            f"--protocol paper judges by the frozen set; it cannot --attack {config.attack}."
        )
    for key in OF_A_TRAINED_MODEL if _needs_first_training(config) else ():
        if getattr(config, key):
            kind = "an architecture, which is trained anew on pixels in 0..1"
            kind = kind if is_architecture(config.model) else "a preset, with its own preprocessor"
            raise RobotError(
                f"--{key.replace('_', '-')} describes a trained model, but {config.model} is "
                f"{kind}."
            )
    for kind in config.exported_as:
        check_convertible(kind)
    if config.target == 1:
        raise RobotError("No validation set can prove a --target of 100%. Choose a lower one.")


def _check_provable(config: Config, available: int) -> None:
    needed = samples_to_prove(config.target)
    limits = {"the validation split has": available}
    limits["validation_samples (see --set) allows"] = config.validation_samples
    if config.level.steps:
        limits["strong_samples (see --set) allows"] = config.strong_samples
    for what, count in limits.items():
        if count < needed:
            raise RobotError(
                f"Proving a target of {share(config.target)} takes at least {needed:,} validation "
                f"images, even if all are robust, and {what} only {count:,}. Lower --target, or "
                "use more images."
            )


class _Run:
    def __init__(self, inputs: Inputs, methods: dict[str, Any], run: rundir.RunFolder) -> None:
        self._inputs, self._config, self._run, self._methods = inputs, inputs.config, run, methods
        self._clock = Clock.of(self._config.max_minutes, started=inputs.started)
        self._resume_command = resume_command(run.path, inputs.needs_trust)
        self._latest: Checkpoint | None = None
        self._saved_at = time.monotonic()
        self._identity: dict[str, str] = {}
        self._prover: Prover | None = None

    def to_the_end(self, eps_is_default: bool) -> Hardening:
        try:
            job = prepare(self._with_model(), "validation", eps_is_default, reported="test")
            set_up, sizes = self._check_and_brief(job)
            began = time.perf_counter()
            writer = job.ready_to_retrain(self._config.unfreeze, folder=self._run.path)
            self._run.models.check(result_files(writer, self._config))
            try_exports(job, self._config)
            plan = ClosingPlan(
                self._config, job.speed, len(job.splits["test"]), time.perf_counter() - began
            )
            self._clock.reserve = plan.reserve()
            job.warn(*self._too_slow(job, sizes, plan))
            try:
                return self._work(job, writer, set_up, sizes, plan)
            except KeyboardInterrupt:
                self._save_on_interrupt(job, writer)
                raise
        except KeyboardInterrupt:
            is_saved = any((self._run / n).exists() for n in (rundir.ORIGINAL, rundir.CHECKPOINT))
            raise Interrupted(self._run.path, self._resume_command, is_saved) from None

    def _with_model(self) -> Inputs:
        """An architecture, or a preset's head, is first trained, once for the life of the run."""
        inputs, config, original = self._inputs, self._config, self._run / rundir.ORIGINAL
        if not _needs_first_training(config):
            return inputs

        def emit(event: Event) -> None:
            if not isinstance(event, Understood):  # The job says all that, and more.
                inputs.emit(event)

        def check(splits: Splits) -> None:
            _check_provable(config, len(splits["validation"]))

        if not original.exists() and is_architecture(config.model):
            recipe = config.train.but(architecture=config.model)
            clean = replace(inputs, config=config.but(train=recipe), emit=emit)
            train(clean, original, check, _SHARE_FOR_CLEAN_TRAINING * self._clock.limit)
        elif not original.exists():
            save_with_head(inputs, original, check)
        return replace(inputs, objects={**inputs.objects, "model": original})

    def _check_and_brief(self, job: Job) -> tuple[SetUp, Sizes]:
        tuning = self._config.fine_tuning
        if self._inputs.source("optimizer") is not None and tuning.warmup is None:
            tuning = tuning.but(warmup=0)  # The user's optimiser has the last word on the rate.
        config = self._config.but(fine_tuning=tuning)
        job.splits.require("train", "test")
        _check_provable(config, len(job.scored))
        self._prover = job.prover if config.share_for_bounds else None
        set_up = set_up_for(self._inputs, job, not config.rules.keeps_all_tests)
        config = self._config = with_choices_made(config, job, set_up)
        self._identity = job.identity() | set_up.identity()
        self._latest = self._run.load_checkpoint(self._identity)
        if not self._latest:  # A stored run can no longer change how its model is fed.
            job.refuse_doubts()
        named = ({getattr(config, kind): self._methods[kind]} for kind in ("generator", "selector"))
        notes = MethodsInUse("harden", config, job.subject(), *named).warnings()
        if config.target <= job.scored.majority_share():
            notes.append(
                f"Always answering with the commonest class has a robustness of "
                f"{job.scored.majority_share():.1%}, so this target proves little."
            )
        if config.is_strict and len(job.scored) < FEWEST_IMAGES:
            notes.append(
                f"There are only {len(job.scored)} validation images, and it takes {FEWEST_IMAGES} "
                "to confirm a target. The run will harden the model, but cannot end as met."
            )
        notes += unhonoured(callbacks := checked(self._inputs.objects.get("callbacks", ())))
        if self._latest and self._latest.progress.had_callbacks and not callbacks:
            notes.append("The run began with callbacks, and goes on without. Pass them again.")
        sizes, train = self._sizes(job), job.splits["train"]
        per_round = math.prod(sizes.applied_to(config).cycles(len(train)))
        attacked = attacked_images(config, job.speed, sizes.validation_samples)
        is_cut = attacked < min(len(job.scored), config.validation_samples)
        pace = (
            f"about {1 / job.speed.pass_seconds:,.0f} passes a second, so a round has "
            f"{per_round:,} seeds, and its validation attacks {attacked:,} images"
        )
        size = "range" if config.natural_changes else "radius"
        wider = f" at {config.radius_factor:g} times the {size}" if config.radius_factor > 1 else ""
        job.brief(
            [*notes, *job.classifier.notes],
            goal=goal(config),
            method=f"{config.generator} and {config.selector}{wider}, in {self._run.path}",
            training=describe_training(config, set_up, job),
            **({"pace": pace} if is_cut or sizes.round_seeds != config.round_seeds else {}),
        )
        return set_up, sizes

    def _too_slow(self, job: Job, sizes: Sizes, plan: ClosingPlan) -> Iterator[str]:
        """A warning if the measurements alone, at their smallest, will outlast the budget."""
        config, speed = self._config, job.speed
        attacked = attacked_images(config, speed, sizes.validation_samples)
        passes = (
            sizes.validation_samples + sizes.class_probe + attacked * config.level.opening.passes
        )
        least = self._clock.spent() + passes * speed.pass_seconds + plan.least_seconds()
        if not self._latest and least > max(1.1 * self._clock.limit, self._clock.limit + 30):
            yield (
                f"The model is too slow for --max-minutes {config.max_minutes:g}: measuring it on "
                f"the fewest images takes about {duration(least)}, and leaves no time to train. "
                "Raise the budget, or use smaller images, a smaller model or a GPU."
            )

    def _sizes(self, job: Job) -> Sizes:
        """A resumed run keeps its own. One that has none stored was never cut down."""
        if self._latest and self._latest.progress.sizes:
            return self._latest.progress.sizes
        config, speed = self._config, UNLIMITED if self._latest else job.speed
        options = config.generators.get(config.generator, {})
        steps = options.get("steps") or options.get("iterations")
        images = len(job.splits["train"]), min(len(job.scored), config.validation_samples)
        return Sizes.fitting(config, speed, steps if isinstance(steps, int) else 1, *images)

    def _work(
        self, job: Job, writer: ModelWriter, set_up: SetUp, sizes: Sizes, plan: ClosingPlan
    ) -> Hardening:
        config, original, text = (
            self._config,
            job.classifier.get_state(),
            layers.dump(self._config, "harden"),
        )
        board = TensorBoardLog(self._run / "tensorboard", shareable(text), config.target)
        self._run.replace_config(text)
        self._run.write_events(self._latest.progress.history if self._latest else ())
        if self._latest:
            done = self._latest.progress.history[-1].round
            job.emit(Notice(f"Resuming after round {done}.", is_warning=False))

        def emit(event: Event) -> None:
            job.emit(event)
            self._run.log(event)
            board(event)

        generator, selector = (bound(method, job.subject()) for method in self._methods.values())
        if Traits.of(generator).leaves_ball:
            emit(Notice(f"{config.generator} trains on tests outside the ball.", is_warning=False))
        recipe, validator = sizes.applied_to(config), self._validator(job, sizes)
        retrainer = Retrainer(
            job.classifier, job.splits["train"], recipe, emit, set_up, sizes.class_probe
        )
        cycle = Cycle(retrainer, generator, selector, logs_fol=True)
        given = self._inputs.objects.get("callbacks", ())
        callbacks = RoundCallbacks(given, job.classifier, config.max_rounds)
        loop = Loop(
            recipe, cycle, validator, config.threat, self._on_checkpoint, self._clock, sizes,
            callbacks,
        )  # fmt: skip
        with callbacks.running():
            reason, state = loop.run(self._latest)
        job.warn(*job.classifier.notes)
        repeat = as_command("harden", self._inputs.config, self._inputs.trust_model)
        conclusion = Conclusion(
            job, config, self._run, writer, self._resume_command, repeat, plan, self._clock
        )
        result = conclusion.reach(reason, state, original, validator.by_frozen_set)
        board.finish(result)
        return result

    def _validator(self, job: Job, sizes: Sizes) -> Validator:
        config, images = self._config, job.scored.sample(sizes.validation_samples)
        probed = probed_images(job.speed, _SHARE_FOR_PROBES * planned_seconds(config.max_minutes))
        validator = Validator(
            replace(job.evaluator, probe_images=probed),
            images,
            config.rules.judges_by_frozen_set,
            attacked_images(config, job.speed, len(images)),
            self._prover if config.proves else None,
        )
        if config.rules.judges_by_frozen_set and validator.frozen_tests < _FEW_FROZEN_TESTS:
            job.warn(
                f"The frozen set has only {amount(validator.frozen_tests, 'test')}, since few "
                "attacks succeed on the original model. Its accuracy says little."
            )
        return validator

    def _on_checkpoint(self, state: Checkpoint) -> None:
        self._latest = state
        overdue = time.monotonic() - self._saved_at > _SAVE_EVERY_SECONDS
        if overdue or not state.progress.current.cycles:
            self._run.save_checkpoint(state, self._identity, self._config)
            self._saved_at = time.monotonic()

    def _save_on_interrupt(self, job: Job, writer: ModelWriter) -> None:
        if self._latest:
            self._run.save_checkpoint(self._latest, self._identity, self._config)
            job.classifier.runner.on_batch = lambda images: None
            job.classifier.set_state(self._latest.best)
            with self._run.models.adding() as folder:
                writer.write(folder, self._run.models.free_stem("best-so-far"))
