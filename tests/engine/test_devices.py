"""What a GPU would turn on, and running out of memory, tried on the CPU."""

from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import robot
from robot import engine
from robot.engine import keras, ops
from robot.hardening.training import Trainer
from robot.models import batching
from robot.models.fitting import as_classifier
from tests.helpers import QUICK, SHAPE, Linear, blobs, fragile_model, linear, smooth_model, wrap

pytestmark = pytest.mark.core
layers = keras.layers


@pytest.mark.usefixtures("_no_short_searches")
def test_an_accelerated_run_hardens_resumes_and_logs():
    settings = {"eps": 0.1, "learning_rate": 0.05, "input_range": (0, 1), "out": "run", **QUICK}
    try:
        robot.harden(fragile_model(), blobs(), 0.9, max_rounds=0, accelerate=True, **settings)
        result = robot.harden(fragile_model(), blobs(), 0.9, max_rounds=9, resume=True, **settings)
    finally:
        engine.prefer(None)
    assert (result.status, result.before.robustness) == ("met", 0)
    assert result.understood["device"].endswith(("with XLA", engine.versions().get("jax", "XLA")))
    board = EventAccumulator(str(Path("run/tensorboard"))).Reload()
    assert board.Scalars("test/robustness")[-1].value == pytest.approx(result.after.robustness)


def test_mixed_precision_touches_retraining_alone():
    classifier, known = wrap(smooth_model()), linear(4)
    exact = classifier.run(_logits, known.images)
    classifier.mixed_precision = True
    with classifier.retraining():
        rough = classifier.run(_logits, known.images)
        np.testing.assert_allclose(classifier.predict_logits(known.images), exact, atol=1e-5)
    assert rough.dtype == np.float32
    assert 1e-4 < np.abs(rough - exact).max() < 0.05
    np.testing.assert_array_equal(classifier.run(_logits, known.images), exact)
    losses = Trainer(classifier).updates([(known.images, known.labels)] * 10, 0.01).losses
    assert losses[-1] < losses[0]
    assert {layer.dtype_policy.name for layer in classifier.model.layers} == {"float32"}


def _logits(classifier, images):
    return classifier.logits(images)


@pytest.fixture
def little_memory(monkeypatch):
    """A device with room for so many images, which fails as each engine does."""
    launch, room = engine.Compiler.launch, {"images": 20}

    def limited(self, kernel, *arguments):
        if (
            max((len(a) for a in arguments if isinstance(a, np.ndarray)), default=0)
            <= room["images"]
        ):
            return launch(self, kernel, *arguments)
        if keras.backend.backend() == "jax":
            raise engine.start().errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        raise engine.start().errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(engine.Compiler, "launch", limited)
    return room


def test_running_out_of_memory_halves_the_batch_and_goes_on(little_memory):
    known = Linear(3)
    classifier = known.classifier
    np.testing.assert_allclose(classifier.predict_logits(known.images), known.logits, atol=1e-5)
    assert classifier.passes == 64
    Trainer(classifier).update(known.images, known.labels, 1e-3)
    assert classifier.passes == 3 * 64
    assert len(classifier.notes) == 1
    little_memory["images"] = 0
    with pytest.raises(robot.RobotError, match="on a single image"):
        classifier.predict(known.images)


def test_a_larger_model_gets_smaller_batches():
    small, large = (
        keras.Sequential([keras.Input((16, 16, 3)), layers.UpSampling2D(factor)])
        for factor in (2, 100)
    )
    assert batching.activations_per_image(smooth_model(), 36) == 36 + 36 + 12 + 4
    values = 3 * 16 * 16
    assert batching.batch_for(small, values) == 256
    assert batching.batch_for(large, values) == 160_000_000 // (1600 * 1600 * 3)


def test_a_lone_image_never_goes_through_alone():
    assert list(batching.padded(8, 9, 8))[:2] == [8, 8]


def test_statistics_and_random_layers_move_in_training():
    norm = layers.BatchNormalization()
    parts = [layers.Flatten(), norm, layers.Dropout(0.5), layers.Dense(4)]
    trainer, known = Trainer(wrap(keras.Sequential([keras.Input(SHAPE), *parts]))), linear(4)
    first, second = trainer.updates([(known.images, known.labels)] * 2, 0.0).losses
    assert first != second
    expected = (1 - 0.9**2) * known.images.reshape(64, -1).mean(axis=0)
    np.testing.assert_allclose(norm.moving_mean.numpy(), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("ending", "head"),
    [
        (lambda z: ops.reshape(ops.clip(ops.softmax(z), 1e-7, 1), (-1, 1, 4)), "softmax"),
        (lambda z: 0.99 * ops.softmax(z) + 0.01 * ops.softmax(-z), "probabilities"),
        (lambda z: ops.sigmoid(z) * z, "logits"),
    ],
)
def test_only_a_final_activation_is_seen_through(ending, head):
    inner = smooth_model()
    model = keras.Model(inner.inputs[0], ending(inner.outputs[0]))
    assert as_classifier(model, linear(4).images).head == head


def test_weights_learn_behind_an_operation_without_a_derivative():
    weight = keras.Variable(np.ones((2, 2, 3), np.float32))
    (optimizer := keras.optimizers.SGD(1.0)).build([weight])

    def step(images):
        def loss(at):
            return ops.sum(weight * without_derivative(at))

        return engine.descend(loss, images, [weight], optimizer)[1]

    def without_derivative(images):
        if keras.backend.backend() == "jax":
            return engine.start().lax.nextafter(images, 2.0)
        return engine.start().raw_ops.AdjustSaturation(images=images, scale=1.0)

    images = linear(4).images[:2, :2].reshape(2, 2, 2, 3)
    assert not engine.Compiler()(step, images).any()
    np.testing.assert_allclose(weight.numpy(), 1 - images.sum(axis=0), atol=1e-5)


def test_a_gpu_compiles_for_two_sizes_of_batch(monkeypatch):
    monkeypatch.setattr(engine.current(), "gpu", "any")
    sizes = {len(np.arange(count)[batching.padded(0, count, 512)]) for count in range(1, 513)}
    assert sizes == {64, 512}
