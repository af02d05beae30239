import numpy as np
import pytest

from robot.engine import keras
from robot.training import Augmentation, Trainer, batches
from tests.helpers import SHAPE, blobs, fragile_model, linear, linear_model, rng, wrap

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
    assert norm.moving_mean.numpy().any()
    trainer.update(problem.images, problem.labels, 0.1)
    np.testing.assert_array_equal(frozen.kernel.numpy(), kernel)


def test_the_default_rate_spares_a_delicate_model():
    data, sturdy = blobs(), fragile_model()
    images, labels = data["x_train"][..., None] / np.float32(255), data["y_train"]
    weights = sturdy.get_weights()[0] / 10_000
    delicate = linear_model(weights, np.zeros(3), SHAPE, layers.Rescaling(100.0))
    rates = [
        Trainer(classifier).safe_learning_rate(images, labels, 32, rng())
        for classifier in (wrap(sturdy, "softmax"), wrap(delicate))
    ]
    assert rates[0] == 3e-3
    assert rates[1] < rates[0]
    np.testing.assert_array_equal(delicate.get_weights()[0], weights)


def test_augmentation_shifts_within_its_reach_and_flips():
    images = np.zeros((200, 11, 11, 1), np.float32)
    images[:, 5, 2] = 1
    _, rows, columns, _ = np.nonzero(Augmentation(shift=0.1, flip=True).apply(images, rng()))
    assert (set(rows), set(columns)) == ({4, 5, 6}, {1, 2, 3, 7, 8, 9})


def test_batches_hold_every_row_once_and_none_is_tiny():
    plan = batches(129, 64, rng())
    assert sorted(np.concatenate(plan)) == list(range(129))
    assert [len(rows) for rows in plan] == [65, 64]
