"""Paired tests between the rows of a comparison, whose cells share their seeds and their images.

A lead must hold twice: by Student's test on the differences seed by seed, or it may be the luck
of a training run; and on the differences image by image, or it may be the luck of the sample.
"""

import math
from collections.abc import Sequence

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


def student_p(differences: Array) -> float:
    """Two-sided, against a mean of zero."""
    from scipy import stats

    error = max(float(stats.sem(differences)), _LEAST_SPREAD)
    return float(2 * stats.t.sf(abs(differences.mean()) / error, len(differences) - 1))


def seeds_needed(differences: Array, level: float) -> int | None:
    """The fewest with which `student_p` falls below `level` four times in five."""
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
    """The method with the highest mean against each other that shares a seed with it."""
    leader, *rivals = ranked(groups, key)
    pairs = {rival: _pairs(groups[leader], groups[rival], key) for rival in rivals}
    gaps = {
        rival: np.subtract(*np.transpose([summary.values_of(pair, key) for pair in own]))
        for rival, own in pairs.items()
        if own
    }
    testable = [rival for rival in gaps if len(gaps[rival]) > 1]
    by_images = {rival: _p_over_images(pairs[rival], key) for rival in testable}
    p = {rival: max(student_p(gaps[rival]), by_images[rival]) for rival in testable}
    corrected = dict(zip(p, holm(list(p.values())), strict=True))
    # Holm's method asks the most of the clearest lead, and 5% of the least clear.
    levels = {rival: LEVEL / at for at, rival in enumerate(sorted(p, key=lambda r: -p[r]), 1)}
    return [
        Contrast(
            leader=leader,
            rival=rival,
            difference=float(gap.mean()),
            interval=summary.over_seeds(gap.tolist(), 1.0, -1.0),
            p=p.get(rival),
            corrected_p=corrected.get(rival),
            seeds_needed=seeds_needed(gap, levels[rival]) if rival in p else None,
            needs_more_images=rival in p and by_images[rival] >= levels[rival],
        )
        for rival, gap in gaps.items()
    ]


def is_clear(contrast: Contrast) -> bool:
    p = contrast.corrected_p
    return p is not None and p < LEVEL and contrast.difference > 0


def _pairs(
    first: Sequence[CellResult], second: Sequence[CellResult], key: str
) -> list[tuple[CellResult, CellResult]]:
    every = [(one, other) for one in first for other in second if one.cell.seed == other.cell.seed]
    return [pair for pair in every if len(summary.values_of(pair, key)) == 2]


def _p_over_images(pairs: Sequence[tuple[CellResult, CellResult]], key: str) -> float:
    from scipy import stats

    verdicts = [cell.strongest for pair in pairs for cell in pair if cell.strongest]
    if key != "frozen_accuracy" and len(verdicts) == 2 * len(pairs) and verdicts[0].samples > 1:
        packed = np.array([list(bytes.fromhex(one.survivors)) for one in verdicts], np.uint8)
        survived = np.unpackbits(packed, axis=1, count=verdicts[0].samples).astype(float)
        return student_p((survived[0::2] - survived[1::2]).mean(axis=0))
    # Without a verdict for each image, the two shares count as independent, which asks for more.
    means = np.mean([summary.values_of(pair, key) for pair in pairs], axis=0)
    samples = summary.values_of(pairs[0], "samples")[0]
    error = max(math.sqrt((means * (1 - means)).sum() / samples), _LEAST_SPREAD)
    return float(2 * stats.norm.sf(abs(means[0] - means[1]) / error))
