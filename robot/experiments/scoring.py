"""The one way in which every model of a comparison is measured."""

from dataclasses import replace

import numpy as np

from robot.base.randomness import stream
from robot.data.dataset import Split
from robot.evaluation.checks import FAR_TOO_HIGH, self_check
from robot.evaluation.levels import CASCADE, STANDARD, Level
from robot.evaluation.measure import Evaluator, Measured
from robot.evaluation.trial import FrozenSet, correct
from robot.evaluation.validation import Validator
from robot.experiments.plan import Plan
from robot.methods.attacks.gradient import FGSM, PGD
from robot.methods.generators import make_suite
from robot.results.comparison import Figures, Point, Verdicts

_FOL_SAMPLES = 500


def strongest_level(plan: Plan) -> Level:
    recipe = plan.recipe
    is_followed = plan.grid.cascade_samples and recipe.level is STANDARD
    return CASCADE if is_followed else recipe.level


class CellScorer:
    """Create it while the classifier still holds the original weights."""

    def __init__(
        self,
        evaluator: Evaluator,
        plan: Plan,
        samples: int | None,
        validation: Split,
        scored: Split,
        replays: dict[str, Split],
    ) -> None:
        self._evaluator, self._plan, self._replays = evaluator, plan, replays
        recipe = plan.recipe
        usual = recipe.strong_samples if recipe.level.steps else recipe.validation_samples
        self._scored = scored.sample(samples or usual)
        self._validator = Validator(evaluator, validation.sample(plan.grid.curve_samples), False)
        self.start = self._point(0, 0.0)
        original = replace(evaluator, title="testing the original")
        measured = original.measure(self._scored, recipe.level, freeze=True)
        assert measured.frozen
        self._frozen: FrozenSet = measured.frozen
        self.before, self.strongest_before = self._judged(measured)

    def point(self, done: float) -> Point:
        return self._point(1, done)

    def _point(self, number: int, done: float) -> Point:
        report = self._validator.check(number)
        return Point(
            done=done, **{k: getattr(report, k) for k in Point.model_fields if k != "done"}
        )

    def figures(self) -> tuple[Figures, Verdicts]:
        """Under the run's `--attack`, and under the strongest attack that the run makes."""
        level = self._plan.recipe.level
        probe = strongest_level(self._plan) is level  # Or the cascade makes those searches.
        return self._judged(self._evaluator.measure(self._scored, level, probe=probe))

    def _judged(self, measured: Measured) -> tuple[Figures, Verdicts]:
        figures, strongest = self._figures(measured), self._strongest(measured)
        is_refuted = strongest.standard_robustness - strongest.robustness > FAR_TOO_HIGH
        if is_refuted and not self._plan.recipe.level.steps:
            figures = figures.but(reliable=False)
        return figures, strongest

    def _strongest(self, measured: Measured) -> Verdicts:
        recipe, trial, reliable = self._plan.recipe, measured.trial, measured.figures.reliable
        if (level := strongest_level(self._plan)) is not recipe.level:
            trial = trial.part(slice(self._plan.grid.cascade_samples))
            level.run(trial)
            reliable = self_check(trial, after_strong=True).reliable
        return Verdicts(
            attack=level.label,
            samples=len(trial.split),
            robustness=trial.robustness,
            standard_robustness=trial.standard_robustness,
            reliable=reliable,
            survivors=np.packbits(trial.robust).tobytes().hex(),
        )

    def _figures(self, measured: Measured) -> Figures:
        classifier, figures = self._evaluator.classifier, measured.figures
        return Figures(
            samples=figures.samples,
            clean_accuracy=figures.clean_accuracy,
            robustness=figures.robustness,
            frozen_accuracy=self._frozen.accuracy(classifier),
            reliable=figures.reliable,
            fol=self._fol_percentiles(),
            replay={
                name: float(correct(classifier, tests).mean())
                for name, tests in self._replays.items()
                if len(tests)
            },
        )

    def _fol_percentiles(self) -> dict[str, tuple[float, ...]]:
        evaluator, few, found = self._evaluator, self._scored.sample(_FOL_SAMPLES), {}
        attacks = ("fgsm", FGSM(random_start=evaluator.random_fgsm)), ("pgd", PGD())
        for name, attack in attacks if evaluator.threat.ball else ():
            suite = make_suite(
                attack, evaluator.classifier, few.images(), few.labels, evaluator.threat,
                stream(evaluator.seed, "fol"), self._plan.recipe.fol_form,
            )  # fmt: skip
            if len(fol := suite.fol[suite.failing & np.isfinite(suite.fol)]):
                found[name] = tuple(np.percentile(fol, np.arange(0, 101, 5)).tolist())
        return found
