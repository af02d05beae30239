"""Proofs for a set of images, from the cheapest method to the dearest, beside the attacks."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from robot.base.errors import amount
from robot.base.intervals import interval
from robot.base.records import Array
from robot.bounds.prover import LEAST_MARGIN, Prover, Relaxation
from robot.data.dataset import Split
from robot.evaluation.deadline import at_most
from robot.evaluation.portions import for_all
from robot.evaluation.trial import Trial
from robot.results.events import Advanced, Listener, Stage
from robot.results.proofs import Bracket, Method
from robot.threats.balls import Ball

_METHODS: tuple[Method, ...] = get_args(Method)
_UNPROVED = -1
_CONTROLS = 3
"""This many broken images also go through CROWN and its slopes, which must not prove them."""
_QUICK_NEURONS, _QUICK_CREDIT = 256, 8
"""CROWN first tries this many neurons of a layer, until its failures lead by the credit."""
_KEPT_BYTES = 300_000_000


class UnsoundError(RuntimeError):
    """An image is both proved and broken. That is a fault in robot, and no proof counts."""


def proved_by_intervals(prover: Prover, trial: Trial) -> Array:
    """Return a mask of the proved images. Raise `UnsoundError` if the trial broke one of them."""
    assert trial.threat.ball
    known = Proofs(prover, trial.split, trial.threat.ball, trial.conditions.emit)
    known.rule_out(~trial.robust)
    trial.announce("intervals", len(trial.split))
    return known._try_intervals(known.threat) > LEAST_MARGIN


@dataclass
class Proofs:
    """Records what is known of each image. A proof holds at every smaller radius too."""

    prover: Prover
    split: Split
    threat: Ball
    emit: Listener

    def __post_init__(self) -> None:
        count = len(self.split)
        self.proved_at = np.full(count, -math.inf)
        """The largest radius at which each image is proved."""
        self._broken_at, self._failed_at = np.full((2, count), math.inf)
        """The smallest radius at which an attack succeeded, and at which every method failed."""
        self._method = np.full(count, _UNPROVED)
        self._quick_credit = _QUICK_CREDIT

    def brackets(self, trials: Sequence[Trial], seconds: float) -> list[Bracket]:
        """Bracket each trial. Their radii rise, and CROWN and its slopes share the `seconds`."""
        for trial in reversed(trials):
            self.rule_out(~trial.robust, trial.threat.eps)
        found, deadline = [], self.prover.clock() + seconds
        for left, trial in reversed(list(enumerate(trials, start=1))):
            found.append(self._bracket(trial.threat.eps, (deadline - self.prover.clock()) / left))
        return found[::-1]

    def _bracket(self, eps: float, seconds: float) -> Bracket:
        began, threat = time.perf_counter(), self.threat.with_size(eps)
        self.emit(Stage(f"radius {eps:.3g}: intervals", len(self.split), True))
        margins = self._try_intervals(threat)
        if len(rows := self._open(eps, margins)):
            with at_most(seconds, self.prover.classifier, clock=self.prover.clock):
                self._try_controls(threat, margins)
                self._try_crown_and_then_slopes(rows, threat)
        proved, count = self.proved_at >= eps, len(self.split)
        return Bracket(
            eps=eps,
            samples=count,
            proved=proved.mean(),
            broken=np.mean(self._broken_at <= eps),
            undecided=np.mean(~proved & (self._broken_at > eps)),
            proved_interval=interval(float(proved.mean()), count),
            proved_by={m: int(np.sum(self._method[proved] == at)) for at, m in enumerate(_METHODS)},
            unfinished=len(self._open(eps, margins)),
            seconds=round(time.perf_counter() - began, 2),
        )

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
        new = rows[self.proved_at[rows] < threat.eps]
        self.proved_at[new], self._method[new] = threat.eps, _METHODS.index(method)

    def _try_intervals(self, threat: Ball) -> Array:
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

    def _try_slopes(self, row: int, relaxation: Relaxation) -> None:
        if self.prover.by_slopes(relaxation) > LEAST_MARGIN:
            self._record(np.array([row]), relaxation.threat, "slopes")
        else:
            self._failed_at[row] = min(self._failed_at[row], relaxation.threat.eps)

    def _try_controls(self, threat: Ball, margins: Array) -> None:
        broken = np.flatnonzero(self._broken_at <= threat.eps)
        for row in broken[np.argsort(-margins[broken])][:_CONTROLS]:
            self._try_slopes(row, self._try_crown(row, threat))

    def _try_crown_and_then_slopes(self, rows: Array, threat: Ball) -> None:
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
            self._try_slopes(row, kept.pop(row) if row in kept else self._try_crown(row, threat))
            self.emit(Advanced(done))

    def try_for(self, needed: int, eps: float, intervals_only: bool) -> bool:
        """Try to prove `needed` images at this radius, and stop once the outcome is settled."""
        threat = self.threat.with_size(eps)
        rows = self._open(eps, self._try_intervals(threat))
        self.emit(Stage(f"seeking the largest proved radius, at {eps:.3g}", len(rows)))
        for done, row in enumerate(() if intervals_only else rows):
            proved = int(np.sum(self.proved_at >= eps))
            if not proved < needed <= proved + len(rows) - done:
                break
            if (relaxation := self._try_crown(row, threat)).margin <= LEAST_MARGIN:
                self._try_slopes(row, relaxation)
            self.emit(Advanced(done + 1))
        return bool(np.sum(self.proved_at >= eps) >= needed)

    def range_for(self, needed: int) -> tuple[float, float]:
        """Return the largest radius with `needed` proofs, and the least that cannot have them."""
        hopeless_at = np.minimum(self._broken_at, self._failed_at)
        return float(np.sort(self.proved_at)[-needed]), float(np.sort(hopeless_at)[-needed])

    def rule_out(self, rows: Array, eps: float = 0.0) -> None:
        """Record that these images are broken from this radius on."""
        self._broken_at[rows] = eps
