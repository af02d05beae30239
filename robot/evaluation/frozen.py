"""The paper's validation set: successful attacks on the original model, never made again."""

from typing import Self

import numpy as np

from robot.data.dataset import Split
from robot.engine import spill
from robot.evaluation.levels import run_standard
from robot.evaluation.trial import Trial, correct
from robot.models.adapter import Classifier


class FrozenSet:
    def __init__(self, tests: Split) -> None:
        self.tests = tests

    @classmethod
    def from_standard_attacks(cls, trial: Trial, random_fgsm: bool) -> Self:
        """Run the opening in `trial`, and keep the tests that it gets misclassified."""
        trial.collected = piles = spill.Pile(), spill.Pile()
        piles[0].add(trial.split.images(slice(0)))
        piles[1].add(np.empty(0, np.int64))
        run_standard(trial, random_fgsm)
        trial.collected = None
        tests, rows = (pile.whole() for pile in piles)
        return cls(Split(tests, trial.split.labels[rows], trial.split.keys[rows]))

    def accuracy(self, classifier: Classifier) -> float | None:
        """Undefined when no attack succeeded on the original."""
        return float(correct(classifier, self.tests).mean()) if len(self.tests) else None
