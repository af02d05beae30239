"""One model of a study, with the ways in which every design measures and retrains it."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robot import metrics
from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Arrays
from robot.data.dataset import Split
from robot.evaluation import scorecard
from robot.evaluation.measure import Evaluator
from robot.evaluation.scorecard import Tests
from robot.evaluation.trial import correct
from robot.evaluation.validation import Validator
from robot.experiments.study.plan import StudyPlan
from robot.hardening.checkpoint import Checkpoint
from robot.hardening.cycle import Cycle
from robot.hardening.fixed_model import FixedModelFuzzer
from robot.hardening.loop import Loop
from robot.hardening.retraining import Retrainer, check_losses
from robot.methods.attacks.gradient import PGD
from robot.methods.generators import make_suite
from robot.methods.subject import Subject, bound
from robot.metrics.arguments import mean
from robot.metrics.clever_score import NORMS
from robot.metrics.criteria import Profile, Tracker
from robot.results.events import Listener
from robot.results.metrics import Values
from robot.threats.balls import Ball

_VALIDATION_SAMPLES = 128
"""Enough for the loop to notice a collapse. It decides nothing else here."""


@dataclass
class StudiedModel:
    """Create it while the classifier still holds the original weights."""

    subject: Subject
    held_out: Split
    validation: Split
    evaluator: Evaluator
    plan: StudyPlan
    """With the seed of this run."""
    generators: Mapping[str, Any]
    selector: Any
    emit: Listener

    def __post_init__(self) -> None:
        self.classifier, self.train = self.subject.classifier, self.subject.train
        self._original = self.classifier.get_state()
        self.notes: list[str] = []

    def reset(self) -> None:
        self.classifier.set_state(self._original)

    def tests(self, generator: str, seeds: Split, threat: Ball | None = None) -> Tests:
        """One search from each of the seeds that the model gets right."""
        maker = FixedModelFuzzer(self.subject, threat or self.plan.recipe.ball, None, self.emit)
        return maker.against_correct(self.generators[generator], seeds, self.plan.recipe.seed)

    def tracker(self) -> Tracker:
        """Of coverage under the current weights, with nothing covered yet."""
        profile = Profile.of(self.classifier, self.train, self.plan.coverage)
        return Tracker(self.classifier, profile)

    def under_attack(self) -> Values:
        """Clean accuracy, and robustness under attacks made anew for the current weights."""
        count, eps = self.plan.study.area_radii, self.plan.recipe.ball.eps
        radii = [eps * (n + 1) / count for n in range(count)]
        curve = self.evaluator.curve(self.held_out, radii, self.plan.recipe.level)
        return {
            "clean_accuracy": float(correct(self.classifier, self.held_out).mean()),
            "robustness": curve[-1].robustness,
            "robustness_area": float(np.mean([point.robustness for point in curve])),
        }

    def everything(self) -> Values:
        tracker = self.tracker()
        tracker.add(self.held_out)
        covered = {str(name): value for name, value in tracker.values.items()}
        return {**self.under_attack(), **self._without_attack(), **self._losses(), **covered}

    def _without_attack(self) -> Values:
        recipe, values = self.plan.recipe, Values()
        for norm in NORMS:
            found = scorecard.of_clever(
                self.classifier, self.held_out, norm, self.plan.clever.images, self.plan.clever,
                recipe.seed, self.emit,
            )  # fmt: skip
            values[f"clever_{norm}"] = found.mean
            values[f"clever_{norm}_poor_fits"] = found.poor_fits / max(found.images, 1)
        try:
            bound = metrics.lipschitz(self.classifier, self.held_out.images(slice(1)))
        except RobotError as error:
            self.notes.append(str(error))
            bound = 0
        return values | {"lipschitz_log10": math.log10(bound) if bound else None}

    def _losses(self) -> Values:
        recipe, split = self.plan.recipe, self.held_out
        suite = make_suite(
            PGD(), self.classifier, split.images(), split.labels, recipe.ball,
            stream(recipe.seed, "fol"), recipe.fol_form,
        )  # fmt: skip
        return {"fol": mean(suite.fol), "zol": mean(suite.zol)}

    @functools.cached_property
    def _retrainer(self) -> Retrainer:
        recipe = self.plan.recipe.but(
            averaging=0.0, class_floor=0.0, batch_size=self.plan.train.batch_size
        )
        return Retrainer(self.classifier, self.train, recipe, self.emit)

    @functools.cached_property
    def _rate(self) -> float:
        return self.plan.study.retraining_rate or self._retrainer.safe_rate()

    def retrain(self, images: Array, labels: Array) -> None:
        """The original, for whole epochs on its training images and these tests."""
        self.reset()
        rate, rng = self._rate, stream(self.plan.recipe.seed, "retraining")
        self._retrainer.trainer.reset()
        self.classifier.reseed(rng)
        for epoch in range(self.plan.study.retraining_epochs):
            check_losses(self._retrainer.epoch(epoch, (images, labels), rate, rng))

    def harden(self, generator: str, selector: Any, **changes: Any) -> dict[int, Arrays]:
        """The weights after each round of the loop, less the rounds that it took back."""
        self.reset()
        recipe = self.plan.recipe.but(target=1.0, max_minutes=None, **changes)
        recipe = recipe.but(patience=recipe.max_rounds, max_setbacks=recipe.max_rounds)
        rounds: dict[int, Arrays] = {}

        def keep(state: Checkpoint) -> None:
            report = state.progress.history[-1]
            if report.round and not report.setback:
                rounds.setdefault(report.round, state.result)

        evaluator = replace(self.evaluator, title="validating")
        validator = Validator(evaluator, self.validation.sample(_VALIDATION_SAMPLES), False)
        methods = bound(self.generators[generator], self.subject), bound(selector, self.subject)
        retrainer = Retrainer(self.classifier, self.train, recipe, self.emit)
        cycle = Cycle(retrainer, *methods, logs_fol=True)
        Loop(cycle, validator, keep).run()
        if lost := recipe.max_rounds - len(rounds):
            self.notes.append(
                f"{lost} of {recipe.max_rounds} rounds with {generator} went wrong, as by a "
                "collapse, and are left out."
            )
        return rounds
