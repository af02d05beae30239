"""Every attack against a linear model, where the best possible result is known."""

import numpy as np
import pytest

from robot import RobotError
from robot.engine import keras
from robot.methods.attacks.apgd import APGD, TargetedAPGD, checkpoints, objective
from robot.methods.attacks.carlini_wagner import CarliniWagnerL0, CarliniWagnerL2, CarliniWagnerLinf
from robot.methods.attacks.fab import TargetedFAB, move_to_plane
from robot.methods.attacks.gradient import FGSM, NFGSM, PGD
from robot.methods.attacks.jsma import JSMA
from robot.methods.attacks.square import Square
from robot.threats.balls import Ball, distance
from tests.helpers import linear, linear_model, rng, wrap

pytestmark = pytest.mark.core


def check(attack, problem, norm, slack, classifier=None):
    """All that lies `slack` inside the radius is broken, and nothing outside it."""
    classifier, nearest = classifier or problem.classifier, problem.distances(norm)
    threat = Ball(norm, float(np.median(nearest)))
    tests, _ = attack.generate(classifier, problem.images, problem.labels, threat, rng())
    broken = classifier.predict(tests) != problem.labels
    assert threat.distance(tests, problem.images).max() <= threat.eps + 1e-6
    assert broken[nearest < threat.eps * (1 - slack)].all()
    assert not broken[nearest > threat.eps].any()


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("attack", "classes", "slack"),
    [
        (FGSM(), 2, 0.001),
        (PGD(), 2, 0.15),
        (PGD(steps=40), 2, 0.001),
        (APGD(iterations=20), 2, 0.001),
        (APGD(iterations=20, loss="dlr"), 2, 0.001),
        (APGD(iterations=50, loss="dlr"), 3, 0.3),
        *((TargetedAPGD(iterations=20), classes, 0.02) for classes in (2, 3)),
        (TargetedAPGD(iterations=50), 5, 0.15),
        *((TargetedFAB(iterations=20), classes, 0.02) for classes in (2, 3, 5)),
        (Square(queries=1200), 2, 0.3),
    ],
    ids=repr,
)
def test_bounded_attacks(attack, classes, slack, norm):
    check(attack, linear(classes), norm, slack)


@pytest.mark.parametrize("attack", [FGSM(), PGD(steps=40), APGD(iterations=20)], ids=repr)
def test_confidence_does_not_hide_the_gradient(attack):
    problem = linear(2)
    sure = linear_model(
        problem.weights * 1e4, problem.bias * 1e4, (6, 6, 1), keras.layers.Softmax()
    )
    check(attack, problem, "linf", 0.001, wrap(sure, "softmax"))


@pytest.mark.parametrize(
    ("attack", "classes", "slack"),
    [
        (CarliniWagnerL2(iterations=200, search_steps=6, learning_rate=0.01), 2, 0.01),
        (CarliniWagnerL2(iterations=200, search_steps=6, learning_rate=0.01, restarts=1), 5, 0.01),
        (CarliniWagnerLinf(), 2, 0.12),
    ],
    ids=["l2", "l2 with restarts", "linf"],
)
def test_carlini_wagner_reaches_the_nearest_boundary(attack, classes, slack):
    problem = linear(classes)
    tests, succeeded = attack.attack(problem.classifier, problem.images, problem.labels, rng())
    ratio = distance(tests, problem.images, attack.norm) / problem.distances(attack.norm)
    assert succeeded.all()
    assert ratio.min() > 0.999
    assert np.median(ratio) < 1 + slack


@pytest.mark.parametrize(
    "attack",
    [CarliniWagnerL0(), JSMA(gamma=0.5)],
    ids=["cw-l0", "jsma"],
)
def test_sparse_attacks_change_about_the_fewest_pixels(attack):
    problem = linear(2)
    pixels = problem.images.reshape(64, -1)
    pull = problem.weights.T[1 - problem.labels] - problem.weights.T[problem.labels]
    gains = pull * (1 - pixels)
    if not isinstance(attack, JSMA):  # JSMA only brightens, and in pairs.
        gains = np.maximum(gains, -pull * pixels)
    enough = np.sort(gains)[:, ::-1].cumsum(axis=1) > np.ptp(problem.logits, axis=1)[:, None]
    tests, succeeded = attack.attack(problem.classifier, problem.images, problem.labels, rng())
    extra = distance(tests, problem.images, "l0") - (enough.argmax(axis=1) + 1)
    assert succeeded.all()
    assert extra.min() >= 0
    assert extra.mean() <= 1


@pytest.mark.parametrize("kind", [CarliniWagnerL2, CarliniWagnerL0, CarliniWagnerLinf])
def test_a_target_is_reached_with_its_confidence(kind):
    problem = linear(5)
    rows = np.flatnonzero(problem.labels != 3)[:8]
    attack = kind(target=3, confidence=1.5, iterations=60)
    tests, succeeded = attack.attack(
        problem.classifier, problem.images[rows], problem.labels[rows], rng()
    )
    logits = problem.classifier.predict_logits(tests)
    assert succeeded.all()
    assert (logits[:, 3] - np.delete(logits, 3, axis=1).max(axis=1)).min() >= 1.5


@pytest.mark.parametrize(
    "attack",
    [
        JSMA(),
        *(kind(iterations=10) for kind in (CarliniWagnerL2, CarliniWagnerL0, CarliniWagnerLinf)),
    ],
    ids=lambda attack: type(attack).__name__,
)
def test_a_failed_attack_returns_the_seed(attack):
    problem = linear(2)
    unbreakable = wrap(linear_model(problem.weights, np.array([1e4, 0])))
    tests, succeeded = attack.attack(unbreakable, problem.images, np.zeros(64, int), rng())
    assert not succeeded.any()
    np.testing.assert_array_equal(tests, problem.images)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_fab_projection_agrees_with_a_solver(norm):
    from scipy.optimize import brentq

    random = rng()
    point = random.choice([0, 0.2, 0.9, 1], 200).astype(np.float32)
    normal = random.normal(size=200).astype(np.float32)
    heading = np.sign(normal) if norm == "linf" else normal

    def move(time):
        return (point + time * heading).clip(0, 1) - point

    for offset in (0.5, 30, -30, 1e4):
        time = 1e9 if offset > 100 else brentq(lambda t, o=offset: move(t) @ normal - o, -99, 99)
        shaped = (array.reshape(1, 1, -1, 1) for array in (point, normal))
        found = move_to_plane(*shaped, np.float32([offset]), norm)
        np.testing.assert_allclose(np.ravel(found), move(time), atol=1e-4)


def test_apgd_schedule_and_losses():
    assert list(checkpoints(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
    case = np.float32([[5, 3, 2, 0, -1]]), np.array([0]), np.array([3])
    assert float(objective("dlr", *case)[0]) == pytest.approx(-2 / 3)
    assert float(objective("targeted dlr", *case)[0]) == pytest.approx(-5 / 4)


@pytest.mark.parametrize(("theta", "changed"), [(1, [1, 3]), (-1, [2, 4])])
def test_jsma_saturates_the_steepest_pair_that_can_still_move(theta, changed):
    weights = np.outer([9, 2, -4, 5, -3, 1], [0, 1])
    classifier = wrap(linear_model(weights, np.array([50, 0]), (1, 6, 1)))
    seed = np.float32([1, 0.5, 0.5, 0.5, 0.5, 0.5]).reshape(1, 1, 6, 1)
    found = JSMA(theta=theta, gamma=0.3).search(classifier, seed, np.array([1]), rng())
    assert np.flatnonzero(found != seed).tolist() == changed
    assert (found[found != seed] == max(theta, 0)).all()


def test_each_named_target_is_the_class_that_is_reached():
    problem = linear(3)
    task = problem.classifier, problem.images, problem.labels

    def reached(target):
        tests, succeeded = JSMA(target=target, gamma=1).attack(*task, rng())
        assert succeeded.all()
        return problem.classifier.predict(tests)

    np.testing.assert_array_equal(reached("next"), (problem.labels + 1) % 3)
    np.testing.assert_array_equal(reached("least-likely"), problem.logits.argmin(axis=1))
    assert set((reached("random") - problem.labels) % 3) == {1, 2}
    with pytest.raises(RobotError, match="class 3, but the model has 3"):
        reached(3)


def test_n_fgsm_takes_a_whole_step_from_noise_of_twice_the_radius():
    problem = linear(2)
    task = problem.classifier, problem.images, problem.labels, Ball("linf", 0.1), rng()
    uphill = np.sign(problem.weights.T[1 - problem.labels] - problem.weights.T[problem.labels])
    climbed = (NFGSM().generate(*task).tests - problem.images).reshape(64, -1) * uphill
    assert (climbed.min(), climbed.max()) == pytest.approx((-0.1, 0.3), abs=0.005)


def test_apgd_halves_its_step_to_settle_on_an_inner_optimum():
    """The margin is -0.1 - |x - 0.53|, and the first steps of twice the radius overshoot it."""
    layers = keras.layers
    parts = [layers.Flatten(), layers.Dense(2, "relu"), layers.Dense(2)]
    model = keras.Sequential([keras.Input((1, 1, 1)), *parts])
    weights = [[1, -1]], [-0.53, 0.53], [[1, 0], [1, 0]], [0.1, 0]
    model.set_weights(list(map(np.float32, weights)))
    seeds = np.linspace(0.4, 0.6, 8, dtype=np.float32).reshape(8, 1, 1, 1)
    tests, _ = APGD().generate(wrap(model), seeds, np.zeros(8, int), Ball("linf", 0.3), rng())
    np.testing.assert_allclose(tests, 0.53, atol=0.002)
