"""A trial's attacks, spread over workers a shard of images at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.trial import ShardResult, Trial
from robot.methods.suite import Generator
from robot.models.adapter import Classifier
from robot.threats.protocol import ThreatModel
from robot.workers import Workers

_SHARDS = 16
_FEWEST, _MOST = 64, 256
"""Images in a shard. Its size never follows the number of workers, and so nor does any figure."""


@dataclass
class _Attacker:
    classifier: Classifier
    split: Split
    averaged: dict[int, Classifier] = field(default_factory=dict)

    def __call__(
        self, name: str, attack: Generator, threat: ThreatModel, seed: int, draws: int, rows: Array
    ) -> ShardResult:
        trial = Trial(self.classifier, self.split.take(rows), threat, seed)
        through = self.averaged.setdefault(draws, self.classifier.averaged(draws))
        everyone, earlier = np.ones(len(rows), bool), self.classifier.passes
        survived = trial.survivors(name, attack, everyone, through=through if draws > 1 else None)
        failures = {int(rows[at]): one for at, one in trial.failures.items()}
        return ShardResult(len(rows), rows[~survived], failures, self.classifier.passes - earlier)


class Shards:
    """For trials of this split, under the weights that the classifier holds now."""

    def __init__(self, workers: Workers, classifier: Classifier, split: Split) -> None:
        self._workers, self._shared = workers, workers.share(_Attacker(classifier, split))

    def __call__(
        self, trial: Trial, name: str, attack: Generator, rows: Array, draws: int
    ) -> Iterator[ShardResult]:
        size = min(max(len(rows) // _SHARDS, _FEWEST), _MOST)
        shards = np.array_split(rows, math.ceil(len(rows) / size))
        tasks = ((name, attack, trial.threat, trial.seed, draws, shard) for shard in shards)
        return self._workers.in_order(self._shared, tasks)
