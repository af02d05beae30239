"""Patches and occlusion, on linear models, where the worst square has a closed form."""

import numpy as np
import pytest

import robot
from robot.engine import keras, ops
from robot.evaluation.levels import level_named
from robot.evaluation.measure import Evaluator
from robot.methods.attacks.natural import margins
from robot.methods.attacks.patch import PatchPGD
from robot.threats.spelling import read_threat
from tests.helpers import Linear, rng, split_of, wrap

SHAPE = 9, 12, 3


def measured(classifier, case, threat):
    evaluator = Evaluator(classifier, threat)
    return evaluator.measure(split_of(case.images, case.labels), level_named("cascade", threat))


def worst_margins(case, side, is_plain):
    """Each pixel, or each channel of a plain square, takes the end that helps the rival most."""
    weights = case.weights.reshape(*case.images.shape[1:], -1)
    worst = np.full(len(case.labels), -np.inf)
    for at, (image, label) in enumerate(zip(case.images, case.labels, strict=True)):
        slopes = np.delete(weights - weights[..., [label]], label, axis=3)
        leads = np.delete(case.logits[at] - case.logits[at, label], label)
        for top, left in np.ndindex(image.shape[0] - side + 1, image.shape[1] - side + 1):
            own, lost = (
                one[top : top + side, left : left + side]
                for one in (slopes, slopes * image[..., None])
            )
            gain = (own.sum(axis=(0, 1), keepdims=True) if is_plain else own).clip(0)
            worst[at] = max(worst[at], (leads + gain.sum((0, 1, 2)) - lost.sum((0, 1, 2))).max())
    return worst


def sturdy(shape=SHAPE):
    """Move each image towards its own class, by more and more, so that some withstand a square."""
    case = Linear(4, 32, shape)
    towards = np.sign(case.weights.T[case.labels]).reshape(case.images.shape)
    case.images += towards * np.linspace(0, 0.2, 32, dtype=np.float32)[:, None, None, None]
    case.logits = case.images.reshape(32, -1) @ case.weights + case.bias
    return case


@pytest.mark.core
@pytest.mark.parametrize(("eps", "side"), [(1.0, 4), (0.5, 2), (0.01, 0), (2.0, 5)])
def test_a_member_is_a_square_of_its_own_pixels_in_any_corner(eps, side):
    threat, images = read_threat("patch=15%").with_size(eps), rng().random((3, *SHAPE), np.float32)
    members = threat.draw(images.shape, rng(1))
    members[:, :2], expected = [(-1, -1), (1, 1), (-1, 1)], images.copy()
    for at, (top, left) in enumerate([(0, 0), (9 - side, 12 - side), (0, 12 - side)]):
        pixels = np.tile((members[at, 2:].reshape(4, 4, 3) + 1) / 2, (2, 2, 1))
        expected[at, top : top + side, left : left + side] = pixels[:side, :side]
    np.testing.assert_allclose(threat.apply(members, images), expected, atol=1e-6)
    tests, _ = Linear(2, 1, SHAPE).classifier.judge(members, images, threat)
    np.testing.assert_allclose(tests, expected, atol=1e-6)


@pytest.mark.core
@pytest.mark.parametrize(("kind", "channels"), [("patch", 3), ("occlusion", 3), ("occlusion", 1)])
def test_the_search_breaks_exactly_the_images_that_can_be_broken(kind, channels):
    case = sturdy((9, 12, channels))
    holds = worst_margins(case, 3, kind == "occlusion") < 0
    assert 0.1 < holds.mean() < 0.9
    found = measured(case.classifier, case, read_threat(f"{kind}=0.1"))
    np.testing.assert_array_equal(found.trial.robust, holds)


def test_fol_leads_a_training_patch_to_the_worst_place():
    case, threat = Linear(2, 32, SHAPE), read_threat("patch=0.1")
    task = case.images, case.labels

    def reached(**options):
        generator = PatchPGD(places=1, steps=0, step_sizes=(1, 1), **options)
        members = generator.generate(case.classifier, *task, threat, rng()).images
        return margins(case.classifier, threat, members[:, None], *task)[:, 0]

    np.testing.assert_allclose(reached(focus=1e5), worst_margins(case, 3, False), atol=1e-2)
    assert reached().mean() > reached(focus=0).mean()


def test_without_gradients_queries_still_search_and_the_figure_is_unreliable():
    case, images = sturdy(), keras.Input(SHAPE)
    blind = wrap(keras.Model(images, case.classifier.model(ops.round(images * 255) / 255)))
    figures = measured(blind, case, read_threat("patch=0.1")).figures
    assert 0 < figures.robustness < figures.standard_robustness
    assert not figures.reliable


def test_a_square_must_fit_the_image():
    with pytest.raises(robot.RobotError, match="4x40 cannot hold"):
        read_threat("patch=0.5").check_fits((4, 40, 3))
