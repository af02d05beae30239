"""Forecast the time to the target. Robustness grows about linearly in the log of the work."""

import math
from collections.abc import Sequence

import numpy as np

from robot.base.intervals import lower_bound
from robot.hardening import stopping
from robot.hardening.recipe import Recipe
from robot.results import Forecast, Round

_FEWEST_ROUNDS, _FEWEST_TO_GIVE_UP = 2, 3
_LATEST_ROUNDS = 8
_FURTHEST = 30
"""A line through a few rounds says nothing beyond this many times the work so far."""


def forecast(history: Sequence[Round], recipe: Recipe, images: int, pace: float) -> Forecast | None:
    """Return `None` while it is too early to say.

    Validation attacks this many `images`, and each second of training takes `pace` on the clock.
    """
    rounds = stopping.since_restart(history)
    work = np.cumsum([report.tests_made for report in rounds])
    if len(rounds) < _FEWEST_ROUNDS or not work[0]:
        return None
    last = rounds[-1]
    if last.lower_bound >= recipe.target and not stopping.keeps_accuracy(last, history[0], recipe):
        return None  # What is missing is clean accuracy, of which this trend says nothing.
    if stopping.proofs_lag(last):
        return None  # The proved share leaps once the bounds are tight, and has no trend before.
    figures = [stopping.judged(report, recipe) for report in rounds[-_LATEST_ROUNDS:]]
    slope, level = np.polyfit(np.log(work / work[-1])[-_LATEST_ROUNDS:], figures, 1)
    checks = [(r, check) for r in rounds if (check := r.cascade or r.confirmation)]
    overstated = checks[-1][0].robustness - checks[-1][1].robustness if checks else 0.0
    shares = np.linspace(recipe.target, 1, 200)
    needed = next((s for s in shares if lower_bound(s, images) >= recipe.target), 1.0) + overstated
    measure = recipe.attack if recipe.proves else recipe.level.opening.label
    found = Forecast(round=history[-1].round, attack=measure)
    is_possible = needed <= max(report.clean_accuracy for report in history)
    if is_possible and needed - level <= max(slope, 0) * math.log(_FURTHEST):
        growth = math.exp((needed - level) / slope) if needed > level else 1.0
        training = max((growth - 1) * sum(report.seconds for report in rounds), rounds[-1].seconds)
        wants_more = recipe.confirms_by_cascade or (bool(recipe.level.steps) and not recipe.proves)
        lacks_gap = wants_more and all(check.attack == "standard" for _, check in checks)
        return found.but(seconds=pace * training, before_stronger_attacks=lacks_gap)
    return found if len(rounds) >= _FEWEST_TO_GIVE_UP else None
