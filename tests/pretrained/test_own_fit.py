"""`RobustModel` and `RobustnessCallback`, on a linear model whose robustness has a closed form."""

from pathlib import Path

import numpy as np
import pytest

import robot
from robot.engine import keras
from tests.helpers import blobs, fragile_model, rng

pytestmark = pytest.mark.core
DATA = blobs()
TRAIN, VALIDATION = ((DATA[f"x_{s}"][..., None] / 255, DATA[f"y_{s}"]) for s in ("train", "val"))


def exact_robustness(model, eps=0.1):
    (kernel, bias), (images, labels) = model.get_weights(), VALIDATION
    pixels, towards = images.reshape(-1, 1, 36), kernel.T[None] - kernel.T[labels][:, None]
    worst = (pixels + eps * np.sign(towards)).clip(0, 1) - 0.47
    return np.mean(((worst * towards).sum(axis=2) + bias - bias[labels, None] <= 0).all(axis=1))


def compiled(loss="sparse_categorical_crossentropy"):
    (model := fragile_model()).compile(keras.optimizers.Adam(0.03), loss, metrics=["accuracy"])
    return model


def test_fit_trains_the_users_model_on_tests_and_keras_callbacks_follow_its_robustness():
    model, callbacks = compiled("categorical_crossentropy"), keras.callbacks
    given = [
        robot.RobustnessCallback(VALIDATION, eps=0.1, attack="cascade"),
        callbacks.ModelCheckpoint("best.keras", "val_robustness", mode="max", save_best_only=True),
        callbacks.EarlyStopping("val_robustness", mode="max", patience=2),
    ]
    one_hot = [(images, np.eye(3)[labels]) for images, labels in (TRAIN, VALIDATION)]
    logs = robot.RobustModel(model, eps=0.1).fit(
        *one_hot[0], epochs=30, validation_data=one_hot[1], callbacks=given, verbose=0
    ).history  # fmt: skip
    assert {"loss", "accuracy", "val_loss", "val_accuracy"} < logs.keys()
    assert len(logs["loss"]) < 30
    assert int(model.optimizer.iterations) == 12 * len(logs["loss"])
    assert (
        exact_robustness(keras.saving.load_model("best.keras"))
        == max(logs["val_robustness"])
        > 0.95
    )


class Unchanged:
    """A generator whose tests are its seeds, with which `RobustModel` must train as Keras does."""

    def generate(self, classifier, seeds, *_):
        return robot.Candidates.one_per_seed(seeds)


def without_attack(model):
    robust = robot.RobustModel(model, 0.1)
    robust._methods = Unchanged(), robust._methods[1]
    return robust


def recorder(calls):
    def hook(name):
        return lambda *given, **_: calls.append((name, *(n for n in given if isinstance(n, int))))

    names = [name for name in vars(keras.callbacks.Callback) if name.startswith("on_")]
    return keras.callbacks.LambdaCallback(**{name: hook(name) for name in names})


def test_fit_has_the_figures_weights_and_hooks_of_keras_own():
    """Each batch is the whole training set, so the order of the images does not matter."""
    rows, found = rng().permutation(360)[:80], []
    for wrapped in (without_attack, lambda model: model):
        model, calls = fragile_model(), []
        optimizer = keras.optimizers.SGD(2.0, use_ema=True, ema_momentum=0.8)
        model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
        given = [keras.callbacks.SwapEMAWeights(), recorder(calls)]
        logs = wrapped(model).fit(
            TRAIN[0][rows], TRAIN[1][rows], 60, 4, 0, given, validation_split=0.25,
            class_weight={0: 5.0, 2: 0.5}, validation_freq=2, validation_batch_size=8,
        ).history  # fmt: skip
        found.append((calls, logs, model.get_weights()[0]))
    (calls, logs, kernel), (their_calls, their_logs, their_kernel) = found
    assert calls == their_calls
    assert logs == {key: pytest.approx(values, rel=1e-4) for key, values in their_logs.items()}
    np.testing.assert_allclose(kernel, their_kernel, atol=1e-5)


def test_batches_are_keras_own_metrics_span_the_epoch_and_a_callback_stops_at_once():
    class Count(keras.metrics.Sum):
        def update_state(self, labels, *_, **__):
            super().update_state(keras.ops.ones_like(labels, "float32"))

    def after_batch(_, logs):
        counts.append(logs["images"])
        robust.stop_training = len(counts) == 6

    model, counts = fragile_model(), []
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[Count("images")])
    robust = without_attack(model)
    watch = keras.callbacks.LambdaCallback(on_train_batch_end=after_batch)
    logs = robust.fit(*TRAIN, batch_size=100, epochs=3, callbacks=[watch], verbose=0).history
    assert counts == [100, 200, 300, 360, 100, 200]
    assert (logs["images"], int(model.optimizer.iterations)) == ([360, 200], 6)


def test_the_callback_measures_each_epochs_weights_in_keras_own_fit():
    model, exact = compiled(), []
    model.optimizer.learning_rate = 0.004

    class Exact(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            exact.append(exact_robustness(self.model, 0.06))

    given = [robot.RobustnessCallback(VALIDATION, 0.06, "cascade"), Exact()]
    given += [keras.callbacks.TensorBoard("board")] * (keras.backend.backend() == "tensorflow")
    logs = model.fit(*TRAIN, epochs=4, callbacks=given, verbose=0).history
    assert logs["val_robustness"] == exact
    assert len(set(exact)) > 1
    for events in Path("board/validation").glob("*"):
        assert b"epoch_robustness" in events.read_bytes()


def test_the_radius_is_on_pixels_whatever_scale_the_data_has():
    def robustness(scale, offset, **settings):
        model = keras.Sequential(
            [
                keras.Input((6, 6, 1)),
                keras.layers.Rescaling(1 / scale, -offset / scale),
                fragile_model(),
            ]
        )
        callback = robot.RobustnessCallback(
            (VALIDATION[0] * scale + offset, VALIDATION[1]), 0.04, **settings
        )
        callback.set_model(model)
        callback.on_train_begin()
        callback.on_epoch_end(0, logs := {})
        return logs["val_robustness"]

    usual = exact_robustness(fragile_model(), 0.04)
    assert 0.1 < usual < 0.9
    found = robustness(255, 0), robustness(2, -1), robustness(4, -2, mean=0.5, std=0.25)
    assert found == pytest.approx([usual] * 3, abs=0.02)
    for unclear in ((4, -2), (0.8, -0.4), (0.5, 0.5)):
        with pytest.raises(robot.RobotError, match="a radius has no meaning yet"):
            robustness(*unclear)


def test_what_fit_cannot_honour_is_refused():
    with pytest.raises(robot.RobotError, match="takes no 'averaging'"):
        robot.RobustModel(compiled(), 0.1, averaging=0.9)
    with pytest.raises(robot.RobotError, match="from class numbers to weights"):
        robot.RobustModel(compiled(), 0.1).fit(*TRAIN, class_weight={"cat": 2})
    with pytest.raises(robot.RobotError, match="one true label"):
        robot.RobustModel(compiled(), 0.1).fit(TRAIN[0], 0.7 * np.eye(3)[TRAIN[1]] + 0.1)
    with pytest.raises(robot.RobotError, match="Compile the model"):
        robot.RobustModel(fragile_model(), 0.1).fit(*TRAIN)
