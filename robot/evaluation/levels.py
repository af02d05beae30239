"""The values of `--attack`, as data. Each level is a cheap opening and the steps that follow it."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from robot.evaluation import sequences
from robot.evaluation.portions import FrozenSet
from robot.evaluation.trial import Trial
from robot.threats.spelling import known_threats
from robot.threats.threat import Threat
from robot.threats.union import Union


class Opening(NamedTuple):
    """The attacks that begin every measurement. A round's validation runs nothing else."""

    label: str
    title: str
    passes: int
    """The passes through the model for one image, self-checks included."""
    run: Callable[[Trial], None]


GRADIENTS = Opening("fgsm+pgd", "FGSM+PGD", 28, sequences.run_fgsm_and_pgd)
_FEW_QUERIES = Opening("queries", "queries", 1200, sequences.run_queries)
_THEN_QUERIES = "+queries"


class Level(NamedTuple):
    name: str
    label: str
    """What a result calls it."""
    title: str
    """What a sentence calls it."""
    summary: str = ""
    steps: tuple[Callable[[Trial], None], ...] = ()
    passes: int = 0
    """The passes that the steps spend on an image that withstands them."""
    is_sequential: bool = False
    """Whether it confirms a target by a sequential test, which stops once the answer is clear."""
    opening: Opening = GRADIENTS

    def run(self, trial: Trial) -> None:
        """Run the steps. The opening must have run already."""
        for step in self.steps:
            step(trial)

    def survival(self, trial: Trial, images: int) -> float:
        """Return the share of the opening's survivors that the steps leave, in the first images."""
        self.run(part := trial.part(slice(images)))
        return float(part.robust.sum() / max(trial.robust[:images].sum(), 1))

    def then_queries(self) -> "Level":
        """Add queries, for a deployed file that its source's gradients describe badly."""
        label, title = self.label + _THEN_QUERIES, f"{self.title} and queries"
        return self._replace(label=label, title=title, steps=(*self.steps, _query_the_balls))


def _query_the_balls(trial: Trial) -> None:
    trial.on_each(lambda one: sequences.run_queries(one) if one.threat.ball else None)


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
"""Every command takes these levels, which go from the weakest to the strongest."""
PROOF = CASCADE._replace(name="proof", summary="For harden: train against bounds, until proved.")
"""The target is for the proved share, and the cascade gives the upper bound beside it."""
QUERIES = Level(
    "queries", "queries", "queries alone",
    "For evaluate: rays and square, with no gradients. They can overstate robustness by far.",
    opening=_FEW_QUERIES,
)  # fmt: skip
MANY_QUERIES = Level(
    "many-queries", "many-queries", "many queries alone", "",
    (partial(sequences.run_queries, queries=4000),), 9000, opening=_FEW_QUERIES,
)  # fmt: skip


def alone(opening: Opening) -> Level:
    """Return the level that runs this opening and nothing after it."""
    return Level(opening.label, opening.label, opening.title, opening=opening)


@cache
def _own_levels(kind: type[Threat]) -> list[Level]:
    """Make a level of each search that the threat brings. Each level includes the earlier ones."""
    first, *later = kind.searches
    run = partial(sequences.run_search, first)
    levels = [alone(opening := Opening(first.label, first.title, first.passes, run))]
    steps: tuple[Callable[[Trial], None], ...] = ()
    for search in later:
        steps += (partial(sequences.run_search, search),)
        level = Level(search.label, search.label, search.title, "", steps, search.passes)
        levels.append(level._replace(is_sequential=len(steps) == 1, opening=opening))
    return levels


@cache
def _of_union(name: str, own: tuple[Level, ...]) -> Level:
    """Make the level that runs each part's `own`."""
    level = _own_levels(Union)[2 if name == STRONG.name else 1]
    return level._replace(
        steps=(partial(_run_each, name),),
        passes=sum(one.passes for one in own),
        opening=level.opening._replace(
            passes=sum(one.opening.passes for one in own), run=_open_each
        ),
    )


def _open_each(trial: Trial) -> None:
    trial.on_each(lambda one: run_standard(one, one.frozen))


def _run_each(name: str, trial: Trial) -> None:
    trial.on_each(lambda one: level_named(name, one.threat).run(one))


def level_named(name: str, threat: Threat | None = None, by_queries: bool = False) -> Level:
    """Return what `--attack name` runs under this threat, with or without the model's gradients.

    A name that is not a level's stands for a single attack, which follows the opening.
    """
    if threat and threat.parts[1:]:
        name = name if name == STRONG.name else CASCADE.name
        return _of_union(name, tuple(level_named(name, part) for part in threat.parts))
    if threat and threat.searches:
        levels = _own_levels(type(threat))
        return levels[1] if name != STRONG.name and len(levels) > 1 else levels[-1]
    if name == PROOF.name:
        return PROOF
    if name == QUERIES.name:
        return MANY_QUERIES
    if name in LEVELS:
        return (MANY_QUERIES if LEVELS[name].steps else QUERIES) if by_queries else LEVELS[name]
    opening = _FEW_QUERIES if by_queries else GRADIENTS
    return Level(name, f"{opening.label}+{name}", f"{opening.title}+{name}", opening=opening)


def level_of(label: str) -> Level:
    """Return the level that a result names."""
    if label.endswith(_THEN_QUERIES):
        return level_of(label.removesuffix(_THEN_QUERIES)).then_queries()
    own = [level for kind in known_threats() for level in _own_levels(kind)]
    by_label = {level.label: level for level in (*own, *LEVELS.values(), QUERIES, MANY_QUERIES)}
    first, _, single = label.rpartition("+")
    return by_label.get(label) or level_named(single, by_queries=first == QUERIES.label)


def opening_for(threat: Threat, by_queries: bool) -> Opening:
    return level_named(STANDARD.name, threat, by_queries).opening


def run_standard(trial: Trial, frozen: FrozenSet | None = None) -> None:
    """Run the opening that suits the threat and the model, and add its failures to `frozen`."""
    trial.frozen = frozen
    opening_for(trial.threat, trial.conditions.by_queries).run(trial)
    trial.frozen = None
    trial.opened = np.all([*trial.alone.values()] or [trial.robust], axis=0)
