"""`StudyBench`: one model of a study, with the ways in which designs measure and retrain it."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robot import metrics
from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Arrays
from robot.data.dataset import Split
from robot.evaluation import scorecard
from robot.evaluation.portions import correct
from robot.evaluation.scorecard import Tests
from robot.evaluation.suites.fuzzing import FixedModelFuzzer
from robot.evaluation.validation import Validator
from robot.experiments.bench import Bench
from robot.experiments.study.plan import StudyPlan
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.retraining import Retrainer, check_losses
from robot.methods.attacks.gradient import PGD
from robot.methods.binding import bound
from robot.metrics.arguments import mean
from robot.metrics.clever_score import NORMS
from robot.metrics.criteria import Profile, Tracker
from robot.models.saving import ModelWriter
from robot.results.metrics import Values
from robot.threats.balls import Ball

_VALIDATION_SAMPLES = 128
"""These are enough for the loop to notice a collapse, and they decide nothing else here."""


@dataclass
class StudyBench(Bench):
    """The recipe has the seed of this run. A model that no design retrains has no writer."""

    plan: StudyPlan
    writer: ModelWriter | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.train, self.held_out = self.subject.train, self.held_out.sample(self.samples)
        self.evaluator = self.recipe.evaluator(self.subject)
        self.notes: list[str] = []

    def tests(self, generator: str, seeds: Split, threat: Ball | None = None) -> Tests:
        """Search once from each of the seeds that the model gets right."""
        fuzzer = FixedModelFuzzer(self.subject.view, threat or self.recipe.ball, None, self.emit)
        return fuzzer.against_correct(self.generators[generator], seeds, self.recipe.seed)

    def tracker(self, covering: Split | None = None) -> Tracker:
        """Return a tracker of coverage under the current weights, which has seen these images."""
        profile = Profile.of(self.classifier, self.train, self.plan.coverage)
        tracker = Tracker(self.classifier, profile)
        if covering is not None:
            tracker.add(covering)
        return tracker

    def under_attack(self) -> Values:
        """Measure clean accuracy, and robustness under new attacks on the current weights."""
        count, eps = self.plan.study.area_radii, self.recipe.ball.eps
        radii = [eps * (n + 1) / count for n in range(count)]
        curve = self.evaluator.curve(self.held_out, radii, self.recipe.level)
        return {
            "clean_accuracy": float(correct(self.classifier, self.held_out).mean()),
            "robustness": curve[-1].robustness,
            "robustness_area": float(np.mean([point.robustness for point in curve])),
        }

    def everything(self) -> Values:
        """Measure robustness, its estimates without an attack, the losses and the coverage."""
        classifier, split, recipe = self.classifier, self.held_out, self.recipe
        covered, values = coverage_of(self.tracker(split)), self.under_attack()
        clever = self.plan.clever.images, self.plan.clever, recipe.seed, self.emit
        for norm in NORMS:
            found = scorecard.of_clever(classifier, split, norm, *clever)
            values[f"clever_{norm}"] = found.mean
            values[f"clever_{norm}_poor_fits"] = found.poor_fits / max(found.images, 1)
        try:
            bound = metrics.lipschitz(classifier, split.images(slice(1)))
        except RobotError as error:
            self.notes.append(str(error))
            bound = 0
        values["lipschitz_log10"] = math.log10(bound) if bound else None
        suite = self.scored_tests(PGD(), split)
        return {**values, "fol": mean(suite.fol), "zol": mean(suite.zol), **covered}

    @functools.cached_property
    def _retrainer(self) -> Retrainer:
        size = self.plan.train.batch_size
        recipe = self.recipe.but(averaging=0.0, class_floor=0.0, batch_size=size)
        return Retrainer(self.classifier, self.train, recipe, self.emit)

    @functools.cached_property
    def _rate(self) -> float:
        return self.plan.study.retraining_rate or self._retrainer.safe_rate()

    def retrain(self, images: Array, labels: Array) -> None:
        """Retrain the original model for whole epochs on its training images and these tests."""
        self.reset()
        rate, rng = self._rate, stream(self.recipe.seed, "retraining")
        self._retrainer.trainer.reset()
        self.classifier.reseed(rng)
        for epoch in range(self.plan.study.retraining_epochs):
            check_losses(self._retrainer.epoch(epoch, (images, labels), rate, rng))

    def harden(self, generator: str, selector: Any, **changes: Any) -> dict[int, Arrays]:
        """Return the weights after each round of the loop, except for rounds that it took back."""
        self.reset()
        recipe = self.recipe.but(target=1.0, max_minutes=None, **changes)
        recipe = recipe.but(patience=recipe.max_rounds, max_setbacks=recipe.max_rounds)
        rounds: dict[int, Arrays] = {}

        def keep(state: Checkpoint) -> None:
            report = state.progress.history[-1]
            if report.round and not report.setback:
                rounds.setdefault(report.round, state.result)

        evaluator = replace(self.evaluator, title="validating")
        validator = Validator(evaluator, self.subject.scored.sample(_VALIDATION_SAMPLES), False)
        methods = self.generator(generator), bound(selector, self.subject.view)
        retrainer = Retrainer(self.classifier, self.train, recipe, self.emit)
        cycle = Cycle(retrainer, *methods, logs_fol=True)
        Loop(cycle, validator, keep).run()
        if lost := recipe.max_rounds - len(rounds):
            self.notes.append(
                f"{lost} of {recipe.max_rounds} rounds with {generator} went wrong, as by a "
                "collapse, and are left out."
            )
        return rounds


def coverage_of(tracker: Tracker) -> Values:
    return {str(name): value for name, value in tracker.values.items()}
