"""One timed run of the hardening loop, or of ART's trainer, until the cascade confirms a target."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.config.schema import Config
from robot.engine import keras
from robot.evaluation.levels import CASCADE
from robot.evaluation.validation import Validator
from robot.hardening.checkpoint import Checkpoint, ramp
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.retraining import Retrainer
from robot.methods import registry
from robot.methods.subject import bound
from robot.results.events import ignore
from robot.workflows.job import Job


class Finish(NamedTuple):
    reached: bool
    seconds: float
    """Of fuzzing, selection and training: the `loop_seconds` of `harden`, without compiling."""
    passes: int
    clean_accuracy: float
    standard_robustness: float


class _OverCapError(Exception):
    """Ends a loop from inside."""


@dataclass
class Race:
    job: Job
    validation_samples: int

    def __post_init__(self) -> None:
        self._original = self.job.classifier.get_state()
        images = self.job.scored.sample(self.validation_samples)
        self._validator = Validator(self.job.evaluator, images, False)

    def robot(self, config: Config, cap: float) -> Finish:
        """The loop of `harden --attack cascade`, for at most `cap` seconds."""
        job, classifier = self.job, self.job.classifier
        methods = [
            registry.resolve(kind, name, config.options_of(kind, name))[0]
            for kind, name in (("generator", config.generator), ("selector", config.selector))
        ]
        passes, history = [0], []

        def keep(state: Checkpoint) -> None:
            history[:] = state.progress.history
            if state.progress.current.cycles and sum(one.seconds for one in history) > cap:
                raise _OverCapError

        class CountingLoop(Loop):
            def _cycle(self, state: Checkpoint) -> Checkpoint:
                earlier = classifier.passes
                state = super()._cycle(state)
                passes[0] += classifier.passes - earlier
                return state

        classifier.set_state(self._original)
        generator, selector = (bound(method, job.subject()) for method in methods)
        cycle = Cycle(
            Retrainer(classifier, job.splits["train"], config, ignore), generator, selector, True
        )
        loop = CountingLoop(config, cycle, self._validator, config.threat, keep)
        # A cycle that is thrown away compiles the kernels.
        start = loop._begin()
        loop._cycle(start)
        passes[0] = 0
        try:
            reached = loop.run(start)[0] == "met"
        except _OverCapError:
            reached = False
        seconds, last = sum(one.seconds for one in history), history[-1]
        return Finish(reached, seconds, passes[0], last.clean_accuracy, last.robustness)

    def art(self, config: Config, cap: float) -> Finish:
        """`AdversarialTrainerMadryPGD` with the steps, ramp, rate and batches of `config`."""
        from art.defences.trainer import AdversarialTrainerMadryPGD
        from art.estimators.classification import TensorFlowV2Classifier

        classifier, train, eps = (
            self.job.classifier,
            self.job.splits["train"],
            config.threat.eps,
        )
        classifier.set_state(self._original)
        retrainer, pgd = Retrainer(classifier, train, config, ignore), config.generators["pgd"]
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
            if reached := self._validator.confirm(check, *goal).passed:
                break
        passes = 2 * (pgd["steps"] + 1) * seeds
        return Finish(reached, seconds, passes, report.clean_accuracy, report.robustness)
