"""Which class an attack aims at."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from pydantic import NonNegativeInt

from robot.base.errors import RobotError
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Rng
from robot.methods.suite import Candidates
from robot.models.adapter import Classifier

Aim: TypeAlias = Literal["runner-up", "least-likely", "next", "random"] | NonNegativeInt


def rivals(classifier: Classifier, seeds: Array, labels: Array) -> Array:
    """Each seed's wrong classes, likeliest first."""
    ranked = np.argsort(-classifier.predict_logits(seeds), axis=1, kind="stable")
    return np.asarray(ranked[ranked != labels[:, None]].reshape(len(seeds), -1), labels.dtype)


def choose_targets(
    aim: Aim, classifier: Classifier, seeds: Array, labels: Array, rng: Rng
) -> Array:
    wrong = rivals(classifier, seeds, labels)
    classes = wrong.shape[1] + 1
    if isinstance(aim, int):
        if aim >= classes:
            raise RobotError(f"The attack's target is class {aim}, but the model has {classes}.")
        return np.full_like(labels, aim)
    if aim == "random":
        shifts = draw_per_image(seeds, rng, lambda stream: np.array(stream.integers(1, classes)))
        return np.asarray((labels + shifts.astype(labels.dtype)) % classes)
    if aim == "next":
        return np.asarray((labels + 1) % classes)
    return wrong[:, 0 if aim == "runner-up" else -1]


def against_each_rival(
    attack: Callable[[Array, Array, Array, Rng], tuple[Array, Array]],
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    count: int,
    rng: Rng,
) -> Candidates:
    """Aim at up to `count` wrong classes in turn, each time only from seeds not yet broken."""
    found, rows = seeds.copy(), np.arange(len(seeds))
    for turn, targets in enumerate(rivals(classifier, seeds, labels).T[:count]):
        images, broken = attack(seeds[rows], labels[rows], targets[rows], rng)
        keep = broken | (turn == 0)
        found[rows[keep]] = images[keep]
        rows = rows[~broken]
        if not len(rows):
            break
    return Candidates.one_per_seed(found)
