"""The cascade on the survivors of FGSM and PGD, for as long as time allows."""

import functools
import math
import time
from collections.abc import Sequence

from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.deadline import at_most
from robot.evaluation.levels import CASCADE
from robot.evaluation.sequential import SequentialTest
from robot.evaluation.trial import Trial
from robot.models.speed import speed_of
from robot.results import Audit
from robot.results.events import Advanced, Stage, ignore


def audit(whole: Trial, images: int, seconds: float, class_names: Sequence[str] = ()) -> Audit:
    """Go on from `whole`, in which FGSM and PGD have run, with its first `images` images.

    The figure is that of `whole`, times the share of those survivors that also withstand the
    cascade. So it is never above the weaker attack's. If time cuts it short of `FEWEST_IMAGES`,
    there is no figure.
    """
    whole.emit(Stage("testing the result with the cascade", math.ceil(seconds)))
    began, images = time.perf_counter(), min(images, len(whole.split))
    portions = _portions(whole, images, seconds)
    done, spent = sum(len(one.split) for one in portions), round(time.perf_counter() - began, 1)
    if done < min(images, FEWEST_IMAGES):
        return Audit(samples=done, seconds=spent)
    sample = functools.reduce(lambda first, later: first.then(later, whole.split), portions)
    test = SequentialTest(whole.robust, done, 0)
    later_steps = [
        step.but(robustness=test.estimate(left, done), interval=test.interval(left, done))
        for step in sample.steps()
        for left in [step.attacked - step.removed]
    ]
    return Audit(
        samples=done,
        seconds=spent,
        robustness=later_steps[-1].robustness,
        interval=later_steps[-1].interval,
        standard_robustness=whole.robustness,
        steps=(*whole.steps(), *later_steps),
        classes=sample.measurement(CASCADE.label, class_names).classes,
    )


def _portions(whole: Trial, images: int, seconds: float) -> list[Trial]:
    """One that time cuts off is dropped whole."""
    began, portions, done = time.perf_counter(), [], 0
    # Small batches are slow, so start with as many as are sure to fit.
    speed = speed_of(whole.classifier, whole.split.images(slice(32)))
    size = max(int(0.9 * seconds / (CASCADE.passes * speed.pass_seconds)), 2)
    with at_most(seconds, whole.classifier, lambda spent: whole.emit(Advanced(int(spent)))):
        while done < images and size:
            portion_began = time.perf_counter()
            trial = whole.part(slice(done, min(done + size, images)), whole.title, ignore)
            CASCADE.run(trial)
            portions.append(trial)
            done += len(trial.split)
            now = time.perf_counter()
            # Cost follows the images that hold out, so a portion of easy ones proves little.
            per_image = (now - portion_began) / max(trial.robust.sum(), len(trial.split) / 4)
            size = max(int(0.8 * (seconds - (now - began)) / per_image), 0)
    return portions
