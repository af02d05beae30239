"""One cycle fuzzes, selects and trains. `harden`, `compare` and `study` all run it."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from robot.base.records import Array, Arrays, Rng
from robot.engine import spill
from robot.hardening.corpus import Corpus
from robot.hardening.retraining import Retrainer, joined
from robot.hardening.union_corpus import UnionCorpus
from robot.methods.generators import Traits
from robot.methods.mixture import Mixture
from robot.methods.selectors import Selector, select
from robot.methods.suite import Generator, Suite


class CycleResult(NamedTuple):
    seeds: Array
    suite: Suite
    kept: Suite
    radius: float
    outside: Array
    """A mask of the tests in `suite` that lie outside the threat at that radius."""
    losses: list[float]
    """There is one loss for each update of the weights."""
    fuzzing_seconds: float


class Cycle:
    """The generator and the selector must already be bound to the model."""

    def __init__(
        self, retrainer: Retrainer, generator: Generator, selector: Selector, logs_fol: bool
    ) -> None:
        self.retrainer, self.generator, self.selector = retrainer, generator, selector
        recipe, classifier = retrainer.recipe, retrainer.classifier
        rescore = not Traits.of(selector).takes_earlier_scores
        task = classifier, retrainer.seeds.draw, rescore
        self.corpus = (
            UnionCorpus(recipe.corpus, generator, *task, recipe.threat)
            if isinstance(generator, Mixture)
            else Corpus(recipe.corpus, generator, *task)
        )
        self.all_kept: Arrays = ()
        """The images and labels of every test so far, if the protocol trains on them all."""
        self.per_round, self._seed_count = recipe.cycles(len(retrainer.train))
        self._form = recipe.fol_form if logs_fol or Traits.of(selector).reads_fol else None
        self.threat = recipe.threat

    def run(
        self,
        ramp: float,
        keep: float,
        clean_ratio: float,
        rate: float,
        rng: Rng,
        watch: Callable[[Array, Suite], None] = lambda rows, suite: None,
    ) -> CycleResult:
        """Fuzz at the share `ramp` of the radius, and train on the share `keep` of the tests.

        `watch` is shown the seeds' rows and their tests before the model learns from them.
        """
        retrainer, recipe, began = self.retrainer, self.retrainer.recipe, time.perf_counter()
        threat = self.threat.with_size(self.threat.eps * (recipe.radius_factor * ramp))
        retrainer.classifier.reseed(rng)

        with retrainer.classifier.retraining():
            seeds, rows, suite = self.corpus.fuzz(self._seed_count, threat, rng, self._form)
        seconds = time.perf_counter() - began
        watch(rows, suite)
        kept = select(self.selector, suite, math.ceil(keep * len(suite)), rng)
        if recipe.follows_paper:
            self.all_kept = joined(self.all_kept, kept.tests, kept.labels)
            losses = retrainer.with_everything(self.all_kept, rate, rng)
        else:
            task = kept, seeds, rows, clean_ratio, rate, rng, threat, self.corpus.is_steered
            losses, gradients = retrainer.on_fresh(*task)
            self.corpus.review(kept, threat, rng, gradients)

        outside = threat.excludes(suite.tests, spill.take(seeds, suite.seed_indices))
        return CycleResult(seeds, suite, kept, threat.eps, outside, losses, seconds)
