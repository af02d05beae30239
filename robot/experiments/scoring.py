"""The one way in which every model of a comparison is measured."""

from dataclasses import replace

import numpy as np

from robot.attacks.gradient import FGSM, PGD
from robot.config.schema import Config
from robot.data.dataset import Split
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.measure import Examiner, Measured
from robot.evaluation.trial import correct
from robot.evaluation.validation import Validator
from robot.randomness import stream
from robot.results.comparison import Figures, Point
from robot.suite import make_suite

_FOL_SAMPLES = 500


class Scorer:
    """Create it while the classifier still holds the original weights."""

    def __init__(
        self,
        examiner: Examiner,
        config: Config,
        validation: Split,
        scored: Split,
        replays: dict[str, Split],
    ) -> None:
        self._examiner, self._config, self._replays = examiner, config, replays
        usual = config.validation_samples if config.attack == "standard" else config.strong_samples
        self._scored = scored.sample(config.samples or usual)
        self._validator = Validator(
            examiner, validation.sample(config.compare.curve_samples), False
        )
        self.start = self._point(0, 0.0)
        original = replace(examiner, title="testing the original")
        measured = original.measure(self._scored, config.attack, freeze=True)
        assert measured.frozen
        self._frozen: FrozenSet = measured.frozen
        self.before = self._figures(measured)

    def point(self, done: float) -> Point:
        return self._point(1, done)

    def _point(self, number: int, done: float) -> Point:
        report = self._validator.check(number)
        return Point(
            done=done, **{k: getattr(report, k) for k in Point.model_fields if k != "done"}
        )

    def figures(self) -> Figures:
        return self._figures(self._examiner.measure(self._scored, self._config.attack))

    def _figures(self, measured: Measured) -> Figures:
        classifier, figures = self._examiner.classifier, measured.figures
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
        examiner, few, found = self._examiner, self._scored.sample(_FOL_SAMPLES), {}
        for name, attack in (("fgsm", FGSM(random_start=examiner.random_fgsm)), ("pgd", PGD())):
            suite = make_suite(
                attack, examiner.classifier, few.images(), few.labels, examiner.threat,
                stream(examiner.seed, "fol"), self._config.fol_form,
            )  # fmt: skip
            if len(fol := suite.fol[suite.failing & np.isfinite(suite.fol)]):
                found[name] = tuple(np.percentile(fol, np.arange(0, 101, 5)).tolist())
        return found
