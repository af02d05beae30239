"""The values of `--attack`, as data: a cheap opening, and the steps that follow it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from robot.evaluation import sequences
from robot.evaluation.trial import Trial
from robot.methods.attacks.natural import GridSearch
from robot.threats.natural import NaturalChanges
from robot.threats.protocol import ThreatModel


class Opening(NamedTuple):
    """What every measurement begins with, and all that a round's validation runs."""

    label: str
    title: str
    passes: int
    """For one image, with its self-checks."""
    run: Callable[[Trial, bool], None]
    """Its flag says whether FGSM starts from a random point."""


GRADIENTS = Opening("fgsm+pgd", "FGSM+PGD", 28, sequences.run_fgsm_and_pgd)
_COARSE = GridSearch(points=45, steps=0)
_COARSE_GRID = Opening(
    "coarse-grid", "a coarse grid", 60,
    lambda trial, _: sequences.run_grid("coarse grid", _COARSE, trial),
)  # fmt: skip
_FEW_QUERIES = Opening("queries", "queries", 1200, lambda trial, _: sequences.run_queries(trial))
_THEN_QUERIES = "+queries"


class Level(NamedTuple):
    name: str
    label: str
    """What a result calls it."""
    title: str
    """What a sentence calls it."""
    summary: str
    steps: tuple[Callable[[Trial, int], None], ...] = ()
    """What follows the opening."""
    passes: int = 0
    """Of the steps, for an image that withstands them."""
    is_sequential: bool = False
    """Whether it confirms a target by a sequential test, which stops once the answer is clear."""
    opening: Opening = GRADIENTS

    def run(self, trial: Trial, give_up_below: int = 0) -> None:
        """Its steps, until fewer than `give_up_below` images are robust."""
        for step in self.steps:
            step(trial, give_up_below)

    def then_queries(self) -> "Level":
        """For a deployed file that its source's gradients describe badly."""
        label, title = self.label + _THEN_QUERIES, f"{self.title} and queries"
        return self._replace(label=label, title=title, steps=(*self.steps, sequences.run_queries))


STANDARD = Level("standard", GRADIENTS.label, GRADIENTS.title, "FGSM and 10 steps of PGD.")
CASCADE = Level(
    "cascade", "cascade", "the cascade",
    "Those, then gradient steps and Square queries wherever an image may still fall.",
    (sequences.run_cascade, sequences.run_where_margins_mislead), 700, is_sequential=True,
)  # fmt: skip
STRONG = Level(
    "strong", "strong", "the strong attacks",
    "Those, then apgd-ce, apgd-t, fab-t and square: AutoAttack's standard suite.",
    (sequences.run_cascade, sequences.run_autoattack), 10_000,
)  # fmt: skip
LEVELS = {level.name: level for level in (STANDARD, CASCADE, STRONG)}
"""From the weakest to the strongest. Every command takes each of them."""
PROOF = CASCADE._replace(name="proof", summary="For harden: train against bounds, until proved.")
"""A target for the proved share. The cascade gives the upper bound that stands beside it."""

_REFINED = partial(sequences.run_grid, "refined grid", GridSearch())
_DENSE = partial(sequences.run_grid, "dense grid", GridSearch(points=3000, starts=10, steps=50))
GRID = Level(
    "grid", "grid", "a grid with local refinement", "", (_REFINED,), 450,
    is_sequential=True, opening=_COARSE_GRID,
)  # fmt: skip
DENSE_GRID = Level(
    "dense-grid", "dense-grid", "a dense grid with local refinement", "", (_REFINED, _DENSE), 4000,
    opening=_COARSE_GRID,
)  # fmt: skip
QUERIES = Level(
    "queries", "queries", "queries alone",
    "For evaluate: rays and square, with no gradients. They can overstate robustness by far.",
    opening=_FEW_QUERIES,
)  # fmt: skip
MANY_QUERIES = Level(
    "many-queries", "many-queries", "many queries alone", "",
    (partial(sequences.run_queries, effort=8),), 9000, opening=_FEW_QUERIES,
)  # fmt: skip
_BY_LABEL = {one.label: one for one in (*LEVELS.values(), GRID, DENSE_GRID, QUERIES, MANY_QUERIES)}
_BY_LABEL[STANDARD.name] = STANDARD


def level_named(name: str, threat: ThreatModel | None = None, by_queries: bool = False) -> Level:
    """What `--attack name` runs under this threat, with or without the model's gradients.

    Any other name than a level's is that of a single attack, which follows the opening.
    """
    if isinstance(threat, NaturalChanges):
        return DENSE_GRID if name == STRONG.name else GRID
    if name == PROOF.name:
        return PROOF
    if name == QUERIES.name:
        return MANY_QUERIES
    if name in LEVELS:
        return (MANY_QUERIES if LEVELS[name].steps else QUERIES) if by_queries else LEVELS[name]
    opening = _FEW_QUERIES if by_queries else GRADIENTS
    return Level(name, f"{opening.label}+{name}", f"{opening.title}+{name}", "", opening=opening)


def level_of(label: str) -> Level:
    """From what a result calls it, or calls an opening alone."""
    if label == _COARSE_GRID.label:
        return alone(_COARSE_GRID)
    if label.endswith(_THEN_QUERIES):
        return level_of(label.removesuffix(_THEN_QUERIES)).then_queries()
    first, _, single = label.rpartition("+")
    return _BY_LABEL.get(label) or level_named(single, by_queries=first == QUERIES.label)


def alone(opening: Opening) -> Level:
    """The level that runs this opening, and nothing after it."""
    return Level(opening.label, opening.label, opening.title, "", opening=opening)


def opening_for(threat: ThreatModel, by_queries: bool) -> Opening:
    return level_named(STANDARD.name, threat, by_queries).opening


def run_standard(trial: Trial, random_fgsm: bool = False) -> None:
    """The opening that suits the trial's threat and model."""
    opening_for(trial.threat, trial.by_queries).run(trial, random_fgsm)
    trial.opened = trial.robust
