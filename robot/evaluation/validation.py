"""The check after each round, and the confirmation of a round that passes it."""

from dataclasses import replace

import numpy as np

from robot.base.intervals import interval, lower_bound, samples_to_prove
from robot.base.randomness import stream
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.deadline import at_most
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.measure import Evaluator
from robot.evaluation.sequences import CASCADE, Level, run_standard
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial, correct
from robot.results import Confirmation, Round

_FEW = 256
_LEAST_MARGIN = 0.06
"""About half the width of the interval that so few images give."""


class Validator:
    """Create it while the classifier still holds the original weights."""

    def __init__(self, evaluator: Evaluator, split: Split, by_frozen_set: bool) -> None:
        self._evaluator, self._split = evaluator, split
        self._original = self._trial(split, 0, "validating")
        self._frozen = FrozenSet.from_standard_attacks(self._original, evaluator.random_fgsm)
        self.frozen_tests = len(self._frozen.tests)
        self.by_frozen_set = by_frozen_set and self.frozen_tests > 0
        self.majority_share = split.majority_share()
        self._latest: tuple[int, Trial] | None = None

    def _trial(self, split: Split, number: int, title: str) -> Trial:
        """With new random starts in every round."""
        seed = int(stream(self._evaluator.seed, "validation", number).integers(2**62))
        return replace(self._evaluator, seed=seed, title=title).trial(split)

    def _attacked(self, split: Split, number: int, title: str) -> Trial:
        trial = self._trial(split, number, title)
        run_standard(trial, self._evaluator.random_fgsm)
        return trial

    def _in_full(self, number: int) -> Trial:
        """FGSM and PGD on every image. The latest round's are kept for its confirmation."""
        if not self._latest or self._latest[0] != number:
            self._latest = number, self._attacked(self._split, number, "validating")
        return self._latest[1]

    def _quick_estimate(self, number: int, low: float, high: float) -> Trial | None:
        """The attacks on a few images, if those put robustness surely between `low` and `high`."""
        if self.by_frozen_set or len(self._split) < 3 * _FEW or high - low < 2 * _LEAST_MARGIN:
            return None
        trial = self._attacked(self._split.sample(_FEW), number, "validating")
        least, most = interval(trial.robustness, _FEW)
        return trial if low < least and most < high else None

    def check(self, number: int, enough: tuple[float, float] = (0, 0)) -> Round:
        """It stops early once robustness surely lies within `enough`."""
        classifier = self._evaluator.classifier
        self._latest = None if number else (0, self._original)
        trial = (self._quick_estimate(number, *enough) if number else None) or self._in_full(number)
        figures = trial.measurement("fgsm+pgd")
        # The limits on clean accuracy are always judged in full.
        right = trial.clean if trial.split is self._split else correct(classifier, self._split)
        clean, labels = float(right.mean()), self._split.labels
        by_class = zip(np.bincount(labels, right), np.bincount(labels), strict=True)
        frozen = self._frozen.accuracy(classifier)
        judged = figures.robustness, figures.samples
        if self.by_frozen_set and frozen is not None:
            judged = frozen, len(self._frozen.tests)
        clean_bound = lower_bound(clean, len(self._split))
        return Round(
            round=number,
            clean_accuracy=clean,
            robustness=figures.robustness,
            fgsm_accuracy=figures.fgsm_accuracy,
            pgd_accuracy=figures.pgd_accuracy,
            frozen_accuracy=frozen,
            lower_bound=lower_bound(*judged),
            beats_constant=clean_bound > self.majority_share,
            attacked_samples=figures.samples,
            class_accuracy=tuple(float(hits / n) if n else None for hits, n in by_class),
        )

    def confirm(
        self, number: int, level: Level, target: float, samples: int, probe: bool = True
    ) -> Confirmation:
        """The self-checks on `samples` images, after the steps of `level`.

        Without `probe`, the self-checks of FGSM+PGD leave out their short searches.
        """
        if level.is_sequential:  # Enough for its stricter bound to reach a high target.
            samples = max(samples, 3 * samples_to_prove(target))
        whole, samples = self._in_full(number), min(samples, len(self._split))
        # Only a sequential test's figure leans on images outside the sample.
        survivors = whole.robust if level.is_sequential else whole.robust[:samples]
        test, attacked, robust = SequentialTest(survivors, samples, target), 0, 0
        for look in test.looks(early=level.is_sequential):
            trial = whole.part(slice(attacked, look.images), "confirming")
            level.run(trial, give_up_below=look.to_go_on - robust)
            attacked, robust = look.images, robust + int(trial.robust.sum())
            if not look.to_go_on <= robust < look.to_pass:
                break
        holds, reliable, dead = not level.steps or robust >= look.to_pass, True, 0.0
        if holds:
            _, reliable, dead = self_check(trial, bool(level.steps), probe)
        return Confirmation(
            attack=level.name,
            target=target,
            passed=holds and reliable,
            robustness=test.estimate(robust, attacked),
            lower_bound=test.bound(robust, attacked),
            samples=attacked,
            reliable=reliable,
            dead_gradients=dead,
        )

    def cascade(
        self, number: int, target: float, samples: int, seconds: float
    ) -> Confirmation | None:
        """The cascade's check, or `None` if it takes over `seconds`."""
        with at_most(seconds, self._evaluator.classifier):
            return self.confirm(number, CASCADE, target, samples)
        return None
