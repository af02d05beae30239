from dataclasses import replace

import numpy as np
import pytest

from robot import RobotError
from robot.methods import registry, selectors
from robot.methods.binding import SubjectView
from robot.methods.selectors import by_neurons
from robot.methods.selectors.by_neurons import CoverageSelector, SurpriseSelector
from robot.methods.suite import Suite
from tests.helpers import SHAPE, linear_model, rng, split_of, wrap


def suite(scores):
    scores, rows = np.asarray(scores, float), np.arange(len(scores))
    return Suite(np.zeros((len(rows), 1, 1, 1)), rows, rows, rows, scores, scores, scores)


@pytest.mark.parametrize("name", ["be-st", "km-st", "converged", "deepgini", "zol", "random"])
def test_exactly_n_distinct_tests(name):
    selector, _ = registry.resolve("selector", name, {})
    for seed in range(60):
        random = rng(seed)
        count = int(random.integers(1, 40))
        scores = random.choice([0, 0, 1e-30, 1, 1, 50, np.nan][: seed % 7 + 1], count)
        n = int(random.integers(0, count + 1))
        rows = selector(suite(scores), n, random)
        assert len(rows) == len(set(rows.tolist()) & set(range(count))) == n


def test_known_choices():
    scores = suite([5, 1, 9, 3, 7, 2])
    assert sorted(selectors.be_st(scores, 3, rng())) == [1, 2, 4]
    assert sorted(selectors.deepgini(scores, 2, rng())) == [2, 4]
    assert selectors.highest_zol(scores, 1, rng()).tolist() == [2]
    assert len(selectors.everything(scores, 1, rng())) == 6


def test_km_st_has_sections_of_equal_width_and_refills_short_ones():
    scores = np.r_[np.linspace(0, 0.9, 50), np.linspace(1.1, 1.9, 20), 4]
    rows = selectors.km_st(suite(scores), 9, rng(), sections=4)
    assert np.histogram(scores[rows], [0, 1, 2, 3, 4])[0].tolist() == [4, 4, 0, 1]


@pytest.mark.parametrize("answer", [[0, 0], [0, 9], [0.5], [-1]])
def test_a_faulty_selector_is_refused(answer):
    with pytest.raises(RobotError, match="distinct row numbers"):
        selectors.select(lambda *_: np.array(answer), suite([1, 2, 3]), 2, rng())


def suite_of(tests):
    unused = np.zeros(len(tests))
    return Suite(tests, *[unused] * 6)


def test_coverage_takes_what_is_new_and_surprise_what_is_far(monkeypatch):
    classifier = wrap(linear_model(np.eye(36, 3, dtype=np.float32), np.zeros(3)))
    corners = np.eye(3, 36, dtype=np.float32).reshape(3, *SHAPE)
    near = 0.5 * corners.repeat(20, axis=0) + rng().uniform(0, 0.05, (60, *SHAPE)).astype(
        np.float32
    )
    subject = SubjectView(classifier, split_of(near, np.arange(60) // 20))
    lopsided = suite_of(corners[[0] * 20 + [1, 2]])
    assert {20, 21} < set(CoverageSelector().bind(subject)(lopsided, 3, rng()))
    assert len(set(CoverageSelector(criterion="snac").bind(subject)(suite_of(near), 9, rng()))) == 9
    for measure in ("lsa", "dsa"):
        selector = SurpriseSelector(measure=measure).bind(subject)
        assert set(selector(suite_of(np.concatenate([near, corners])), 3, rng())) == {60, 61, 62}

    monkeypatch.setattr(by_neurons, "_MOST_ACTIVATIONS", 3 * 25)  # Blocks of 25, 25 and 10 tests.
    chosen = CoverageSelector().bind(subject)(suite_of(near), 8, rng())
    assert len(set(chosen)) == len(chosen) == 8
    assert set(chosen[:3] // 20) == set(chosen[3:6] // 20) == {0, 1, 2}


def test_converged_keeps_the_lowest_fol_of_each_class_in_equal_shares():
    tests = replace(suite([1, 4, 2, 3, 40, 10, 30, 20]), labels=np.repeat([0, 1], 4))
    assert sorted(selectors.converged(tests, 4, rng())) == [0, 2, 5, 7]
