"""The cells of a comparison."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from robot.hardening.budget import Budget
from robot.results.comparison import Cell, Method
from robot.results.testing import TestingCell
from robot.settings.schema import Config

_DEFAULT_PASSES = 100_000
_DEFAULT_METHODS = (
    "fol-fuzz@harden/all", "fol-fuzz/all", "adapt/all", "dlfuzz/all", "deepxplore/all",
    "pgd/deepgini",
)  # fmt: skip
_METHODS_FOR_A_THREAT = ("worst-of-k/zol", "worst-of-k/be-st", "worst-of-k@published/all")
_USUAL_GENERATORS, _USUAL_SELECTORS = ("fol-fuzz", "adapt", "dlfuzz"), ("be-st",)
_PGD, _PLAIN_PGD = ("pgd", "all"), ("pgd@plain", "all")
_RANDOM_CHANGES = ("worst-of-k@random", "all")
"""Plain augmentation: the control under natural changes, as PGD training is under a ball."""


def with_defaults(config: Config) -> Config:
    grid = config.compare.but(keep=config.compare.keep or (config.keep,))
    is_fresh = not config.rules.keeps_all_tests
    if is_fresh and not grid.seconds and not grid.passes:
        grid = grid.but(passes=(_DEFAULT_PASSES,))
    if grid.generators or grid.selectors or not (is_fresh or grid.methods):
        usual = (config.generator,) if config.natural_changes else _USUAL_GENERATORS
        grid = grid.but(
            generators=grid.generators or usual, selectors=grid.selectors or _USUAL_SELECTORS
        )
    elif not grid.methods:
        grid = grid.but(
            methods=_METHODS_FOR_A_THREAT if config.natural_changes else _DEFAULT_METHODS
        )
    return config.but(compare=grid)


def budgets(config: Config) -> list[Budget]:
    grid = config.compare
    given = [*(Budget(seconds=s) for s in grid.seconds), *(Budget(passes=p) for p in grid.passes)]
    return given or [Budget()]


def _pairs(config: Config) -> list[tuple[str, ...]]:
    grid = config.compare
    named = [tuple(part.strip() for part in method.split("/")) for method in grid.methods]
    selectors = [*(grid.selectors or ()), *["random"] * grid.controls]
    pairs = [*named, *itertools.product(grid.generators or (), selectors)]
    if not grid.controls:
        return pairs
    selecting = [generator for generator, selector in named if selector != "all"]
    has_plain = named and config.corpus.follows_feedback and _PLAIN_PGD[0] in config.generators
    chance = [(generator, "random") for generator in selecting[:1]]
    plain = [_RANDOM_CHANGES] if config.natural_changes else [_PGD, *[_PLAIN_PGD] * bool(has_plain)]
    return [*pairs, *chance, *plain]


def methods(config: Config) -> list[Method]:
    """Those of one generator stand together, so that they can share its pool."""
    grid, pairs = config.compare, _pairs(config)
    listed = (
        Method(generator=g, selector=s, keep=1.0 if s == "all" else keep, **budget._asdict())
        for (g, s), keep, budget in itertools.product(pairs, grid.keep, budgets(config))
    )
    return list(dict.fromkeys(listed))


def cells(config: Config) -> list[Cell]:
    """One seed of every method comes first, so that a drift in the machine's speed hits all."""
    seeds = range(config.seed, config.seed + config.compare.seeds)
    return [Cell(**dict(method), seed=seed) for seed in seeds for method in methods(config)]


def names_in_use(config: Config) -> dict[str, list[str]]:
    listed = methods(config)
    generators = [*(method.generator for method in listed), *config.compare.replay]
    selectors = [method.selector for method in listed]
    selectors += config.compare.testing.selectors if config.compare.testing.share else ()
    return {"generators": [*dict.fromkeys(generators)], "selectors": [*dict.fromkeys(selectors)]}


def is_control(method: Method) -> bool:
    plain = _PGD, _PLAIN_PGD, _RANDOM_CHANGES
    return method.selector == "random" or (method.generator, method.selector) in plain


def reference_cell(config: Config) -> Cell:
    """The one whose model the methods test as the hardened one. PGD's favours no fuzzer."""
    every = cells(config)
    return next((cell for cell in every if (cell.generator, cell.selector) == _PGD), every[0])


def testing_budget(config: Config) -> Budget:
    (seconds, passes), share = budgets(config)[0], config.compare.testing.share
    return Budget(seconds and share * seconds, passes and math.ceil(share * passes))


def testing_cells(
    config: Config, made_by: str | None, selectors: Sequence[str]
) -> list[TestingCell]:
    """On the original model; and on the hardened one, if the cell `made_by` has made that."""
    generators = dict.fromkeys(method.generator for method in methods(config))
    testers: list[dict[str, Any]] = [
        *({"role": "generator", "name": n, **testing_budget(config)._asdict()} for n in generators),
        *({"role": "selector", "name": name} for name in selectors if name != "all"),
    ]
    models: list[dict[str, Any]]
    models = [{"model": "original"}, *[{"model": "hardened", "made_by": made_by}] * bool(made_by)]
    return [
        TestingCell.model_validate({"seed": seed, **model, **tester})
        for model in models
        for seed in range(config.seed, config.seed + config.compare.seeds)
        for tester in testers
    ]
