"""CLEVER (Weng et al., ICLR 2018): an estimate of the distance to the nearest other class.

For the predicted class c and a rival j, the lead h = logit_c - logit_j cannot fall to zero within
h(x) / L, where L is the largest dual norm of its gradient in the ball. L is estimated as the end
point of a reverse Weibull distribution, fitted to the maxima of batches of sampled gradients.
"""

import functools
import math
import warnings
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from robot import engine
from robot.base.errors import RobotError
from robot.base.randomness import image_keys, stream
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.metrics.arguments import as_images
from robot.metrics.loss import logit_of
from robot.models.adapter import Classifier
from robot.models.fitting import as_classifier
from robot.threats.balls import PIXEL_AXES, Ball, length

CleverNorm: TypeAlias = Literal["l1", "l2", "linf"]
NORMS: tuple[CleverNorm, ...] = get_args(CleverNorm)

_VALUES_AT_ONCE = 8_000_000
_FIRST_SHAPES = (2.0, 10.0)
_LEAST_P = 0.05
_FURTHEST_END = 2.0
"""A fit that ends beyond this many times the largest gradient has found no end to the tail."""


class CleverOptions(Record):
    batches: int = Field(30, ge=5)
    """The distribution is fitted to so many maxima, each of `batch_size` gradients."""
    batch_size: PositiveInt = 32
    rivals: PositiveInt = 9
    radius_l2: PositiveFloat = 5.0
    radius_l1: PositiveFloat | None = None
    radius_linf: PositiveFloat | None = None
    """By default, a typical point of these two balls lies `radius_l2` from the image."""

    def radius(self, norm: CleverNorm, values: int) -> float:
        if norm == "l1":
            return self.radius_l1 or self.radius_l2 * math.sqrt(values / 2)
        if norm == "linf":
            return self.radius_linf or min(self.radius_l2 * math.sqrt(3 / values), 1.0)
        return self.radius_l2


class CleverScores(NamedTuple):
    scores: Array
    """Each image's score is at most `radius`, and NaN where the model has no usable gradient."""
    poor_fit: Array
    """It marks where the deciding fit failed, and the largest gradient stands in for its end."""
    radius: float


def clever(
    model: Any, images: Any, norm: CleverNorm = "l2", *, seed: int = 0, **options: Any
) -> CleverScores:
    """The untargeted score of each image. `options` are the fields of `CleverOptions`.

    Args: model, a Keras model; images (n, H, W, C); norm, "l1", "l2" or "linf"; seed.
    Returns: For each image its score and whether its fit was poor, and the radius searched.
    Raises: RobotError for another norm, an unknown option, or images that do not fit.

    >>> clever(model, images[:10], "linf", batches=50)  # doctest: +SKIP
    """
    if norm not in NORMS:
        raise RobotError(f"CLEVER takes the norm l1, l2 or linf, not {norm!r}.")
    settings, images = CleverOptions.parse(options), as_images(images)
    radius = settings.radius(norm, math.prod(images.shape[1:]))
    scores, poor = np.full(len(images), np.nan), np.zeros(len(images), bool)
    if not len(images):
        return CleverScores(scores, poor, radius)
    classifier = as_classifier(model, images)
    all_logits = classifier.predict_logits(images)
    for at, (logits, key) in enumerate(zip(all_logits, image_keys(images), strict=True)):
        classes = np.argsort(-logits, kind="stable")[: settings.rivals + 1]
        rng = stream(seed, "clever", norm, int(key))
        maxima = _batch_maxima(classifier, images[at], classes, norm, radius, settings, rng)
        leads = logits[classes[0]] - logits[classes[1:]].astype(np.float64)
        if np.isfinite(leads).all() and np.isfinite(maxima).all() and maxima.any():
            scores[at], poor[at] = _nearest_rival(leads, maxima, radius)
    return CleverScores(scores, poor, radius)


def unit_ball(norm: CleverNorm, shape: tuple[int, ...], rng: Rng) -> Array:
    """Draw a uniform point of the ball for each row of `shape`."""
    if norm != "l1":
        return Ball(norm, 1.0).draw(shape, rng)
    # Barthe et al. (2005): Laplace draws, over their L1 norm plus one more exponential.
    draws = rng.laplace(size=shape)
    sizes = np.abs(draws).sum(axis=PIXEL_AXES) + rng.exponential(size=shape[0])
    return np.asarray(draws / sizes.reshape(-1, 1, 1, 1), np.float32)


def _batch_maxima(
    classifier: Classifier,
    image: Array,
    classes: Array,
    norm: CleverNorm,
    radius: float,
    options: CleverOptions,
    rng: Rng,
) -> Array:
    """Return an array of shape (rivals, batches). The first of `classes` is the predicted one."""
    count, at_once = options.batches * options.batch_size, max(_VALUES_AT_ONCE // image.size, 1)
    slopes = []
    for start in range(0, count, at_once):
        size = min(at_once, count - start)
        changes = np.float32(radius) * unit_ball(norm, (size, *image.shape), rng)
        points = (image + changes).clip(0, 1)
        top, *rivals = (np.full(size, one) for one in classes)
        slopes.append([classifier.run(_dual_norm, norm, points, top, rival) for rival in rivals])
    by_batch = np.concatenate(slopes, axis=1).reshape(-1, options.batches, options.batch_size)
    return np.asarray(by_batch.max(axis=2), np.float64)


def _dual_norm(
    classifier: Classifier, norm: CleverNorm, points: Tensor, top: Tensor, rival: Tensor
) -> Tensor:
    def lead(at: Tensor) -> tuple[Tensor, None]:
        logits = classifier.logits(at)
        return logit_of(logits, top) - logit_of(logits, rival), None

    gradient = engine.input_gradient(lead, points)[1]
    if norm == "l2":
        return length(gradient)
    return (ops.max if norm == "l1" else ops.sum)(ops.abs(gradient), axis=PIXEL_AXES)


def _nearest_rival(leads: Array, maxima: Array, radius: float) -> tuple[float, bool]:
    """Return the least score, and whether its fit was poor. Far rivals skip the slow fit."""
    with np.errstate(divide="ignore", invalid="ignore"):
        at_most = leads / maxima.max(axis=1)
    best, poor = radius, False
    for rival in np.argsort(at_most):
        if at_most[rival] / _FURTHEST_END < best:
            end = weibull_end(maxima[rival])
            if (score := at_most[rival] if end is None else leads[rival] / end) < best:
                best, poor = float(score), end is None
    return best, poor


def weibull_end(maxima: Array) -> float | None:
    """Return the end point of the fit, or `None` if the fit is poor."""
    from scipy import optimize, stats

    top, spread = float(maxima.max()), float(np.ptp(maxima))
    if spread <= 1e-4 * top:  # The function is linear here, and there is nothing to fit.
        return top
    scaled = (maxima - top) / spread
    # A hundredth of the spread is close enough, and takes half the time.
    search = functools.partial(optimize.fmin, xtol=1e-2, ftol=1e-2, maxfun=250)
    for shape in _FIRST_SHAPES:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                fitted = stats.weibull_max.fit(
                    scaled, shape, loc=0.05 * shape, scale=0.25 * shape, optimizer=search
                )
            except stats.FitError:
                continue
            p = stats.kstest(scaled, stats.weibull_max.cdf, fitted).pvalue
        end = top + max(float(fitted[1]), 0) * spread
        if p >= _LEAST_P:
            return end if end <= _FURTHEST_END * top else None
    return None
