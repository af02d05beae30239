"""Timed runs of the hardening loop, and of ART's trainer."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from robot.workflows.job import Job
from robot.workflows.set_up import with_choices_made

from robot.base.records import Array, Arrays
from robot.engine import keras
from robot.evaluation.levels import CASCADE
from robot.evaluation.validation import Validator
from robot.hardening.checkpoint import Checkpoint, Progress, ramp
from robot.hardening.cycle import Cycle, CycleResult
from robot.hardening.loop import Loop
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import SetUp
from robot.methods import registry
from robot.methods.subject import bound
from robot.results.events import ignore
from robot.settings.schema import Config


class Finish(NamedTuple):
    reached: bool
    seconds: float
    """Of fuzzing, selection and training: the `loop_seconds` of `harden`, without compiling."""
    passes: int
    clean_accuracy: float
    standard_robustness: float


class _OverCapError(Exception):
    """Ends a loop from inside."""


class _CountingLoop(Loop):
    passes = 0
    """Of its cycles."""

    def _cycle(self, progress: Progress) -> tuple[CycleResult, Progress]:
        earlier, done = self.classifier.passes, super()._cycle(progress)
        self.passes += self.classifier.passes - earlier
        return done


@dataclass
class Race:
    job: Job
    validation_samples: int

    def __post_init__(self) -> None:
        self.original = self.job.classifier.get_state()
        images = self.job.scored.sample(self.validation_samples)
        self._validator = Validator(self.job.evaluator, images, False)

    def _loop(self, config: Config, watch: Callable[[Checkpoint], None]) -> tuple[Loop, Checkpoint]:
        """The loop of `harden` on the original model, compiled, and the state that it starts in."""
        job = self.job
        job.classifier.set_state(self.original)
        config = with_choices_made(config, job, SetUp())
        generator, selector = (
            bound(registry.resolve(kind, name, config.options_of(kind, name))[0], job.subject())
            for kind, name in (("generator", config.generator), ("selector", config.selector))
        )
        retrainer = Retrainer(job.classifier, job.splits["train"], config, ignore)
        cycle = Cycle(retrainer, generator, selector, True)
        loop = _CountingLoop(cycle, self._validator, watch)
        start = loop._begin()
        loop._cycle(start.progress)  # This cycle is thrown away.
        loop.passes = 0
        return loop, start

    def robot(self, config: Config, cap: float) -> Finish:
        """The loop of `harden --attack cascade`, for at most `cap` seconds."""
        history = []

        def keep(state: Checkpoint) -> None:
            history[:] = state.progress.history
            if state.progress.current.cycles and sum(one.seconds for one in history) > cap:
                raise _OverCapError

        loop, start = self._loop(config, keep)
        try:
            reached = loop.run(start)[0] == "met"
        except _OverCapError:
            reached = False
        seconds, last = sum(one.seconds for one in history), history[-1]
        return Finish(reached, seconds, loop.passes, last.clean_accuracy, last.robustness)

    def weights_after(self, config: Config, budgets: Sequence[float]) -> dict[float, Arrays]:
        """The result at the last checkpoint within each budget of `loop_seconds`."""
        found = {}

        def keep(state: Checkpoint) -> None:
            seconds = sum(one.seconds for one in (*state.progress.history, state.progress.current))
            if seconds > max(budgets):
                raise _OverCapError
            found.update({budget: state.result for budget in budgets if seconds <= budget})

        loop, start = self._loop(config, keep)
        with suppress(_OverCapError):
            loop.run(start)
        return found

    def seeds_a_second(self, config: Config, seconds: float) -> float:
        """Of whole cycles, with the batches at the size that they grow to."""
        loop, start = self._loop(config.but(batch_size=config.cycle_seeds), lambda _: None)
        began, progress = time.process_time(), start.progress
        while (spent := time.process_time() - began) < seconds:
            progress = loop._cycle(progress)[1]
        return progress.current.made / spent

    def art(self, config: Config, cap: float) -> Finish:
        """`AdversarialTrainerMadryPGD` with the steps, ramp, rate and batches of `config`."""
        from art.defences.trainer import AdversarialTrainerMadryPGD
        from art.estimators.classification import TensorFlowV2Classifier

        classifier, train, eps = (
            self.job.classifier,
            self.job.splits["train"],
            config.threat.eps,
        )
        classifier.set_state(self.original)
        retrainer, pgd = (
            Retrainer(classifier, train, config.but(muon=False), ignore),
            config.generators["pgd"],
        )
        keras.utils.set_random_seed(config.seed)
        wrapped = TensorFlowV2Classifier(
            classifier.model, len(self.job.class_names), train.shape, clip_values=(0, 1),
            loss_object=keras.losses.CategoricalCrossentropy(),
            optimizer=keras.optimizers.Adam(retrainer.safe_rate()),
        )  # fmt: skip
        ramp_seeds = config.ramp_rounds * np.prod(config.cycles(len(train)))
        rng, seeds, seconds = np.random.default_rng(config.seed), 0, 0.0

        def fit(images: Array, labels: Array, radius: float) -> None:
            trainer = AdversarialTrainerMadryPGD(
                wrapped, 1, config.batch_size, radius, pgd["step_size"] * radius, pgd["steps"]
            )
            trainer.attack.set_params(verbose=False)
            trainer.fit(images, np.eye(len(self.job.class_names), dtype="f")[labels])

        for check in (1, 2, 3):
            while seconds < cap * check / 3:
                began = time.perf_counter()
                fit(
                    *retrainer.seeds.draw(config.cycle_seeds, rng)[:2],
                    eps * ramp(seeds, ramp_seeds),
                )
                seeds, seconds = seeds + config.cycle_seeds, seconds + time.perf_counter() - began
            report = self._validator.check(check)
            goal = CASCADE, config.target, config.strong_samples
            if reached := self._validator.confirm(report, *goal).passed:
                break
        passes = 2 * (pgd["steps"] + 1) * seeds
        return Finish(reached, seconds, passes, report.clean_accuracy, report.robustness)
