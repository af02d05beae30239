import numpy as np
import pytest
from scipy.special import log_softmax

import robot
from robot.hardening import stopping
from robot.hardening.class_weights import ClassWeights
from robot.hardening.recipe import Recipe
from robot.hardening.seeds import SeedSource
from robot.hardening.training import Trainer
from tests.hardening.loops import loop_of
from tests.helpers import QUICK, SHAPE, linear, linear_model, rng, split_of, wrap


def unequal_classes():
    """Dark images, and a sixth as many that are a little brighter: cheapest to give up."""
    random, data = rng(3), {}
    for name, count in (("train", 1400), ("val", 420), ("test", 420)):
        labels = (np.arange(count) % 7 == 0).astype(int)
        grey = random.normal(0.4 + 0.2 * labels, 0.04)[:, None, None]
        images = grey + random.uniform(-0.01, 0.01, (count, 6, 6))
        data |= {f"x_{name}": np.rint(255 * images).astype(np.uint8), f"y_{name}": labels}
    return data


def by_brightness(threshold=0.5):
    kernel = np.tile([0.0, 0.5], (36, 1))
    return linear_model(kernel, np.array([0, -18 * threshold]))


@pytest.fixture(scope="module")
def looped():
    """Run the loop from the same weights each time, on one classifier."""
    classifier, data = wrap(by_brightness()), unequal_classes()
    original = classifier.get_state()

    def run(resume_from=None, **settings):
        usual = {"learning_rate": 0.02, "target": 0.5, "max_accuracy_drop": 0.2, "averaging": 0.9}
        usual |= {"round_seeds": 2048, "anneal_rounds": 3, "max_rounds": 3, "ramp_rounds": 0.25}
        usual |= {"fine_tuning": {"probe_rate": False}, "batch_size": 64}
        classifier.set_state(original)
        return loop_of(classifier, data, **usual | settings).run(resume_from)

    return run


def test_a_floor_keeps_a_class_that_plain_training_gives_up(looped):
    runs = (looped(eps=0.13, learning_rate=0.1, class_floor=floor) for floor in (0, 0.5, 0.7))
    plain, usual, high = (state.progress.history[-1].class_accuracy[1] for _, state in runs)
    assert plain < 0.3
    assert usual == pytest.approx(0.5, abs=0.1)
    assert high > 0.55


def test_a_limit_on_each_class_is_kept_and_a_resumed_run_equals_one_run(looped):
    reason, state = looped(max_class_drop=0.15)
    history = state.progress.history
    best = stopping.candidate(history, Recipe(max_class_drop=0.15, anneal_rounds=3, target=0.5))
    assert (reason, best.round > 0) == ("met", True)
    assert best.class_accuracy[1] >= history[0].class_accuracy[1] - 0.15
    _, resumed = looped(looped(max_class_drop=0.15, max_rounds=1)[1], max_class_drop=0.15)
    np.testing.assert_equal(resumed.result, state.result)


@pytest.mark.usefixtures("_no_short_searches")
def test_a_run_that_cannot_keep_the_limit_names_the_class(monkeypatch):
    monkeypatch.setattr("robot.hardening.class_weights._RATE", 0)
    settings = {"eps": 0.1, "input_range": (0, 1), "learning_rate": 0.02, "max_class_drop": 0.1}
    settings |= {"max_accuracy_drop": 0.2, "round_seeds": 2048, "max_rounds": 1}
    result = robot.harden(by_brightness(), unequal_classes(), 0.7, **QUICK | settings)
    assert (result.status, result.best_round) == ("not_met", 0)
    assert "and 10 in any one class" in result.understood["goal"]
    assert any("on class '1', over the limit of 10" in line for line in result.advice)


def test_only_a_class_below_its_floor_is_drawn_more_often():
    data, classifier = unequal_classes(), wrap(by_brightness())
    train = split_of(data["x_train"][..., None] / np.float32(255), data["y_train"])
    classes, random = ClassWeights(classifier, train, Recipe(class_floor=0.6)), rng()
    for _ in range(40):
        classes.after_cycle(random)
    assert not len(classes.extra_rows(10, random))
    classifier.model.set_weights(by_brightness(0.7).get_weights())
    for _ in range(80):
        classes.after_cycle(random)
    np.testing.assert_allclose(classes.factors, [1, 4])
    source = SeedSource(classifier, train, Recipe(shuffled_epochs=True), None, classes)
    assert source.draw(5000, random)[1].mean() == pytest.approx(0.4, abs=0.02)


@pytest.mark.core
def test_the_loss_is_the_weighted_mean():
    problem, factors = linear(3), np.array([1.0, 4.0, 2.0])
    losses = -log_softmax(problem.logits, axis=1)[np.arange(64), problem.labels]
    trainer = Trainer(wrap(linear_model(problem.weights, problem.bias, SHAPE)))
    [found] = trainer.updates([(problem.images, problem.labels)], 0.0, class_weights=factors).losses
    assert found == pytest.approx(np.average(losses, weights=factors[problem.labels]), rel=1e-4)
