"""The two ways to retrain and to judge the result: on fresh attacks, or as the paper does."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

ProtocolName: TypeAlias = Literal["fresh", "paper"]

_ROUND_SEEDS = (1024, 8192)
FRESH_ONLY = (
    "corpus", "averaging", "trades_weight", "anneal_rounds", "class_floor", "radius_factor"
)  # fmt: skip


@dataclass(frozen=True)
class Fresh:
    """Many short cycles, each trained on its own tests, and judged by attacks made anew."""

    judges_by_frozen_set: bool = False
    """Whether the figure is the accuracy on stored attacks against the original model."""
    keeps_all_tests: bool = False
    """Whether training is whole epochs over the training set and every test kept so far. A
    comparison then fuzzes once, before any training."""
    random_fgsm: bool = False
    """Whether FGSM starts from a random point."""
    preset: str | None = None
    """Its own settings, which take the place of the command's preset."""

    def cycles(self, round_seeds: int | None, cycle_seeds: int, images: int) -> tuple[int, int]:
        """Cycles in a round, and seeds in a cycle, for a training set of so many `images`."""
        fewest, most = _ROUND_SEEDS
        round_seeds = round_seeds or min(max(2 * images, fewest), most)
        seeds = min(cycle_seeds, images, round_seeds)
        return round(round_seeds / seeds), seeds


@dataclass(frozen=True)
class Paper(Fresh):
    """As in RobOT (Wang et al., ICSE 2021): a round is one cycle, judged by the frozen set."""

    judges_by_frozen_set: bool = True
    keeps_all_tests: bool = True
    random_fgsm: bool = True
    preset: str | None = "paper"

    def cycles(self, round_seeds: int | None, cycle_seeds: int, images: int) -> tuple[int, int]:
        return 1, min(round_seeds or images, images)


Protocol: TypeAlias = Fresh | Paper
PROTOCOLS: dict[str, Protocol] = {"fresh": Fresh(), "paper": Paper()}
