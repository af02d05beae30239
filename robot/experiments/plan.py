"""The cells of a comparison."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from robot.experiments.settings import GridSettings
from robot.hardening.budget import Budget
from robot.hardening.recipe import Recipe
from robot.results.comparison import Cell, Method
from robot.results.testing import TestingCell

_DEFAULT_PASSES = 100_000
_DEFAULT_METHODS = (
    "fol-fuzz@harden/all", "fol-fuzz/all", "adapt/all", "dlfuzz/all", "deepxplore/all",
    "pgd/deepgini",
)  # fmt: skip
_METHODS_FOR_A_THREAT = ("worst-of-k/zol", "worst-of-k/be-st", "worst-of-k@published/all")
_USUAL_GENERATORS, _USUAL_SELECTORS = ("fol-fuzz", "adapt", "dlfuzz"), ("be-st",)
_PGD, _PLAIN_PGD = ("pgd", "all"), ("pgd@plain", "all")
_RANDOM_CHANGES = ("worst-of-k@random", "all")
"""Plain augmentation is the control under natural changes, as PGD training is under a ball."""


@dataclass(frozen=True)
class Plan:
    grid: GridSettings
    recipe: Recipe
    has_plain_pgd: bool

    @classmethod
    def of(cls, grid: GridSettings, recipe: Recipe, generator: str, named: Collection[str]) -> Self:
        """Fill in the grid's defaults. The generators that are `named` have options."""
        grid, is_fresh = (
            grid.but(keep=grid.keep or (recipe.keep,)),
            not recipe.rules.keeps_all_tests,
        )
        if is_fresh and not grid.seconds and not grid.passes:
            grid = grid.but(passes=(_DEFAULT_PASSES,))
        if grid.generators or grid.selectors or not (is_fresh or grid.methods):
            usual = _USUAL_GENERATORS if recipe.threat.ball else (generator,)
            grid = grid.but(
                generators=grid.generators or usual, selectors=grid.selectors or _USUAL_SELECTORS
            )
        elif not grid.methods:
            methods = _DEFAULT_METHODS if recipe.threat.ball else _METHODS_FOR_A_THREAT
            grid = grid.but(methods=methods)
        return cls(grid, recipe, _PLAIN_PGD[0] in named)

    def budgets(self) -> list[Budget]:
        by_time = [Budget(seconds=seconds) for seconds in self.grid.seconds]
        return by_time or [Budget(passes=passes) for passes in self.grid.passes] or [Budget()]

    def _pairs(self) -> list[tuple[str, ...]]:
        grid = self.grid
        named = [tuple(part.strip() for part in method.split("/")) for method in grid.methods]
        if not grid.controls:
            return [*named, *itertools.product(grid.generators or (), grid.selectors or ())]
        crossed = itertools.product(grid.generators or (), [*(grid.selectors or ()), "random"])
        chance = [(generator, "random") for generator, selector in named if selector != "all"]
        if not self.recipe.threat.ball:
            return [*named, *crossed, *chance[:1], _RANDOM_CHANGES]
        has_plain = named and self.has_plain_pgd and self.recipe.corpus.follows_feedback
        return [*named, *crossed, *chance[:1], *([_PGD, _PLAIN_PGD] if has_plain else [_PGD])]

    def methods(self) -> list[Method]:
        """The methods of one generator stand together, so that they can share its pool."""
        listed = (
            Method(generator=g, selector=s, keep=1.0 if s == "all" else keep, **budget._asdict())
            for (g, s), keep, budget in itertools.product(
                self._pairs(), self.grid.keep, self.budgets()
            )
        )
        return list(dict.fromkeys(listed))

    @property
    def seeds(self) -> range:
        return range(self.recipe.seed, self.recipe.seed + self.grid.seeds)

    def cells(self) -> list[Cell]:
        """One seed of every method comes first, so that a drift in the machine's speed hits all."""
        return [Cell(**dict(method), seed=seed) for seed in self.seeds for method in self.methods()]

    def names_in_use(self) -> dict[str, list[str]]:
        listed, testing = self.methods(), self.grid.testing
        generators = [*(method.generator for method in listed), *self.grid.replay]
        selectors = [method.selector for method in listed]
        selectors += testing.selectors if testing.share else ()
        return {
            "generators": list(dict.fromkeys(generators)),
            "selectors": list(dict.fromkeys(selectors)),
        }

    def reference_cell(self) -> Cell:
        """Choose the cell whose model is tested as the hardened one. PGD's favours no fuzzer."""
        every = self.cells()
        return next((cell for cell in every if (cell.generator, cell.selector) == _PGD), every[0])

    def testing_budget(self) -> Budget:
        (seconds, passes), share = self.budgets()[0], self.grid.testing.share
        return Budget(seconds and share * seconds, passes and math.ceil(share * passes))

    def testing_cells(self, made_by: str | None, selectors: Sequence[str]) -> list[TestingCell]:
        """They test the original model, and the hardened one if the cell `made_by` has made it."""
        generators = dict.fromkeys(method.generator for method in self.methods())
        budget = self.testing_budget()._asdict()
        testers: list[dict[str, Any]] = [
            *({"role": "generator", "name": name, **budget} for name in generators),
            *({"role": "selector", "name": name} for name in selectors if name != "all"),
        ]
        models = [{"model": "original"}]
        models += [{"model": "hardened", "made_by": made_by}] if made_by else []
        return [
            TestingCell.model_validate({"seed": seed, **model, **tester})
            for model, seed, tester in itertools.product(models, self.seeds, testers)
        ]


def is_control(method: Method) -> bool:
    plain = _PGD, _PLAIN_PGD, _RANDOM_CHANGES
    return method.selector == "random" or (method.generator, method.selector) in plain
