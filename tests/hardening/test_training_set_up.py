"""Fine-tuning's options and the user's own set-up, against Keras' own training."""

import html
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import robot
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.engine import keras
from robot.hardening.callbacks import RoundCallbacks, unhonoured
from robot.hardening.cycle import Cycle
from robot.hardening.fine_tuning import DEEP, PLAIN, FineTuning
from robot.hardening.preparation import _of_own_loss
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer
from robot.hardening.set_up import Optimiser, SetUp, UsersAugmentation, class_means, sample_weights
from robot.hardening.training import Batch, Trainer, Updates
from robot.methods.selectors import everything
from robot.models.inputs import InputConvention
from robot.models.loading import load_model
from robot.results.events import ignore
from tests.hardening.loops import ONE_STEP, harden, loop_of, part_of
from tests.helpers import SHAPE, blobs, fragile_model, linear, rng, wrap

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
    assert DEEP.usual_rate(deep, muon=True) == PLAIN.usual_rate(stack(), muon=True) == 0.0015
    assert DEEP.but(batchnorm="frozen").usual_rate(deep, muon=True) == 0.00015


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
    train, factors = part_of(blobs(), "train"), np.array([3.0, 1, 0])
    by_class = sample_weights(train, factors)
    np.testing.assert_allclose(by_class, factors[train.labels] / factors.mean())
    by_sample = sample_weights(replace(train, weights=factors[train.labels]), None)
    np.testing.assert_array_equal(by_sample, by_class)
    np.testing.assert_allclose(class_means(by_class, train.labels, np.array([0, 3])), [2.25, 1])
    with pytest.raises(robot.RobotError, match="weight of 0"):
        sample_weights(train, np.zeros(3))
    with pytest.raises(robot.RobotError, match="names no class 'cat'"):
        harden(class_weight="cat=2")


@pytest.mark.parametrize("protocol", ["fresh", "paper"])
def test_each_image_and_test_reaches_the_trainer_with_its_weight(protocol):
    seen, factors = [], np.array([3.0, 1, 0])

    def updates(plan, *_):
        seen.extend(plan)
        return Updates([])

    task = linear(3).classifier, part_of(blobs(), "train"), Recipe(protocol=protocol), ignore
    retrainer = Retrainer(*task, SetUp(class_weight=factors))
    retrainer.trainer = SimpleNamespace(updates=updates)
    Cycle(retrainer, ONE_STEP, everything, False).run(1, 1, 0.5, 0.0, rng())
    assert len(seen) > 1
    for batch in seen:
        np.testing.assert_allclose(batch.weights, factors[batch.labels] / factors.mean())


def test_an_optimiser_by_name_is_used_and_stored(command, toy):
    flags = ["--optimizer", "SGD", "--set", "optimizer_options.learning_rate=5e-1", "--no-audit"]
    flags += ["--set", "optimizer_options.clipnorm=2", "--set", "round_seeds=128", "--target", 0.97]
    result = command("harden", *toy, *flags, "--max-rounds", 1, "--out", "run")[1]
    assert result["understood"]["training"] == "SGD (clipnorm 2) at 0.5"
    assert result["history"][1]["learning_rate"] == 0.5
    assert "clipnorm: 2" in Path("run/config.yaml").read_text()
    assert "Did you mean 'adamw'" in command("harden", *toy, "--optimizer", "adammw")[1]["error"]


def test_a_run_from_objects_resumes_only_with_the_same_ones():
    def run(steps=16, weights=(1.0, 1, 2), **more):
        optimizer = optimizers.Adam(optimizers.schedules.PolynomialDecay(1e-3, steps, 0))
        settings = {"optimizer": optimizer, "learning_rate": None, "out": "run"} | ONE_ROUND
        settings["augmentation"] = layers.RandomFlip("vertical")
        return harden(with_weights(weights), class_weight={0: 3, "2": 1}, **settings, **more)

    result = run(callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)])
    assert result.history[1].learning_rate == pytest.approx(5e-4)  # After eight updates.
    assert "sample weights, class weights, your augmentation" in result.understood["training"]
    assert "LambdaCallback is called at each round, and never for a batch." in result.warnings
    assert "pass the same objects to robot.harden" in result.advice[1]
    assert result.repeat is None
    with pytest.raises(robot.RobotError, match="The optimiser is not the one"):
        run(99, resume=True)
    with pytest.raises(robot.RobotError, match="The set of sample weights is not the one"):
        run(weights=[1.0, 2, 3], resume=True)
    assert "goes on without" in " ".join(run(resume=True).warnings)
    page = result.but(warnings=("<script>",))._repr_html_()  # As a notebook shows it.
    assert f"<td>{result.after.robustness:.1%} (" in page
    assert ("&lt;script&gt;" in page, html.escape(result.verdict, False) in page) == (True, True)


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

    users = UsersAugmentation(
        blank_last_row, InputConvention(low=0, high=2), linear(3).images + 0.3
    )
    task = linear(3).classifier, part_of(blobs(), "train"), Recipe(), ignore
    cycle = Cycle(Retrainer(*task, SetUp(augmentation=users)), Watching(), everything, False)
    cycle.corpus.fuzz(64, Recipe().threat, rng(), None)
    assert not np.concatenate(seen)[:, -1].any()
    assert np.concatenate(seen).max() == pytest.approx(0.95, abs=0.01)
    for given, cause in (
        (layers.MixUp(), "mixes labels"),
        (layers.RandomCrop(3, 3), "keep the shape"),
        ([layers.Rescaling(2, -1)], "changes the range"),
        (lambda images: images / 255, "wipes out the images"),
    ):
        with pytest.raises(robot.RobotError, match=cause):
            UsersAugmentation(given, InputConvention(), linear(3).images)


def with_callbacks(given, **settings):
    loop = loop_of(wrap(fragile_model(), "softmax"), blobs(), given, learning_rate=1e-7, **settings)
    with loop.callbacks.running():
        reason, state = loop.run()
    return reason, state.progress.history[1:]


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
    reason, rounds = with_callbacks(given)
    assert (reason, len(rounds)) == ("callback", 3)
    assert history.history["val_robustness"] == [report.robustness for report in rounds]
    rates = [report.learning_rate for report in rounds]
    assert rates == pytest.approx([1e-7, 1e-7 / 2, 1e-7 / 3])
    assert keras.saving.load_model("round-3.keras").count_params() == 111
    assert list(Path("board/validation").iterdir())
    assert [text.split()[0] for text in unhonoured(given)] == ["EarlyStopping", "LambdaCallback"]


def test_callbacks_see_each_validation_and_need_no_mode():
    class EachBatch(keras.callbacks.Callback):
        def on_test_batch_end(self, batch, logs=None): ...

    class Watching(EachBatch):
        def on_test_end(self, logs=None):
            seen.append(logs["robustness"])

        def on_train_end(self, logs=None):
            seen.append(logs["val_robustness"])

    seen, stop = [], keras.callbacks.EarlyStopping("val_accuracy")
    reason, rounds = with_callbacks([[stop], Watching()], eps=0.04, target=0.97)
    assert (reason, len(rounds)) == ("callback", 2)
    assert seen == [rounds[at].robustness for at in (0, 1, 1)]
    assert [*unhonoured([Watching()])] == [
        "Watching is called at each round, and never for a batch."
    ]
    for given in ("EarlyStopping", keras.callbacks.SwapEMAWeights()):
        with pytest.raises(robot.RobotError, match=r"not a str|needs Keras' own training"):
            RoundCallbacks(given)


def test_a_callback_that_freezes_layers_is_refused():
    class Freezing(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.model.layers[-1].trainable = False

    refusal = pytest.raises(robot.RobotError, match="froze or unfroze")
    with refusal, RoundCallbacks(Freezing(), wrap(stack())).running():
        pass
