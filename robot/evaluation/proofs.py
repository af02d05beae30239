"""Proofs for a set of images, from the cheapest method to the dearest, beside the attacks."""

import heapq
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from robot.base.errors import amount
from robot.base.intervals import interval
from robot.base.records import Array
from robot.bounds.branching import Attempt
from robot.bounds.crown import Relaxation
from robot.bounds.prover import Prover
from robot.bounds.rounding import LEAST_MARGIN
from robot.data.dataset import Split
from robot.evaluation.deadline import at_most
from robot.evaluation.portions import for_all
from robot.evaluation.trial import Trial
from robot.methods.attacks.gradient import PGD
from robot.methods.suite import Candidates
from robot.results import Measurement
from robot.results.events import Advanced, Listener, Stage
from robot.results.proofs import FROM_BRANCHES, Bracket, Method
from robot.threats.balls import Ball

_METHODS: tuple[Method, ...] = get_args(Method)
_UNPROVED = -1
_CONTROLS = 3
"""This many broken images also go through CROWN and its slopes, and one through branching, none of
which may prove them."""
_QUICK_NEURONS, _QUICK_CREDIT = 256, 8
"""CROWN first tries this many neurons of a layer, until its failures lead by the credit."""
_KEPT_BYTES = 300_000_000
_FIRST_BRANCHES, _PATIENCE = 4000, 4
"""An image is first allowed so many branches, and later this many times what it seemed to need."""
_BRANCHES_A_SECOND = 3000
"""A core manages this on a small network. An image that needs more than all the time is left."""
_RECENT = 8
"""An untried image is taken to be as hard as the easiest of the last so many, which led it."""
_FROM_SUSPECTS = PGD(steps=40, step_size=0.05)


class UnsoundError(RuntimeError):
    """An image is both proved and broken. That is a fault in robot, and no proof counts."""


@dataclass
class Proofs:
    """Records what is known of each image. A proof holds at every smaller radius too."""

    prover: Prover
    split: Split
    threat: Ball
    emit: Listener
    branching_seconds: float = math.inf
    """Branching ends after so long, even if more time is left."""

    def __post_init__(self) -> None:
        count = len(self.split)
        self.proved_at = np.full(count, -math.inf)
        """The largest radius at which each image is proved."""
        self._broken_at, self._failed_at, self._given_up_at = np.full((3, count), math.inf)
        """The smallest radius at which an attack succeeded, at which a first try failed, and at
        which more time would not help."""
        self._method = np.full(count, _UNPROVED)
        self._quick_credit = _QUICK_CREDIT
        self._trials, self._seconds = list[Trial](), dict[float, float]()

    def prove(self, trials: Sequence[Trial], seconds: float) -> None:
        """Prove what the trials leave. Their radii rise, and they share the `seconds`.

        The order of the work does not depend on the time, so more time only adds to it.
        """
        self._trials, deadline = list(trials), self.prover.clock() + seconds
        for trial in reversed(trials):
            self.rule_out(~trial.robust, trial.threat.eps)
        for left, trial in reversed(list(enumerate(trials, start=1))):
            began = time.perf_counter()
            try:
                self._prove(trial, (deadline - self.prover.clock()) / left)
            finally:
                self._seconds[trial.threat.eps] = round(time.perf_counter() - began, 2)

    def _prove(self, trial: Trial, seconds: float) -> None:
        threat = self.threat.with_size(trial.threat.eps)
        self.emit(Stage(f"radius {threat.eps:.3g}: intervals", len(self.split), True))
        margins = self.try_intervals(threat)
        if len(rows := self._open(threat.eps, margins)):
            with at_most(seconds, self.prover.classifier, clock=self.prover.clock):
                control = self._try_controls(threat, margins)
                if left := self._try_crown_and_then_slopes(rows, threat):
                    seconds = min(seconds, self.branching_seconds)
                    with at_most(seconds, self.prover.classifier, clock=self.prover.clock):
                        for row in control:
                            self._try_branching(row, threat, _FIRST_BRANCHES)
                        self._branch_easiest_first(left, trial, seconds * _BRANCHES_A_SECOND)

    def brackets(self) -> list[Bracket]:
        """Return what is known so far at the radius of each trial."""
        return [self._bracket(trial.threat.eps) for trial in self._trials]

    def _bracket(self, eps: float) -> Bracket:
        proved, count = self.proved_at >= eps, len(self.split)
        undecided = ~proved & (self._broken_at > eps)
        return Bracket(
            eps=eps,
            samples=count,
            proved=proved.mean(),
            broken=np.mean(self._broken_at <= eps),
            undecided=undecided.mean(),
            proved_interval=interval(float(proved.mean()), count),
            proved_by={m: int(np.sum(self._method[proved] == at)) for at, m in enumerate(_METHODS)},
            unfinished=np.sum(undecided & (self._given_up_at > eps)),
            seconds=self._seconds.get(eps, 0.0),
        )

    def added_to(self, figures: Measurement) -> Measurement:
        """Return the last trial's figures with its bracket, less what branching has broken."""
        *smaller, now = (trial.measurement(figures.attack) for trial in self._trials)
        curve = tuple(
            point.but(robustness=one.robustness, interval=one.interval)
            for point, one in zip(figures.curve, [*smaller, now], strict=False)
        )
        changed = {key: getattr(now, key) for key in ("robustness", "interval", "steps", "classes")}
        return figures.but(proof=self.brackets()[-1], curve=curve, **changed)

    def _open(self, eps: float, margins: Array) -> Array:
        """Return the rows that are worth an attempt at this radius, the most promising first."""
        is_open = (self.proved_at < eps) & (np.minimum(self._broken_at, self._failed_at) > eps)
        return np.flatnonzero(is_open)[np.argsort(-margins[is_open], kind="stable")]

    def _record(self, rows: Array, threat: Ball, method: Method) -> None:
        if len(both := rows[self._broken_at[rows] <= threat.eps]):
            raise UnsoundError(
                f"{amount(len(both), 'image')} proved and broken at {threat.describe()}, first "
                f"{self.split.place(both[0])}. Trust no proof of this model, and report this fault."
            )
        # A proof beyond the radius that was asked for does not take the credit for that radius.
        new = rows[self.proved_at[rows] < min(threat.eps, self.threat.eps)]
        self._method[new] = _METHODS.index(method)
        self.proved_at[rows] = np.maximum(self.proved_at[rows], threat.eps)

    def try_intervals(self, threat: Ball) -> Array:
        """Return each image's margin."""
        bound = self.prover.by_intervals
        margins = for_all(self.split, lambda images, labels: bound(images, labels, threat))
        self._quick_credit = _QUICK_CREDIT
        self._record(np.flatnonzero(margins > LEAST_MARGIN), threat, "intervals")
        return margins

    def _try_crown(self, row: int, threat: Ball) -> Relaxation:
        image, label = self.split.images(np.array([row]))[0], int(self.split.labels[row])
        most = _QUICK_NEURONS if self._quick_credit > 0 else None
        relaxation = self.prover.by_crown(image, label, threat, most)
        if not relaxation.is_complete:
            has_paid = relaxation.margin > LEAST_MARGIN
            self._quick_credit = min(self._quick_credit + (1 if has_paid else -1), _QUICK_CREDIT)
            relaxation = relaxation if has_paid else self.prover.by_crown(image, label, threat)
        if relaxation.margin > LEAST_MARGIN:
            self._record(np.array([row]), threat, "crown")
        return relaxation

    def _try_slopes(self, row: int, relaxation: Relaxation) -> float:
        if (margin := self.prover.by_slopes(relaxation)) > LEAST_MARGIN:
            self._record(np.array([row]), relaxation.threat, "slopes")
        return margin

    def try_without_branching(self, row: int, threat: Ball) -> bool:
        """Return whether CROWN or its slopes prove the image."""
        if (relaxation := self._try_crown(row, threat)).margin <= LEAST_MARGIN:
            self._try_slopes(row, relaxation)
        return bool(self.proved_at[row] >= threat.eps)

    def _try_branching(self, row: int, threat: Ball, most: float) -> Attempt:
        attempt = self.prover.by_branching(self._try_crown(row, threat), most)
        if attempt.is_proved:
            self._record(np.array([row]), threat, "branching")
        return attempt

    def _try_controls(self, threat: Ball, margins: Array) -> list[int]:
        """Return the control that came nearest to a proof, if there is any."""
        broken = np.flatnonzero(self._broken_at <= threat.eps)
        rows = broken[np.argsort(-margins[broken])][:_CONTROLS]
        reached = [self._try_slopes(row, self._try_crown(row, threat)) for row in rows]
        return list(rows[np.argsort(reached)[-1:]])

    def _try_crown_and_then_slopes(self, rows: Array, threat: Ball) -> list[int]:
        """Return the rows that are left, the most promising first."""
        title = f"radius {threat.eps:.3g}: CROWN on {amount(len(rows), 'image')}"
        self.emit(Stage(title, len(rows)))
        margins, kept = dict[int, float](), dict[int, Relaxation]()
        for done, row in enumerate(rows, start=1):
            if (relaxation := self._try_crown(row, threat)).margin <= LEAST_MARGIN:
                margins[row] = relaxation.margin
                if len(kept) * self.prover.bytes_per_image < _KEPT_BYTES:
                    kept[row] = relaxation
            self.emit(Advanced(done))
        title = f"radius {threat.eps:.3g}: optimised slopes on {amount(len(margins), 'image')}"
        self.emit(Stage(title, len(margins)))
        for done, row in enumerate(sorted(margins, key=lambda one: -margins[one]), start=1):
            relaxation = kept.pop(row) if row in kept else self._try_crown(row, threat)
            margins[row] = self._try_slopes(row, relaxation)
            self.emit(Advanced(done))
        left = (row for row in margins if margins[row] <= LEAST_MARGIN)
        return sorted(left, key=lambda one: -margins[one])

    def _branch_easiest_first(self, rows: list[int], trial: Trial, affordable: float) -> None:
        """Always take the image that seems to need the fewest branches, while that is `affordable`.

        A failed attempt leaves only its estimate behind, so memory does not grow with the images.
        """
        threat, decided = self.threat.with_size(trial.threat.eps), 0
        untried, tried, recent = deque(rows), list[tuple[float, int]](), deque([0.0], _RECENT)
        title = f"radius {threat.eps:.3g}: branching on {amount(len(rows), 'image')}"
        self.emit(Stage(title, len(rows)))
        while untried or tried:
            if untried and not (tried and tried[0][0] < min(recent)):
                needed, row, most = min(recent), untried.popleft(), float(_FIRST_BRANCHES)
            else:
                needed, row = heapq.heappop(tried)
                most = _PATIENCE * max(needed, _FIRST_BRANCHES)
            if needed > max(affordable, _FIRST_BRANCHES):
                break
            attempt = self._try_branching(row, threat, most)
            if most == _FIRST_BRANCHES:
                recent.append(0.0 if attempt.is_proved else attempt.branches)
            if attempt.is_proved or self._breaks(trial, row, attempt.suspects):
                decided += 1
            else:
                heapq.heappush(tried, (attempt.branches, row))
            self.emit(Advanced(decided))
        self._given_up_at[rows] = threat.eps

    def _breaks(self, trial: Trial, row: int, starts: Array | None) -> bool:
        """Attack an image from its unproved branches, and count a success in the trials."""
        if starts is None:
            return False
        began, rows = time.perf_counter(), np.full(len(starts), row)
        task = self.split.images(rows), self.split.labels[rows], trial.threat
        ends = _FROM_SUSPECTS.generate_from(starts, trial.classifier, *task, None)
        proposed = Candidates(np.concatenate([starts, ends.tests]), np.zeros(2 * len(rows), int))
        if not len(trial.judge(proposed, rows, trial.robust)[0]):
            return False
        trial.remove(FROM_BRANCHES, np.arange(len(self.split)) == row, time.perf_counter() - began)
        self._broken_at[row] = trial.threat.eps
        for larger in self._trials[self._trials.index(trial) + 1 :]:
            larger.inherit(trial)
        return True

    def try_for(self, needed: int, eps: float, last: Method) -> bool:
        """Try to prove `needed` images at this radius, and stop once the outcome is settled.

        It uses the methods up to the `last`.
        """
        threat = self.threat.with_size(eps)
        rows = self._open(eps, self.try_intervals(threat))
        self.emit(Stage(f"seeking the largest proved radius, at {eps:.3g}", len(rows)))
        for done, row in enumerate(() if last == "intervals" else rows):
            proved = int(np.sum(self.proved_at >= eps))
            if not proved < needed <= proved + len(rows) - done:
                break
            if not self.try_without_branching(row, threat) and last == "branching":
                self._try_branching(row, threat, _FIRST_BRANCHES)
            if self.proved_at[row] < eps:
                self._failed_at[row] = eps
            self.emit(Advanced(done + 1))
        return bool(np.sum(self.proved_at >= eps) >= needed)

    def forget_failures(self) -> None:
        """A stronger method is about to be tried."""
        self._failed_at[:] = math.inf

    def range_for(self, needed: int) -> tuple[float, float]:
        """Return the largest radius with `needed` proofs, and the least that cannot have them."""
        hopeless_at = np.minimum(self._broken_at, self._failed_at)
        return float(np.sort(self.proved_at)[-needed]), float(np.sort(hopeless_at)[-needed])

    def rule_out(self, rows: Array, eps: float = 0.0) -> None:
        """Record that these images are broken from this radius on."""
        self._broken_at[rows] = eps
