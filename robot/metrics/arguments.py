"""Checks on the arguments of the plain metric functions, which users call directly."""

from typing import Any

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.records import Array

_SLACK = 0.02  # Wide enough for bfloat16 outputs.
_MOST_CHANNELS = 4


def _numbers(given: Any, what: str) -> Array:
    with blame(f"{what} must be an array"):
        array = np.asarray(given)
    if array.dtype.kind in "OSU":
        raise RobotError(f"{what} must be an array of numbers, not a {type(given).__name__}.")
    return array


def mean(values: Array) -> float | None:
    """Average the values that are defined."""
    defined = values[np.isfinite(values)]
    return float(defined.mean(dtype=np.float64)) if len(defined) else None


def as_images(given: Any) -> Array:
    """Take uint8 or floats in 0..1, with channels last or none, and return float32 in 0..1."""
    images = _numbers(given, "Images")
    images = images / np.float32(255) if images.dtype == np.uint8 else images.astype(np.float32)
    if images.ndim not in (3, 4):
        raise RobotError(f"Images must be count x height x width x channels, not {images.shape}.")
    if images.ndim == 3 and images.shape[2] <= _MOST_CHANNELS < images.shape[1]:
        raise RobotError(f"{images.shape} looks like one image. Pass a batch, as image[None].")
    if images.size and not (images.min() >= -_SLACK and images.max() <= 1 + _SLACK):
        raise RobotError(
            f"Images must be uint8, or floats in 0..1, not {images.min():g}..{images.max():g}."
        )
    return images[..., None] if images.ndim == 3 else images


def as_pairs(tests: Any, seeds: Any) -> tuple[Array, Array]:
    tests, seeds = as_images(tests), as_images(seeds)
    if tests.shape != seeds.shape:
        raise RobotError(f"Each test needs its seed, but {tests.shape} is not {seeds.shape}.")
    return tests, seeds


def as_probabilities(given: Any) -> Array:
    """Return one row for each image. A single column is the probability of class 1."""
    rows = _numbers(given, "Probabilities").astype(np.float64)
    if rows.ndim != 2:
        raise RobotError(f"Probabilities must be images x classes, not {rows.shape}.")
    rows = np.concatenate([1 - rows, rows], axis=1) if rows.shape[1] == 1 else rows
    if (rows < 0).any() or (np.abs(rows.sum(axis=1) - 1) > _SLACK).any():
        raise RobotError("Each row of probabilities must sum to 1. Apply a softmax to logits.")
    return rows


def as_labels(given: Any, count: int, classes: int | None = None) -> Array:
    """Take class numbers or one-hot rows, and return class numbers."""
    labels = np.asarray(given)
    labels = labels.argmax(axis=1) if labels.ndim == 2 and labels.shape[1] > 1 else labels.ravel()
    if len(labels) != count:
        raise RobotError(f"There are {len(labels):,} labels for {count:,} images.")
    if labels.dtype.kind not in "biuf" or (labels % 1).any() or (labels < 0).any():
        raise RobotError("Labels must be class numbers from 0, or one-hot rows.")
    if classes and count and labels.max() >= classes:
        raise RobotError(f"The label {labels.max()} is out of range for {classes} classes.")
    return labels.astype(np.int64)


def softmax(logits: Array) -> Array:
    from scipy import special

    return np.asarray(special.softmax(logits.astype(np.float64), axis=1))
