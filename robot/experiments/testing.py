"""The methods as testers of a model that stands still.

A generator fuzzes the images that the model gets right, in the corpus that it has for retraining.
Its tests are then classified by a pass that no budget pays for. A selector ranks one pool of tests,
of which some fail.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array, Rng
from robot.data.dataset import Split
from robot.evaluation.trial import correct
from robot.hardening.budget import Budget, Meter
from robot.hardening.corpus import Corpus
from robot.hardening.recipe import Recipe
from robot.methods.registry import generator_of
from robot.methods.selectors import chosen_rows
from robot.methods.subject import Subject, bound
from robot.methods.suite import Candidates, Suite
from robot.metrics import apfd
from robot.metrics.criteria import CoverageOptions, Criterion, Profile
from robot.models.neurons import activations
from robot.results.events import Listener, Stage
from robot.results.testing import STEPS, Curves, Tested, TestingCell, TestingCellResult

_PROFILE_SAMPLES = 1000
_POOL_RADII = (0.0, 0.25, 0.5, 0.75, 1.0)
"""Shares of the radius. At the whole radius an unhardened model fails every test."""
_SHARES_ASKED = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)

_Outcome = tuple[dict[str, float], Curves]


@dataclass
class TestingRunner:
    """It runs one cell at each call, and leaves the classifier as it was."""

    subject: Subject
    recipe: Recipe
    coverage: CoverageOptions
    images: Split
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    weights: Mapping[Tested, Sequence[Array]]
    criteria: Sequence[Criterion]
    emit: Listener

    def __post_init__(self) -> None:
        self._pools: dict[tuple[Tested, int], Suite] = {}
        self._profiles: dict[Tested, Profile] = {}
        self._compiled: set[str] = set()

    def __call__(self, cell: TestingCell, own: Path) -> TestingCellResult:
        self.emit(Stage(f"{cell.name} tests the {cell.model} model, seed {cell.seed}"))
        with self.subject.classifier.holding(self.weights[cell.model]):
            self.subject.classifier.reseed(stream(cell.seed, "testing"))
            figures, curves = self._fuzz(cell) if cell.role == "generator" else self._rank(cell)
        return TestingCellResult(cell=cell, figures=figures, curves=curves)

    def _fuzz(self, cell: TestingCell) -> _Outcome:
        recipe, classifier = self.recipe, self.subject.classifier
        seeds = self.images.take(correct(classifier, self.images))
        if not len(seeds):
            return {"seeds": 0}, {}
        budget, meter = Budget(cell.seconds, cell.passes), Meter(classifier)
        count, tally = min(recipe.cycle_seeds, len(seeds)), _Found(self._profile(cell.model))
        if budget.seconds and cell.name not in self._compiled:  # That is no part of the cost.
            self._corpus(cell, seeds).fuzz(count, recipe.threat, stream(cell.seed, "compile"), None)
            self._compiled.add(cell.name)
        tally.start(self._observer(), seeds, self.criteria)
        with meter.running():
            corpus = self._corpus(cell, seeds)
        while not corpus.visited or meter.share_of(budget) < 1:
            before, rng = meter.share_of(budget), stream(cell.seed, "testing", corpus.visited)
            with meter.running():
                images, rows, suite = corpus.fuzz(count, recipe.threat, rng, None)
                corpus.review(suite, recipe.threat, rng)
            if meter.share_of(budget) == before:
                raise RobotError(f"{cell.name} makes no tests, so it cannot spend its budget.")
            # A cycle's cost is shared evenly among its seeds, so that every budget ends alike.
            spent = np.linspace(before, meter.share_of(budget), count + 1)[1:][suite.seed_indices]
            paid = np.argsort(spent, kind="stable")[: np.count_nonzero(spent <= 1 + 1e-9)]
            if len(paid):
                tests, origins = suite.tests[paid], suite.seed_indices[paid]
                outside = recipe.threat.excludes(tests, images[origins])
                tally.add(spent[paid], rows[origins], outside, *self._observer()(tests))
        return tally.outcome()

    def _corpus(self, cell: TestingCell, seeds: Split) -> Corpus:
        """It draws the seeds in a shuffled order, round and round."""
        order, drawn = stream(cell.seed, "seeds").permutation(len(seeds)), 0

        def draw(count: int, rng: Rng) -> tuple[Array, Array, Array]:
            nonlocal drawn
            rows, drawn = order[np.arange(drawn, drawn + count) % len(order)], drawn + count
            return seeds.images(rows), seeds.labels[rows], rows

        # It holds whole cycles, and no more of them than it takes to hold every seed once.
        room = len(seeds) + -len(seeds) % min(self.recipe.cycle_seeds, len(seeds))
        options = self.recipe.corpus.but(seeds=min(self.recipe.corpus.seeds, room))
        generator = bound(self.generators[cell.name], self.subject)
        return Corpus(options, generator, self.subject.classifier, draw)

    def _observer(self) -> Callable[[Array], tuple[Array, Array]]:
        """From images to their neurons' values, if coverage is measured, and their classes."""
        classifier = self.subject.classifier
        if self.criteria:
            return functools.partial(activations, classifier)
        return lambda images: (np.empty(0), classifier.predict(images))

    def _profile(self, model: Tested) -> Profile | None:
        if self.criteria and model not in self._profiles:
            sample = self.subject.train.sample(_PROFILE_SAMPLES)
            self._profiles[model] = Profile.of(self.subject.classifier, sample, self.coverage)
        return self._profiles.get(model)

    def _rank(self, cell: TestingCell) -> _Outcome:
        if (key := (cell.model, cell.seed)) not in self._pools:
            self._pools = {key: self._pool(cell.seed)}
        pool, selector = self._pools[key], bound(self.selectors[cell.name], self.subject)
        failing = pool.failing[priority_order(selector, pool, cell.seed)]
        figures: dict[str, float] = {"tests": len(pool), "failures": int(failing.sum())}
        if (score := apfd(failing)) is None:
            return figures, {}
        found = np.cumsum([0, *failing]) / failing.sum()
        curve = np.interp(np.linspace(0, len(pool), STEPS + 1), np.arange(len(found)), found)
        return figures | {"apfd": score}, {"failures_found": tuple(curve.tolist())}

    def _pool(self, seed: int) -> Suite:
        """A test for each image: the image itself, or an attack's at a share of the radius."""
        classifier, threat, rng = (
            self.subject.classifier,
            self.recipe.threat,
            stream(seed, "pool"),
        )
        seeds, labels = self.images.images(), self.images.labels
        unchanged = np.zeros((len(seeds), *threat.member_shape(seeds.shape[1:])), np.float32)
        tests, lots = (
            threat.proposal(unchanged, seeds),
            rng.permutation(len(seeds)) % len(_POOL_RADII),
        )
        for lot, share in enumerate(_POOL_RADII):
            if share and (rows := lots == lot).any():
                task = seeds[rows], labels[rows], threat.with_size(threat.eps * share)
                attack = generator_of(threat.usual_attack)
                tests[rows] = attack.generate(classifier, *task, rng).images
                if threat.proposes_members:  # A member is relative to the size of its threat.
                    tests[rows] *= share
        found = Candidates.one_per_seed(tests)
        return Suite.score(classifier, found, seeds, labels, threat, self.recipe.fol_form)


def priority_order(selector: Any, pool: Suite, seed: int) -> Array:
    """The tests in the order in which the selector takes them up, as it may keep more and more.

    This is exact for a selector that returns its best first.
    """
    sizes = dict.fromkeys(math.ceil(share * len(pool)) for share in _SHARES_ASKED)
    chosen = [chosen_rows(selector, pool, size, stream(seed, "ranking")) for size in sizes]
    left_out = stream(seed, "left out").permutation(len(pool))
    return np.array(list(dict.fromkeys(np.concatenate([*chosen, left_out]).tolist())))


class _Found:
    """What a generator's tests have shown, each with the share of the budget spent by then."""

    def __init__(self, profile: Profile | None) -> None:
        self._profile = profile
        self._columns: dict[str, list[Array]] = {}

    def start(
        self,
        observe: Callable[[Array], tuple[Array, Array]],
        seeds: Split,
        criteria: Sequence[Criterion],
    ) -> None:
        """Coverage begins at that of the seeds."""
        self._labels, profile = seeds.labels, self._profile
        self._covered = {name: profile.nothing_covered(name) for name in criteria if profile}
        seen = observe(seeds.images())
        self._first = {name: int(gains.sum()) for name, gains in self._gains(*seen).items()}

    def _gains(self, values: Array, classes: Array) -> dict[str, Array]:
        return {
            name: covered.add(self._profile.cells(name, values, classes))
            for name, covered in self._covered.items()
            if self._profile
        }

    def add(self, spent: Array, rows: Array, outside: Array, values: Array, classes: Array) -> None:
        new = {"spent": spent, "rows": rows, "outside": outside, "classes": classes}
        for name, column in (new | self._gains(values, classes)).items():
            self._columns.setdefault(name, []).append(column)

    def outcome(self) -> _Outcome:
        def column(name: str) -> Array:
            return np.concatenate(self._columns.get(name, [np.empty(0, np.int64)]))

        labels, classes = self._labels[column("rows")], column("classes")
        failing, shares = labels != classes, np.linspace(0, 1 + 1e-9, STEPS + 1)
        tests = np.searchsorted(column("spent"), shares, side="right")

        def distinct(things: Array) -> Array:
            """How many different ones the failing tests have shown, at each share."""
            firsts = np.flatnonzero(failing)[
                np.unique(things[failing], axis=0, return_index=True)[1]
            ]
            return np.searchsorted(np.sort(firsts), tests)

        curves = {
            "seeds_broken": distinct(column("rows")),
            "class_pairs": distinct(np.stack([labels, classes], axis=1)),
        }
        for name, covered in self._covered.items():
            curves[name] = np.cumsum([self._first[name], *column(name)])[tests] / (
                covered.size or 1
            )
        figures = {"seeds": len(self._labels), "tests": len(labels), "failures": int(failing.sum())}
        outside = {"outside_ball": float(column("outside").mean())} if len(labels) else {}
        return (
            {**figures, **outside, **{name: float(curve[-1]) for name, curve in curves.items()}},
            {name: tuple(map(float, curve)) for name, curve in curves.items()},
        )
