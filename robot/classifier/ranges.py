"""Find the pixel range that a model was trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from robot.classifier.tracing import all_layers
from robot.records import Array
from robot.threat import predictions

Range = tuple[float, float]
RANGES: tuple[Range, ...] = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))

_TEMPERATURES = 2 ** np.linspace(-6, 2, 17)
_USUAL_LEAD = (0.5, 200)
"""Of the top logit over the next, in a trained model."""
_ACCURACY_SLACK = 0.05
_LOSS_SLACK = 0.003


class FoundRange(NamedTuple):
    best: Range
    rivals: list[Range]
    """Ranges that fit about as well."""


def find_range(logits_for: Callable[[Range], Array], labels: Array, model: Any) -> FoundRange:
    """The range with the lowest clean loss, among those with about the best accuracy."""
    logits = {candidate: logits_for(candidate) for candidate in RANGES}
    accuracy = {key: np.mean(predictions(value) == labels) for key, value in logits.items()}
    accurate = [key for key in RANGES if accuracy[key] >= max(accuracy.values()) - _ACCURACY_SLACK]
    losses = {key: _calibrated_losses(logits[key], labels) for key in accurate}
    # ReLU networks barely notice a factor of 255, except in the size of their logits.
    plausible = [key for key in accurate if _is_usually_confident(logits[key])] or accurate
    lowest = min((losses[key] for key in plausible), key=np.mean)
    tied = [key for key in plausible if _is_as_low(losses[key], lowest)]
    hinted = _hinted(model)
    preferred = [key for key in hinted if key in accurate and _is_as_low(losses[key], lowest)]
    if preferred:
        return FoundRange(preferred[0], [])
    best = RANGES[0]
    if best not in tied:
        best = min(tied, key=lambda key: _losses(logits[key], labels).mean())
    clearly_better = [key for key in accurate if not _is_as_low(losses[best], losses[key])]
    return FoundRange(best, [key for key in RANGES if key != best and key in tied + clearly_better])


def _is_usually_confident(logits: Array) -> bool:
    top = np.sort(np.nan_to_num(logits), axis=1)[:, -2:]
    return bool(_USUAL_LEAD[0] < np.median(top[:, 1] - top[:, 0]) < _USUAL_LEAD[1])


def _losses(logits: Array, labels: Array) -> Array:
    scores = np.nan_to_num(logits.astype(np.float64))
    return np.asarray(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(labels)), labels])


def _calibrated_losses(logits: Array, labels: Array) -> Array:
    """At the best temperature: a wider range must not win just by sharpening the logits."""
    return min((_losses(logits / heat, labels) for heat in _TEMPERATURES), key=np.mean)


def _is_as_low(losses: Array, lowest: Array) -> bool:
    excess = losses - lowest
    # Capped, because a few huge losses make the mean uncertain but the range clearly wrong.
    noise = min(float(excess.std()) / len(excess) ** 0.5, 0.1 * float(lowest.mean()))
    return bool(excess.mean() <= _LOSS_SLACK + noise)


def _hinted(model: Any) -> list[Range]:
    """The ranges that a leading Rescaling or Normalization layer suggests."""
    for layer in all_layers(model):
        kind = type(layer).__name__
        if kind == "Rescaling":
            ends = {key: np.multiply.outer(key, np.mean(layer.scale)) for key in RANGES}
            return [
                key
                for usual in ((0, 1), (-1, 1))
                for key in RANGES
                if np.allclose(ends[key] + np.mean(layer.offset), usual, atol=0.02)
            ]
        if kind == "Normalization":
            return [(0, 255)] if np.mean(layer.mean) > 1.5 else [(0, 1)]
        if layer.weights and not hasattr(layer, "layers"):
            break
    return []
