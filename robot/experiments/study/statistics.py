"""Correlations whose intervals and p-values treat a run, not an observation, as the unit."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from robot.base.records import Array
from robot.experiments import paired
from robot.results.study import Coefficient, Correlation

_FEWEST = 3
"""Observations for a coefficient, and runs for a test."""
_NEARLY_ONE = 1 - 1e-6
_FISHER_VARIANCE = {"kendall": (0.437, 4), "spearman": (1.06, 3), "pearson": (1.0, 3)}
"""a / (n - b) for n independent pairs (Fieller, Hartley and Pearson, Biometrika 1957)."""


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


def _student(estimate: float, error: float, runs: int) -> tuple[float, Array]:
    """The two-sided p-value against zero, and the 95% interval."""
    from scipy import stats

    half = error * stats.t.ppf(0.975, runs - 1)
    return float(2 * stats.t.sf(abs(estimate) / error, runs - 1)), estimate + np.array(
        [-half, half]
    )


def _null_spread(count: int, method: Coefficient) -> float:
    """Of the coefficient of `count` independent pairs that are unrelated."""
    if method == "kendall":
        return math.sqrt(2 * (2 * count + 5) / (9 * count * (count - 1)))
    return 1 / math.sqrt(count - 1)


def correlate(
    names: tuple[str, str],
    x: Array,
    y: Array,
    runs: Array,
    method: Coefficient,
    series: Array | None = None,
) -> Correlation:
    """Over all pairs that are defined; or with `series`, the mean of each one's own coefficient."""
    defined = np.isfinite(x) & np.isfinite(y)
    x, y, runs = x[defined], y[defined], runs[defined]
    blank = Correlation(x=names[0], y=names[1], n=len(x), runs=len(np.unique(runs)))
    if len(x) < _FEWEST:
        return blank.but(note=f"fewer than {_FEWEST} observations")
    if constant := [name for name, v in zip(names, (x, y), strict=True) if _is_constant(v)]:
        return blank.but(note=f"constant: {', '.join(constant)}")
    if series is None:
        return _across(blank, x, y, runs, method)
    return _within(blank, x, y, runs, series[defined], method)


def _across(
    blank: Correlation, x: Array, y: Array, runs: Array, method: Coefficient
) -> Correlation:
    found = blank.but(coefficient=_coefficient(x, y, method))
    if found.runs < _FEWEST:
        return found.but(note=f"no test with fewer than {_FEWEST} runs")
    scale, lost = _FISHER_VARIANCE[method]
    # A run that repeats an observation, as a deterministic attack does, adds no evidence.
    count = len(set(zip(runs, x, y, strict=True)))
    centre, error = float(_fisher(found.coefficient)), math.sqrt(scale / max(count - lost, 0.1))
    # Approximations give zero for ranks that agree, however few there are.
    least_p = 0 if method == "pearson" else 2 / math.factorial(min(count, 170))
    if found.runs == len(x):
        span = np.tanh(centre + np.array([-1.96, 1.96]) * error)
        p = max(float(_test(x, y, method).pvalue), least_p)
        return found.but(p=p, interval=tuple(span.tolist()))
    without = _fisher([_coefficient(x[runs != r], y[runs != r], method) for r in np.unique(runs)])
    if np.isnan(without).any():
        return found.but(note="no test, since all of the variation lies in one run")
    # The jackknife over runs. Dependence cannot make the estimate surer than independence would.
    error = max(error, math.sqrt((found.runs - 1) * without.var()))
    p, span = _student(centre, error, found.runs)
    return found.but(p=max(p, least_p), interval=tuple(np.tanh(span).tolist()))


def _within(
    blank: Correlation, x: Array, y: Array, runs: Array, series: Array, method: Coefficient
) -> Correlation:
    means, variances, used = [], [], 0
    for run in np.unique(runs):
        masks = [(runs == run) & (series == one) for one in np.unique(series[runs == run])]
        own = [(_coefficient(x[m], y[m], method), int(m.sum())) for m in masks]
        if own := [pair for pair in own if not math.isnan(pair[0])]:
            means.append(np.mean([value for value, _ in own]))
            variances.append(sum(_null_spread(n, method) ** 2 for _, n in own) / len(own) ** 2)
            used += sum(n for _, n in own)
    if not means:
        return blank.but(note="constant, or too short, within every run")
    found = blank.but(coefficient=float(np.mean(means)), n=used, runs=len(means))
    if len(means) < _FEWEST:
        return found.but(note=f"no test with fewer than {_FEWEST} runs")
    # Short series often agree exactly, which must not pass for certainty.
    variance = max(float(np.var(means, ddof=1)), float(np.mean(variances)))
    p, span = _student(float(np.mean(means)), math.sqrt(variance / len(means)), len(means))
    return found.but(p=p, interval=tuple(span.clip(-1, 1).tolist()))


def holm(correlations: Sequence[Correlation]) -> tuple[Correlation, ...]:
    """With p-values that keep the chance of any false finding among them at its level."""
    tested = {at: one.p for at, one in enumerate(correlations) if one.p is not None}
    corrected = dict(zip(tested, paired.holm(list(tested.values())), strict=True))
    return tuple(one.but(corrected_p=corrected.get(at)) for at, one in enumerate(correlations))
