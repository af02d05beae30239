"""The user's optimiser in robot's trainer: its restarts, its pace, and what is refused."""

import numpy as np
import pytest

from robot import RobotError
from robot.engine import keras, ops
from robot.hardening.fine_tuning import PLAIN
from robot.hardening.set_up import Optimiser
from robot.hardening.training import Trainer
from tests.helpers import linear, linear_model, rng, wrap

pytestmark = pytest.mark.core
optimizers = keras.optimizers


def model():
    return linear_model(linear(3).weights, linear(3).bias)


def batch():
    return linear(3).images, linear(3).labels


class Falling(optimizers.schedules.LearningRateSchedule):
    """Like most schedules that users write, it has no `get_config`."""

    def __init__(self, pace=1.0):
        self.pace = pace

    def __call__(self, step):
        return 0.5 / (1 + self.pace * ops.cast(step, "float32"))


def test_an_optimiser_that_copies_the_weights_restarts_from_the_restored_ones():
    given = optimizers.LossScaleOptimizer(optimizers.ScheduleFreeAdamW(use_ema=True))
    trainer = Trainer(classifier := wrap(model()), 0.5, optimiser=Optimiser.like(given))
    restored = [weight + 1 for weight in classifier.get_state()]
    classifier.set_state(restored)
    for restart in (trainer.reset, lambda: trainer.safe_learning_rate(*batch(), 64, rng())):
        restart()
        trainer.update(*batch(), 1e-3)
        np.testing.assert_allclose(trainer.result()[0], restored[0], atol=0.01)


def test_under_accumulation_the_schedule_warm_up_and_average_count_batches_as_keras_does():
    class WarmedUp(Falling):
        def __call__(self, step):
            return super().__call__(step) * ops.minimum(ops.cast(step + 1, "float32") / 5, 1.0)

    ours, theirs = (
        optimizers.SGD(kind(), gradient_accumulation_steps=3) for kind in (Falling, WarmedUp)
    )
    trainer = Trainer(wrap(model()), 0.9, PLAIN.but(warmup=5), optimiser := Optimiser.like(ours))
    (plain := model()).compile(theirs, keras.losses.SparseCategoricalCrossentropy(True))
    average = 0
    for step in range(7):
        trainer.update(*batch(), optimiser.rate)
        plain.train_on_batch(*batch())
        average += (plain.get_weights()[0] - average) * 10 / (step + 10)
    np.testing.assert_allclose(trainer.classifier.get_state()[0], plain.get_weights()[0], atol=1e-5)
    np.testing.assert_allclose(trainer.result()[0], average, atol=1e-5)
    assert trainer.scheduled(optimiser.rate) == pytest.approx(0.5 / 8)


def test_a_schedule_without_a_config_is_known_by_its_rates():
    one, same, other = (Optimiser.like(optimizers.SGD(Falling(n))).fingerprint() for n in (1, 1, 2))
    assert one == same != other


def test_what_the_trainer_cannot_follow_is_refused_by_name():
    class Branching(Falling):
        def __call__(self, step):
            return 0.1 if step < 5 else 0.01

    class Lookahead(optimizers.SGD):
        def __init__(self):
            super().__init__()
            self.inner_optimizer = optimizers.Adam()

    for given, cause in (
        (optimizers.MultiOptimizer(lambda variable: optimizers.SGD()), "MultiOptimizer holds"),
        (Lookahead(), "Lookahead holds"),
        (optimizers.SGD(Branching()), "Branching fails in a compiled step"),
        (optimizers.SGD(lambda: 0.1), "nor a LearningRateSchedule"),
    ):
        with pytest.raises(RobotError, match=cause):
            Optimiser.like(given)


def test_a_stored_state_that_does_not_fit_is_refused_unless_it_may_be_dropped():
    trainer = Trainer(wrap(model()))
    state = [one + 1 for one in trainer.get_state()]
    for damaged in (state[:-2], state[::-1]):
        with pytest.raises(RobotError, match="checkpoint is damaged"):
            trainer.set_state(damaged)
    for stored, updates in ((state, 1), (state[:-2], 0)):
        trainer.set_state(stored, or_reset=True)
        assert trainer.get_state()[0] == updates
