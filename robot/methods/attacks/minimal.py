"""Attacks that seek the smallest change, at any distance."""

from abc import abstractmethod
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from robot.base.records import Array, Record, Rng
from robot.methods.attacks.targets import Aim, choose_targets
from robot.methods.suite import Candidates
from robot.models.adapter import Classifier
from robot.threats.balls import Threat


class Found(NamedTuple):
    """An image for every seed: the seed itself where the attack failed."""

    images: Array
    succeeded: Array


class MinimalAttack(Record):
    norm: ClassVar[Literal["l0", "l2", "linf"]]
    target: Aim | None = None
    """The class to reach; with `None`, any wrong class."""

    @abstractmethod
    def search(self, classifier: Classifier, seeds: Array, classes: Array, rng: Rng) -> Array:
        """Images that reach `classes`, or leave them if there is no target; else the seeds."""

    def attack(self, classifier: Classifier, seeds: Array, labels: Array, rng: Rng) -> Found:
        if self.target is None:
            images = self.search(classifier, seeds, labels, rng)
            succeeded = classifier.predict(images) != labels
        else:
            targets = choose_targets(self.target, classifier, seeds, labels, rng)
            images = self.search(classifier, seeds, targets, rng)
            succeeded = (classifier.predict(images) == targets) & (targets != labels)
        return Found(np.where(succeeded[:, None, None, None], images, seeds), succeeded)

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        return Candidates.one_per_seed(self.attack(classifier, seeds, labels, rng).images)
