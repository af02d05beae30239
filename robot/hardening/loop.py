"""Algorithm 1 of RobOT (Wang et al., ICSE 2021). It reads and writes no file.

    while the model does not meet the requirement on the validation images:
        fuzz it, select tests, and retrain on them      (a round of `Cycle`s)

Unlike in the paper, a round is many short cycles, since tests go stale within a few dozen updates;
and a round that breaks the model is taken back. `stopping` decides what comes next, from the
figures that the validator gives.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from robot.base.randomness import stream
from robot.evaluation.validation import Validator
from robot.hardening import stopping
from robot.hardening.checkpoint import Checkpoint, Progress, RoundSoFar
from robot.hardening.cycle import Cycle
from robot.hardening.recipe import Recipe
from robot.hardening.retraining import joined
from robot.methods.subject import learned, restore
from robot.results import StopReason
from robot.results.events import Advanced, Confirmed, RoundFinished, Stage
from robot.threats.protocol import ThreatModel

_EXAMPLES = 8


@dataclass
class Loop:
    recipe: Recipe
    """The target, the budgets and the rest of the requirement."""
    cycle: Cycle
    validator: Validator
    threat: ThreatModel
    on_checkpoint: Callable[[Checkpoint], None]

    def __post_init__(self) -> None:
        self._retrainer = retrainer = self.cycle.retrainer
        self.classifier = retrainer.classifier
        self._emit, self._clock_zero = retrainer.emit, time.perf_counter()

    def run(self, resume_from: Checkpoint | None = None) -> tuple[StopReason, Checkpoint]:
        state = self._restore(resume_from) if resume_from else self._begin()
        while True:
            if not state.progress.current.cycles:  # Unless it resumes in the middle of a round.
                minutes = self._minutes()
                if not stopping.is_annealing(state.progress.history, minutes, self.recipe):
                    state, minutes = self._confirm(state), self._minutes()
                if reason := stopping.stop_reason(state.progress.history, minutes, self.recipe):
                    return reason, state
            self._emit(Stage(f"round {len(state.progress.history)}", self.cycle.per_round))
            while not self._round_is_over(state.progress.current):
                state = self._cycle(state)
            state = self._validate(state)

    def _cycle(self, state: Checkpoint) -> Checkpoint:
        began, progress, recipe = time.perf_counter(), state.progress, self.recipe
        rng = stream(recipe.seed, "cycle", len(progress.history), progress.current.cycles)
        share = recipe.radius_factor * progress.radius_share
        threat = self.threat.with_size(self.threat.eps * share)
        done = self.cycle.run(threat, recipe.keep, progress.clean_ratio, self._rate(progress), rng)
        so_far = progress.current.after(done, threat.eps, time.perf_counter() - began)
        self._emit(Advanced(so_far.cycles))
        examples = done.seeds[done.kept.seed_indices[-_EXAMPLES:]], done.kept.tests[-_EXAMPLES:]
        state = replace(state, fol=joined(state.fol, done.suite.fol), examples=examples)
        return self._save(state, progress.but(current=so_far, ramp_done=progress.ramp_done + 1))

    def _rate(self, progress: Progress) -> float:
        return progress.rate(self.cycle.per_round, self.recipe.anneal_rounds)

    def _round_is_over(self, so_far: RoundSoFar) -> bool:
        out_of_time = self._minutes() >= (self.recipe.max_minutes or math.inf)
        return so_far.diverged or so_far.cycles >= (1 if out_of_time else self.cycle.per_round)

    def _validate(self, state: Checkpoint) -> Checkpoint:
        """Measure the round, keep its weights if they are the best, and undo it if it broke."""
        progress, recipe = state.progress, self.recipe
        with self.classifier.holding(self._retrainer.trainer.result()):
            enough = stopping.range_for_quick_check(progress.history, recipe)
            report = self.validator.check(len(progress.history), enough)
        setback = stopping.setback(report, progress.history, self.validator.majority_share, recipe)
        report = progress.current.added_to(
            report.but(learning_rate=self._rate(progress), setback=setback), state.weights
        )
        history = (*progress.history, report)
        ratio = stopping.next_clean_ratio(history, progress.clean_ratio, recipe)
        progress = progress.but(history=history, current=RoundSoFar(), clean_ratio=ratio)
        if stopping.best_round(history, recipe) == report.round:
            state = replace(state, best=state.result)
        if stopping.best_round(history, recipe, within_limit=False) == report.round:
            state = replace(state, most_robust=state.result)
        if class_weights := self._retrainer.class_weights:
            class_weights.raise_floors(stopping.class_excess(report, history[0], recipe))
        if report.setback:
            self.classifier.set_state(state.most_robust)
            self._retrainer.reset()
            self.cycle.corpus.set_state(())
            progress = progress.gentler(self._retrainer.safe_rate(), self.cycle.per_round)
        seeds, tests = map(np.asarray, state.examples)
        self._emit(RoundFinished(report, state.fol[0], (seeds, tests)))
        return self._save(replace(state, fol=(), examples=()), progress)

    def _confirm(self, state: Checkpoint) -> Checkpoint:
        """Check a round that seems to meet the target: by the run's level, then by the cascade."""
        recipe, validator = self.recipe, self.validator
        while True:
            history = list(state.progress.history)
            report = stopping.candidate(history, recipe)
            number, weights = report.round, state.of_candidate(report.round)
            if stopping.best_met_round(history, recipe) == number:
                state = replace(state, met=weights)
            is_unconfirmed = stopping.needs_level_check(history, recipe)
            if not is_unconfirmed and not stopping.needs_cascade_check(history, recipe):
                return self._save(state, state.progress) if state.met else state
            with self.classifier.holding(weights):
                goal = recipe.target, recipe.strong_samples
                if is_unconfirmed:
                    # Once a round has met the requirement, the cascade replaces the short searches.
                    is_first = stopping.best_met_round(history, recipe) is None
                    probe = is_first or not recipe.confirms_by_cascade
                    verdict = validator.confirm(number, recipe.level, *goal, probe)
                    history[number] = report.but(confirmation=verdict, cascade=None)
                else:
                    seconds = 60 * ((recipe.max_minutes or math.inf) - self._minutes())
                    history[number] = report.but(cascade=validator.cascade(number, *goal, seconds))
            if not is_unconfirmed and not history[number].cascade:  # Time ran out.
                return self._save(state, state.progress)
            self._emit(Confirmed(history[number]))
            state = self._save(state, state.progress.but(history=tuple(history)))

    def _begin(self) -> Checkpoint:
        original, recipe = tuple(self.classifier.get_state()), self.recipe
        report = self.validator.check(0)
        self._emit(RoundFinished(report))
        progress = Progress(
            history=(report,),
            learning_rate=recipe.learning_rate or self._retrainer.safe_rate(),
            clean_ratio=recipe.clean_ratio,
            ramp_cycles=recipe.ramp_rounds * self.cycle.per_round,
        )
        return self._save(Checkpoint(progress, original, (), original, original), progress)

    def _restore(self, state: Checkpoint) -> Checkpoint:
        self.classifier.set_state(state.weights)
        self._retrainer.trainer.set_state(state.optimizer)
        restore(self.cycle.generator, state.generator)
        restore(self.cycle.selector, state.selector)
        self.cycle.corpus.set_state(state.corpus)
        self.cycle.all_kept = state.accumulated
        if self._retrainer.class_weights:
            self._retrainer.class_weights.set_state(state.class_weights)
        self._clock_zero = time.perf_counter() - state.progress.wall_seconds
        return state

    def _save(self, state: Checkpoint, progress: Progress) -> Checkpoint:
        trainer, class_weights = self._retrainer.trainer, self._retrainer.class_weights
        state = replace(
            state,
            progress=progress.but(wall_seconds=60 * self._minutes()),
            weights=tuple(self.classifier.get_state()),
            optimizer=tuple(trainer.get_state()),
            generator=learned(self.cycle.generator),
            selector=learned(self.cycle.selector),
            corpus=self.cycle.corpus.get_state(),
            accumulated=self.cycle.all_kept,
            averaged=tuple(trainer.result()) if self.recipe.averaging else (),
            class_weights=class_weights.get_state() if class_weights else (),
        )
        self.on_checkpoint(state)
        return state

    def _minutes(self) -> float:
        return (time.perf_counter() - self._clock_zero) / 60
