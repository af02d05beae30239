"""Measure a retrained model beside the original, on the same test images."""

from collections.abc import Callable, Sequence

from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation import scorecard
from robot.evaluation.measure import Measured
from robot.results import Measurement
from robot.results.events import Stage
from robot.results.metrics import Changes
from robot.subject.subject import Subject

REPORT_SAMPLES = 200
"""A report's radius curve and its distribution of FOL rest on so many images."""


def before_and_after(
    subject: Subject,
    original: Sequence[Array],
    test: Split,
    measure: Callable[[str, bool], Measured],
    has_changed: bool = True,
) -> tuple[Measurement, Measured, Changes]:
    """The classifier holds the retrained weights, and `original` is its state from before.

    `measure(title, freeze)` attacks whatever weights it holds. Both measurements also get their
    accuracy on the frozen set, which is the original's failures.
    """
    classifier = subject.classifier

    def answers() -> Array:
        subject.emit(Stage("comparing answers", len(test), True))
        return scorecard.probabilities(classifier, test)

    with classifier.holding(original):
        before = measure("testing the original", True)
        assert before.frozen
        figures = before.figures.but(frozen_accuracy=before.frozen.accuracy(classifier))
        answers_before = answers()
    changes = scorecard.of_retraining(answers_before, answers(), test.labels)
    after = measure("testing the result", False) if has_changed else before
    figures_after = after.figures.but(frozen_accuracy=before.frozen.accuracy(classifier))
    return figures, after._replace(figures=figures_after), changes
