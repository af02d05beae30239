import numpy as np
import pytest

from robot.config import layers
from robot.experiments import plan, summary
from robot.experiments.findings import findings
from robot.hardening.budget import Budget
from robot.hardening.fixed_model import FuzzedTests
from robot.methods.suite import Suite
from robot.results.comparison import Cell, CellResult, Figures
from tests.helpers import rng


def figures(robustness, reliable=True):
    shares = {"clean_accuracy": 0.9, "robustness": robustness, "frozen_accuracy": 1 - robustness}
    return Figures(samples=2000, reliable=reliable, fol={}, replay={}, **shares)


def judge(is_paper=False, reliable=True, **methods):
    cells = [
        CellResult(
            cell=Cell(generator=name, selector="random", keep=0.8, seconds=5, seed=seed),
            figures=None if value is None else figures(value, reliable),
        )
        for name, values in methods.items()
        for seed, value in enumerate(values)
    ]
    return findings(summary.by_method(cells), figures(0), is_paper, "FGSM+PGD")


def test_the_interval_is_students():
    assert summary.over_seeds([0.4, 0.5, 0.6]) == pytest.approx((0.2516, 0.7484), abs=1e-4)
    assert summary.over_seeds([0.5]) is None


def test_a_winner_is_named_only_when_the_seeds_tell_it_from_every_other():
    high, low = [0.70, 0.71, 0.72], [0.5, 0.52, 0.51]
    assert judge(a=low, b=high).winner.generator == "b"
    assert judge(a=low, b=high, is_paper=True).winner.generator == "a"
    assert "keeps 72.0%" in judge(a=low, b=high, is_paper=True).advice[0]
    for found, reason in (
        (judge(a=low, b=high, noisy=[0.3, 0.7, 0.6]), "do not tell it from noisy/random"),
        (judge(a=[0.1], b=[0.9]), "one seed"),
        (judge(a=[0, 0, 0], b=[0.0005] * 3), "do not tell"),
        (judge(a=low, b=high, broken=[None] * 3), "cells of broken/random failed"),
        (judge(a=low, b=high, reliable=False), "self-checks"),
        (judge(a=[None]), "no cell finished"),
    ):
        assert found.winner is None
        assert reason in found.verdict


def test_equal_methods_seldom_yield_a_winner():
    random = rng()
    draws = (random.normal(0.5, 0.05, (4, 3)) for _ in range(150))
    assert sum(bool(judge(**dict(zip("abcd", d, strict=True))).winner) for d in draws) <= 7


def test_the_controls_are_always_there_and_only_once():
    def pairs(**grid):
        config = plan.with_defaults(layers.resolve_for("compare", {"compare": grid}))
        return [(m.generator, m.selector, m.keep, m.seconds) for m in plan.methods(config)]

    assert pairs(generators="adapt", selectors="km-st") == [
        ("adapt", "km-st", 0.8, 20), ("adapt", "random", 0.8, 20), ("pgd", "all", 1, 20),
    ]  # fmt: skip
    assert len(pairs(generators="pgd", selectors="random,all", keep="10%,50%")) == 3


@pytest.mark.parametrize(
    ("name", "cells"), [("rq1", 6), ("rq2-attacks", 24), ("rq2-fuzzers", 72), ("rq3", 36)]
)
def test_the_papers_presets(name, cells):
    config = plan.with_defaults(layers.resolve_for("compare", layers.user_values(name, {})))
    assert (len(plan.cells(config)), config.epochs, config.threat.eps) == (cells, 10, 0.3)


def test_a_smaller_budget_buys_the_earlier_seeds():
    turns = np.array([0, 0, 1, 3, 3])
    spent = np.array([[1, 10], [2, 20], [3, 30], [4, 40]])
    pool = FuzzedTests(
        Suite(*[turns] * 7), turns > 0, turns, spent, leaves_ball=False, out_of_room=False
    )
    budgets = Budget(seconds=1.5), Budget(passes=30), Budget()
    assert [len(pool.within(budget).suite) for budget in budgets] == [2, 3, 5]
