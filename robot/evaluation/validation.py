"""The check after each round, and the second look at a round that passes it."""

from dataclasses import replace

from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.measure import Examiner
from robot.evaluation.sequences import run_standard, run_strong
from robot.evaluation.trial import Trial, correct
from robot.intervals import interval, lower_bound
from robot.randomness import stream
from robot.results import Confirmation, Round

_FEW = 256
_LEAST_MARGIN = 0.06
"""About half the width of the interval that so few images give."""


class Validator:
    """Create it while the classifier still holds the original weights."""

    def __init__(self, examiner: Examiner, split: Split, by_frozen_set: bool) -> None:
        self._examiner, self._split = examiner, split
        self._original = self._trial(split, 0, "validating")
        self._frozen = FrozenSet.from_standard_attacks(self._original, examiner.random_fgsm)
        self.frozen_tests = len(self._frozen.tests)
        self.by_frozen_set = by_frozen_set and self.frozen_tests > 0
        self.majority_share = split.majority_share()

    def _trial(self, split: Split, number: int, title: str) -> Trial:
        """With new random starts in every round."""
        seed = int(stream(self._examiner.seed, "validation", number).integers(2**62))
        return replace(self._examiner, seed=seed, title=title).trial(split)

    def _attacked(self, split: Split, number: int, title: str) -> Trial:
        trial = self._trial(split, number, title)
        run_standard(trial, self._examiner.random_fgsm)
        return trial

    def _glance(self, number: int, low: float, high: float) -> Trial | None:
        """The attacks on a few images, if those put robustness surely between `low` and `high`."""
        if self.by_frozen_set or len(self._split) < 3 * _FEW or high - low < 2 * _LEAST_MARGIN:
            return None
        trial = self._attacked(self._split.sample(_FEW), number, "validating")
        least, most = interval(trial.robustness, _FEW)
        return trial if low < least and most < high else None

    def check(self, number: int, enough: tuple[float, float] = (0, 0)) -> Round:
        """It stops early once robustness surely lies within `enough`."""
        classifier = self._examiner.classifier
        trial = self._glance(number, *enough) if number else self._original
        trial = trial or self._attacked(self._split, number, "validating")
        figures = trial.measurement("fgsm+pgd")
        clean = figures.clean_accuracy
        if trial.split is not self._split:  # The limit on clean accuracy is always judged in full.
            clean = float(correct(classifier, self._split).mean())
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
        )

    def confirm(self, number: int, attack: str, target: float, samples: int) -> Confirmation:
        """The self-checks; or with `strong`, that suite on `samples` images."""
        split = self._split.sample(samples)
        trial = self._attacked(split, number, "confirming")
        if attack == "strong":
            run_strong(trial, hopeless=lambda share: lower_bound(share, len(split)) < target)
        bound, reliable, dead = lower_bound(trial.robustness, len(split)), True, 0.0
        holds = attack != "strong" or bound >= target
        if holds:
            _, reliable, dead = self_check(trial, after_strong=attack == "strong")
        return Confirmation(
            attack=attack,
            target=target,
            passed=holds and reliable,
            robustness=trial.robustness,
            lower_bound=bound,
            samples=len(split),
            reliable=reliable,
            dead_gradients=dead,
        )
