"""Algorithm 1 of RobOT: fuzz, select, retrain, validate, until the requirement holds. No I/O."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robot import policy, spill
from robot.classifier.adapter import Classifier
from robot.corpus import Corpus
from robot.data.dataset import Split
from robot.evaluation.validation import Validator
from robot.events import Advanced, Confirmed, Listener, RoundFinished, Stage
from robot.randomness import stream
from robot.recipe import Recipe
from robot.results import StopReason
from robot.retraining import Retrainer, joined
from robot.selection import Selector, select
from robot.state import Checkpoint, Progress, RoundSoFar, annealed
from robot.subject import learned, restore
from robot.suite import Generator
from robot.threat import Threat

_EXAMPLES = 8


@dataclass
class Loop:
    classifier: Classifier
    train: Split
    validator: Validator
    generator: Generator
    selector: Selector
    threat: Threat
    recipe: Recipe
    emit: Listener
    on_checkpoint: Callable[[Checkpoint], None]

    def __post_init__(self) -> None:
        self._retrainer = Retrainer(self.classifier, self.train, self.recipe, self.emit)
        self._cycles, self._seeds_per_cycle = self.recipe.cycles(len(self.train))
        self._corpus = Corpus(
            self.recipe.corpus, self.generator, self.classifier, self._retrainer.draw
        )
        self._clock_zero = time.perf_counter()

    def run(self, resume_from: Checkpoint | None = None) -> tuple[StopReason, Checkpoint]:
        state = self._restore(resume_from) if resume_from else self._begin()
        while True:
            if not state.progress.current.cycles:
                minutes = self._minutes()
                if not policy.is_annealing(state.progress.history, minutes, self.recipe):
                    state, minutes = self._confirm(state), self._minutes()
                if reason := policy.stop_reason(state.progress.history, minutes, self.recipe):
                    return reason, state
            self.emit(Stage(f"round {len(state.progress.history)}", self._cycles))
            while not self._round_is_over(state.progress.current):
                state = self._cycle(state)
            state = self._validate(state)

    def _cycle(self, state: Checkpoint) -> Checkpoint:
        """Tests go stale within a few dozen updates, so a round is many of these."""
        began, progress, recipe = time.perf_counter(), state.progress, self.recipe
        rng = stream(recipe.seed, "cycle", len(progress.history), progress.current.cycles)
        self.classifier.reseed(rng)
        threat = self.threat.scaled(recipe.radius_factor * progress.radius_share)

        seeds, _, suite = self._corpus.fuzz(self._seeds_per_cycle, threat, rng, recipe.fol_form)
        kept = select(self.selector, suite, math.ceil(recipe.keep * len(suite)), rng)
        rate = self._rate(progress)
        if recipe.protocol == "paper":
            state = replace(state, accumulated=joined(state.accumulated, kept.tests, kept.labels))
            losses = self._retrainer.with_everything(state.accumulated, rate, rng)
        else:
            losses = self._retrainer.on_fresh(kept, seeds, progress.clean_ratio, rate, rng)

        outside = threat.excludes(suite.tests, spill.take(seeds, suite.seed_indices))
        so_far, diverged = progress.current, not np.isfinite(losses).all()
        so_far = RoundSoFar(
            cycles=so_far.cycles + 1,
            made=so_far.made + len(suite),
            failing=so_far.failing + int(suite.failing.sum()),
            outside=so_far.outside + int(outside.sum()),
            kept=so_far.kept + len(kept),
            loss_sum=so_far.loss_sum + (0.0 if diverged else sum(losses)),
            updates=so_far.updates + len(losses),
            diverged=diverged,
            radius=threat.eps,
            seconds=so_far.seconds + time.perf_counter() - began,
        )
        self.emit(Advanced(so_far.cycles))
        examples = seeds[kept.seed_indices[-_EXAMPLES:]], kept.tests[-_EXAMPLES:]
        state = replace(state, fol=joined(state.fol, suite.fol), examples=examples)
        return self._keep(state, progress.but(current=so_far, ramp_done=progress.ramp_done + 1))

    def _rate(self, progress: Progress) -> float:
        rounds, anneal = (
            len(progress.history) - 1 + progress.current.cycles / self._cycles,
            self.recipe.anneal_rounds,
        )
        return progress.learning_rate * (annealed(rounds / anneal) if anneal else 1)

    def _round_is_over(self, so_far: RoundSoFar) -> bool:
        out_of_time = self._minutes() >= (self.recipe.max_minutes or math.inf)
        return so_far.diverged or so_far.cycles >= (1 if out_of_time else self._cycles)

    def _validate(self, state: Checkpoint) -> Checkpoint:
        progress, work, recipe = state.progress, state.progress.current, self.recipe
        with self._retrainer.trainer.averaged():
            enough = policy.range_of_progress(progress.history, recipe)
            report = self.validator.check(len(progress.history), enough)
        setback = policy.setback(report, progress.history, self.validator.majority_share, recipe)
        diverged = work.diverged or not all(np.isfinite(array).all() for array in state.weights)
        report = report.but(
            loss=work.loss_sum / work.updates if work.updates and not diverged else None,
            radius=work.radius,
            learning_rate=self._rate(progress),
            tests_made=work.made,
            tests_failing=work.failing,
            tests_kept=work.kept,
            tests_outside=work.outside,
            seconds=work.seconds,
            setback="nan_loss" if diverged else setback,
        )
        history = (*progress.history, report)
        ratio = policy.next_clean_ratio(history, progress.clean_ratio, recipe)
        progress = progress.but(history=history, current=RoundSoFar(), clean_ratio=ratio)
        if policy.best_round(history, recipe) == report.round:
            state = replace(state, best=state.result)
        if policy.best_round(history, recipe, within_limit=False) == report.round:
            state = replace(state, most_robust=state.result)
        if self._retrainer.class_weights:
            excess = policy.class_excess(report, history[0], recipe)
            self._retrainer.class_weights.raise_floors(excess)
        if report.setback:
            self.classifier.set_state(state.most_robust)
            self._retrainer.reset()
            self._corpus.set_state(())
            progress = progress.gentler(self._retrainer.safe_rate(), self._cycles)
        seeds, tests = map(np.asarray, state.examples)
        self.emit(RoundFinished(report, state.fol[0], (seeds, tests)))
        return self._keep(replace(state, fol=(), examples=()), progress)

    def _confirm(self, state: Checkpoint) -> Checkpoint:
        """The second look at a round that passes the cheap check, and then the cascade's."""
        recipe, validator = self.recipe, self.validator
        while True:
            history = list(state.progress.history)
            report = policy.candidate(history, recipe)
            number, weights = report.round, state.of_candidate(report.round)
            if policy.best_met_round(history, recipe) == number:
                state = replace(state, met=weights)
            second_look_is_due = policy.needs_confirming(history, recipe)
            if not second_look_is_due and not policy.needs_cascade(history, recipe):
                return self._keep(state, state.progress) if state.met else state
            with self._retrainer.trainer.averaged():
                self.classifier.set_state(weights)
                goal = recipe.target, recipe.strong_samples
                if second_look_is_due:
                    # Once a round has met the requirement, the cascade replaces the short searches.
                    is_first = policy.best_met_round(history, recipe) is None
                    probe = is_first or not recipe.confirms_by_cascade
                    verdict = validator.confirm(number, recipe.attack, *goal, probe)
                    history[number] = report.but(confirmation=verdict, cascade=None)
                else:
                    seconds = 60 * ((recipe.max_minutes or math.inf) - self._minutes())
                    history[number] = report.but(cascade=validator.cascade(number, *goal, seconds))
            if not second_look_is_due and not history[number].cascade:  # Time ran out.
                return self._keep(state, state.progress)
            self.emit(Confirmed(history[number]))
            state = self._keep(state, state.progress.but(history=tuple(history)))

    def _begin(self) -> Checkpoint:
        original, recipe = tuple(self.classifier.get_state()), self.recipe
        report = self.validator.check(0)
        self.emit(RoundFinished(report))
        progress = Progress(
            history=(report,),
            learning_rate=recipe.learning_rate or self._retrainer.safe_rate(),
            clean_ratio=recipe.clean_ratio,
            ramp_cycles=recipe.ramp_rounds * self._cycles,
        )
        return self._keep(Checkpoint(progress, original, (), original, original), progress)

    def _restore(self, state: Checkpoint) -> Checkpoint:
        self.classifier.set_state(state.weights)
        self._retrainer.trainer.set_state(state.optimizer)
        restore(self.generator, state.generator)
        restore(self.selector, state.selector)
        self._corpus.set_state(state.corpus)
        if self._retrainer.class_weights:
            self._retrainer.class_weights.set_state(state.class_weights)
        self._clock_zero = time.perf_counter() - state.progress.wall_seconds
        return state

    def _keep(self, state: Checkpoint, progress: Progress) -> Checkpoint:
        class_weights = self._retrainer.class_weights
        state = replace(
            state,
            progress=progress.but(wall_seconds=60 * self._minutes()),
            weights=tuple(self.classifier.get_state()),
            optimizer=tuple(self._retrainer.trainer.get_state()),
            generator=learned(self.generator),
            selector=learned(self.selector),
            corpus=self._corpus.get_state(),
            averaged=tuple(self._retrainer.trainer.result()) if self.recipe.averaging else (),
            class_weights=class_weights.get_state() if class_weights else (),
        )
        self.on_checkpoint(state)
        return state

    def _minutes(self) -> float:
        return (time.perf_counter() - self._clock_zero) / 60
