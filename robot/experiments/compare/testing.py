"""The second part of `compare`: the methods test the original model and a hardened one.

A generator fuzzes the images that the model gets right, in the corpus that it has for retraining.
Its tests are then classified by a pass that no budget pays for. A selector ranks one pool of tests,
of which some fail.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Rng
from robot.data.archives import load_arrays
from robot.data.dataset import Split
from robot.evaluation.portions import correct
from robot.experiments.bench import Bench
from robot.experiments.compare.cells import state_file
from robot.experiments.compare.plan import Plan
from robot.experiments.compare.summary import testing_rows
from robot.experiments.grid import Experiment, cell_name
from robot.hardening.corpus import Corpus
from robot.methods.budget import Budget, Meter
from robot.methods.registry import generator_of
from robot.methods.selectors import chosen_rows
from robot.methods.suite import Candidates, Suite
from robot.metrics import apfd
from robot.metrics.criteria import CoverageOptions, Profile
from robot.models.neurons import activations, neurons_of
from robot.results.comparison import Cell
from robot.results.events import Stage
from robot.results.testing import STEPS, Testing, TestingCell, TestingCellResult

_PROFILE_SAMPLES = 1000
_POOL_RADII = (0.0, 0.25, 0.5, 0.75, 1.0)
"""These are shares of the radius. At the whole radius an unhardened model fails every test."""
_SHARES_ASKED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_SHARES_SPENT = np.linspace(0, 1 + 1e-9, STEPS + 1)


class Testers(Experiment[TestingCell, TestingCellResult]):
    """Each cell lets one generator or one selector test one model, which stands still."""

    result_type, folder, is_quiet = TestingCellResult, "testing", True

    def __init__(self, bench: Bench, plan: Plan, coverage: CoverageOptions) -> None:
        bench.reset()
        self._bench, self._plan, self._coverage = bench, plan, coverage
        options, (seconds, passes) = plan.grid.testing, plan.budgets()[0]
        share = options.share
        self._budget = Budget(seconds and share * seconds, passes and math.ceil(share * passes))
        self._images, self._criteria = bench.held_out.sample(options.samples), options.criteria
        self._selectors = [
            name
            for name in bench.selectors
            if name != "all" and self._works(f"the selector {name}", bench.selector, name)
        ]
        if not self._works("coverage", neurons_of, bench.classifier, self._images.images(slice(1))):
            self._criteria = ()
        self._weights: dict[str, Sequence[Array]] = {"original": bench.original}
        self._hardened_by: Cell | None = None
        self._profiles: dict[str, Profile] = {}
        self._pools: dict[Hashable, Suite] = {}
        self._compiled: set[str] = set()

    def _works(self, what: str, function: Callable[..., Any], *arguments: Any) -> bool:
        try:
            function(*arguments)
        except RobotError as error:
            self._bench.subject.briefing.warn(f"Testing leaves out {what}. {error}")
            return False
        return True

    def add_hardened(self, cell: Cell, folder: Path) -> None:
        """Also test the model that this `cell` has left in the `folder` of the cells."""
        if (path := state_file(folder, cell)).exists():
            self._weights["hardened"], self._hardened_by = [*load_arrays(path)[1].values()], cell
        else:
            warning = f"Testing leaves out the hardened model, since {cell.name} has left none."
            self._bench.subject.briefing.warn(warning)

    def cells(self) -> list[TestingCell]:
        generators = dict.fromkeys(method.generator for method in self._plan.methods())
        budget = self._budget._asdict()
        testers = [{"role": "generator", "name": one, **budget} for one in generators]
        testers += [{"role": "selector", "name": one} for one in self._selectors]
        models = [{"model": "original"}]
        if self._hardened_by:
            models.append({"model": "hardened", "made_by": cell_name(self._hardened_by)})
        return [
            TestingCell.model_validate({"seed": seed, **model, **tester})
            for model, seed, tester in itertools.product(models, self._plan.seeds, testers)
        ]

    def summary(self, results: tuple[TestingCellResult, ...]) -> Testing:
        rows, cell = tuple(testing_rows(results)), self._hardened_by
        by = f"{cell.name}, seed {cell.seed}" if cell else None
        return Testing(**self._budget._asdict(), hardened_by=by, rows=rows, cells=results)

    def group(self, cell: TestingCell) -> Hashable:
        """The cells of a generator share what was compiled, and selectors share their pool."""
        return cell.name if cell.role == "generator" else (cell.model, cell.seed)

    def run(self, cell: TestingCell, own: Path) -> TestingCellResult:
        self._bench.emit(Stage(f"{cell.name} tests the {cell.model} model, seed {cell.seed}"))
        with self._bench.classifier.holding(self._weights[cell.model]):
            self._bench.classifier.reseed(stream(cell.seed, "testing"))
            figures, curves = self._fuzz(cell) if cell.role == "generator" else self._rank(cell)
        return TestingCellResult(cell=cell, figures=figures, curves=curves)

    def _fuzz(self, cell: TestingCell) -> tuple[dict[str, float], dict[str, Any]]:
        classifier, train = self._bench.classifier, self._bench.subject.train
        if not len(seeds := self._images.take(correct(classifier, self._images))):
            return {"seeds": 0}, {}
        if self._criteria and cell.model not in self._profiles:
            sample = train.sample(_PROFILE_SAMPLES)
            self._profiles[cell.model] = Profile.of(classifier, sample, self._coverage)
        profile = self._profiles.get(cell.model)
        covered = {name: profile.nothing_covered(name) for name in self._criteria if profile}
        gains = {name: np.zeros(STEPS + 1) for name in ("seeds_broken", "class_pairs", *covered)}

        def classify(images: Array, steps: Array) -> Array:
            """Credit each image's new coverage to its step of the curves, and return its class."""
            if not profile:
                return classifier.predict(images)
            values, classes = activations(classifier, images)
            for name, cells in covered.items():
                np.add.at(gains[name], steps, cells.add(profile.cells(name, values, classes)))
            return classes

        classify(seeds.images(), np.zeros(len(seeds), int))  # Coverage begins at that of the seeds.
        first_steps: dict[tuple[str, Hashable], int] = {}
        figures: dict[str, float] = {"seeds": len(seeds), "tests": 0, "failures": 0}
        strays = 0
        for tests, rows, steps, outside in self._paid_tests(cell, seeds):
            labels, classes = seeds.labels[rows], classify(tests, steps)
            for at in np.flatnonzero(classes != labels):
                first_steps.setdefault(("seeds_broken", rows[at]), steps[at])
                first_steps.setdefault(("class_pairs", (labels[at], classes[at])), steps[at])
                figures["failures"] += 1
            figures["tests"] += len(tests)
            strays += int(outside.sum())
        if figures["tests"]:
            figures["outside_ball"] = strays / figures["tests"]
        for (name, _), step in first_steps.items():
            gains[name][step] += 1
        sizes: dict[str, int] = {name: cells.size or 1 for name, cells in covered.items()}
        curves = {name: (own.cumsum() / sizes.get(name, 1)).tolist() for name, own in gains.items()}
        return figures | {name: curve[-1] for name, curve in curves.items()}, curves

    def _paid_tests(self, cell: TestingCell, seeds: Split) -> Iterator[tuple[Array, ...]]:
        """Yield, for each cycle, the tests that the budget pays for, in the order of their cost.

        Each test comes with its seed's row, its step of the curves, and whether it left the threat.
        """
        threat, count = self._plan.recipe.threat, min(self._plan.recipe.cycle_seeds, len(seeds))
        budget, meter = Budget(cell.seconds, cell.passes), Meter(self._bench.classifier)
        if budget.seconds and cell.name not in self._compiled:  # No budget pays for compiling.
            self._corpus(cell, seeds, count).fuzz(count, threat, stream(cell.seed, "compile"), None)
            self._compiled.add(cell.name)
        with meter.running():
            corpus = self._corpus(cell, seeds, count)
        while (before := meter.share_of(budget)) < 1 or not corpus.visited:
            rng = stream(cell.seed, "testing", corpus.visited)
            with meter.running():
                images, rows, suite = corpus.fuzz(count, threat, rng, None)
                corpus.review(suite, threat, rng)
            if meter.share_of(budget) == before:
                raise RobotError(f"{cell.name} makes no tests, so it cannot spend its budget.")
            # A cycle's cost is shared evenly among its seeds, so that every budget ends alike.
            spent = np.linspace(before, meter.share_of(budget), count + 1)[1:][suite.seed_indices]
            steps = np.searchsorted(_SHARES_SPENT, spent)
            if len(paid := np.argsort(spent, kind="stable")[: np.count_nonzero(steps <= STEPS)]):
                tests, origins = suite.tests[paid], suite.seed_indices[paid]
                yield tests, rows[origins], steps[paid], threat.excludes(tests, images[origins])

    def _corpus(self, cell: TestingCell, seeds: Split, cycle_seeds: int) -> Corpus:
        """The corpus draws the seeds in a shuffled order, round and round."""
        order = itertools.cycle(stream(cell.seed, "seeds").permutation(len(seeds)))

        def draw(count: int, rng: Rng) -> tuple[Array, Array, Array]:
            rows = np.fromiter(order, np.int64, count)
            return seeds.images(rows), seeds.labels[rows], rows

        # It holds whole cycles, and no more of them than it takes to hold every seed once.
        room, options = len(seeds) + -len(seeds) % cycle_seeds, self._plan.recipe.corpus
        options = options.but(seeds=min(options.seeds, room))
        return Corpus(options, self._bench.generator(cell.name), self._bench.classifier, draw)

    def _rank(self, cell: TestingCell) -> tuple[dict[str, float], dict[str, Any]]:
        if (key := self.group(cell)) not in self._pools:
            self._pools = {key: self._pool(stream(cell.seed, "pool"))}
        pool = self._pools[key]
        failing = pool.failing[priority_order(self._bench.selector(cell.name), pool, cell.seed)]
        figures: dict[str, float] = {"tests": len(pool), "failures": int(failing.sum())}
        if (score := apfd(failing)) is None:
            return figures, {}
        found = np.cumsum([0, *failing]) / failing.sum()
        curve = np.interp(np.linspace(0, len(pool), STEPS + 1), np.arange(len(found)), found)
        return figures | {"apfd": score}, {"failures_found": curve.tolist()}

    def _pool(self, rng: Rng) -> Suite:
        """Make a test for each image: the image itself, or an attack's at a share of the radius."""
        classifier, recipe = self._bench.classifier, self._plan.recipe
        threat, seeds, labels = recipe.threat, self._images.images(), self._images.labels
        unchanged = np.zeros((len(seeds), *threat.member_shape(seeds.shape[1:])), np.float32)
        tests = threat.proposal(unchanged, seeds)
        attack = generator_of(threat.usual_attack)
        lots = rng.permutation(len(seeds)) % len(_POOL_RADII)
        for lot, share in enumerate(_POOL_RADII):
            if share and (rows := lots == lot).any():
                task = seeds[rows], labels[rows], threat.with_size(threat.eps * share)
                tests[rows] = attack.generate(classifier, *task, rng).images
                if threat.proposes_members:  # A member is relative to the size of its threat.
                    tests[rows] *= share
        found = Candidates.one_per_seed(tests)
        return Suite.score(classifier, found, seeds, labels, threat, recipe.fol_form)


def priority_order(selector: Any, pool: Suite, seed: int) -> Array:
    """Order the tests as the selector takes them up when it may keep more and more of them.

    The order is exact for a selector that returns its best test first.
    """
    sizes = dict.fromkeys(math.ceil(share * len(pool)) for share in _SHARES_ASKED)
    chosen = [chosen_rows(selector, pool, size, stream(seed, "ranking")) for size in sizes]
    left_out = stream(seed, "left out").permutation(len(pool))
    return np.array(list(dict.fromkeys(np.concatenate([*chosen, left_out]).tolist())))
