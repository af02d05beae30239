"""The check after each round, and the confirmation of a round that passes it."""

from dataclasses import replace

import numpy as np

from robot.base.intervals import interval, lower_bound, samples_to_prove
from robot.base.randomness import stream
from robot.bounds.prover import Prover
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.levels import PROOF, Level, run_standard
from robot.evaluation.measure import Evaluator
from robot.evaluation.proofs import proved_by_intervals
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial, correct
from robot.results import Confirmation, Round
from robot.results.events import Stage

_FEW, _FEW_FOR_RADIUS = 256, 64
_LEAST_MARGIN = 0.06
"""About half the width of the interval that so few images give."""


class Validator:
    """Create it while the classifier still holds the original weights."""

    def __init__(
        self,
        evaluator: Evaluator,
        split: Split,
        by_frozen_set: bool,
        attacked: int | None = None,
        prover: Prover | None = None,
    ) -> None:
        """Only the first `attacked` images are attacked. Clean accuracy is judged on all.

        With a `prover`, the figure that counts is the share of those that intervals prove.
        """
        self._evaluator, self._whole, self._prover = evaluator, split, prover
        self._split = split.sample(attacked) if attacked and attacked < len(split) else split
        self.attacked = len(self._split)
        few = [] if by_frozen_set or len(self._split) < 3 * _FEW else [self._split.sample(_FEW)]
        for images in (*few, self._split):
            self._original = self._trial(images, 0, "validating")
            self._frozen = FrozenSet.from_standard_attacks(self._original, evaluator.random_fgsm)
            if not self._original.robust.any():  # More images would only say so again.
                break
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
        """The opening on every image. The latest round's is kept for its confirmation."""
        if not self._latest or self._latest[0] != number:
            self._latest = number, self._attacked(self._split, number, "validating")
        return self._latest[1]

    def _quick_estimate(self, number: int, low: float, high: float) -> Trial | None:
        """The attacks on a few images, if those put robustness surely between `low` and `high`."""
        is_close = high - low < 2 * _LEAST_MARGIN
        if self.by_frozen_set or self._prover or len(self._split) < 3 * _FEW or is_close:
            return None
        trial = self._attacked(self._split.sample(_FEW), number, "validating")
        least, most = interval(trial.robustness, _FEW)
        return trial if low < least and most < high else None

    def check(self, number: int, enough: tuple[float, float] = (0, 0)) -> Round:
        """It stops early once robustness surely lies within `enough`."""
        classifier = self._evaluator.classifier
        is_original = not number and self._original.split is self._split
        self._latest = (0, self._original) if is_original else None
        trial = self._quick_estimate(number, *enough) if number else self._original
        trial = trial or self._in_full(number)
        figures = trial.measurement(self._evaluator.opening.label)
        # The limits on clean accuracy are always judged in full.
        self._evaluator.emit(Stage("validating: clean images", len(self._whole), True))
        right = trial.clean if trial.split is self._whole else correct(classifier, self._whole)
        clean, labels = float(right.mean()), self._whole.labels
        by_class = zip(np.bincount(labels, right), np.bincount(labels), strict=True)
        frozen = self._frozen.accuracy(classifier)
        proved = self._proved(trial)
        judged = figures.robustness if proved is None else proved, figures.samples
        if self.by_frozen_set and frozen is not None:
            judged = frozen, len(self._frozen.tests)
        clean_bound = lower_bound(clean, len(self._whole))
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
            proved=proved,
        )

    def _proved(self, trial: Trial) -> float | None:
        return float(proved_by_intervals(self._prover, trial).mean()) if self._prover else None

    def confirm(
        self, number: int, level: Level, target: float, samples: int, probe: bool = True
    ) -> Confirmation:
        """The self-checks on `samples` images, after the steps of `level`.

        Without `probe`, the self-checks of FGSM+PGD leave out their short searches.
        """
        if self._prover:
            return self._by_proof(self._in_full(number), target)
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

    def _by_proof(self, trial: Trial, target: float) -> Confirmation:
        """No attack can lower a proved share, and no self-check of an attack bears on it."""
        bound = lower_bound(self._proved(trial) or 0, len(trial.split))
        return Confirmation(
            attack=PROOF.name,
            target=target,
            passed=bound >= target,
            robustness=trial.robustness,
            lower_bound=bound,
            samples=len(trial.split),
            reliable=True,
            dead_gradients=0,
        )

    def radius_within_reach(self, target: float) -> float | None:
        """The largest of some smaller radii at which the model has the target's robustness now."""
        few, threat, found = self._split.sample(_FEW_FOR_RADIUS), self._evaluator.threat, None
        share = step = 0.5
        for _ in range(3):
            smaller = threat.with_size(share * threat.eps)
            trial = replace(self._evaluator, threat=smaller, title="trying a smaller radius").trial(
                few
            )
            run_standard(trial, self._evaluator.random_fgsm)
            proved = self._proved(trial)
            holds, step = (trial.robustness if proved is None else proved) >= target, step / 2
            found, share = (smaller.eps, share + step) if holds else (found, share - step)
        return found
