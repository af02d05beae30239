"""A model's clean accuracy, beside chance and beside that of other class and channel orders."""

import shlex

import numpy as np

from robot.base.errors import MisfitError, RobotError
from robot.base.guesses import Doubt
from robot.base.records import Array
from robot.models.fitting import Fitted, broken_weights

_ABOVE_CHANCE = 0.15
"""A model must close this share of the gap between guessing and perfection."""
_MOST_CLASSES_TO_MATCH = 2000


class NearChanceError(MisfitError):
    """The model does no better than guessing."""


def clean_accuracy_or_refuse(
    fitted: Fitted, images: Array, labels: Array, class_names: tuple[str, ...]
) -> float:
    """Return the clean accuracy. Near chance, raise an error that gives the likeliest cause.

    Above chance, a class order or channel order that does better is added to `fitted.notes`.
    """
    classifier = fitted.classifier
    logits = classifier.predict_logits(images)
    predicted = logits.argmax(axis=1)
    correct, chance = predicted == labels, 1 / fitted.classes
    accuracy = float(correct.mean())
    if classifier.head == "one logit" and np.mean((logits[:, 1] > 0.5) == labels) > accuracy + 0.1:
        raise RobotError(
            "The model's one output looks like a regression on the label, not a logit. "
            "Regression models are not supported: end it in a sigmoid."
        )
    rivals, shifted = {}, np.mean(predicted == labels + 1)
    if shifted > 0.2 + accuracy and labels.max() + 1 < fitted.classes:
        rivals["the class order"] = f"{shifted:.1%} with --background first"
    elif len(np.unique(labels)) > 1 and (order := _better_order(predicted, labels, fitted.classes)):
        names = ",".join(class_names[i] if i < len(class_names) else f"unused-{i}" for i in order)
        reordered = np.mean(np.array(order)[predicted] == labels)
        rivals["the class order"] = f"{reordered:.1%} with --classes {shlex.quote(names)}"
    if images.shape[3] == 3:
        swapped = classifier.predict(images[..., ::-1].copy()) == labels
        if _wins(int((swapped & ~correct).sum()), int((correct & ~swapped).sum())):
            other = "rgb" if classifier.inputs.bgr else "bgr"
            rivals["the channel order"] = f"{swapped.mean():.1%} with --channel-order {other}"
    if accuracy <= chance + _ABOVE_CHANCE * (1 - chance):
        opening = f"Clean accuracy is {accuracy:.1%}, at or near chance ({chance:.0%})."
        if damage := broken_weights(classifier.model):
            raise NearChanceError(f"{damage} {opening}")
        if len(np.unique(labels)) == 1:
            only = class_names[labels[0]]
            raise NearChanceError(
                f"{opening} Every image is labelled '{only}', perhaps as a placeholder."
            )
        lead = f"It would be {', or '.join(rivals.values())}. Other" if rivals else "Likely"
        raise NearChanceError(
            f"{opening} {lead} causes: the input range (--input-range, --mean, --std, "
            "--preprocess), the class order (--classes), the channel order (--channel-order), "
            "photographs on their side (--upright), or an untrained model."
        )
    for about, rival in rivals.items():
        guess, remedy = f"Clean accuracy is only {accuracy:.1%}", "If that is right, pass it"
        fitted.notes.append(Doubt.of(about, guess, f"It would be {rival}", remedy))
    return accuracy


def _wins(gained: int, lost: int) -> bool:
    """Return whether a rival is right on more images by two standard errors of a sign test."""
    return bool(gained - lost >= max(2 * (gained + lost) ** 0.5, 4))


def _better_order(predicted: Array, labels: Array, classes: int) -> list[int] | None:
    """Return the label that suits each output, if some clearly belong to another label.

    The best matching of outputs to labels falls into cycles. Each is judged on its own images,
    so that two swapped classes among a hundred still show.
    """
    if classes > _MOST_CLASSES_TO_MATCH:
        return None
    confusion = np.zeros((classes, classes), np.int64)
    np.add.at(confusion, (predicted, labels), 1)
    if (confusion.diagonal() == confusion.max(axis=1)).all():
        return None
    from scipy.optimize import linear_sum_assignment

    _, matched = linear_sum_assignment(confusion + 1e-4 * np.eye(classes), maximize=True)
    order, unseen = np.arange(classes), set(np.flatnonzero(matched != np.arange(classes)))
    while unseen:
        cycle = [unseen.pop()]
        while matched[cycle[-1]] in unseen:
            unseen.remove(matched[cycle[-1]])
            cycle.append(matched[cycle[-1]])
        gained, lost = confusion[cycle, matched[cycle]].sum(), confusion[cycle, cycle].sum()
        # By chance alone, the best match gives each output about one image.
        is_more_than_luck = gained >= max(2 * len(cycle), 0.4 * confusion[:, cycle].sum())
        # An output without images may be a look-alike, which takes only some of a class's.
        is_look_alike = 10 * lost > gained and not confusion[:, cycle].any(axis=0).all()
        if is_more_than_luck and not is_look_alike and _wins(gained, lost):
            order[cycle] = matched[cycle]
    return None if (order == np.arange(classes)).all() else order.tolist()
