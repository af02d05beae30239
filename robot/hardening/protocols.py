"""The two ways to retrain and to judge the result: on fresh attacks, or as the paper does."""

from typing import NamedTuple

FRESH_ONLY = (
    "corpus", "averaging", "trades_weight", "anneal_rounds", "class_floor", "radius_factor"
)  # fmt: skip


class Protocol(NamedTuple):
    judges_by_frozen_set: bool = False
    """Whether the figure is the accuracy on stored attacks against the original model."""
    keeps_all_tests: bool = False
    """Whether a round is one cycle, which trains on the training set and every test so far."""

    def cycles(self, round_seeds: int | None, cycle_seeds: int, images: int) -> tuple[int, int]:
        """Return the cycles in a round and the seeds in a cycle, for this many training images."""
        if self.keeps_all_tests:
            return 1, min(round_seeds or images, images)
        round_seeds = round_seeds or min(max(2 * images, 1024), 8192)
        seeds = min(cycle_seeds, images, round_seeds)
        return round(round_seeds / seeds), seeds


PROTOCOLS = {"fresh": Protocol(), "paper": Protocol(True, True)}
