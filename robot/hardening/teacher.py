"""The original model's answers to the training images, for distillation."""

import numpy as np

from robot.base.records import Array
from robot.classifier.adapter import Classifier
from robot.data.dataset import Split
from robot.metrics.arguments import softmax


class Teacher:
    """Create it while the classifier still holds the original weights."""

    def __init__(self, classifier: Classifier, train: Split) -> None:
        self._classifier, self._train, self._original = classifier, train, classifier.get_state()
        self._known: dict[int, Array] = {}

    def probabilities(self, rows: Array) -> Array:
        """Each image is answered once, as it is before any augmentation."""
        if new := sorted(set(rows.tolist()) - self._known.keys()):
            with self._classifier.holding(self._original):
                logits = self._classifier.predict_logits(self._train.images(np.array(new)))
            self._known |= zip(new, softmax(logits).astype(np.float32), strict=True)
        return np.array([self._known[row] for row in rows.tolist()])

    def forget(self) -> None:
        """So that every cell of a comparison pays for its own answers."""
        self._known.clear()
