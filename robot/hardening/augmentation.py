"""Shifts and flips of the seeds, and the trial that says which of them a task allows."""

from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat

from robot.base.records import Array, Record, Rng
from robot.data.dataset import Split
from robot.evaluation.portions import for_all
from robot.models.adapter import Classifier

_USUAL_SHIFT = 1 / 16
_LOSS_TO_A_FLIP, _LOSS_TO_A_SHIFT = 0.02, 0.1
"""Each may cost this much accuracy. A network that never saw a shift loses some points to one."""
_TOLERATED_CLASS_LOSS = 1 / 3
_STANDARD_ERRORS = 2


class Changes(Record):
    """Random changes to the images that are trained on."""

    shift: float | None = Field(0.0, ge=0, le=0.5)
    """The largest shift, as a share of the height and width. Edge pixels fill the gap."""
    flip: bool | None = False
    """Whether half of the images are mirrored left to right."""

    def apply(self, images: Array, rng: Rng, share: float = 1.0) -> Array:
        """Only the first `share` of the images is shifted."""
        if self.shift and (count := round(share * len(images))):
            reaches = [round(self.shift * size) for size in images.shape[1:3]]
            offsets = [rng.integers(-reach, reach + 1, count) for reach in reaches]
            images = np.concatenate([_shifted(images[:count], *offsets), images[count:]])
        if self.flip:
            mirrored, images = rng.random(len(images)) < 0.5, np.array(images)
            images[mirrored] = images[mirrored, :, ::-1]
        return images


class Augmentation(Changes):
    """The changes to the seeds of hardening. `None` leaves one to a trial."""

    phase_in: NonNegativeFloat = 0.0
    """The share of shifted images rises to 1 over this many epochs. Until the images repeat,
    there is nothing to overfit, and a shift only makes the task harder."""

    def share_after(self, epochs: float) -> float:
        return min(epochs / self.phase_in, 1.0) if self.phase_in else 1.0

    def settled(self, model: Classifier, held_out: Split) -> Self:
        """Make each open choice. A change is used if the model keeps its accuracy under it."""
        if self.flip is not None and self.shift is not None:
            return self
        rng = np.random.default_rng(0)

        def right(images: Array, labels: Array) -> Array:
            forms = images, images[:, :, ::-1], Changes(shift=_USUAL_SHIFT).apply(images, rng)
            return np.stack([model.predict(some) == labels for some in forms], axis=1)

        plain, flipped, shifted = for_all(held_out, right).T.astype(float)
        flip = _keeps_accuracy(plain, flipped, held_out.labels, _LOSS_TO_A_FLIP)
        shift = _keeps_accuracy(plain, shifted, held_out.labels, _LOSS_TO_A_SHIFT)
        shift &= _USUAL_SHIFT * max(held_out.shape[:2]) > 0.5  # Or it rounds to no pixel.
        return self.but(
            flip=flip if self.flip is None else self.flip,
            shift=_USUAL_SHIFT * shift if self.shift is None else self.shift,
        )


def _shifted(images: Array, down: Array, across: Array) -> Array:
    count, height, width, channels = images.shape
    rows = (np.arange(height) + down[:, None]).clip(0, height - 1)
    columns = (np.arange(width) + across[:, None]).clip(0, width - 1)
    rows = rows + height * np.arange(count)[:, None]
    pixels = rows[:, :, None] * width + columns[:, None]
    return np.asarray(images.reshape(-1, channels).take(pixels, axis=0))


def _keeps_accuracy(before: Array, after: Array, labels: Array, tolerance: float) -> bool:
    """Each class is checked as well as the whole, since a mirrored arrow is another sign."""
    lost, changed = before - after, np.abs(before - after)
    if lost.sum() > tolerance * len(labels) + _STANDARD_ERRORS * np.sqrt(changed.sum()) / 2:
        return False
    lost, changed, right = (np.bincount(labels, one) for one in (lost, changed, before))
    is_hurt = (lost > _TOLERATED_CLASS_LOSS * right) & (lost > _STANDARD_ERRORS * np.sqrt(changed))
    return not is_hurt.any()
