"""The audit runs the cascade on the survivors of FGSM and PGD, for as long as time allows."""

import math
import time

from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.deadline import at_most
from robot.evaluation.levels import CASCADE
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial
from robot.models.speed import speed_of
from robot.results import Audit
from robot.results.events import Advanced, Stage, ignore


def audit(whole: Trial, images: int, seconds: float) -> tuple[Audit, Trial | None]:
    """Go on with the first `images` images of `whole`, in which FGSM and PGD have run.

    The figure is that of `whole`, times the share of its survivors that withstand the cascade, so
    it is never above the weaker attack's. There is none if time allows under `FEWEST_IMAGES`.
    Beside a figure comes the trial that it rests on.
    """
    emit, began = whole.conditions.emit, time.perf_counter()
    emit(Stage("testing the result with the cascade", math.ceil(seconds)))
    images, sample, done = min(images, len(whole.split)), None, 0
    # Small batches are slow, so the first portion is as large as is sure to fit.
    speed = speed_of(whole.classifier, whole.split.images(slice(32)))
    size = max(int(0.9 * seconds / (CASCADE.passes * speed.pass_seconds)), 2)
    with at_most(seconds, whole.classifier, lambda spent: emit(Advanced(int(spent)))):
        while done < images and size > 0:  # A portion that runs out of time is dropped whole.
            portion_began = time.perf_counter()
            CASCADE.run(trial := whole.part(slice(done, min(done + size, images)), emit=ignore))
            sample = sample.then(trial, whole.split) if sample else trial
            done, now = len(sample.split), time.perf_counter()
            # Cost follows the images that hold out, so a portion of easy ones says little of it.
            per_image = (now - portion_began) / max(trial.robust.sum(), len(trial.split) / 4)
            size = int(0.8 * (seconds - (now - began)) / per_image)
    found = Audit(samples=done, seconds=round(time.perf_counter() - began, 1))
    if not sample or done < min(images, FEWEST_IMAGES):
        return found, None
    test = SequentialTest(whole.robust, done, 0)
    steps = [
        step.but(robustness=test.estimate(left, done), interval=test.interval(left, done))
        for step in sample.steps()
        for left in [step.attacked - step.removed]
    ]
    found = found.but(
        robustness=steps[-1].robustness,
        interval=steps[-1].interval,
        standard_robustness=whole.robustness,
        steps=(*whole.steps(), *steps),
        classes=tuple(sample.classes()),
    )
    return found, sample
