"""A selector takes a scored suite, and returns the rows of exactly `n` distinct tests.

BE-ST and KM-ST are RobOT's (Wang et al., ICSE 2021), and `deepgini` ranks by 1 - sum(p^2) (Feng et
al., ISSTA 2020). Every score has one value for each test.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from pydantic import PositiveInt

from robot.base.errors import RobotError
from robot.base.records import Array, Rng
from robot.base.usercode import is_built_in
from robot.methods.suite import Suite

Selector: TypeAlias = Callable[[Suite, int, Rng], Array]


def select(selector: Selector, suite: Suite, n: int, rng: Rng) -> Suite:
    return suite.take(chosen_rows(selector, suite, n, rng)) if len(suite) else suite


def chosen_rows(selector: Selector, suite: Suite, n: int, rng: Rng) -> Array:
    """Return the selector's answer once it is checked, since a selector may be anyone's code."""
    shown = suite if is_built_in(selector) else suite.copied()
    rows = np.asarray(selector(shown, min(n, len(suite)), rng))
    rows = rows if rows.size else np.empty(0, np.int64)
    valid = rows.dtype.kind in "iu" and rows.ndim == 1 and np.isin(rows, range(len(suite))).all()
    if not valid or len(np.unique(rows)) < len(rows):
        raise RobotError("A selector must return distinct row numbers of the suite.")
    return rows


def ascending(scores: Array, rng: Rng) -> Array:
    """Order rows by score. Ties fall at random, or the suite's order would favour some seeds."""
    shuffled = rng.permutation(len(scores))
    return shuffled[np.argsort(np.nan_to_num(scores[shuffled]), kind="stable")]


def be_st(suite: Suite, n: int, rng: Rng) -> Array:
    """Half from each end of the FOL ranking; an odd test comes from the high end."""
    ranked = ascending(suite.fol, rng)
    return np.concatenate([ranked[: n // 2], ranked[::-1][: n - n // 2]])


def km_st(suite: Suite, n: int, rng: Rng, *, sections: PositiveInt = 10) -> Array:
    """Equally many from each equal-width section of the FOL range; the rest refill short ones."""
    if not len(suite):
        return np.empty(0, np.int64)
    scores = np.nan_to_num(suite.fol)
    edges = np.linspace(scores.min(), scores.max(), sections + 1)
    section = np.searchsorted(edges[1:-1], scores, side="right")
    # Deal one test from each section in turn: a section that runs out just misses its turns.
    turn = np.empty(len(scores))
    for index in np.unique(section):
        members = section == index
        turn[members] = rng.permutation(np.count_nonzero(members))
    return ascending(turn, rng)[:n]


def converged(suite: Suite, n: int, rng: Rng) -> Array:
    """The lowest FOL within each class: tests whose search has come nearest to its end."""
    # Ranked across classes, the hardest class would lose most of its tests.
    ranked, places = ascending(suite.fol, rng), np.empty(len(suite))
    for label in np.unique(suite.labels):
        members = ranked[suite.labels[ranked] == label]
        places[members] = (np.arange(len(members)) + rng.random()) / len(members)
    return np.argsort(places)[:n]


def deepgini(suite: Suite, n: int, rng: Rng) -> Array:
    """The tests with the most uncertain predictions."""
    return ascending(suite.gini, rng)[::-1][:n]


def highest_zol(suite: Suite, n: int, rng: Rng) -> Array:
    """The tests with the highest loss."""
    return ascending(suite.zol, rng)[::-1][:n]


def at_random(suite: Suite, n: int, rng: Rng) -> Array:
    """A uniform draw: the control for every other selector."""
    return rng.permutation(len(suite))[:n]


def everything(suite: Suite, n: int, rng: Rng) -> Array:
    """Every test, whatever share was asked for."""
    return np.arange(len(suite))


for _selector in (deepgini, highest_zol, at_random, everything):
    vars(_selector)["reads_fol"] = False
for _selector in (converged, at_random, everything):
    vars(_selector)["takes_earlier_scores"] = True
