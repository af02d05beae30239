"""One timed run of the hardening loop, or of ART's trainer, towards a robustness."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from robot import registry
from robot.config.schema import Config
from robot.engine import keras
from robot.evaluation.validation import Validator
from robot.events import Event, RoundFinished, ignore
from robot.loop import Loop
from robot.records import Array, Arrays
from robot.retraining import Retrainer
from robot.state import Checkpoint, ramp
from robot.subject import bound
from robot.workflows.job import Job

_CHECK_IMAGES = 1000


class Finish(NamedTuple):
    """Seconds and passes are interpolated to the target, or are lower bounds if it was missed."""

    reached: bool
    seconds: float
    passes: float
    clean_accuracy: float
    robustness: float
    weights: Arrays


class _FinishedError(Exception):
    """Ends a loop from inside."""


@dataclass
class Race:
    job: Job
    target: float

    def __post_init__(self) -> None:
        self._original = self.job.classifier.get_state()
        self._validator = Validator(self.job.examiner, self.job.scored.sample(_CHECK_IMAGES), False)

    def robot(self, config: Config, steps: int, cap: float) -> Finish:
        """Only fuzzing, selection and training are timed, without compiling.

        Searches of fewer `steps` get more seeds between checks.
        """
        job, classifier = self.job, self.job.classifier
        usual = np.prod(config.cycles(len(job.splits["train"])))
        round_seeds = 2048 if steps < 3 else 1024
        ramp_rounds = config.ramp_rounds * usual / round_seeds
        config = config.but(
            target=self.target, round_seeds=round_seeds, ramp_rounds=ramp_rounds,
            max_accuracy_drop=1.0, max_rounds=10_000, patience=10_000,
        )  # fmt: skip
        methods = [
            registry.resolve(kind, name, config.options_of(kind, name))[0]
            for kind, name in (("generator", config.generator), ("selector", config.selector))
        ]
        track, passes, latest = [(0.0, 0, 0.0)], [0], list[Checkpoint]()

        def listen(event: Event) -> None:
            if isinstance(event, RoundFinished) and (report := event.report).round:
                track.append((track[-1][0] + report.seconds, passes[0], report.robustness))
                if report.robustness >= self.target or track[-1][0] > cap:
                    figures = report.clean_accuracy, report.robustness
                    raise _FinishedError(Finish(*self._crossing(track), *figures, latest[0].result))

        def keep(state: Checkpoint) -> None:
            latest[:] = [state]

        class CountingLoop(Loop):
            def _cycle(self, state: Checkpoint) -> Checkpoint:
                earlier = classifier.passes
                state = super()._cycle(state)
                passes[0] += classifier.passes - earlier
                return state

        classifier.set_state(self._original)
        generator, selector = (bound(method, job.subject()) for method in methods)
        loop = CountingLoop(
            classifier, job.splits["train"], self._validator, generator, selector, config.threat,
            config, listen, keep,
        )  # fmt: skip
        # A cycle that is thrown away compiles the kernels.
        start = loop._begin()
        loop._cycle(start)
        passes[0] = 0
        try:
            loop.run(start)
        except _FinishedError as finished:
            return finished.args[0]
        last = latest[0].progress.history[-1]
        return Finish(False, *track[-1][:2], last.clean_accuracy, last.robustness, latest[0].result)

    def _crossing(self, track: list[Any]) -> tuple[bool, float, float]:
        before, after = np.array(track[-2:])
        if after[2] < self.target:
            return False, after[0], after[1]
        share = (self.target - before[2]) / (after[2] - before[2])
        return True, *(before + share * (after - before))[:2]

    def art(self, config: Config, cap: float) -> Finish:
        """`AdversarialTrainerMadryPGD` with the steps, ramp, rate and batches of `config`."""
        from art.defences.trainer import AdversarialTrainerMadryPGD
        from art.estimators.classification import TensorFlowV2Classifier

        classifier, train, eps = self.job.classifier, self.job.splits["train"], config.threat.eps
        classifier.set_state(self._original)
        retrainer, pgd = Retrainer(classifier, train, config, ignore), config.generators["pgd"]
        keras.utils.set_random_seed(config.seed)
        wrapped = TensorFlowV2Classifier(
            classifier.model, len(self.job.class_names), train.shape, clip_values=(0, 1),
            loss_object=keras.losses.CategoricalCrossentropy(),
            optimizer=keras.optimizers.Adam(retrainer.safe_rate()),
        )  # fmt: skip
        ramp_seeds = config.ramp_rounds * np.prod(config.cycles(len(train)))
        rng, track, seeds, seconds = np.random.default_rng(config.seed), [(0.0, 0, 0.0)], 0, 0.0

        def fit(images: Array, labels: Array, radius: float) -> None:
            trainer = AdversarialTrainerMadryPGD(
                wrapped, 1, config.batch_size, radius, pgd["step_size"] * radius, pgd["steps"]
            )
            trainer.attack.set_params(verbose=False)
            trainer.fit(images, np.eye(len(self.job.class_names), dtype="f")[labels])

        for check in (1, 2, 3):
            while seconds < cap * check / 3:
                began = time.perf_counter()
                fit(*retrainer.draw(config.cycle_seeds, rng)[:2], eps * ramp(seeds, ramp_seeds))
                seeds, seconds = seeds + config.cycle_seeds, seconds + time.perf_counter() - began
            report = self._validator.check(check)
            track.append((seconds, 2 * (pgd["steps"] + 1) * seeds, report.robustness))
            if report.robustness >= self.target:
                break
        figures = report.clean_accuracy, report.robustness
        return Finish(*self._crossing(track), *figures, tuple(classifier.get_state()))
