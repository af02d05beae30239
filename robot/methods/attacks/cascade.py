"""The cascade: a strong attack that spends its passes only on images that may still fall.

1. Ten untargeted steps on every image.
2. A short search towards each of the nine nearest wrong classes, dropped as soon as FOL says that
   it cannot beat the image's best margin (compare Minimum-Margin, Gao et al., ICML 2022).
3. Turns of Square queries and gradient steps, each from the other's best point. Every image gets
   one turn, and more while its margin is within reach of its FOL and its recent gains.
4. A long search, and then new starts with turns of their own, for images with little margin left.

Every rule compares an image with itself, never with the rest of its batch.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import NonNegativeInt

from robot.base.randomness import stream
from robot.base.records import Array, Record, Rng
from robot.methods.attacks.margin_search import MarginSearch, Queries, Steps
from robot.methods.suite import Candidates
from robot.models.adapter import Classifier
from robot.threats.balls import Ball

_OPENING = Steps(10, 1.0, soft=True)
_TARGETED = Steps(12, 1.0)
_TARGET_RANKS = ((0,), (1,), (2, 3, 4), (5, 6, 7, 8))
"""The ranks of one group share their batches."""
_TURNS = (
    (Queries(32, 0.06, 0.03), Steps(9, 0.4)),
    (Queries(32, 0.03, 0.008), Steps(9, 0.15)),
)
"""Coarse and fine turns alternate."""
_MOST_TURNS, _MOST_TURNS_AFTER_RESTART = 12, 8
_PATIENCE, _NEAR = 12, 0.1
"""An image gets another turn while it lacks less than: this many times what its last two turns
gained, plus its FOL, plus this share of its clean margin divided by the turns taken."""

# An image gets each later search once it keeps less than the given share of its clean margin.
_LONG, _LONG_BELOW = Steps(80, 2.0), 0.25
_NOISY, _NOISY_BELOW = Steps(40, 1.0, noise=2.0), 0.08
_BLIND, _BLIND_BELOW = Queries(160, 0.3, 0.03), 0.04
_REPEATED = Steps(40, 2.0)
_REPEATED_BELOW_AND_RANK = ((0.04, 1), (0.04, 0), (0.015, 0), (0.015, 0), (0.015, 0))


class Cascade(Record):
    """Gradient steps and Square queries, wherever margin and FOL say an image may still fall."""

    most_broken: NonNegativeInt | None = None
    """Stop early once more images than this have fallen."""

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        best = MarginSearch.of(classifier, seeds, labels, threat)
        for search in _stages(best, int(rng.integers(2**62))):
            best.learn_from(search)
            if self.most_broken is not None and (best.margins > 0).sum() > self.most_broken:
                break
        return Candidates.one_per_seed(best.points)


def _stages(best: MarginSearch, seed: int) -> Iterator[MarginSearch]:
    """Yield each search for `best` to learn from. Each draw has a random stream of its own."""
    everyone, rng_of = np.ones(len(best.seeds), bool), partial(stream, seed)
    opening = best.restarted(everyone, rng_of("opening"))
    opening.step(_OPENING)
    yield opening

    ranked = best.take(np.arange(len(everyone)))
    for ranks in _TARGET_RANKS:
        starts = [ranked.restarted(best.margins <= 0, rng_of("target", r), r) for r in ranks]
        targeted = MarginSearch.joined(*starts)
        targeted.step(_TARGETED, to_beat=best.margins)
        yield targeted

    before_turns = best.margins.copy()
    yield from _turns(best, _MOST_TURNS, seed)

    def near(share: float) -> Array:
        """Where turns gained much, the landscape is rugged, and a new start may gain as much."""
        reach = np.maximum(share * -best.clean_margins, best.margins - before_turns)
        return np.asarray(-best.margins < reach)

    def ahead(search: MarginSearch) -> MarginSearch:
        return search.take(search.margins > best.margins[search.origins])

    long = best.restarted(near(_LONG_BELOW), rng_of("long"), 0)
    long.step(_LONG, to_beat=best.margins)
    leaders = [ahead(long)]
    yield long

    starts = [
        best.restarted(near(share), rng_of("repeated", number), rank)
        for number, (share, rank) in enumerate(_REPEATED_BELOW_AND_RANK)
    ]
    repeated = MarginSearch.joined(*starts)
    repeated.step(_REPEATED)
    leaders.append(ahead(repeated))
    yield repeated

    noisy = best.restarted(near(_NOISY_BELOW), rng_of("noisy"), 0)
    noisy.step(_NOISY, rng=rng_of("noise"))
    blind = best.restarted(near(_BLIND_BELOW), rng_of("blind"))
    blind.query(_BLIND, rng_of("queries"))
    restarts = MarginSearch.joined(*leaders, noisy, blind)
    restarts = restarts.take(best.margins[restarts.origins] <= 0)
    untargeted = replace(restarts, targets=restarts.labels)
    yield from _turns(untargeted, _MOST_TURNS_AFTER_RESTART, seed + 1)


def _turns(search: MarginSearch, most: int, seed: int) -> Iterator[MarginSearch]:
    rows, history = search.standing(), [search.margins.copy()]
    for turn in range(most):
        queries, steps = _TURNS[turn % len(_TURNS)]
        search.query(queries, stream(seed, "turn", turn), rows)
        search.step(steps, rows)
        yield search
        gain = search.margins[rows] - history[-2:][0][rows]
        near = _NEAR * -search.clean_margins[rows] / (turn + 1)
        rows = rows[-search.margins[rows] < _PATIENCE * gain + search.fol[rows] + near]
        history.append(search.margins.copy())
        if not len(rows := search.standing(rows)):
            return
