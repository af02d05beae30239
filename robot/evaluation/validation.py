"""The check after each round, and the confirmation of a round that passes it."""

from dataclasses import replace

import numpy as np

from robot.base.intervals import interval, lower_bound, samples_to_prove
from robot.base.randomness import stream
from robot.base.records import Array
from robot.bounds.prover import Prover
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.levels import CASCADE, PROOF, Level, run_standard
from robot.evaluation.measure import Evaluator
from robot.evaluation.portions import FrozenSet, correct
from robot.evaluation.proved_share import proved_share
from robot.evaluation.radius import crossing
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial
from robot.results import Confirmation, Round

_FEW = 256
_SHOWN_FAILURES = 12
_LEAST_MARGIN = 0.06
"""This is about half the width of the interval that `_FEW` images give."""


def _by_class(split: Split, holds: Array) -> tuple[float | None, ...]:
    counts = zip(np.bincount(split.labels, holds), np.bincount(split.labels), strict=True)
    return tuple(float(hits / images) if images else None for hits, images in counts)


class Validator:
    """Judges the rounds of a run. Create it while the classifier holds the original weights.

    It attacks the first `attacked` images of the split, and takes clean accuracy from all of them.
    With a `prover`, the figure that counts is the proved share, which `with_proofs` adds.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        split: Split,
        by_frozen_set: bool,
        attacked: int | None = None,
        prover: Prover | None = None,
    ) -> None:
        self._evaluator = replace(evaluator, rates_each_threat=False)
        self._whole, self._prover = split, prover
        self._split = split.sample(attacked) if attacked and attacked < len(split) else split
        self.attacked, self.majority_share = len(self._split), split.majority_share()
        few = [] if by_frozen_set or self.attacked < 3 * _FEW else [self._split.sample(_FEW)]
        for images in (*few, self._split):
            self._frozen = FrozenSet(images)
            self._original = self._opened(images, 0, self._frozen)
            if not self._original.robust.any():  # More images would only say so again.
                break
        self.frozen_tests = len(self._frozen.rows)
        self.by_frozen_set = by_frozen_set and self.frozen_tests > 0
        self._checked = self._original
        """The trial of the last check, even if it took only a few of the images."""
        self._latest: dict[int, Trial] = {}
        """The trial of the round that was last checked, which its confirmation goes on with."""
        self.failures: list[tuple[Array, Array, int, int]] = []
        """A few of the images that the last check broke."""

    def move_to(self, radius: float) -> None:
        """Judge by this radius from now on."""
        threat = self._evaluator.threat.with_size(radius)
        self._evaluator, self._latest = replace(self._evaluator, threat=threat), {}

    def _opened(self, split: Split, number: int, frozen: FrozenSet | None = None) -> Trial:
        """Run the opening, with new random starts in every round."""
        seed = int(stream(self._evaluator.seed, "validation", number).integers(2**62))
        trial = replace(self._evaluator, seed=seed, title="validating").trial(split)
        run_standard(trial, frozen)
        return trial

    def _settling(self, number: int, low: float, high: float) -> Trial:
        """Attack all the images, unless a few put robustness surely between `low` and `high`."""
        is_wide = high - low >= 2 * _LEAST_MARGIN
        if is_wide and self.attacked >= 3 * _FEW and not (self.by_frozen_set or self._prover):
            trial = self._opened(self._split.sample(_FEW), number)
            least, most = interval(trial.robustness, _FEW)
            if low < least and most < high:
                return trial
        return self._opened(self._split, number)

    def check(self, number: int, enough: tuple[float, float] = (0, 0)) -> Round:
        """Measure a round. It stops early once robustness surely lies within `enough`."""
        classifier, whole = self._evaluator.classifier, self._whole
        is_known = not number and self._original.threat is self._evaluator.threat
        trial = self._original if is_known else self._settling(number, *enough)
        self._checked = trial
        self._latest = {number: trial} if trial.split is self._split else {}
        figures = trial.measurement("opening")
        trial.announce("clean images", len(whole))
        right = trial.clean if trial.split is whole else correct(classifier, whole)
        self.failures = trial.worst_failures(_SHOWN_FAILURES)
        clean, frozen = float(right.mean()), self._frozen.accuracy(classifier)
        judged = figures.robustness, figures.samples
        if self.by_frozen_set and frozen is not None:
            judged = frozen, self.frozen_tests
        return Round(
            round=number,
            clean_accuracy=clean,
            robustness=figures.robustness,
            fgsm_accuracy=figures.fgsm_accuracy,
            pgd_accuracy=figures.pgd_accuracy,
            frozen_accuracy=frozen,
            lower_bound=lower_bound(*judged),
            beats_constant=lower_bound(clean, len(whole)) > self.majority_share,
            attacked_samples=figures.samples,
            is_quick=trial.split is not self._split,
            class_accuracy=_by_class(whole, right),
            class_robustness=_by_class(trial.split, trial.robust),
        )

    def with_proofs(
        self, report: Round, target: float | None, images: int, seconds: float
    ) -> Round:
        """Judge the round that was last checked by its proved share."""
        assert self._prover
        found = proved_share(self._prover, self._checked, target, images, seconds)
        return report.but(proved=found.estimate, lower_bound=found.lower_bound)

    def confirm(
        self, report: Round, level: Level, target: float, samples: int, probe: bool = True
    ) -> Confirmation:
        """Run the steps of `level` on `samples` images of a round, and then the self-checks."""
        if self._prover:  # No attack can lower a proved share, and no self-check bears on it.
            return Confirmation(
                attack=PROOF.name,
                target=target,
                passed=report.lower_bound >= target,
                robustness=report.robustness,
                lower_bound=report.lower_bound,
                samples=report.attacked_samples or self.attacked,
                reliable=True,
                dead_gradients=0,
            )
        if report.round not in self._latest:
            self._latest = {report.round: self._opened(self._split, report.round)}
        if level.is_sequential:  # Its stricter bound needs this many to reach a high target.
            samples = max(samples, 3 * samples_to_prove(target))
        whole, samples = self._latest[report.round], min(samples, self.attacked)
        # Only a sequential test's figure leans on images outside the sample.
        survivors = whole.robust if level.is_sequential else whole.robust[:samples]
        test, attacked, robust = SequentialTest(survivors, samples, target), 0, 0
        for look in test.looks(early=level.is_sequential):
            trial = whole.part(slice(attacked, look.images), title="confirming")
            trial.give_up_below = look.to_go_on - robust
            level.run(trial)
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

    def survival(self, number: int, images: int) -> float:
        """Return what the cascade leaves of the opening's survivors, among so many images."""
        return CASCADE.survival(self._opened(self._split.sample(images), number), images)

    def radius_holding(
        self, share: float, near: float, limits: tuple[float, float], images: int, audited: int = 0
    ) -> float | None:
        """Return the largest radius within `limits` at which this share of the `images` holds.

        The share is that under the opening, less what the cascade takes of `audited` images.
        """
        some, evaluator = self._split.sample(images), self._evaluator

        def figure(radius: float) -> float:
            threat, title = evaluator.threat.with_size(radius), f"trying radius {radius:.3g}"
            run_standard(trial := replace(evaluator, threat=threat, title=title).trial(some))
            return trial.robustness * (CASCADE.survival(trial, audited) if audited else 1)

        return crossing(figure, share, near, limits)
