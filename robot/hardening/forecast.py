"""Forecast how a run will end, as ranges.

After the work w, robustness and clean accuracy each follow about a - b * w^-p. A few rounds do not
tell p, so one curve that levels off early gives the low end of a range, and one that hardly levels
off gives the high end. `benchmarks/forecast.py` counts how often the ranges hold.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robot.base.intervals import share_to_prove
from robot.base.records import Array
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.results import Forecast, Round

_FEWEST_ROUNDS = 2
_POWERS = 2.0, 0.25
_POSSIBLE_GAIN, _GAIN_BY_CLEAN_IMAGES = 0.03, 0.055
"""A figure that seems to have levelled off may still gain this much for each e-fold of work.

Accuracy that is under its limit may gain more, since the loop then mixes in clean images.
"""
_INERTIA = 0.6
"""An end of the range that a round would move outwards keeps this share of its old place."""
_USUAL_GAPS = 0.15, 0.02
"""The cascade takes between these shares of the images that FGSM and PGD leave."""
_FURTHEST = 30
"""A few rounds say nothing beyond this many times the work so far."""


class Pace(NamedTuple):
    images: int
    """The number of validation images that a full check attacks."""
    slowdown: float
    """The seconds on the clock for each second of training."""
    seconds_left: float
    round_seeds: int
    """The number of seeds in each of the first rounds."""


def forecast(history: Sequence[Round], recipe: Recipe, pace: Pace) -> Forecast | None:
    """Return `None` while it is too early to say."""
    rounds, original = stopping.since_restart(history), history[0]
    # The proved share leaps once the bounds are tight, and has no trend before.
    rounds = [report for report in rounds if not stopping.proofs_lag(report)]
    work = np.cumsum([report.tests_made for report in rounds], dtype=float)
    if len(rounds) < _FEWEST_ROUNDS or not work[0] or rounds[-1] is not history[-1]:
        return None
    last = rounds[-1]
    per_second = work[-1] / sum(report.seconds for report in rounds) / pace.slowdown
    to_come = range(last.round + 1, recipe.max_rounds + 1)
    in_rounds = pace.round_seeds * sum(map(recipe.growth_of_round, to_come))
    left = max(min(in_rounds, pace.seconds_left * per_second), 0)
    horizons = np.r_[work[-1] * np.geomspace(1, _FURTHEST, 200), work[-1] + left]

    attacked = np.array([report.attacked_samples or pace.images for report in rounds])
    judged = [stopping.judged(report, recipe) for report in rounds]
    robust = _band(work, judged, attacked, horizons, _POSSIBLE_GAIN)
    clean = [report.clean_accuracy for report in rounds]
    gain = _GAIN_BY_CLEAN_IMAGES if stopping.excess_drop(last, original, recipe) else _POSSIBLE_GAIN
    clean_band = _band(work, clean, np.full(len(work), pace.images), horizons, gain)
    clean_band = np.minimum(clean_band, max(original.clean_accuracy, *clean) + 0.02)
    robust, drop = np.minimum(robust, clean_band), original.clean_accuracy - clean_band

    gaps, is_guessed = _gaps(rounds, recipe)
    leads = robust * (1 - gaps[:, None]) - share_to_prove(recipe.target, pace.images)
    rooms = recipe.max_accuracy_drop - drop
    next_round = pace.round_seeds * recipe.growth_of_round(last.round + 1)

    def seconds_until(lead: Array, room: Array, overshoot: float) -> float | None:
        """A run can stop only after a round, which may end this share of the work too late."""
        if not len(met := horizons[(lead >= 0) & (room >= 0)]):
            return None
        return float(max(met.min() * (1 + overshoot) - work[-1], next_round) / per_second)

    seconds = seconds_until(leads.mean(axis=0), rooms.mean(axis=0), 0)
    return Forecast(
        round=last.round,
        robustness=tuple(robust[:, -1]),
        accuracy_drop=tuple(drop[::-1, -1]),
        seconds=seconds,
        soonest=seconds_until(leads[1], rooms[1], 0),
        latest=seconds_until(leads[0], rooms[0], next_round / work[-1]),
        before_stronger_attacks=is_guessed,
        within_budget=seconds is not None and seconds * per_second <= left,
        attack=recipe.attack if recipe.proves else recipe.level.opening.label,
    )


def _band(
    work: Array, shares: Sequence[float], samples: Array, horizons: Array, gain: float
) -> Array:
    """Return the low and the high end of a share after each of the `horizons` of work."""
    band = _fitted(work[:2], shares[:2], samples[:2], horizons, gain)
    for count in range(_FEWEST_ROUNDS + 1, len(work) + 1):
        new = _fitted(work[:count], shares[:count], samples[:count], horizons, gain)
        slow = new + _INERTIA * (band - new)
        band = np.stack([np.maximum(new[0], slow[0]), np.minimum(new[1], slow[1])])
    return np.asarray(np.sort(band.clip(0, 1), axis=0))


def _fitted(
    work: Array, shares: Sequence[float], samples: Array, horizons: Array, gain: float
) -> Array:
    """Fit both curves, giving more weight to later rounds, and add a standard error to each."""
    weights, ends = np.sqrt(samples * work), []
    for power, least, side in zip(_POWERS, (0, gain), (-1, 1), strict=True):
        past, future = ((1 - (one / work[-1]) ** -power) / power for one in (work, horizons))
        slope, level = np.polyfit(past, shares, 1, w=weights)
        error = np.sqrt(max(level * (1 - level), 0) / samples[-1])
        ends.append(level + max(slope, least) * future + side * error)
    return np.stack(ends)


def _gaps(rounds: Sequence[Round], recipe: Recipe) -> tuple[Array, bool]:
    """Return the most and the least that confirmation takes away, and whether that is a guess."""
    if recipe.proves or not (recipe.confirms_by_cascade or recipe.level.steps):
        return np.zeros(2), False
    for report in rounds[::-1]:
        if (check := report.stronger_check) and report.robustness:
            # A check that fails stops early, so the true gap may be wider than it shows.
            gap = 1 - check.robustness / report.robustness
            return np.array([max(1.5 * gap, _USUAL_GAPS[1]) + 0.02, gap / 2]), False
    return np.array(_USUAL_GAPS), True
