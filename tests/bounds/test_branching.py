"""Branching against an exact solver, and its judge against the values of the network."""

import numpy as np
import pytest

from robot.bounds import branching
from robot.bounds.dual import Task
from robot.bounds.folding import Folding
from robot.bounds.prover import Prover
from robot.engine import keras, ops
from robot.threats.balls import Ball
from tests.bounds import test_soundness as cases
from tests.bounds.test_soundness import least_by_milp, random_model
from tests.helpers import rng, wrap

layers = keras.layers
TINY = (2, 3, 1)


@pytest.fixture(scope="module")
def tiny():
    def features(x):
        x = layers.Flatten()(x)
        for _ in range(3):
            x = layers.Dense(7, "relu")(x)
        return x

    model = random_model(features, TINY)
    return model, Prover(wrap(model, "softmax"), TINY)


def with_margin(tiny, seed, margin):
    """Draw new weights, and shift the biases until SciPy finds this margin against both rivals."""
    (model, prover), random = tiny, rng(seed)
    weights = [random.normal(0, 0.7 if len(w.shape) > 1 else 0.2, w.shape) for w in model.weights]
    image, eps = random.random(TINY, np.float32), float(random.uniform(0.15, 0.4))
    model.set_weights(weights)
    for rival in (1, 2):
        exact = least_by_milp(model, image, eps, np.eye(3)[0] - np.eye(3)[rival])
        weights[-1][rival] += exact - margin
    model.set_weights(weights)
    return prover.by_crown(image, 0, Ball("linf", eps))


@pytest.mark.core
@pytest.mark.parametrize("margin", [0.01, -1e-5])
def test_an_image_is_proved_exactly_if_a_mixed_integer_program_says_so(tiny, margin):
    attempts = [tiny[1].by_branching(with_margin(tiny, seed, margin), 1e9) for seed in range(12)]
    assert [one.is_proved for one in attempts] == [margin > 0] * 12
    assert sum(one.branches > 4 for one in attempts) >= 6, "most of them take splits"


def test_narrowing_to_the_inputs_that_fail_keeps_both_answers(tiny, monkeypatch):
    monkeypatch.setattr(branching.Branching, "_rule_out", narrowed_at_once)
    for seed in range(6):
        for margin in (0.01, -1e-5):
            attempt = tiny[1].by_branching(with_margin(tiny, seed, margin), 1e9)
            assert attempt.is_proved == (margin > 0)


def narrowed_at_once(self, task, most):
    return self._search(task, self._narrow(task), most)


def test_with_no_memory_for_open_branches_the_search_goes_depth_first(tiny, monkeypatch):
    monkeypatch.setattr(branching, "_OPEN_BYTES", 1)
    monkeypatch.setattr(branching, "_PAIRS", 2)
    sizes, push = [], branching.heapq.heappush
    monkeypatch.setattr("heapq.heappush", lambda *both: (push(*both), sizes.append(len(both[0]))))
    for seed in range(4):
        for margin in (0.01, -1e-5):
            attempt = tiny[1].by_branching(with_margin(tiny, seed, margin), 1e30)
            assert attempt.is_proved == (margin > 0)
    assert max(sizes) == 1


@pytest.mark.parametrize(
    ("features", "threat"),
    [
        (cases.convolutional, Ball("linf", 0.08)),
        (cases.branching, Ball("linf", 0.05)),
        (cases.pooling_first, Ball("l2", 0.5)),
        (cases.arithmetic, Ball("linf", 0.1)),
    ],
)
@pytest.mark.usefixtures("eagerly")
def test_the_judge_agrees_with_the_search_and_no_multipliers_fool_it(features, threat):
    classifier = wrap(random_model(features), "softmax")
    prover, image = Prover(classifier, cases.COLOUR), rng().random(cases.COLOUR, np.float32)
    label = int(classifier.predict_logits(image[None]).argmin())
    folding = Folding(prover.network, prover._run, prover.by_crown(image, label, threat))
    folded, rival = folding.aim_at(folding.rivals[0]), folding.rivals[0]
    points = cases.points_near(classifier, image, label, threat)
    values = [np.reshape(v, (len(points), -1)) for v in prover.network.values(ops.array(points))]
    sources = [(prover.network.nodes[at].inputs[0], some) for at, some, _ in folding._units]
    margins = values[-1][:, label] - values[-1][:, rival] - 1e-4
    z = np.hstack([*(values[at][:, some] for at, some in sources), margins[:, None]]).T
    z *= 1 - folded.is_pool

    # Each column is a branch that holds one of the points, and has an objective of its own.
    z, random = z[:, margins <= 0][:, -32:], rng(3)
    is_split = random.random(z.shape) < 0.5
    task = Task(
        np.float32(random.normal(size=z.shape) * (1 - folded.is_pool)),
        folding.lower * ~(is_split & (z >= 0)),
        folding.upper * ~(is_split & (z < 0)),
    )
    assert task.is_undecided.any()
    rates = np.float32(np.broadcast_to(0.2 * (1 - folded.is_pool), z.shape))
    found = folded.ascend(task, 0 * rates, rates, 30)
    reached, judged = (task.objective * z).sum(axis=0), folding.judge(task, found.multipliers)
    assert np.all(judged <= reached)
    assert judged == pytest.approx(found.bounds, rel=0.02, abs=0.02)
    wild = found.multipliers + random.normal(size=z.shape) * np.logspace(-3, 6, z.shape[1])
    assert np.all(folding.judge(task, wild) <= reached)
