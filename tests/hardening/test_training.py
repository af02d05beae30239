import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import entropy

from robot.engine import keras
from robot.hardening.augmentation import Augmentation
from robot.hardening.losses import Trades
from robot.hardening.training import Trainer, batches
from tests.helpers import BUNDLED, SHAPE, linear, mnist, rng, wrap

pytestmark = pytest.mark.core

layers = keras.layers


def model_of(*middle):
    return keras.Sequential([keras.Input(SHAPE), layers.Flatten(), *middle, layers.Dense(3)])


def test_an_update_matches_keras_own_with_a_regulariser():
    problem = linear(3)
    ours, theirs = (model_of(layers.Dense(5, kernel_regularizer="l2")) for _ in range(2))
    theirs.set_weights(ours.get_weights())
    theirs.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    expected = theirs.train_on_batch(problem.images, problem.labels)
    loss = Trainer(wrap(ours)).update(problem.images, problem.labels, 0.01)
    assert loss == pytest.approx(float(expected), rel=1e-5)
    for one, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


def test_layers_train_in_updates_and_rest_in_attacks():
    problem, norm, frozen = linear(3), layers.BatchNormalization(), layers.Dense(8, trainable=False)
    classifier = wrap(model_of(frozen, norm, layers.Dropout(0.5)))
    kernel, first = frozen.kernel.numpy(), classifier.predict_logits(problem.images)
    np.testing.assert_array_equal(classifier.predict_logits(problem.images), first)
    assert not norm.moving_mean.numpy().any()
    trainer = Trainer(classifier)
    losses = [trainer.update(problem.images, problem.labels, 0.0) for _ in range(2)]
    assert losses[0] != losses[1]
    batch_mean = np.mean(frozen(problem.images.reshape(64, -1)), axis=0)
    np.testing.assert_allclose(norm.moving_mean, (1 - 0.9**2) * batch_mean, atol=1e-5)
    assert norm.momentum == 0.99
    trainer.update(problem.images, problem.labels, 0.1)
    np.testing.assert_array_equal(frozen.kernel.numpy(), kernel)


def test_the_default_rate_spares_a_delicate_model():
    (images, labels), model = mnist(300, "train"), keras.saving.load_model(BUNDLED)
    trainer = Trainer(wrap(model, "softmax"))
    assert trainer.safe_learning_rate(images, labels, 64, rng()) >= 1e-3
    # The same function, in which a step moves the first dense layer a hundred times as far.
    first, second = model.layers[-4:-2]
    first.set_weights([weight / 100 for weight in first.get_weights()])
    second.kernel.assign(second.kernel * 100)
    before = first.kernel.numpy()
    assert trainer.safe_learning_rate(images, labels, 64, rng()) <= 1e-4
    np.testing.assert_array_equal(first.kernel.numpy(), before)


def test_augmentation_shifts_within_its_reach_and_flips():
    images = np.zeros((200, 11, 11, 1), np.float32)
    images[:, 5, 2] = 1
    _, rows, columns, _ = np.nonzero(Augmentation(shift=0.1, flip=True).apply(images, rng()))
    assert (set(rows), set(columns)) == ({4, 5, 6}, {1, 2, 3, 7, 8, 9})


def test_batches_hold_every_row_once_and_none_is_tiny():
    plan = batches(129, 64, rng())
    assert sorted(np.concatenate(plan)) == list(range(129))
    assert [len(rows) for rows in plan] == [65, 64]


def test_the_average_follows_its_formula_and_spares_frozen_weights():
    problem, norm, frozen = linear(3), layers.BatchNormalization(), layers.Dense(8, trainable=False)
    classifier = wrap(model_of(frozen, norm))
    trainer, original = Trainer(classifier, averaging=0.3), classifier.get_state()
    np.testing.assert_equal(trainer.result(), original)
    expected = original
    for update in range(8):
        trainer.update(problem.images, problem.labels, 0.1)
        decay, latest = min(0.3, update / (update + 10)), classifier.get_state()
        expected = [
            decay * old + (1 - decay) * new for old, new in zip(expected, latest, strict=True)
        ]
    with classifier.holding(trainer.result()):
        np.testing.assert_array_equal(frozen.kernel.numpy(), original[0])
        for found, wanted in zip(classifier.get_state(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5)
    np.testing.assert_equal(classifier.get_state(), latest)
    assert not np.allclose(expected[-1], latest[-1], atol=1e-3)


def test_trades_loss_is_cross_entropy_of_seeds_plus_the_divergence_of_tests():
    problem = linear(3)
    tests = problem.images + rng().uniform(-0.2, 0.2, problem.images.shape).astype(np.float32)
    clean, attacked = (
        softmax(problem.classifier.predict_logits(x), 1) for x in (problem.images, tests)
    )
    expected = -np.log(clean[range(64), problem.labels]) + 6 * entropy(clean, attacked, axis=1)
    batch = tests, problem.labels, problem.images
    [loss] = Trainer(problem.classifier).updates([batch], 0.0, Trades(6.0)).losses
    assert loss == pytest.approx(expected.mean(), rel=1e-4)
