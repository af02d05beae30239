import numpy as np
import pytest
from scipy.linalg import polar
from scipy.special import softmax

from robot.engine import keras, ops
from robot.hardening.losses import Generalised
from robot.hardening.muon import Muon, orthogonalised
from robot.hardening.set_up import Optimiser
from robot.hardening.training import Trainer
from tests.helpers import SHAPE, linear, rng, wrap

pytestmark = pytest.mark.core


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (5, 40), (144, 256)])
def test_a_step_points_like_the_polar_factor_of_each_block(shape):
    kernels = rng().normal(size=(2, *shape)).astype(np.float32) * np.float32(1e-4)
    for kernel, step in zip(kernels, np.asarray(orthogonalised(ops.array(kernels))), strict=True):
        ours, given = (one.reshape(-1, shape[-1])[:, :128] for one in (step, kernel))
        assert np.corrcoef(ours.ravel(), polar(given)[0].ravel())[0, 1] > 0.97
        assert np.sqrt(np.mean(ours**2)) == pytest.approx(1, abs=0.2)


def test_each_hidden_kernel_moves_by_a_share_of_its_own_size_and_keeps_its_constraint():
    keras.utils.set_random_seed(0)
    layers, problem = keras.layers, linear(12)
    large = layers.Dense(8, kernel_initializer=keras.initializers.RandomNormal(0, 3))
    small = layers.Dense(8, kernel_initializer=keras.initializers.RandomNormal(0, 0.1))
    positive = layers.Dense(8, kernel_constraint=keras.constraints.NonNeg())
    parts = [layers.Flatten(), large, small, positive, layers.Dense(12)]
    model = keras.Sequential([keras.Input(SHAPE), *parts])
    before = model.get_weights()
    Trainer(wrap(model), optimiser=Optimiser(Muon)).update(problem.images, problem.labels, 1e-3)
    after = model.get_weights()
    for at in (0, 2):
        share = np.linalg.norm(after[at] - before[at]) / np.linalg.norm(before[at])
        assert 0.005 < share < 0.012
    assert after[4].min() == 0
    np.testing.assert_allclose(np.abs(after[6] - before[6]).max(), 1e-3, rtol=0.01)  # By Adam.


def test_the_bounded_loss_is_the_published_formula():
    problem = linear(3)
    labels = (problem.labels + 1) % 3
    right = softmax(problem.logits, axis=1)[np.arange(64), labels]
    found = Generalised(0.4)(lambda logits: (logits, {}), problem.logits, ops.array(labels), None)
    np.testing.assert_allclose(found, (1 - right**0.4) / 0.4, rtol=1e-4)
