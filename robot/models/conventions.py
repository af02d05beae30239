"""Find how a model expects its pixels, by trying the usual conventions on labelled images.

A candidate is judged by its clean cross-entropy at the best temperature, since a ReLU network
answers a wider range with sharper logits and no better ones. All candidates see the same images,
so their losses are compared in pairs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robot.base.guesses import Doubt
from robot.base.randomness import stream
from robot.base.records import Array
from robot.engine.keras_internals import all_layers
from robot.models.deployed import Port
from robot.models.fitting import Fitted, fit_head
from robot.models.inputs import USUAL_RANGES, InputConvention
from robot.models.outputs import LEAST_PROBABILITY
from robot.threats.balls import predictions

_PUBLISHED = (
    ((0.1307,), (0.3081,)),  # MNIST
    ((0.286,), (0.353,)),  # Fashion-MNIST
    ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),  # CIFAR-10
    ((0.4377, 0.4438, 0.4728), (0.198, 0.201, 0.197)),  # SVHN
)
_NEAR_PUBLISHED = 0.02
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_IMAGENET_BGR_MEAN = 103.939, 116.779, 123.68
_TEMPERATURES = 2 ** np.linspace(-6, 2, 17)
_USUAL_LEAD = (0.5, 200)
"""The lead of the top logit over the next lies in this range in a trained model."""
_ACCURACY_SLACK = 0.05
_LOSS_SLACK = 0.003
_NEAR_LOSS = 1.1


class _Candidate(NamedTuple):
    """A convention, and how the model does under it. The losses have one value for each image."""

    convention: InputConvention
    accuracy: float
    losses: Array
    calibrated_losses: Array
    is_usually_confident: bool
    is_saturated: bool
    """Whether the second probability mostly rounds to zero, which hides how large the lead is."""


def fit_convention(
    fitted: Fitted,
    images: Array,
    labels: Array,
    may_standardise: bool,
    may_swap_channels: bool,
    port: Port | None = None,
) -> Fitted:
    """Give the classifier the best range, or a standardisation that is clearly better.

    Its range so far must be 0..1. Any doubt is added to the notes. A deployed file's integer
    `port` rules out the conventions that it cannot hold.
    """
    classifier = fitted.classifier
    base = classifier.inputs
    is_stated = bool(base.mean or base.std or base.preprocess)
    first, second = (classifier.predict_logits(images[:16]) for _ in range(2))
    is_random = not np.allclose(first, second, rtol=1e-4, atol=1e-4, equal_nan=True)

    def tried(candidate: InputConvention) -> _Candidate:
        """The images are scaled here, so that one graph serves all candidates."""
        if is_random:
            classifier.reseed(stream(0, "the same draws for every convention"))
        pixels = images[..., ::-1] if candidate.bgr else images
        pixels = pixels * np.float32(candidate.high - candidate.low) + np.float32(candidate.low)
        if not is_stated:
            mean, std = (np.array(v, np.float32) for v in (candidate.mean or 0, candidate.std or 1))
            pixels = (pixels - mean) / std
        logits = classifier.predict_logits(pixels[..., ::-1].copy() if base.bgr else pixels)
        return _judged(candidate, logits, labels)

    def fits(candidate: InputConvention) -> bool:
        return not port or port.holds(*candidate.extremes(images.shape[1:]))

    usual = [replace(base, low=low, high=high) for low, high in USUAL_RANGES]
    if port:  # The widest comes first, and so wins a tie.
        spanning = replace(base, low=port.span[0], high=port.span[1])
        held = sorted(filter(fits, usual), key=lambda one: one.low - one.high)
        usual = held or [spanning, *usual]
    ranges = list(map(tried, usual))
    best, rivals, is_hinted = _best_range(ranges, hinted_ranges(classifier.model), is_random)
    further = [] if is_hinted or is_stated else _standardisations(base, images, may_swap_channels)
    others = [
        one
        for one in map(tried, filter(fits, further))
        if one.accuracy >= best.accuracy - _ACCURACY_SLACK
        and one.is_usually_confident >= best.is_usually_confident
    ]
    others.sort(key=lambda one: float(one.calibrated_losses.mean()))
    better = [one for one in others if all(_beats(one, other) for other in (best, *rivals))]
    standardises = better and may_standardise and not is_random
    if standardises:
        best = better[0]
        rivals = [one for one in others if one is not best and _comes_near(one, best)]
    else:  # A mere shift of the mean changes little, and so always comes near.
        near = better or [one for one in others if one.convention.std and _comes_near(one, best)]
        rivals += near[:1]
    if best.convention != base:  # A wrong range can saturate the output and so hide its kind.
        fitted = fit_head(classifier.model, best.convention, images)
    if standardises or rivals:
        fitted.notes.append(_doubt(best, rivals, is_random))
    return fitted


def _doubt(best: _Candidate, others: list[_Candidate], is_random: bool) -> Doubt:
    guess = f"The model is fed as by {best.convention.as_flags()}, and robustness depends on that"
    rivals = ", or ".join(one.convention.as_flags() for one in others)
    if not rivals:
        rival = "It does clearly best on standardised pixels, but may be used to other constants"
    elif is_random:
        rival = f"Its output is random, which blurs the comparison with {rivals}"
    else:
        rival = f"It does about as well, or better, with {rivals}"
    doubt = Doubt.of("the input convention", guess, rival, "Pass the right flags to settle it")
    doubt.rivals = [(one.convention.as_flags(), one.convention.as_settings()) for one in others]
    return doubt


def _standardisations(
    base: InputConvention, images: Array, may_swap_channels: bool
) -> list[InputConvention]:
    """Return conventions by the images' statistics, or published ones near them, and ImageNet's."""
    pixels = images.reshape(-1, images.shape[3])
    mean, std = pixels.mean(axis=0, dtype=np.float64), pixels.std(axis=0, dtype=np.float64)
    own = tuple(mean.round(4).tolist()), tuple(np.maximum(std, 1e-3).round(4).tolist())
    alike = (pair for pair in _PUBLISHED if np.shape(pair) == np.shape(own))
    own = next((pair for pair in alike if np.allclose(pair, own, atol=_NEAR_PUBLISHED)), own)
    means, stds = (values[::-1] if base.bgr else values for values in own)
    found = [
        replace(base, mean=means, std=stds),
        replace(base, mean=means),
        replace(base, high=255, mean=tuple(round(255 * value, 2) for value in means)),
    ]
    if images.shape[3] == 3 and not base.bgr:
        found.append(replace(base, mean=_IMAGENET[0], std=_IMAGENET[1]))
    if images.shape[3] == 3 and (base.bgr or may_swap_channels):
        found.append(replace(base, high=255, mean=_IMAGENET_BGR_MEAN, bgr=True))
    return found


def _best_range(
    tried: list[_Candidate], hinted: Sequence[tuple[float, float]], is_random: bool
) -> tuple[_Candidate, list[_Candidate], bool]:
    """Return the best, its rivals, and whether the model's first layer settled the matter."""
    most_accurate = max(one.accuracy for one in tried)
    accurate = [one for one in tried if one.accuracy >= most_accurate - _ACCURACY_SLACK]
    outdoing: list[_Candidate] = []
    if is_random:  # A wide range drowns the model's own noise, and so wins without being right.
        usable = [one for one in tried if one.is_usually_confident] or tried
        most = max(one.accuracy for one in usable)
        usable = [one for one in usable if one.accuracy >= most - _ACCURACY_SLACK]
        accurate, outdoing = (usable, accurate) if most > most_accurate / 2 else (accurate, [])
    # ReLU networks barely notice a factor of 255, except in the size of their logits.
    plausible = [one for one in accurate if one.is_usually_confident] or accurate
    # Probabilities hide that size. But if 0..1 gives a usual lead, 0..255 gives too large a one.
    narrow = [one for one in plausible if one.convention.high < 255 and not one.is_saturated]
    if any(one.is_usually_confident for one in narrow):
        plausible = [one for one in plausible if one.convention.high < 255 or not one.is_saturated]
    lowest = min((one.calibrated_losses for one in plausible), key=np.mean)
    as_low = [one for one in accurate if _is_as_low(one.calibrated_losses, lowest)]
    for bounds in hinted:
        for one in as_low:
            if (one.convention.low, one.convention.high) == bounds:
                return one, [], True
    tied = [one for one in plausible if _is_as_low(one.calibrated_losses, lowest)]
    best = tied[0] if tied[0] is tried[0] else min(tied, key=lambda one: float(one.losses.mean()))
    lower = [o for o in accurate if not _is_as_low(best.calibrated_losses, o.calibrated_losses)]
    close = {one.convention for one in (*tied, *lower, *outdoing)}
    return best, [one for one in tried if one is not best and one.convention in close], False


def _judged(convention: InputConvention, logits: Array, labels: Array) -> _Candidate:
    top = np.sort(np.nan_to_num(logits), axis=1)[:, -2:]
    return _Candidate(
        convention,
        float(np.mean(predictions(logits) == labels)),
        _losses(logits, labels),
        min((_losses(logits / heat, labels) for heat in _TEMPERATURES), key=np.mean),
        bool(_USUAL_LEAD[0] < np.median(top[:, 1] - top[:, 0]) < _USUAL_LEAD[1]),
        bool(np.isclose(top[:, 0], np.log(LEAST_PROBABILITY)).mean() > 0.5),
    )


def _losses(logits: Array, labels: Array) -> Array:
    scores = np.nan_to_num(logits.astype(np.float64))
    return np.asarray(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels])


def _is_as_low(losses: Array, lowest: Array) -> bool:
    excess = losses - lowest
    # The noise is capped, because a few huge losses blur the mean of a range that is wrong.
    noise = min(float(excess.std()) / len(excess) ** 0.5, 0.1 * float(lowest.mean()))
    return bool(excess.mean() <= _LOSS_SLACK + noise)


def _is_clearly_lower(losses: Array, others: Array) -> bool:
    """Return whether the paired difference exceeds two standard errors."""
    gain = others - losses
    return bool(gain.mean() > _LOSS_SLACK + 2 * gain.std() / len(gain) ** 0.5)


def _beats(one: _Candidate, other: _Candidate) -> bool:
    """It wins if its calibrated loss is clearly lower, or lower while its raw loss clearly is."""
    own, others = one.calibrated_losses, other.calibrated_losses
    is_better = own.mean() < others.mean() - _LOSS_SLACK
    return _is_clearly_lower(own, others) or (
        bool(is_better) and _is_clearly_lower(one.losses, other.losses)
    )


def _comes_near(one: _Candidate, best: _Candidate) -> bool:
    is_as_good = not _beats(best, one) and _is_as_low(one.losses, _NEAR_LOSS * best.losses)
    return is_as_good or not _is_as_low(best.calibrated_losses, one.calibrated_losses)


def hinted_ranges(model: Any) -> list[tuple[float, float]]:
    """Return the ranges that a leading Rescaling or Normalization layer suggests."""
    for layer in all_layers(model):
        kind = type(layer).__name__
        if kind == "Rescaling":
            ends = {key: np.multiply.outer(key, np.mean(layer.scale)) for key in USUAL_RANGES}
            return [
                key
                for usual in ((0, 1), (-1, 1))
                for key in USUAL_RANGES
                if np.allclose(ends[key] + np.mean(layer.offset), usual, atol=0.02)
            ]
        if kind == "Normalization":
            return [(0, 255)] if np.mean(layer.mean) > 1.5 else [(0, 1)]
        if layer.weights and not hasattr(layer, "layers"):
            break
    return []
