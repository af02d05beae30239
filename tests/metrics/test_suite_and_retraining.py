"""Cases small enough to work out on paper."""

import math

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from skimage.metrics import structural_similarity

from robot import RobotError, metrics
from tests.helpers import SHAPE, fragile_model, linear_model, rng

SCORES = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5], [0.05, 0.9, 0.05]])
LABELS = np.array([0, 0, 1, 1])


def test_confidences_average_over_the_failures_alone():
    assert metrics.mr(SCORES, LABELS) == 0.5
    assert metrics.acac(SCORES, LABELS) == pytest.approx((0.6 + 0.5) / 2)
    assert metrics.actc(SCORES, LABELS) == pytest.approx((0.1 + 0.3) / 2)
    assert metrics.nte(SCORES, np.eye(3)[LABELS]) == pytest.approx((0.3 + 0.2) / 2)


def test_a_targeted_test_succeeds_only_at_its_target():
    targets = [1, 1, 0, 2]
    assert metrics.mr(SCORES, LABELS, targets) == 0.25
    assert metrics.acac(SCORES, LABELS, targets) == pytest.approx(0.6)


def test_what_is_undefined_is_none_and_never_zero():
    right, nothing, black = SCORES.argmax(axis=1), np.zeros((0, 8, 8, 1)), np.zeros((1, 8, 8, 1))
    assert metrics.mr(SCORES, right) == 0
    undefined = [
        *(f(SCORES, right) for f in (metrics.acac, metrics.actc, metrics.nte)),
        *(f(nothing, nothing) for f in (metrics.ald, metrics.ass, metrics.psd)),
        *(f(SCORES, SCORES, (right + 1) % 3) for f in (metrics.ccv, metrics.cos)),
        metrics.mr(SCORES[:0], LABELS[:0]),
        metrics.ald(black + 0.1, black),
        metrics.ass(black[:, :6], black[:, :6]),
        metrics.cc(3.0, 0),
    ]
    assert undefined == [None] * len(undefined)
    assert metrics.cc(3.0, 12) == 0.25


def test_distortion_in_each_norm():
    seed = np.array([0.6, 0.8, 0, 0]).reshape(1, 2, 2, 1)
    test = seed + np.array([0.3, 0, 0.4, 1e-4]).reshape(1, 2, 2, 1)
    for norm, change, size in (("l0", 2, 2), ("l2", 0.5, 1), ("linf", 0.4, 0.8)):
        assert metrics.ald(test, seed, norm, relative=False) == pytest.approx(change, 1e-5)
        assert metrics.ald(test, seed, norm) == pytest.approx(change / size, 1e-5)


def test_a_change_counts_for_less_where_the_seed_is_rough():
    flat, change = np.zeros((1, 5, 5, 1)), np.zeros((1, 5, 5, 1))
    change[0, 2, 2] = 0.5
    rough = flat.copy()
    rough[0, 1, 1] = 0.9
    assert metrics.psd(flat + change, flat) == pytest.approx(0.5)
    deviation = np.std([0.9, *[0] * 8])
    assert metrics.psd(rough + change, rough) == pytest.approx(0.5 * (1 - deviation))


def test_similarity_agrees_with_scikit_image_on_8_bit_images_and_with_the_formula():
    seeds, tests = rng().integers(0, 256, (2, 3, 12, 12, 3), np.uint8)
    tests = seeds // 2 + tests // 2
    theirs = [
        structural_similarity(t, s, channel_axis=2) for t, s in zip(tests, seeds, strict=True)
    ]
    assert metrics.ass(tests, seeds) == pytest.approx(np.mean(theirs), abs=1e-6)
    dark, light = np.full((1, 7, 7), 0.2), np.full((1, 7, 7), 0.6)
    assert metrics.ass(dark, light) == pytest.approx((0.24 + 1e-4) / (0.4 + 1e-4), 1e-5)


def test_a_failure_by_one_pixel_does_not_outlast_blur_or_compression():
    weights = np.zeros((64, 2))
    weights[27, 1] = 1
    model = linear_model(weights, np.array([0.55, 0]), (8, 8, 1))
    tests = np.full((3, 8, 8, 1), 0.5, np.float32)
    tests[0, 3, 3], tests[1] = 0.56, 0.9  # A speck, a broad change, and a test that passes.
    assert metrics.rgb(model, tests, [0, 0, 0]) == 0.5
    assert metrics.ric(model, tests, [0, 0, 0], quality=20) == 0.5
    assert metrics.ric(model, tests, [0, 0, 0], quality=100) == 1
    assert metrics.rgb(model, tests[2:], [0]) is None


def test_what_retraining_changed():
    before = np.array([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7], [0.2, 0.8], [0.8, 0.2]])
    after = np.array([[0.7, 0.3], [0.7, 0.3], [0.6, 0.4], [0.9, 0.1], [0.1, 0.9]])
    given = before, after, np.zeros(5)
    assert (metrics.crr(*given), metrics.csr(*given), metrics.cav(*given)) == (0.4, 0.2, 0.2)
    assert metrics.ccv(*given) == pytest.approx((0.2 + 0.1) / 2)
    divergences = jensenshannon(before[:2], after[:2], base=math.e, axis=1) ** 2
    assert metrics.cos(*given) == pytest.approx(divergences.mean())
    assert metrics.cav(before[:, 1:], after[:, 1:], np.zeros(5)) == 0.2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.mr(SCORES * 9, LABELS), "softmax"),
        (lambda: metrics.mr(SCORES, LABELS[:3]), "3 labels for 4"),
        (lambda: metrics.actc(SCORES, LABELS + 2), "out of range"),
        (lambda: metrics.ald(np.full((1, 2, 2), 255.0), np.zeros((1, 2, 2))), "0..1"),
        (lambda: metrics.psd(np.zeros((2, 2, 2)), np.zeros((1, 2, 2))), "needs its seed"),
        (lambda: metrics.ald(np.ones((8, 8, 1)), np.ones((8, 8, 1))), "one image"),
        (lambda: metrics.mr(object(), SCORES, LABELS), "array of numbers"),
        (lambda: metrics.mr(SCORES, LABELS, targets=LABELS + 2), "out of range"),
        (lambda: metrics.rgb(fragile_model(), np.zeros((1, *SHAPE)), [9]), "out of range"),
        (lambda: metrics.rgb(None, [], [], radius=-1), "0 or more"),
        (lambda: metrics.ric(None, [], [], quality=900), "0 to 100"),
        (lambda: metrics.clever("model.keras", np.zeros((1, 2, 2))), "Keras 3 model"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(RobotError, match=cause):
        call()
