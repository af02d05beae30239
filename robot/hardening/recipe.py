"""The settings of the hardening loop."""

from typing import Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from robot.base.fields import PositiveShare, Share
from robot.base.records import Record
from robot.evaluation.attacker import Attacker
from robot.evaluation.levels import STANDARD
from robot.hardening.augmentation import Augmentation
from robot.hardening.fine_tuning import FineTuning

FRESH_ONLY = (
    "corpus", "averaging", "trades_weight", "anneal_rounds", "class_floor", "radius_factor"
)  # fmt: skip
_USUAL_BOUND_SHARE = 0.1
_EQUAL_ROUNDS, _LONGEST_ROUND = 3, 32


class CorpusOptions(Record):
    seeds: NonNegativeInt = 0
    """The corpus holds this many seeds. With none, every search starts anew."""
    visits: PositiveInt = 8
    """The most cycles in which one seed is fuzzed."""
    feedback: bool = False
    """Each generator's own rule says which seeds stay. Without this, `retire` does for all."""
    retire: Share = 0.125
    """This share of each cycle's seeds, those with the lowest FOL, makes room for new ones."""

    @property
    def follows_feedback(self) -> bool:
        return bool(self.seeds) and self.feedback and self.visits > 1


class Recipe(Attacker):
    target: Share = 0.6
    find_eps: bool = False
    """Users write this as `eps: auto`. The run then looks for the largest radius that holds."""
    max_accuracy_drop: Share = 0.05
    max_class_drop: Share | None = None
    """The clean accuracy that any one class may lose."""
    validation_samples: PositiveInt = 2000
    strong_samples: PositiveInt = 500
    """The cascade and the strong attacks take this many images, in validation and in the test."""

    max_rounds: NonNegativeInt = 30
    max_minutes: PositiveFloat | None = None
    """The time budget covers the whole command."""
    patience: PositiveInt = 6
    """This many rounds without progress count as a plateau."""
    max_setbacks: NonNegativeInt = 3

    round_seeds: PositiveInt | None = None
    """The default is twice the training set, within 1,024 to 8,192, or under `paper` all of it."""
    round_growth: float = Field(1.0, ge=1, le=2)
    """Unless `round_seeds` is set, each later round is so many times as long as the one before."""
    cycle_seeds: PositiveInt = 128
    shuffled_epochs: bool = False
    """New seeds go through all training images before any is drawn again."""
    ramp_rounds: NonNegativeFloat = 1.0
    """The radius rises from a fifth to the whole over this many rounds."""
    radius_factor: float = Field(1.0, ge=1, le=2)
    """Training multiplies the radius by this, which makes up for a search that is not perfect."""
    keep: PositiveShare = 0.8
    """The share of tests that the selector keeps."""
    clean_ratio: NonNegativeFloat = 0.25
    """Training adds this many clean images for each test."""
    learning_rate: PositiveFloat | None = None
    """The default is the optimiser's own, or one that suits the model: see `FineTuning`."""
    muon: bool = False
    """Unless the user names an optimiser, the hidden kernels are trained by Muon, and not Adam."""
    loss_power: float = Field(0.0, ge=0, le=1)
    """Above zero, the loss is bounded: see `Generalised`."""
    batch_size: PositiveInt = 64
    batch_growth: bool = False
    """The batch doubles, up to a cycle's seeds, whenever the seeds so far have grown eightfold."""
    epochs: PositiveInt = 1
    """Each cycle trains on its images this many times."""
    augment: Augmentation = Augmentation()
    fine_tuning: FineTuning = FineTuning()

    corpus: CorpusOptions = CorpusOptions()
    class_floor: Share = 0.0
    """A class is weighed up while it keeps under this share of what the other classes keep."""
    averaging: float = Field(0.0, ge=0, lt=1)
    """The result is a moving average of the weights, with this decay at each update."""
    trades_weight: NonNegativeFloat = 0.0
    """Above zero, the loss is that of TRADES with this beta."""
    bound_share: PositiveShare | None = None
    """Train against interval bounds, which at first take this share of the margin (`Bounded`)."""
    anneal_rounds: NonNegativeInt = 0
    """The learning rate falls over this many rounds, which run even if the target is met."""

    @model_validator(mode="after")
    def _suits_protocol(self) -> Self:
        used = self.corpus.seeds, self.averaging, self.trades_weight, self.anneal_rounds
        more = self.class_floor, self.radius_factor > 1
        for name, value in zip(FRESH_ONLY, (*used, *more), strict=True):
            if value and self.follows_paper:
                raise ValueError(f"--protocol paper retrains as published, without '{name}'.")
        if self.share_for_bounds and self.follows_paper:
            raise ValueError("--protocol paper retrains as published, without bounds or proofs.")
        if self.share_for_bounds and not self.threat.ball:
            raise ValueError("Bounds and proofs are for pixel noise. They take no --threat.")
        if self.share_for_bounds and self.trades_weight:
            raise ValueError("Bounds take the place of TRADES' loss. Add --set trades_weight=0.")
        if self.find_eps and (self.follows_paper or self.proves or not self.threat.ball):
            raise ValueError(
                "--eps auto takes no --threat, --protocol paper or --attack proof. Give a radius."
            )
        return self

    def describe(self, is_models_own: bool = False) -> str:
        if self.find_eps:
            return f"the largest {self.ball.norm_name} radius at which the goal holds"
        return super().describe(is_models_own)

    @property
    def share_for_bounds(self) -> float | None:
        return self.bound_share or (_USUAL_BOUND_SHARE if self.proves else None)

    @property
    def is_strict(self) -> bool:
        """Whether too few images, or test images that refute the target, fail the run."""
        return self.confirm and not self.follows_paper

    @property
    def confirms_by_cascade(self) -> bool:
        """Whether the cascade follows a requirement that is itself under FGSM+PGD."""
        return self.is_strict and self.level is STANDARD

    @property
    def weighs_classes(self) -> bool:
        has_floor = bool(self.class_floor) or self.max_class_drop is not None
        return has_floor and not self.follows_paper

    def growth_of_round(self, number: int) -> float:
        """Robustness grows with the logarithm of the work, so equal rounds would gain ever less."""
        later = min(max(number - _EQUAL_ROUNDS, 0), 1000)
        return float(min(self.round_growth**later, _LONGEST_ROUND))

    def images_to_confirm(self, number: int) -> int:
        """Long rounds gain little, and can pay for the larger sample that shows a small lead."""
        return self.strong_samples * max(int(self.growth_of_round(number) // 4), 1)

    def cycles(self, training_images: int) -> tuple[int, int]:
        """Return the number of cycles in a round, and of seeds in a cycle."""
        if self.follows_paper:
            return 1, min(self.round_seeds or training_images, training_images)
        round_seeds = self.round_seeds or min(max(2 * training_images, 1024), 8192)
        seeds = min(self.cycle_seeds, training_images, round_seeds)
        return round(round_seeds / seeds), seeds
