"""The cells of a comparison."""

import itertools

from robot.config.schema import Config
from robot.hardening.budget import Budget
from robot.results.comparison import Cell, Method

_DEFAULT_SECONDS = 20.0
_PLAIN_TRAINING = "pgd", "all"


def with_defaults(config: Config) -> Config:
    grid = config.compare.but(keep=config.compare.keep or (config.keep,))
    if not config.rules.keeps_all_tests and not grid.seconds and not grid.passes:
        grid = grid.but(seconds=(_DEFAULT_SECONDS,))
    return config.but(compare=grid)


def budgets(config: Config) -> list[Budget]:
    grid = config.compare
    given = [*(Budget(seconds=s) for s in grid.seconds), *(Budget(passes=p) for p in grid.passes)]
    return given or [Budget()]


def methods(config: Config) -> list[Method]:
    """Those of one generator stand together, so that they can share its pool."""
    grid = config.compare
    selectors = [*grid.selectors, "random"] if grid.controls else grid.selectors
    pairs = [*itertools.product(grid.generators, selectors), *[_PLAIN_TRAINING] * grid.controls]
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
    return {"generators": [*dict.fromkeys(generators)], "selectors": [*dict.fromkeys(selectors)]}


def is_control(method: Method) -> bool:
    return method.selector == "random" or (method.generator, method.selector) == _PLAIN_TRAINING
