import numpy as np
import pytest
from dnn_tip import neuron_coverage as theirs
from dnn_tip import surprise as their_surprise
from dnn_tip.prioritizers import cam
from scipy.stats import norm

from robot.metrics import coverage, criteria
from robot.metrics.surprise import LikelihoodSurprise, distance_surprise
from tests.helpers import SHAPE, rng, smooth_model, split_of, wrap

WIDTHS = (3, 2)
VALUES = np.array([[0.0, 1, 4, 5, 5], [2, 0, 1, -1, 7]])
LOW, HIGH = np.array([0.0, 0, 0, 0, 5]), np.array([4.0, 1, 2, 10, 5])


def hit(cells):
    return sorted(set(cells.ravel().tolist()) - {coverage.NONE})


def test_worked_cases():
    # Scaled, the rows are (0, 1/4, 1 | 0, 0) and (1, 0, 1/2 | 0, 1).
    assert hit(coverage.nc(VALUES, WIDTHS, 0.5)) == [0, 2, 4]
    assert hit(coverage.nc(VALUES, WIDTHS, 0.2)) == [0, 1, 2, 4]
    # The top of a range is in its last section; the last neuron is constant.
    assert coverage.kmnc(VALUES, LOW, HIGH, 2).tolist() == [[0, 3, -1, 7, -1], [1, 2, 5, -1, -1]]
    assert hit(coverage.snac(VALUES, HIGH)) == [2, 4]
    assert hit(coverage.nbc(VALUES, LOW, HIGH)) == [2, 4, 5 + 3]
    assert coverage.tknc(VALUES, WIDTHS, 1).tolist() == [[2, 3], [0, 4]]
    assert hit(coverage.tknc(VALUES[:1], WIDTHS, 9)) == [0, 1, 2, 3, 4]
    reordered = np.array([[0.0, 4, 1, 9, 2]])  # The same two neurons lead as in the first row.
    assert len(hit(coverage.tknp(np.vstack([VALUES, reordered]), WIDTHS, 2))) == 2
    surprise = np.array([0, 0.99, 1, 4.99, 5, -0.1, np.nan, np.inf])
    buckets = coverage.surprise_buckets(surprise, 5, 5)
    assert buckets.ravel().tolist() == [0, 0, 1, 4, -1, -1, -1, -1]


@pytest.mark.parametrize("size", [6, None])
def test_a_cell_is_credited_to_the_first_row_that_hits_it(size):
    covered = coverage.Covered(size)
    assert covered.add(np.array([[0, 1], [1, 2], [2, -1]])).tolist() == [2, 1, 0]
    assert covered.add(np.array([[-1, 0], [-1, -1], [4, 1]])).tolist() == [0, 0, 1]
    assert covered.value == pytest.approx(4 / 6 if size else 4)


def profiles(cells, size):
    return np.array([np.isin(np.arange(size), row) for row in cells])


@pytest.mark.parametrize("seed", range(3))
def test_against_dnn_tip(seed):
    widths, train, values = (4, 9), rng(seed).normal(size=(30, 13)), rng(9).normal(size=(40, 13))
    low, high, zeros = train.min(axis=0), train.max(axis=0), [np.zeros(13)]
    layers = np.split(values, [4], axis=1)
    stretched = [(one - one.min(1)[:, None]) / np.ptp(one, axis=1)[:, None] for one in layers]
    for ours, (_, expected) in (
        (coverage.nc(values, widths, 0.6), theirs.NAC(0.6)(stretched)),
        (coverage.kmnc(values, low, high, 7), theirs.KMNC([low], [high], 7)(layers)),
        (coverage.snac(values, high), theirs.SNAC([high], zeros, 0)(layers)),
        (coverage.tknc(values, widths, 2), theirs.TKNC(2)(layers)),
    ):
        expected = expected.reshape(40, -1)
        assert expected.any()
        np.testing.assert_array_equal(profiles(ours, expected.shape[1]), expected)
    corners = theirs.NBC([low], [high], zeros, 0)(layers)[1]
    expected = np.hstack([corners[..., 1], corners[..., 0]])
    np.testing.assert_array_equal(profiles(coverage.nbc(values, low, high), 26), expected)


def test_greedy_order():
    cells = np.array([[0, 1, -1], [0, 1, 2], [3, -1, -1], [-1, -1, -1], [2, -1, -1]])
    assert coverage.greedy_order(cells, 5).tolist() == [1, 2, 0, 4]
    matrix = rng().random((60, 200)) < 0.05
    ours = coverage.greedy_order(np.where(matrix, np.arange(200), -1), 15)
    assert ours.tolist() == list(cam(matrix.sum(axis=1), matrix))[:15]


@pytest.mark.filterwarnings("ignore:The version of scipy")
def test_surprise_against_dnn_tip():
    classes, asked = np.arange(150) % 3, np.arange(30) % 3
    train = rng().normal(size=(150, 5)) + classes[:, None]
    traces = 1.3 * rng(1).normal(size=(30, 5)) + asked[:, None]
    dsa = distance_surprise(train, classes, traces, asked)
    np.testing.assert_allclose(dsa, their_surprise.DSA(train, classes)(traces, asked), rtol=1e-5)
    by_class = their_surprise.MultiModalSA.build_by_class(
        train, classes, lambda own, _: their_surprise.LSA(own)
    )
    np.testing.assert_allclose(
        LikelihoodSurprise(train, classes)(traces, asked), by_class(traces, asked)
    )
    expected = their_surprise.SurpriseCoverageMapper(20, 1.5).get_coverage_profile(dsa)
    np.testing.assert_array_equal(profiles(coverage.surprise_buckets(dsa, 1.5, 20), 20), expected)


def test_surprise_on_paper():
    train, classes = np.array([[0.0, 7], [2, 7], [6, 7], [9, 8]]), np.array([0, 0, 1, 1])
    traces, asked = np.array([[3.0, 7], [2, 7], [1, 7]]), np.array([0, 0, 2])
    # From the nearest trace at 2, not from the input at 3, the other class is 4 away.
    np.testing.assert_allclose(distance_surprise(train, classes, traces, asked), [1 / 4, 0, np.nan])
    lsa = LikelihoodSurprise(train, classes)
    assert lsa.kept.tolist() == [0]
    bandwidth = np.sqrt(2) * 2 ** (-1 / 5)
    assert lsa(traces, asked)[0] == pytest.approx(-np.log(norm.pdf(3, [0, 2], bandwidth).mean()))
    assert np.isnan(lsa(traces, asked)[2])
    assert np.isfinite(lsa(traces * 1e4, asked)[0])


def test_surprise_with_more_neurons_than_traces_or_nothing_to_compare():
    train, classes = rng().normal(size=(8, 20)), np.arange(8) % 2
    lsa = LikelihoodSurprise(train, classes)
    assert (lsa(train * 30, classes) > lsa(train, classes)).all()
    assert np.isnan(LikelihoodSurprise(train * 0, classes)(train, classes)).all()
    assert np.isnan(LikelihoodSurprise(train[:1], classes[:1])(train, classes)).all()
    assert np.isnan(distance_surprise(train, classes * 0, train, classes * 0)).all()


def test_portions_change_nothing_and_training_images_stay_in_their_range(monkeypatch):
    classifier, images = wrap(smooth_model()), rng().random((400, *SHAPE), np.float32)
    train, options = split_of(images[:300], np.zeros(300)), criteria.CoverageOptions(sections=10)

    def figures(measured):
        return criteria.measure(
            classifier, criteria.Profile.of(classifier, train, options), measured
        )[0]

    whole = figures(images[300:])
    assert all(whole.values())
    monkeypatch.setattr(criteria, "_VALUES_PER_PORTION", 36 * 7)
    assert figures(images[300:]) == pytest.approx(whole)
    assert figures(train)["nbc"] == 0
