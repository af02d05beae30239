"""The error rates of a growing sample, by simulation."""

from types import SimpleNamespace

import numpy as np
import pytest

from robot.base.intervals import interval
from robot.evaluation.gate import Gate, looks
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.side_by_side import as_baseline, difference
from robot.results.release import ClassDifference, Paired
from tests.helpers import rng

RUNS = 1500


def stopped(gate, robust):
    """The sample at which the gate stops."""
    for size in looks(len(robust)):
        split = SimpleNamespace(labels=np.zeros(size))
        clean = np.ones(size, bool)
        trial = SimpleNamespace(split=split, robust=robust[:size], clean=clean, each=())
        if gate.is_settled([trial]):
            break
    return robust[:size]


def samples(gate, truth, seed=0, runs=RUNS):
    random = rng(seed)
    return [stopped(gate, random.random(10_000) < truth) for _ in range(runs)]


def test_the_sample_doubles_and_ends_with_the_whole_set():
    assert looks(10_000) == [500, 1000, 2000, 4000, 10_000]
    assert [looks(1), looks(749), looks(750)] == [[1], [749], [500, 750]]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
def test_a_model_just_short_of_the_requirement_passes_one_time_in_twenty_at_most(share):
    gate = Gate(share, early_looks=4)
    passes = [gate.least(one.mean(), len(one)) >= share for one in samples(gate, share - 1e-9)]
    assert 0.02 < np.mean(passes) <= 0.055


@pytest.mark.parametrize(("truth", "passes"), [(0.5, True), (0.3, False)])
def test_a_clear_case_stops_early_with_the_right_answer(truth, passes):
    gate = Gate(0.4, early_looks=4)
    found = samples(gate, truth, runs=300)
    assert {gate.least(one.mean(), len(one)) >= 0.4 for one in found} == {passes}
    assert np.mean([len(one) for one in found]) < 600


@pytest.mark.parametrize("truth", [0.02, 0.14, 0.5])
def test_without_a_gate_the_interval_is_narrow_and_holds_the_truth(truth):
    found = np.array([interval(one.mean(), len(one)) for one in samples(Gate(), truth)])
    assert np.ptp(found, axis=1).max() <= 0.062
    assert np.mean((found[:, 0] <= truth) & (truth <= found[:, 1])) > 0.935


@pytest.mark.parametrize("holding", [0.5, 0.97])
def test_a_figure_from_survivors_is_below_the_weaker_one_and_its_interval_holds(holding):
    random, covered = rng(1), []
    for _ in range(RUNS):
        survivors = random.random(700) < 0.72
        robust = int((survivors & (random.random(700) < holding))[:300].sum())
        test = SequentialTest(survivors, 300, 0)
        assert test.estimate(robust, 300) <= survivors.mean()
        low, high = test.interval(robust, 300)
        covered.append(low <= 0.72 * holding <= high)
    assert 0.93 < np.mean(covered) < 0.98


def test_among_many_equal_classes_none_is_called_lost_by_chance():
    random, alarms = rng(2), []
    for _ in range(40):
        changes = [difference(*(random.random((2, 60)) < 0.6)) for _ in range(50)]
        classes = [
            ClassDifference(name=str(at), samples=60, clean_accuracy=one, robustness=one)
            for at, one in enumerate(changes)
        ]
        figures = Paired(
            name="old", samples=3000, clean_accuracy=changes[0], robustness=changes[0],
            classes=classes, changed=(), reliable=True,
        )  # fmt: skip
        alarms.append(bool(as_baseline(figures, 0).lost_classes))
    assert sum(alarms) <= 2
