"""The cells of a comparison."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from robot.evaluation.levels import STANDARD
from robot.experiments.compare.settings import GridSettings
from robot.hardening.recipe import Recipe
from robot.methods.budget import Budget
from robot.results.comparison import Cell, Method

_DEFAULT_PASSES = 100_000
_DEFAULT_METHODS = (
    "fol-fuzz@harden/all",
    "fol-fuzz/all",
    "adapt/all",
    "dlfuzz/all",
    "deepxplore/all",
    "pgd/deepgini",
    "n-fgsm/all",
)
_FOR_A_THREAT = {
    "threat": ("worst-of-k/zol", "worst-of-k/be-st", "worst-of-k@published/all"),
    "patch": ("patch-pgd/all",),
    "union": ("union/all", "union@worst/all"),
}
_USUAL_GENERATORS, _USUAL_SELECTORS = ("fol-fuzz", "adapt", "dlfuzz"), ("be-st",)
PGD, _PLAIN_PGD = "pgd/all", "pgd@plain/all"
_BY_CHANCE = {
    "threat": "worst-of-k@random/all",
    "patch": "patch-pgd@anywhere/all",
    "union": "union@lot/all",
}
"""Under each kind of `--threat` this is the control, as PGD training is under a ball."""


@dataclass(frozen=True)
class Plan:
    grid: GridSettings
    recipe: Recipe
    has_plain_pgd: bool

    @classmethod
    def of(cls, grid: GridSettings, recipe: Recipe, generator: str, named: Collection[str]) -> Self:
        """Fill in the grid's defaults. The generators that are `named` have options."""
        is_fresh = not recipe.follows_paper
        grid = grid.but(keep=grid.keep or (recipe.keep,))
        if is_fresh and not grid.seconds and not grid.passes:
            grid = grid.but(passes=(_DEFAULT_PASSES,))
        if grid.generators or grid.selectors or not (is_fresh or grid.methods):
            usual = _USUAL_GENERATORS if recipe.threat.ball else (generator,)
            grid = grid.but(generators=grid.generators or usual)
            grid = grid.but(selectors=grid.selectors or _USUAL_SELECTORS)
        elif not grid.methods:
            grid = grid.but(methods=_FOR_A_THREAT.get(recipe.threat.recipe, _DEFAULT_METHODS))
        return cls(grid, recipe, "pgd@plain" in named)

    @property
    def adds_cascade(self) -> bool:
        """Say whether the cascade follows FGSM+PGD on some of the images, and then decides."""
        return bool(self.grid.cascade_samples) and self.recipe.level is STANDARD

    def budgets(self) -> list[Budget]:
        by_time = [Budget(seconds=seconds) for seconds in self.grid.seconds]
        return by_time or [Budget(passes=passes) for passes in self.grid.passes] or [Budget()]

    def _pairs(self) -> list[tuple[str, ...]]:
        """Return the generator and the selector of each method, with the controls last."""
        generators, selectors = self.grid.generators or (), self.grid.selectors or ()
        named = [_pair(method) for method in self.grid.methods]
        if not self.grid.controls:
            return [*named, *itertools.product(generators, selectors)]
        crossed = itertools.product(generators, [*selectors, "random"])
        chance = [(generator, "random") for generator, selector in named if selector != "all"]
        controls = [PGD]
        if not self.recipe.threat.ball:
            controls = [_BY_CHANCE[self.recipe.threat.recipe]]
        elif named and self.has_plain_pgd and self.recipe.corpus.follows_feedback:
            controls.append(_PLAIN_PGD)
        return [*named, *crossed, *chance[:1], *map(_pair, controls)]

    def methods(self) -> list[Method]:
        """The methods of one generator stand together, so that they can share its pool."""
        methods = []
        for (generator, selector), keep in itertools.product(self._pairs(), self.grid.keep):
            share = 1.0 if selector == "all" else keep
            method = Method(generator=generator, selector=selector, keep=share)
            methods += [method.but(**budget._asdict()) for budget in self.budgets()]
        return list(dict.fromkeys(methods))

    @property
    def seeds(self) -> range:
        return range(self.recipe.seed, self.recipe.seed + self.grid.seeds)

    def is_lean(self, cell: Cell) -> bool:
        """A race's later seeds give only their final figures: no curves, and no saved model."""
        return cell.seed not in self.seeds

    def cells(self) -> list[Cell]:
        """One seed of every method comes first, so that a drift in the machine's speed hits all."""
        return [Cell(**dict(method), seed=seed) for seed in self.seeds for method in self.methods()]

    def names_in_use(self) -> dict[str, list[str]]:
        methods, testing = self.methods(), self.grid.testing
        generators = [*(method.generator for method in methods), *self.grid.replay]
        selectors = [method.selector for method in methods]
        selectors += testing.selectors if testing.share else ()
        return {
            "generators": list(dict.fromkeys(generators)),
            "selectors": list(dict.fromkeys(selectors)),
        }


def _pair(method: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in method.split("/"))


def is_control(method: Method) -> bool:
    return method.selector == "random" or method.name in (PGD, _PLAIN_PGD, *_BY_CHANCE.values())
