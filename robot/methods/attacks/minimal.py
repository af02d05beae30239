"""What attacks that aim at a class share, and the base of those that seek the smallest change."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import NonNegativeInt

from robot.base.errors import RobotError
from robot.base.randomness import draw_per_image
from robot.base.records import Array, Arrays, Record, Rng
from robot.methods.suite import Candidates
from robot.models.adapter import Classifier
from robot.threats.balls import Ball

Aim: TypeAlias = Literal["runner-up", "least-likely", "next", "random"] | NonNegativeInt


def _rivals(classifier: Classifier, seeds: Array, labels: Array) -> Array:
    """Return each seed's wrong classes, likeliest first."""
    ranked = np.argsort(-classifier.predict_logits(seeds), axis=1, kind="stable")
    return np.asarray(ranked[ranked != labels[:, None]].reshape(len(seeds), -1), labels.dtype)


def _choose_targets(
    aim: Aim, classifier: Classifier, seeds: Array, labels: Array, rng: Rng
) -> Array:
    wrong = _rivals(classifier, seeds, labels)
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
    attack: Callable[[Array, Array, Array], tuple[Array, Array]],
    classifier: Classifier,
    seeds: Array,
    labels: Array,
    count: int,
) -> Candidates:
    """Aim at up to `count` wrong classes in turn, each time only from seeds not yet broken."""
    found, rows = seeds.copy(), np.arange(len(seeds))
    for turn, targets in enumerate(_rivals(classifier, seeds, labels).T[:count]):
        images, broken = attack(seeds[rows], labels[rows], targets[rows])
        keep = broken | (turn == 0)
        found[rows[keep]] = images[keep]
        rows = rows[~broken]
        if not len(rows):
            break
    return Candidates.one_per_seed(found)


class MinimalAttack(Record):
    """It seeks the smallest change in its `norm`, at any distance."""

    norm: ClassVar[Literal["l0", "l2", "linf"]]
    target: Aim | None = None
    """The attack must reach this class, or without one any wrong class."""

    @abstractmethod
    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        """Return images that reach `classes`, or that leave them if there is no target."""

    def attack(self, classifier: Classifier, seeds: Array, labels: Array, rng: Rng) -> Arrays:
        """Return an image for every seed, and where it succeeded. A failure gives the seed."""
        if self.target is None:
            images = self.search(classifier, seeds, labels, rng)
            succeeded = classifier.predict(images) != labels
        else:
            targets = _choose_targets(self.target, classifier, seeds, labels, rng)
            images = self.search(classifier, seeds, targets, rng)
            succeeded = (classifier.predict(images) == targets) & (targets != labels)
        return np.where(succeeded[:, None, None, None], images, seeds), succeeded

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Ball, rng: Rng
    ) -> Candidates:
        return Candidates.one_per_seed(self.attack(classifier, seeds, labels, rng)[0])
