"""Wilson score bounds for a share of successes."""

import math
from statistics import NormalDist

_ONE_SIDED = NormalDist().inv_cdf(0.95)
_TWO_SIDED = NormalDist().inv_cdf(0.975)


def _wilson(share: float, samples: int, z: float) -> tuple[float, float]:
    centre = share + z * z / (2 * samples)
    spread = z * math.sqrt(share * (1 - share) / samples + z * z / (4 * samples**2))
    scale = 1 + z * z / samples
    low = 0.0 if share == 0 else (centre - spread) / scale
    high = 1.0 if share == 1 else (centre + spread) / scale
    return low, high


def interval(share: float, samples: int) -> tuple[float, float]:
    """The two-sided 95% interval."""
    return _wilson(share, samples, _TWO_SIDED)


def lower_bound(share: float, samples: int, strictness: float = 1.0) -> float:
    """The one-sided 95% lower bound, or one with `strictness` times as many standard errors."""
    return _wilson(share, samples, strictness * _ONE_SIDED)[0]


def samples_to_prove(target: float) -> int:
    """The fewest images whose lower bound reaches `target` when every one is robust."""
    return math.ceil(_ONE_SIDED**2 * target / (1 - target))
