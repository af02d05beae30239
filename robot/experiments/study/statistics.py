"""Correlations whose intervals and p-values treat a run, not an observation, as the unit."""

import math
import warnings
from typing import Any

import numpy as np

from robot.base.records import Array
from robot.experiments.significance import StandardError
from robot.results.study import Coefficient, Correlation

_FEWEST = 3
"""A coefficient needs so many observations, and a test so many runs."""
_TOO_FEW_RUNS = f"no test with fewer than {_FEWEST} runs"
_NEARLY_ONE = 1 - 1e-6
_FISHER_VARIANCE = {"kendall": (0.437, 4), "spearman": (1.06, 3), "pearson": (1.0, 3)}
"""On Fisher's scale, n independent pairs have the variance a / (n - b) (Fieller, Hartley and
Pearson, Biometrika 1957)."""


def correlate(
    names: tuple[str, str],
    x: Array,
    y: Array,
    runs: Array,
    method: Coefficient,
    series: Array | None = None,
) -> Correlation:
    """Correlate all pairs that are defined; or, given `series`, average each one's coefficient."""
    defined = np.isfinite(x) & np.isfinite(y)
    x, y, runs = x[defined], y[defined], runs[defined]
    blank = Correlation(x=names[0], y=names[1], n=len(x), runs=len(np.unique(runs)))
    if len(x) < _FEWEST:
        return blank.but(note=f"fewer than {_FEWEST} observations")
    if constant := [name for name, own in zip(names, (x, y), strict=True) if _is_constant(own)]:
        return blank.but(note=f"constant: {', '.join(constant)}")
    if series is None:
        return _across(blank.but(coefficient=_coefficient(x, y, method)), x, y, runs, method)
    return _within(blank, x, y, runs, series[defined], method)


def _across(
    found: Correlation, x: Array, y: Array, runs: Array, method: Coefficient
) -> Correlation:
    """Test a pooled coefficient by the jackknife over runs, on Fisher's scale."""
    if found.runs < _FEWEST:
        return found.but(note=_TOO_FEW_RUNS)
    scale, lost = _FISHER_VARIANCE[method]
    # A run that repeats an observation, as a deterministic attack does, adds no evidence.
    count = len(set(zip(runs, x, y, strict=True)))
    centre, size = float(_fisher(found.coefficient)), math.sqrt(scale / max(count - lost, 0.1))
    if found.runs == len(x):
        p, span = float(_test(x, y, method).pvalue), (centre - 1.96 * size, centre + 1.96 * size)
    else:
        others = [runs != run for run in np.unique(runs)]
        without = _fisher([_coefficient(x[rows], y[rows], method) for rows in others])
        if np.isnan(without).any():
            return found.but(note="no test, since all of the variation lies in one run")
        # Dependence cannot make the estimate surer than independence would.
        error = StandardError(
            max(size, math.sqrt((found.runs - 1) * without.var())), found.runs - 1
        )
        p, span = error.p(centre), error.interval(centre, -math.inf, math.inf)
    # Approximations give zero for ranks that agree, however few there are.
    least_p = 0 if method == "pearson" else 2 / math.factorial(min(count, 170))
    return found.but(p=max(p, least_p), interval=tuple(np.tanh(span).tolist()))


def _within(
    blank: Correlation, x: Array, y: Array, runs: Array, series: Array, method: Coefficient
) -> Correlation:
    """Average the coefficients of each run's series, and put Student's test to those means."""
    means, variances, used = [], [], 0
    for run in np.unique(runs):
        masks = [(runs == run) & (series == one) for one in np.unique(series[runs == run])]
        own = [(_coefficient(x[rows], y[rows], method), int(rows.sum())) for rows in masks]
        if own := [pair for pair in own if not math.isnan(pair[0])]:
            means.append(np.mean([value for value, _ in own]))
            variances.append(sum(_null_spread(n, method) ** 2 for _, n in own) / len(own) ** 2)
            used += sum(n for _, n in own)
    if not means:
        return blank.but(note="constant, or too short, within every run")
    mean = float(np.mean(means))
    found = blank.but(coefficient=mean, n=used, runs=len(means))
    if found.runs < _FEWEST:
        return found.but(note=_TOO_FEW_RUNS)
    # Short series often agree exactly, which must not pass for certainty.
    variance = max(float(np.var(means, ddof=1)), float(np.mean(variances)))
    error = StandardError(math.sqrt(variance / found.runs), found.runs - 1)
    return found.but(p=error.p(mean), interval=error.interval(mean, -1.0, 1.0))


def _test(x: Array, y: Array, method: Coefficient) -> Any:
    from scipy import stats

    test = {"kendall": stats.kendalltau, "spearman": stats.spearmanr, "pearson": stats.pearsonr}
    with warnings.catch_warnings(action="ignore"):
        return test[method](x, y)


def _is_constant(values: Array) -> bool:
    return bool(np.ptp(values) <= 1e-9 * np.abs(values).max())


def _coefficient(x: Array, y: Array, method: Coefficient) -> float:
    if len(x) < _FEWEST or _is_constant(x) or _is_constant(y):
        return math.nan
    return float(_test(x, y, method).statistic)


def _fisher(coefficients: Any) -> Array:
    return np.asarray(np.arctanh(np.clip(coefficients, -_NEARLY_ONE, _NEARLY_ONE)))


def _null_spread(count: int, method: Coefficient) -> float:
    """Return the standard deviation of the coefficient of `count` unrelated pairs."""
    if method == "kendall":
        return math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))
    return 1 / math.sqrt(count - 1)
