"""Fine-tuning's options and the user's own set-up, against Keras' own training."""

from pathlib import Path

import numpy as np
import pytest

import robot
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.engine import keras
from robot.hardening.callbacks import RoundCallbacks
from robot.hardening.fine_tuning import DEEP, PLAIN, FineTuning
from robot.hardening.preparation import _of_own_loss
from robot.hardening.set_up import Optimiser
from robot.hardening.training import Batch, Trainer
from robot.models.loading import load_model
from tests.helpers import SHAPE, blobs, fragile_model, linear, rng, wrap
from tests.workflows.test_harden import harden, weights

layers, optimizers = keras.layers, keras.optimizers
pytestmark = pytest.mark.usefixtures("_no_short_searches")
ONE_ROUND = {"max_rounds": 1, "target": 0.97, "max_accuracy_drop": 1}


def stack(blocks=1):
    keras.utils.set_random_seed(0)
    parts = [one for _ in range(blocks) for one in (layers.Dense(5), layers.BatchNormalization())]
    return keras.Sequential([keras.Input(SHAPE), layers.Flatten(), *parts, layers.Dense(3)])


def changes(tuning, optimizer=None):
    """The largest change of each weight, at a rate of 0.01."""
    problem, model = linear(3), stack()
    before = model.get_weights()
    trainer = Trainer(
        wrap(model), 0.5, PLAIN.but(**tuning), optimizer and Optimiser.like(optimizer)
    )
    trainer.updates([Batch(problem.images, problem.labels)], 0.01)
    trainer.classifier.set_state(trainer.result())
    return [np.abs(new - old).max() for new, old in zip(model.get_weights(), before, strict=True)]


@pytest.mark.core
def test_warm_up_and_frozen_batchnorm():
    """Adam's first step moves a weight by the rate. The order is dense, BatchNorm, dense."""
    kernel, _, gamma, _, mean, _, head, _ = changes({"warmup": 5})
    assert (kernel, gamma, head) == pytest.approx((2e-3, 2e-3, 2e-3), rel=0.02)
    assert mean > 0
    _, _, gamma, _, mean, variance, *_ = changes({"batchnorm": "frozen"})
    assert (gamma, mean, variance) == (pytest.approx(0.01, rel=0.02), 0, 0)


def test_the_defaults_follow_the_model():
    assert FineTuning().settled(stack()) == PLAIN
    deep = stack(10)
    assert FineTuning(warmup=3).settled(deep) == DEEP.but(warmup=3)
    deep.set_weights([np.full(one.shape, 0.2) for one in deep.weights])
    rates = DEEP.usual_rate(deep), DEEP.but(batchnorm="frozen").usual_rate(deep)
    assert rates == (0.004, 0.0003)


def decayed():
    optimizer = optimizers.AdamW(optimizers.schedules.CosineDecay(0.02, 4), weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma"])
    return optimizer


@pytest.mark.core
@pytest.mark.parametrize("make", [decayed, lambda: optimizers.SGD(0.1, 0.9, global_clipnorm=0.05)])
def test_the_users_optimiser_and_sample_weights_train_as_in_keras(make):
    problem, ours, theirs = linear(3), stack(0), stack(0)
    batch = Batch(problem.images, problem.labels, weights=rng().uniform(0, 2, 64))
    optimiser = Optimiser.like(make())
    Trainer(wrap(ours), optimiser=optimiser).updates([batch] * 3, optimiser.rate)
    theirs.compile(make(), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for _ in range(3):
        theirs.train_on_batch(batch.images, batch.labels, batch.weights)
    for one, other in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-5)


class Batches(keras.utils.PyDataset):
    def __init__(self, *columns):
        super().__init__()
        self.columns = columns

    def __len__(self):
        return len(self.columns[0]) // 40

    def __getitem__(self, at):
        return tuple(column[40 * at : 40 * at + 40] for column in self.columns)


def test_sample_weights_stay_with_their_images_in_every_form():
    import tensorflow as tf

    images, labels = blobs()["x_train"], blobs()["y_train"]
    columns = images, labels, images.reshape(360, -1).sum(axis=1).astype(np.float32)
    stream = tf.data.Dataset.from_tensor_slices(columns)
    for data in (columns, Batches(*columns), stream, stream.shuffle(360).batch(50)):
        dataset = load_dataset(data, Request())
        part = dataset.given[None].take(slice(5, 100, 3))
        np.testing.assert_array_equal(part.weights, part.stored.sum(axis=(1, 2, 3)))
        assert dataset.notes == []
    random = rng()
    noisy = tf.data.Dataset.from_generator(
        lambda: [(images // 2 + random.integers(9, size=images.shape, dtype=np.uint8), labels)],
        (tf.uint8, tf.int64),
    )
    assert "as under augmentation" in load_dataset(noisy, Request()).notes[0]
    with pytest.raises(robot.RobotError, match="sample weights must be finite, 0 or more"):
        load_dataset((images, labels, -columns[2]), Request())


def with_weights(by_class):
    data = blobs()
    train = Batches(data["x_train"], data["y_train"], np.array(by_class)[data["y_train"]])
    return train, (data["x_val"], data["y_val"]), (data["x_test"], data["y_test"])


def test_a_class_weight_is_a_sample_weight_for_each_of_the_class():
    options = ONE_ROUND | {"class_floor": 0, "fine_tuning": {"warmup": 0}, "batch_size": 16}
    by_sample = harden(data=with_weights([3.0, 1, 0]), **options)
    by_class = harden(class_weight={0: 3, "2": 0}, **options)
    np.testing.assert_array_equal(weights(by_sample), weights(by_class))
    assert not np.allclose(weights(by_class), weights(harden(**options)), atol=0.01)
    assert "sample weights" in by_sample.understood["training"]
    with pytest.raises(robot.RobotError, match="names no class 'cat'"):
        harden(class_weight="cat=2")


def test_an_optimiser_by_name_is_stored_and_resumed(command, toy):
    flags = ["--optimizer", "SGD", "--set", "optimizer_options.learning_rate=5e-1", "--no-audit"]
    flags += ["--set", "optimizer_options.clipnorm=2", "--set", "round_seeds=128", "--target", 0.97]
    command("harden", *toy, *flags, "--max-rounds", 1, "--out", "run")
    result = command("harden", "--resume", "--out", "run", "--max-rounds", 2)[1]
    assert result["understood"]["training"] == "SGD (clipnorm 2) at 0.5"
    assert [report["learning_rate"] for report in result["history"][1:]] == [0.5, 0.5]
    assert "Did you mean 'adamw'" in command("harden", *toy, "--optimizer", "adammw")[1]["error"]


def test_a_run_from_objects_says_how_to_resume_and_misses_its_callbacks():
    result = harden(callbacks=[keras.callbacks.History()], out="run", **ONE_ROUND)
    assert "pass the same objects to robot.harden" in result.advice[1]
    assert result.repeat is None
    assert "goes on without" in " ".join(harden(out="run", resume=True, **ONE_ROUND).warnings)


def test_a_schedule_is_logged_and_another_optimiser_cannot_resume_the_run():
    def falling(steps):
        schedule = optimizers.schedules.PolynomialDecay(1e-3, steps, 0)
        return {"optimizer": optimizers.Adam(schedule), "learning_rate": None, "out": "run"}

    result = harden(**falling(16), **ONE_ROUND)
    assert result.history[1].learning_rate == pytest.approx(5e-4)  # After eight updates.
    with pytest.raises(robot.RobotError, match="The optimiser is not the one"):
        harden(**falling(99), **ONE_ROUND, resume=True)
    with pytest.raises(robot.RobotError, match="The set of sample weights is not the one"):
        harden(data=with_weights([1.0, 2, 3]), **falling(16), **ONE_ROUND, resume=True)


@pytest.mark.parametrize(
    ("loss", "named"),
    [
        (keras.losses.CategoricalFocalCrossentropy(), "compiled loss"),
        (keras.losses.CategoricalCrossentropy(label_smoothing=0.1), "label smoothing"),
        (keras.losses.CategoricalCrossentropy(), None),
    ],
)
def test_a_loss_that_is_not_used_is_named(loss, named):
    (model := fragile_model()).compile(loss=loss)
    model.save("model.keras")
    for source in (model, Path("model.keras")):
        found = _of_own_loss(source, load_model(source))
        assert [text.split(" is not")[0] for text in found] == [f"The model's {named}"] * bool(
            named
        )


def test_augmentation_gets_the_models_range_and_comes_before_the_fuzzing():
    seen = []

    class Watching:
        def generate(self, classifier, seeds, *_):
            seen.append(seeds)
            return seeds

    def blank_last_row(images):
        assert images.max() > 1.5
        return np.concatenate([images[:, :-1], 0 * images[:, -1:]], axis=1)

    harden(generator=Watching(), augmentation=blank_last_row, input_range=(0, 2), **ONE_ROUND)
    assert not np.concatenate(seen)[:, -1].any()
    assert np.concatenate(seen).max() == pytest.approx(0.95, abs=0.01)
    for given, cause in (
        (layers.MixUp(), "mixes labels"),
        (layers.RandomCrop(3, 3), "keep the shape"),
        ([layers.Rescaling(2, -1)], "changes the range"),
        (lambda images: images / 255, "wipes out the images"),
    ):
        with pytest.raises(robot.RobotError, match=cause):
            harden(augmentation=given)


def test_callbacks_follow_the_rounds_set_the_rate_and_stop_the_run():
    callbacks = keras.callbacks
    given = [
        history := callbacks.History(),
        callbacks.LearningRateScheduler(lambda epoch: 1e-7 / (1 + epoch)),
        callbacks.EarlyStopping(
            "val_robustness", mode="max", patience=2, restore_best_weights=True
        ),
        callbacks.ModelCheckpoint("round-{epoch}.keras"),
        callbacks.TensorBoard("board"),
        callbacks.LambdaCallback(on_train_batch_end=lambda *_: None),
    ]
    result = harden(callbacks=given)
    assert (result.stop_reason, result.rounds) == ("callback", 3)
    assert history.history["val_robustness"] == [report.robustness for report in result.history[1:]]
    rates = [report.learning_rate for report in result.history[1:]]
    assert rates == pytest.approx([1e-7, 1e-7 / 2, 1e-7 / 3])
    assert keras.saving.load_model("round-3.keras").count_params() == 111
    assert list(Path("board/validation").iterdir())
    assert [text.split()[0] for text in result.warnings] == ["EarlyStopping", "LambdaCallback"]


def test_callbacks_see_each_validation_and_need_no_mode():
    class EachBatch(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None): ...

    class Watching(EachBatch):
        def on_test_end(self, logs=None):
            seen.append(logs["robustness"])

        def on_train_end(self, logs=None):
            seen.append(logs["val_robustness"])

    seen, stop = [], keras.callbacks.EarlyStopping("val_accuracy")
    result = harden(callbacks=[[stop], Watching()], learning_rate=1e-7, eps=0.04, target=0.97)
    assert (result.stop_reason, result.rounds) == ("callback", 2)
    assert seen == [result.history[at].robustness for at in (1, 2, 2)]
    assert "Watching is called at each round, and never for a batch." in result.warnings


def test_a_callback_that_freezes_layers_is_refused():
    class Freezing(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.model.layers[-1].trainable = False

    refusal = pytest.raises(robot.RobotError, match="froze or unfroze")
    with refusal, RoundCallbacks(Freezing(), wrap(stack())).running():
        pass


def test_a_result_shows_in_a_notebook_and_its_text_stays_text():
    result = harden(eps=0.01).but(warnings=("<script>",))
    page = result._repr_html_()
    assert f"<td>{result.after.robustness:.1%} (" in page
    assert result.verdict in page
    assert "&lt;script&gt;" in page
