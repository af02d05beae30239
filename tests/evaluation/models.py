"""The fragile model in disguises. Each has one classifier, so that its kernels compile once."""

import functools

import numpy as np

from robot.engine import keras, ops
from robot.evaluation.levels import LEVELS
from robot.evaluation.measure import Evaluator
from robot.threats.balls import Ball
from tests.helpers import SHAPE, blobs, fragile_model, rng, smooth_model, split_of, wrap


class Disguise(keras.layers.Layer):
    """Leaves the values all but alone, and spoils the gradient."""

    def __init__(self, kind, **options):
        super().__init__(**options)
        self.kind = kind

    def call(self, x):
        fixed = ops.stop_gradient(x)
        return {
            "honest": lambda: x,
            "missing": lambda: ops.round(x * 255) / 255,
            "zero": lambda: fixed + 0 * x,
            "nan": lambda: x + 1e-9 * ops.sqrt(x - fixed),
            "reversed": lambda: 2 * fixed - x,
            "rippled": lambda: x + 1e-4 * ops.sin(1e6 * x),
            "mostly cut off": lambda: 1e-3 * ops.flip(x, 1) + fixed,
            "random": lambda: x + keras.random.normal(ops.shape(x), 0, 0.02, seed=self.seeds),
        }[self.kind]()

    def build(self, shape):
        self.seeds = keras.random.SeedGenerator(0)


def disguised(kind):
    return keras.Sequential([keras.Input(SHAPE), Disguise(kind), fragile_model()])


@functools.cache
def classifier_of(kind):
    if kind == "smooth":
        return wrap(smooth_model())
    if kind not in ("hard", "rounded"):
        return wrap(disguised(kind), "softmax")
    scores = fragile_model()(images := keras.Input(SHAPE))
    flat = ops.one_hot(ops.argmax(scores, 1), 3) if kind == "hard" else ops.round(10 * scores) / 10
    return wrap(keras.Model(images, flat), "probabilities")


def held_out(samples):
    data, rows = blobs(), rng().permutation(120)[:samples]
    return split_of(data["x_test"][rows, ..., None] / np.float32(255), data["y_test"][rows])


def measured(kind, eps, level="standard", samples=40, norm="linf"):
    evaluator = Evaluator(classifier_of(kind), Ball(norm, eps))
    return evaluator.measure(held_out(samples), LEVELS[level]).figures
