"""Paired tests between the rows of a comparison, whose cells share their seeds and their images.

A lead may be the luck of a training run, which Student's test on the differences seed by seed
rules out; or the luck of the sample, which the same test image by image rules out. The two kinds of
luck also add up, so a third test sets the lead against the sum of both variances.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.experiments import summary
from robot.results.comparison import CellResult, Contrast, Method

LEVEL = 0.05
_POWER = 0.8
MOST_SEEDS = 1000
_LEAST_SPREAD = 1e-9


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected, so that the chance of any false finding among them keeps to its level."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return list(np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist())


class _Error(NamedTuple):
    """The standard error of a mean, and its degrees of freedom."""

    size: float
    freedom: float

    @classmethod
    def of(cls, differences: Array) -> "_Error":
        size = float(differences.std(ddof=1)) / math.sqrt(len(differences))
        return cls(max(size, _LEAST_SPREAD), len(differences) - 1)

    def plus(self, other: "_Error") -> "_Error":
        """The error of a sum, with the degrees of freedom of Welch and Satterthwaite."""
        size = math.hypot(self.size, other.size)
        return _Error(size, size**4 / sum(one.size**4 / one.freedom for one in (self, other)))

    def p(self, mean: float) -> float:
        """Two-sided, against a mean of zero."""
        from scipy import special

        return float(2 * special.stdtr(self.freedom, -abs(mean) / self.size))


def seeds_needed(differences: Array, level: float) -> int | None:
    """The fewest with which the p over seeds falls below `level` four times in five."""
    from scipy import stats

    effect = differences.mean() / max(differences.std(ddof=1), _LEAST_SPREAD)
    counts = np.arange(2, MOST_SEEDS + 1)
    critical = stats.t.isf(level / 2, counts - 1)
    power = stats.nct.sf(critical, counts - 1, np.minimum(effect * np.sqrt(counts), 1e3))
    return int(counts[np.argmax(power >= _POWER)]) if (power >= _POWER).any() else None


def ranked(groups: summary.Groups, key: str) -> list[Method]:
    return sorted(
        groups, key=lambda method: -np.mean(summary.values_of(groups[method], key) or [-1])
    )


def contrasts(groups: summary.Groups, key: str) -> list[Contrast]:
    """The method with the highest mean against each other that shares a seed with it.

    The data choose that leader, so Holm's correction is over all pairs of methods.
    """
    order = ranked(groups, key)
    pairs = {(a, b): _pairs(groups[a], groups[b], key) for a, b in combinations(order, 2)}
    gaps = {
        both: np.subtract(*np.transpose([summary.values_of(pair, key) for pair in own]))
        for both, own in pairs.items()
        if own
    }
    p, by_images = {}, {}
    for both, gap in gaps.items():
        if len(gap) > 1:
            seeds, (mean, images) = _Error.of(gap), _over_images(pairs[both], key)
            by_images[both] = images.p(mean)
            p[both] = max(seeds.p(gap.mean()), by_images[both], seeds.plus(images).p(gap.mean()))
    corrected = dict(zip(p, holm(list(p.values())), strict=True))
    # Holm's method asks the most of the clearest gap, and 5% of the least clear.
    levels = {both: LEVEL / at for at, both in enumerate(sorted(p, key=lambda b: -p[b]), 1)}
    return [
        Contrast(
            leader=both[0],
            rival=both[1],
            difference=float(gap.mean()),
            interval=summary.over_seeds(gap.tolist(), 1.0, -1.0),
            p=p.get(both),
            corrected_p=corrected.get(both),
            seeds_needed=seeds_needed(gap, levels[both]) if both in p else None,
            needs_more_images=both in p and by_images[both] >= levels[both],
        )
        for both, gap in gaps.items()
        if both[0] == order[0]
    ]


def is_clear(contrast: Contrast) -> bool:
    p = contrast.corrected_p
    return p is not None and p < LEVEL and contrast.difference > 0


def _pairs(
    first: Sequence[CellResult], second: Sequence[CellResult], key: str
) -> list[tuple[CellResult, CellResult]]:
    every = [(one, other) for one in first for other in second if one.cell.seed == other.cell.seed]
    return [pair for pair in every if len(summary.values_of(pair, key)) == 2]


def _over_images(pairs: Sequence[tuple[CellResult, CellResult]], key: str) -> tuple[float, _Error]:
    """The mean gap, and the error that the choice of images gives it."""
    verdicts = [cell.strongest for pair in pairs for cell in pair if cell.strongest]
    if key != "frozen_accuracy" and len(verdicts) == 2 * len(pairs) and verdicts[0].samples > 1:
        packed = np.array([list(bytes.fromhex(one.survivors)) for one in verdicts], np.uint8)
        survived = np.unpackbits(packed, axis=1, count=verdicts[0].samples).astype(float)
        gaps = (survived[0::2] - survived[1::2]).mean(axis=0)
        return gaps.mean(), _Error.of(gaps)
    # Without a verdict for each image, the two shares count as independent, which asks for more.
    means = np.mean([summary.values_of(pair, key) for pair in pairs], axis=0)
    samples = summary.values_of(pairs[0], "samples")[0]
    size = max(math.sqrt((means * (1 - means)).sum() / samples), _LEAST_SPREAD)
    return means[0] - means[1], _Error(size, math.inf)
