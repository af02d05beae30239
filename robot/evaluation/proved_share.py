"""The share of a round's validation images that can be proved.

Intervals take every image. CROWN costs hundreds of times as much, so it takes a sample of the
images that are left undecided, and that sample grows only while the target looks within reach.
"""

import math
from typing import NamedTuple

from robot.base.intervals import lower_bound
from robot.bounds.prover import Prover
from robot.evaluation.deadline import at_most
from robot.evaluation.proofs import Proofs
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial
from robot.results.events import Advanced, Stage

_FEWEST_IMAGES, _FIRST_SHARE = 64, 1 / 16
_HOPELESS_AFTER = 6
"""If CROWN proves none of its first so many images, it gets no more."""


class ProvedShare(NamedTuple):
    estimate: float
    lower_bound: float


def proved_share(
    prover: Prover, trial: Trial, target: float | None, images: int, seconds: float
) -> ProvedShare:
    """Estimate the proved share of the trial's images, and bound it from below.

    CROWN gets at most so many `images` and `seconds`. Without a `target`, its sample never grows.

    Raises `UnsoundError` if it proves an image that the trial has broken.
    """
    assert trial.threat.ball
    threat, emit, count = trial.threat.ball, trial.conditions.emit, len(trial.split)
    known = Proofs(prover, trial.split, threat, emit)
    known.rule_out(~trial.robust)
    trial.announce("intervals", count)
    known.try_intervals(threat)
    by_intervals = known.proved_at >= threat.eps
    share = float(by_intervals.mean())
    test = SequentialTest(trial.robust & ~by_intervals, min(images, count), target or math.inf)
    seen, successes, failures = 0, 0, 0

    def so_far() -> ProvedShare:
        task = successes, max(seen, 1)
        least = lower_bound(share, count) + test.bound(*task)
        return ProvedShare(share + test.estimate(*task), least)

    look = min(max(_FEWEST_IMAGES, round(_FIRST_SHARE * images)), test.images)
    emit(Stage("validating: CROWN", look))
    with at_most(seconds, prover.classifier, clock=prover.clock):
        while seen < look and (successes or failures < _HOPELESS_AFTER):
            if test.survivors[seen]:
                is_proved = known.try_without_branching(seen, threat)
                successes, failures = successes + is_proved, failures + (not is_proved)
            emit(Advanced(seen := seen + 1))
            if seen == look and so_far().lower_bound < test.target <= so_far().estimate:
                emit(Stage("validating: CROWN", look := min(2 * look, test.images)))
    return so_far()
