"""The settings of the hardening loop."""

from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
)

from robot.metrics.loss import FolForm
from robot.records import Record
from robot.training import Augmentation

_ROUND_SEEDS = (1024, 8192)


def _share(value: Any, info: ValidationInfo) -> float:
    """`0.6` or `60%`."""
    flag = "--" + str(info.field_name).replace("_", "-")
    text = str(value).strip().replace(",", ".")
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise ValueError(f"{flag} takes a share such as 0.6 or 60%, not '{value}'.") from None
    if not 0 <= share <= 1:
        hint = f" Did you mean {share / 100:g}, or {share:g}%?" if 1 < share <= 100 else ""
        raise ValueError(f"{flag} {value} is not between 0 and 1.{hint}")
    return round(share, 12)


Share = Annotated[float, BeforeValidator(_share)]
PositiveShare = Annotated[float, Field(gt=0), BeforeValidator(_share)]


class Recipe(Record):
    target: Share = 0.6
    max_accuracy_drop: Share = 0.05
    protocol: Literal["fresh", "paper"] = "fresh"
    attack: str = "standard"
    strong_samples: PositiveInt = 500
    """Images for the strong suite, in validation and in the test."""

    max_rounds: NonNegativeInt = 30
    max_minutes: PositiveFloat | None = None
    patience: PositiveInt = 6
    """Rounds without progress that count as a plateau."""
    max_setbacks: NonNegativeInt = 3

    seed: NonNegativeInt = 0
    round_seeds: PositiveInt | None = None
    """By default twice the training set, within 1,024 to 8,192; under `paper`, all of it."""
    cycle_seeds: PositiveInt = 128
    ramp_rounds: NonNegativeFloat = 1.0
    """Rounds over which the radius rises from a fifth to the whole."""
    keep: PositiveShare = 0.8
    """The share of tests that the selector keeps."""
    fol_form: FolForm = "exact"
    """Of the scores that selectors see."""
    clean_ratio: NonNegativeFloat = 0.25
    """Clean images trained on for each test."""
    learning_rate: PositiveFloat | None = None
    """By default, the highest that a short trial shows the model to tolerate."""
    batch_size: PositiveInt = 64
    epochs: PositiveInt = 1
    """Passes over each cycle's training images."""
    augment: Augmentation = Augmentation()

    def cycles(self, training_images: int) -> tuple[int, int]:
        """Cycles in a round, and seeds in a cycle."""
        if self.protocol == "paper":
            return 1, min(self.round_seeds or training_images, training_images)
        fewest, most = _ROUND_SEEDS
        round_seeds = self.round_seeds or min(max(2 * training_images, fewest), most)
        seeds = min(self.cycle_seeds, training_images, round_seeds)
        return round(round_seeds / seeds), seeds
