import numpy as np
import pytest
from scipy import stats

from robot.experiments.significance import holm
from robot.experiments.study.statistics import correlate
from tests.helpers import rng

NAMES = "x", "y"


@pytest.mark.parametrize(
    ("method", "theirs"),
    [("kendall", stats.kendalltau), ("spearman", stats.spearmanr), ("pearson", stats.pearsonr)],
)
def test_independent_observations_get_the_usual_test(method, theirs):
    x, noise = rng().normal(size=(2, 20))
    found = correlate(NAMES, x, x + noise, np.arange(20), method)
    assert (found.coefficient, found.p) == pytest.approx(tuple(theirs(x, x + noise)))
    assert found.interval[0] < found.coefficient < found.interval[1]


def test_kendall_on_a_worked_case_without_its_undefined_pair():
    x, y = np.array([1, 2, 3, 4, np.nan]), np.array([1.0, 3, 2, 4, 9])
    found = correlate(NAMES, x, y, np.arange(5), "kendall")
    assert (found.n, found.coefficient) == (4, pytest.approx((5 - 1) / 6))


def test_a_constant_column_is_marked_and_two_runs_give_no_test():
    x = np.arange(8.0)
    constant = correlate(NAMES, x, np.zeros(8), np.arange(8), "kendall")
    assert (constant.coefficient, constant.p, constant.note) == (None, None, "constant: y")
    few = correlate(NAMES, x, x, np.arange(8) // 4, "kendall")
    assert (few.coefficient, few.p, few.runs) == (pytest.approx(1), None, 2)


def test_checkpoints_of_one_run_do_not_pass_for_independent_evidence():
    runs, random, ours, naive = np.repeat(np.arange(8), 6), rng(), [], []
    for _ in range(80):
        x, y = random.normal(size=(2, 8))[:, runs] + random.normal(0, 0.1, (2, 48))
        ours.append(correlate(NAMES, x, y, runs, "pearson").p < 0.05)
        naive.append(stats.pearsonr(x, y).pvalue < 0.05)
    assert np.mean(ours) <= 0.08
    assert np.mean(naive) > 0.3


def test_within_runs_the_sign_can_be_the_other_one():
    runs, step = np.repeat(np.arange(8), 5), np.tile(np.arange(5.0), 8)
    x, y = 10 * runs + step, 10 * runs - step
    across = correlate(NAMES, x, y, runs, "kendall")
    within = correlate(NAMES, x, y, runs, "kendall", np.zeros(40))
    assert across.coefficient > 0.7
    assert within.coefficient == pytest.approx(-1)
    assert 0 < within.p < 0.001


def test_holm_on_a_worked_case():
    corrected = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.005})
    assert corrected == pytest.approx({"a": 0.06, "b": 0.03, "c": 0.06, "d": 0.02})
    assert holm({"a": 0.6, "b": 0.7}) == {"a": 1, "b": 1}
