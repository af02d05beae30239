"""A gate says whether a sample of images decides a requirement, or more must be attacked.

A large set is attacked in a sample that doubles. Each look before the last may err with the
chance `_EARLY_ERROR`, and the last gets what remains of 5%. So a model that falls short of a
required share passes at most one time in twenty, wherever the sample stopped.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from robot.base.intervals import FEWEST_IMAGES, bounds, interval, paired_interval
from robot.base.records import Array
from robot.evaluation.trial import Trial

_FIRST_LOOK = 500
_ERROR, _EARLY_ERROR = 0.05, 0.002
_NARROW = 0.062
"""A 95% interval this wide is enough for a figure. No share needs over 1,000 images for it."""
_NEARLY_EQUAL = 0.02
"""A sample may pass a baseline gate once it rules out a loss of this much beyond the tolerance."""


def looks(images: int) -> list[int]:
    """Return the sizes that the sample goes through. The last is the whole set."""
    sizes = (_FIRST_LOOK << doublings for doublings in range(images.bit_length()))
    return [*(size for size in sizes if 1.5 * size <= images), images]


@dataclass(frozen=True)
class Gate:
    require: float | None = None
    require_class: float | None = None
    tolerance: float = 0.0
    classes: int = 1
    confirms: bool = True
    """Whether a share must reach its requirement with a margin for chance."""
    early_looks: int = 0
    require_threat: Mapping[str, float] = field(default_factory=dict)

    def least(self, share: float, images: int) -> float:
        """Return what a share of this many images counts for against a requirement."""
        error = _ERROR - self.early_looks * _EARLY_ERROR
        return bounds(share, images, error)[0] if self.confirms else share

    def has_too_few(self, images: int) -> bool:
        return self.confirms and images < FEWEST_IMAGES

    def is_settled(self, trials: Sequence[Trial]) -> bool:
        """Decide at an early look, from the model's trial and perhaps a baseline's."""
        model, *others = trials
        members = [model.split.labels == label for label in range(self.classes)]
        answers = [self._against(model, other, members) for other in others]
        if self.require is not None:
            answers.append(_reaches(model.robust, self.require, _EARLY_ERROR))
        if self.require_class is not None:
            error = _EARLY_ERROR / self.classes
            answers += [_reaches(model.robust[rows], self.require_class, error) for rows in members]
        for one in model.each:
            if (floor := self.require_threat.get(one.threat.name)) is not None:
                answers.append(_reaches(one.robust, floor, _EARLY_ERROR))
        if answers:
            return False in answers or None not in answers
        masks = model.clean, model.robust, *(one.robust for one in model.each)
        widths = (np.ptp(interval(one.mean(), len(one))) for one in masks)
        return bool(max(widths) <= _NARROW)

    def _against(self, model: Trial, other: Trial, members: Sequence[Array]) -> bool | None:
        """A pass also needs enough images of every class to show its loss."""
        pairs = (model.clean, other.clean), (model.robust, other.robust)
        changes = [
            paired_interval(
                int((new & ~old).sum()), int((old & ~new).sum()), len(new), _EARLY_ERROR
            )
            for new, old in pairs
        ]
        if any(high < -self.tolerance for _, high in changes):
            return False
        is_close = all(low >= -self.tolerance - _NEARLY_EQUAL for low, _ in changes)
        return (is_close and all(rows.sum() >= FEWEST_IMAGES for rows in members)) or None


def _reaches(holds: Array, share: float, error: float) -> bool | None:
    """Return `None` while these images leave the answer open."""
    low, high = bounds(holds.mean(), len(holds), error) if len(holds) else (-1, 1)
    return True if low >= share else False if high < share else None
