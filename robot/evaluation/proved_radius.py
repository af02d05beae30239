"""The search for the largest radius at which a share of the images is proved."""

import math

import numpy as np

from robot.base.records import Array
from robot.evaluation.deadline import at_most
from robot.evaluation.proofs import Proofs
from robot.results.proofs import Method, ProvedRadius

_SMALLEST_RADIUS, _CLOSE_ENOUGH = 1e-7, 1.05
_PILOT_IMAGES, _PILOT_CLOSE_ENOUGH, _FIRST_STRIDE = 24, 1.25, 1.1


def largest_radius(known: Proofs, share: float, clean: Array, seconds: float) -> ProvedRadius:
    """Find that radius. `clean` marks the images that the model gets right.

    Intervals give a floor. A proof at one radius serves every smaller one but no larger, so the
    costly methods start where a pilot search on a few images ended, and not from that floor.
    Branching goes on from where the slopes end.
    """
    needed, is_finished = _fewest(share, len(clean)), False
    known.rule_out(~clean)
    if clean.sum() < needed:
        return ProvedRadius(eps=None, is_finished=True)
    with at_most(seconds, known.prover.classifier, clock=known.prover.clock):
        _search(known, needed, "intervals")
        guess = None
        if clean.sum() > 2 * _PILOT_IMAGES:
            few = known.split.take(np.flatnonzero(clean)[:_PILOT_IMAGES])
            pilot = Proofs(known.prover, few, known.threat, known.emit)
            of_few = _fewest(needed / clean.sum(), _PILOT_IMAGES)
            guess = _search(
                pilot, of_few, within=known.range_for(needed), ratio=_PILOT_CLOSE_ENOUGH
            )
        low = _search(known, needed, guess=guess)
        known.forget_failures()
        _search(known, needed, "branching", guess=low * _FIRST_STRIDE)
        is_finished = True
    best, _ = known.range_for(needed)
    return ProvedRadius(eps=best if best > 0 else None, is_finished=is_finished)


def _fewest(share: float, images: int) -> int:
    """Return the fewest of the images that make up this share."""
    return max(int(np.searchsorted(np.arange(images + 1) / images, share)), 1)


def _search(
    known: Proofs,
    needed: int,
    last: Method = "slopes",
    guess: float | None = None,
    within: tuple[float, float] = (0, math.inf),
    ratio: float = _CLOSE_ENOUGH,
) -> float:
    """Take growing strides away from any `guess`, and then bisect the logarithm of the radius."""
    (low, high), diameter = known.range_for(needed), known.threat.diameter(known.split.shape)
    low, high = max(low, within[0], _SMALLEST_RADIUS), min(high, within[1], diameter)
    stride = _FIRST_STRIDE
    while high > ratio * low:
        is_inside = guess is not None and 1.01 * low < guess < high / 1.01
        eps = float(f"{guess if is_inside else math.sqrt(low * high):.3g}")  # As a user types it.
        holds = known.try_for(needed, eps, last)
        low, high = (eps, high) if holds else (low, eps)
        guess = (eps * stride if holds else eps / stride) if is_inside else None
        stride = min(stride**2, 4.0)
    return low
