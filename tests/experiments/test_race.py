"""`compare --max-minutes`: its intervals, its choice of seeds, and a whole race."""

import math
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import robot
from robot.experiments.compare.standings import interval_of, still_running
from robot.experiments.significance import anytime_radius
from robot.results.comparison import Method, Standing
from tests.experiments.test_compare import compare
from tests.helpers import rng

pytestmark = pytest.mark.usefixtures("_no_short_searches")


@pytest.mark.parametrize("count", [7, 20, 200])
def test_at_the_radius_the_bayes_factor_of_students_test_is_one_over_the_error(count):
    t = anytime_radius(count, 0.01) * math.sqrt(count - 1)
    wide = math.sqrt(1 + count / 0.25)
    # The factor is the ratio of the statistic's densities under the mixture and under the null.
    assert stats.t.pdf(t, count - 1, scale=wide) / stats.t.pdf(t, count - 1) == pytest.approx(100)
    assert anytime_radius(3, 0.01) == math.inf


def test_a_mean_is_seldom_missed_however_often_one_looks():
    values, counts = rng().normal(size=(4000, 150)), np.arange(1, 151)
    means = values.cumsum(axis=1) / counts
    spreads = np.sqrt(np.maximum((values**2).cumsum(axis=1) / counts - means**2, 1e-12))
    radii = np.array([anytime_radius(count, 0.05) for count in counts])
    assert 0.015 < np.mean((np.abs(means) > radii * spreads).any(axis=1)) < 0.055
    usual = stats.t.isf(0.025, counts[1:] - 1) / np.sqrt(counts[1:] - 1)
    assert np.mean((np.abs(means[:, 1:]) > usual * spreads[:, 1:]).any(axis=1)) > 0.3


def test_more_seeds_on_the_same_images_do_not_make_up_for_the_images_luck():
    lucky = np.r_[np.ones(12), -np.ones(6), np.zeros(82)]
    gains = np.tile(lucky, (40, 1))
    same, fresh = np.tile(np.arange(100), (40, 1)), np.arange(4000).reshape(40, 100)
    low, high = interval_of(same, gains, 0.05)
    assert (high - low) / 2 == pytest.approx(1.96 * stats.sem(lucky), rel=0.1)
    assert low < 0 < interval_of(fresh, gains, 0.05)[0]


def test_seeds_go_to_the_first_rows_open_pairs_and_to_the_contenders():
    a, b, c, d = methods = [Method(generator=name, selector="all", keep=1) for name in "abcd"]

    def running(*decided):
        figures = {"seeds": 9, "difference": 0, "interval": (0, 0)}
        pairs = [Standing(first=x, second=y, relation=is_, **figures) for x, is_, y in decided]
        return "".join(method.generator for method in still_running(methods, pairs))

    assert running() == "abcd"
    assert running((a, "better", c), (a, "better", d)) == "ab"
    assert running((a, "equal", b), (a, "better", c), (b, "better", d)) == "ad"
    assert running((a, "worse", b), (a, "worse", c), (a, "better", d)) == "bc"
    assert running((a, "equal", b), (a, "better", c), (a, "better", d)) == ""


class Idle:
    def generate(self, classifier, seeds, labels, threat, rng):
        return robot.Candidates.one_per_seed(seeds)


def test_a_race_drops_a_weak_method_shows_twins_equal_and_goes_on_when_resumed():
    methods = {"pgd": {}, "pgd@twin": {"random_start": True}, "idle": Idle()}
    usual = {"passes": 4000, "strong_samples": 50}
    hurried = compare(methods, "all", max_minutes=1e-4, **usual)
    assert (len(hurried.cells), hurried.winner) == (3, None)
    assert "not yet told from pgd@twin/all, idle/all" in hurried.verdict
    assert "--resume" in hurried.advice[0]
    assert "(too few seeds)" in Path("run/tables.md").read_text()

    result = compare(methods, "all", max_minutes=9, margin=0.05, resume=True, **usual)
    assert "better than idle/all; equal within 5 points to pgd@twin/all." in result.verdict
    first, twin, idle = (row.seeds for row in result.rows)
    assert first == max(twin, idle) >= min(twin, idle) >= 4
    assert not result.advice
    blocks = [one.strongest.first for one in result.cells if one.cell.generator == "idle"]
    assert blocks[:4] == [0, 50, 100, 30]
    assert len(list(Path("run/cells").glob("*/model.keras"))) == 3
    assert "How pgd/all stands" in Path("run/tables.md").read_text()
    assert {"robustness-by-passes.svg", "robustness-by-seconds.svg"} <= {
        path.name for path in Path("run/figures").iterdir()
    }
    again = compare(methods, "all", max_minutes=9, margin=0.05, resume=True, **usual)
    assert again.standings == result.standings


def test_a_fixed_grid_cannot_become_a_race():
    compare("pgd", "all", passes=500)
    with pytest.raises(robot.RobotError, match=r"cannot change compare\.max_minutes"):
        compare("pgd", "all", passes=500, resume=True, max_minutes=1)
    with pytest.raises(robot.RobotError, match="no effect without --max-minutes"):
        compare("pgd", "all", margin=0.05, out="other")
    with pytest.raises(robot.RobotError, match="at least two"):
        compare("pgd", "all", max_minutes=1, controls=False, out="other")
