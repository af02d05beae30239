"""Refuse a model that is near chance on its data, with the likeliest cause."""

import shlex

import numpy as np

from robot.classifier.fitting import Fitted
from robot.errors import RobotError
from robot.records import Array

_ABOVE_CHANCE = 0.15
"""A model must close this share of the gap between guessing and perfection."""


class NearChanceError(RobotError):
    """The model does no better than guessing."""


def clean_accuracy_or_refuse(
    fitted: Fitted, images: Array, labels: Array, class_names: tuple[str, ...]
) -> float:
    """Robustness means nothing near chance, so stop there with the likeliest cause."""
    classifier = fitted.classifier
    logits = classifier.predict_logits(images)
    predicted = logits.argmax(axis=1)
    accuracy = float(np.mean(predicted == labels))
    if classifier.head == "one logit" and np.mean((logits[:, 1] > 0.5) == labels) > accuracy + 0.1:
        raise RobotError(
            "The model's one output looks like a regression on the label, not a logit. "
            "Regression models are not supported: end it in a sigmoid."
        )
    chance = 1 / fitted.classes
    order, reordered = _best_class_order(predicted, labels, fitted.classes)
    near_chance = accuracy <= chance + _ABOVE_CHANCE * (1 - chance)
    clearly_better = max(accuracy + 0.1, chance + 0.4 * (1 - chance))
    several_classes = len(np.unique(labels)) > 1 and len(labels) >= 5 * fitted.classes
    remedies = []
    if several_classes and reordered >= clearly_better:
        names = [class_names[i] if i < len(class_names) else f"unused-{i}" for i in order]
        remedies.append(f"{reordered:.1%} with --classes {shlex.quote(','.join(names))}")
    if images.shape[3] == 3:
        swapped = float(np.mean(classifier.predict(images[..., ::-1].copy()) == labels))
        if swapped >= (clearly_better if near_chance else accuracy + 0.1):
            other = "rgb" if classifier.inputs.bgr else "bgr"
            remedies.append(f"{swapped:.1%} with --channel-order {other}")
    advice = f"It would be {', or '.join(remedies)}" if remedies else ""
    if near_chance:
        raise NearChanceError(
            f"Clean accuracy is {accuracy:.1%}, at or near chance ({chance:.0%}). "
            + (f"{advice}. Other" if advice else "Likely")
            + " causes: the input range (--input-range, --mean, --std, --preprocess), the class "
            "order (--classes), the channel order (--channel-order), or an untrained model."
        )
    if advice:
        fitted.notes.append(f"Clean accuracy is only {accuracy:.1%}. {advice}.")
    return accuracy


def _best_class_order(predicted: Array, labels: Array, classes: int) -> tuple[Array, float]:
    """For each output, the label that suits it best; and the accuracy that this would give."""
    from scipy.optimize import linear_sum_assignment

    if np.mean(predicted == labels) > 0.9 or classes > 2000:
        return np.arange(classes), 0.0
    confusion = np.zeros((classes, classes))
    np.add.at(confusion, (predicted, labels), 1)
    outputs, order = linear_sum_assignment(confusion, maximize=True)
    return order, float(confusion[outputs, order].sum() / len(labels))
