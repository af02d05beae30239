"""How sure and how durable a suite's failures are, after DEEPSEC (Ling et al., IEEE S&P 2019).

A test succeeds if it is misclassified; with `targets`, if it reaches its target. All but MR and CC
average over the successes, and are undefined without any.
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.metrics.arguments import as_images, as_labels, as_probabilities, mean
from robot.models.fitting import as_classifier
from robot.threats.balls import predictions


def _succeeded(scores: Array, labels: Any, targets: Any) -> Array:
    predicted = predictions(scores)
    reached = True if targets is None else predicted == as_labels(targets, *scores.shape)
    return np.asarray((predicted != as_labels(labels, *scores.shape)) & reached)


def _of_successes(probabilities: Any, labels: Any, targets: Any) -> tuple[Array, Array]:
    won = _succeeded(rows := as_probabilities(probabilities), labels, targets)
    return rows[won], as_labels(labels, len(rows))[won]


def mr(probabilities: Any, labels: Any, targets: Any = None) -> float | None:
    """Misclassification ratio: the share of tests that succeed.

    Args: probabilities (n, classes), labels (n,), and targets (n,) if the attack had any.
    Returns: A float, or None without tests.
    Raises: RobotError if the arrays do not fit each other.

    >>> mr([[0.25, 0.75], [1, 0]], [0, 0])
    0.5
    """
    succeeded = len(_of_successes(probabilities, labels, targets)[1])
    return succeeded / len(probabilities) if len(probabilities) else None


def acac(probabilities: Any, labels: Any, targets: Any = None) -> float | None:
    """Average confidence of the adversarial class.

    Args: probabilities (n, classes), labels (n,), and targets (n,) if the attack had any.
    Returns: A float, or None without any success.
    Raises: RobotError if the arrays do not fit each other.

    >>> acac([[0.25, 0.75], [1, 0]], [0, 0])
    0.75
    """
    return mean(_of_successes(probabilities, labels, targets)[0].max(axis=1))


def actc(probabilities: Any, labels: Any, targets: Any = None) -> float | None:
    """Average confidence of the true class.

    Args: probabilities (n, classes), labels (n,), and targets (n,) if the attack had any.
    Returns: A float, or None without any success.
    Raises: RobotError if the arrays do not fit each other.

    >>> actc([[0.25, 0.75], [1, 0]], [0, 0])
    0.25
    """
    rows, labels = _of_successes(probabilities, labels, targets)
    return mean(rows[np.arange(len(rows)), labels])


def nte(probabilities: Any, labels: Any, targets: Any = None) -> float | None:
    """Noise tolerance: the top probability less the second.

    Args: probabilities (n, classes), labels (n,), and targets (n,) if the attack had any.
    Returns: A float, or None without any success.
    Raises: RobotError if the arrays do not fit each other.

    >>> nte([[0.25, 0.75], [1, 0]], [0, 0])
    0.5
    """
    ranked = np.sort(_of_successes(probabilities, labels, targets)[0], axis=1)
    return mean(ranked[:, -1] - ranked[:, -2])


def rgb(
    model: Any, tests: Any, labels: Any, targets: Any = None, *, radius: float = 0.5
) -> float | None:
    """Robustness to Gaussian blur: the share of successes that outlast it.

    Args: model, a Keras model; tests (n, H, W, C); labels and targets, as for `mr`;
        radius, of the blur, in pixels.
    Returns: A float, or None without any success.
    Raises: RobotError for a negative radius, or arrays that do not fit the model.

    >>> rgb(model, tests, labels, radius=1)  # doctest: +SKIP
    """
    if not radius >= 0:
        raise RobotError(f"The blur's radius must be 0 or more, not {radius}.")
    blur = ImageFilter.GaussianBlur(radius)
    return _outlasting(lambda picture: picture.filter(blur), model, tests, labels, targets)


def ric(
    model: Any, tests: Any, labels: Any, targets: Any = None, *, quality: int = 90
) -> float | None:
    """Robustness to image compression: the share of successes that outlast JPEG.

    Args: model, a Keras model; tests (n, H, W, C); labels and targets, as for `mr`;
        quality, of the JPEG, from 0 to 100.
    Returns: A float, or None without any success.
    Raises: RobotError for another quality, or arrays that do not fit the model.

    >>> ric(model, tests, labels, quality=75)  # doctest: +SKIP
    """
    if quality not in range(101):
        raise RobotError(f"JPEG's quality is a whole number from 0 to 100, not {quality}.")

    def compress(picture: Image.Image) -> Image.Image:
        buffer = io.BytesIO()
        picture.save(buffer, "JPEG", quality=quality)
        return Image.open(buffer)

    return _outlasting(compress, model, tests, labels, targets)


def cc(seconds: float | None, tests: int) -> float | None:
    """Computation cost: seconds for each test.

    Args: seconds that the attack took, if known; tests, their number.
    Returns: A float, or None if either is missing.
    Raises: Nothing.

    >>> cc(3.0, 12)
    0.25
    """
    return seconds / tests if seconds is not None and tests else None


def _outlasting(
    change: Callable[[Image.Image], Image.Image], model: Any, tests: Any, labels: Any, targets: Any
) -> float | None:
    if not len(tests := as_images(tests)):
        return None
    classifier = as_classifier(model, tests)
    if not (won := _succeeded(classifier.predict_logits(tests), labels, targets)).any():
        return None
    labels, targets = (c if c is None else as_labels(c, len(won))[won] for c in (labels, targets))
    changed = np.stack([_in_8_bits(change, test) for test in tests[won]])
    return float(_succeeded(classifier.predict_logits(changed), labels, targets).mean())


def _in_8_bits(change: Callable[[Image.Image], Image.Image], image: Array) -> Array:
    """Change three channels as one colour picture, and any other number one at a time."""
    pixels = np.rint(image.clip(0, 1) * 255).astype(np.uint8)
    planes = [pixels] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    changed = np.dstack([np.asarray(change(Image.fromarray(plane))) for plane in planes])
    return np.asarray(changed / np.float32(255))
