"""The loop by itself, without the command's files, closing tests and report."""

import time

import numpy as np

import robot
from robot.evaluation.measure import Evaluator
from robot.evaluation.validation import Validator
from robot.hardening.callbacks import RoundCallbacks
from robot.hardening.cycle import Cycle
from robot.hardening.loop import Loop
from robot.hardening.pacing import Clock
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import Retrainer
from robot.methods.attacks.gradient import PGD
from robot.methods.selectors import everything
from robot.results.events import ignore
from tests.helpers import QUICK, blobs, fragile_model, split_of

ONE_STEP = PGD(steps=1, step_size=2.0)


def part_of(data, name):
    return split_of(data[f"x_{name}"][..., None] / np.float32(255), data[f"y_{name}"])


def loop_of(classifier, data, callbacks=(), generator=ONE_STEP, **settings):
    usual = {"eps": 0.1, "confirm": False, "clean_ratio": 0, "keep": 1, "round_seeds": 128}
    recipe = Recipe.parse(usual | settings)
    clock = Clock.of(recipe.max_minutes, started=time.perf_counter())
    retrainer = Retrainer(classifier, part_of(data, "train"), recipe, ignore)
    evaluator = Evaluator(classifier, recipe.threat, probe_images=0)
    return Loop(
        Cycle(retrainer, generator, everything, False),
        Validator(evaluator, part_of(data, "val"), False),
        lambda state: None,
        clock,
        callbacks=RoundCallbacks(callbacks, classifier),
    )


def harden(data=None, **settings):
    """Run the whole command."""
    usual = {"eps": 0.1, "learning_rate": 0.05, "input_range": (0, 1)}
    return robot.harden(fragile_model(), data or blobs(), **usual | QUICK | settings)
