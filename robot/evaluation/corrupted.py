"""Average accuracy under common corruptions."""

import numpy as np

from robot.base.randomness import stream
from robot.data.dataset import Split
from robot.evaluation.trial import chunks
from robot.models.adapter import Classifier
from robot.results.events import Listener, Stage
from robot.results.release import Corruptions
from robot.threats.corruptions import CORRUPTIONS, SEVERITIES


def under_corruptions(
    classifier: Classifier, split: Split, seed: int, emit: Listener
) -> Corruptions:
    emit(Stage("corrupting images", len(CORRUPTIONS) * len(SEVERITIES) * len(split), True))
    classifier.reseed(stream(seed, "layers"))

    def accuracy(name: str, severity: int) -> float:
        right = 0
        for rows in chunks(split, np.arange(len(split))):
            images = CORRUPTIONS[name].apply(split.images(rows), severity, stream(seed, name))
            right += int((classifier.predict(images) == split.labels[rows]).sum())
        return right / len(split)

    found = {name: tuple(accuracy(name, one) for one in SEVERITIES) for name in CORRUPTIONS}
    return Corruptions(samples=len(split), accuracy=found, mean=float(np.mean([*found.values()])))
