"""Algorithm 1 of RobOT (Wang et al., ICSE 2021). It reads and writes no file.

    while the model does not meet the requirement on the validation images:
        fuzz it, select tests, and retrain on them      (a round of `Cycle`s)

Unlike in the paper, a round is many short cycles, since tests go stale within a few dozen updates;
and a round that breaks the model is taken back. `stopping` decides what comes next, from the
figures that the validator gives.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from robot.base.randomness import stream
from robot.evaluation.deadline import at_most
from robot.evaluation.validation import Validator
from robot.hardening import stopping
from robot.hardening.callbacks import RoundCallbacks
from robot.hardening.checkpoint import Checkpoint, Progress, RoundSoFar, annealed, ramp
from robot.hardening.corpus import Corpus
from robot.hardening.cycle import Cycle, CycleResult
from robot.hardening.forecast import Pace, forecast
from robot.hardening.pacing import Clock, Sizes
from robot.hardening.recipe import Recipe
from robot.hardening.steering import Steering
from robot.methods.binding import learned, restore
from robot.results import Round, StopReason
from robot.results.events import Advanced, Confirmed, Forecasted, RoundFinished, Stage, Trained

_EXAMPLES, _MOST_SCORES = 8, 32_768
_SECONDS_TO_A_CHECKPOINT, _WORK_PER_CHECKPOINT = 0.5, 50
"""A checkpoint copies every weight several times, which can take longer than a cycle."""
_ROUNDS_TO_A_FORECAST = 3
_ROUNDS_THAT_TRY_RADII, _IMAGES_FOR_RADII = (3, 6, 12, 24), (32, 128)

_StopRule = Callable[[Sequence[Round], float, Recipe], StopReason | None]


@dataclass
class Loop:
    """Create it while the classifier still holds the original weights."""

    cycle: Cycle
    validator: Validator
    on_checkpoint: Callable[[Checkpoint], None]
    clock: Clock | None = None
    """The default is a clock for the recipe's budget that starts now."""
    sizes: Sizes | None = None
    """The sizes that the recipe was cut down to, which the checkpoint stores."""
    callbacks: RoundCallbacks = field(default_factory=RoundCallbacks)

    def __post_init__(self) -> None:
        self._retrainer = retrainer = self.cycle.retrainer
        self.recipe, self.classifier = retrainer.recipe, retrainer.classifier
        self._trainer, self._emit = retrainer.trainer, retrainer.emit
        self._clock = self.clock or Clock.of(self.recipe.max_minutes)
        self._cycle_seconds = self._check_seconds = self._saving_seconds = 0.0
        self._training_seconds = 0.0

    def run(self, resume_from: Checkpoint | None = None) -> tuple[StopReason, Checkpoint]:
        self._clock.earlier = resume_from.progress.wall_seconds if resume_from else 0.0
        state = self._restore(resume_from) if resume_from else self._begin()
        self._began = self._clock.spent()
        while True:
            if not state.progress.current.cycles:  # Unless it resumes in the middle of a round.
                reason, state = self._decide(state)
                if reason:
                    return reason, state
                state = replace(state, progress=self.callbacks.before_round(state.progress))
            self._emit(Stage(f"round {len(state.progress.history)}", self._length(state.progress)))
            while not self._round_is_over(state.progress) and (later := self._cycles(state)):
                state = later
            if state.progress.current.cycles:
                state = self._validate(state)

    def _decide(self, state: Checkpoint) -> tuple[StopReason | None, Checkpoint]:
        """Confirm a round that seems to meet the goal, and say why the run stops, if it does."""
        if not stopping.is_annealing(state.progress.history, self._minutes(), self.recipe):
            state = self._confirm(state)
        reason = self._stop_reason(state.progress.history, stopping.stop_reason)
        if reason not in ("met", "few_images") and self._training_seconds:
            state = self._forecast(state, is_last=bool(reason))
        return reason, state

    def _stop_reason(self, history: Sequence[Round], rule: _StopRule) -> StopReason | None:
        """A run gets one round, however short, for as long as its budget can still be kept."""
        is_owed = len(history) == 1 and self._clock.utmost() > 0
        reason = rule(history, 0 if is_owed else self._minutes(), self.recipe)
        return "callback" if self.callbacks.wants_to_stop and reason != "met" else reason

    def _cycles(self, state: Checkpoint) -> Checkpoint | None:
        """Run cycles up to the next checkpoint. If time runs out, undo them and return `None`."""
        began, progress, scores = time.perf_counter(), state.progress, list(state.fol)
        self._retrainer.bound_share = stopping.next_bound_share(progress.history, self.recipe)
        length = max(_SECONDS_TO_A_CHECKPOINT, _WORK_PER_CHECKPOINT * self._saving_seconds)
        while True:
            with at_most(self._clock.utmost(), self.classifier):
                done = None
                done, progress = self._cycle(progress)
            if not done:
                self._restore(state)
                return None
            scores.append(done.suite.fol)
            if self._round_is_over(progress) or time.perf_counter() - began > length:
                break
        examples = done.seeds[done.kept.seed_indices[-_EXAMPLES:]], done.kept.tests[-_EXAMPLES:]
        fol = np.concatenate(scores)[-_MOST_SCORES:]
        return self._save(replace(state, fol=(fol,), examples=examples), progress)

    def _cycle(self, progress: Progress) -> tuple[CycleResult, Progress]:
        began, recipe = time.perf_counter(), self.recipe
        rng = stream(recipe.seed, "cycle", len(progress.history), progress.current.cycles)
        share = ramp(progress.ramp_done, progress.ramp_cycles)
        done = self.cycle.run(share, recipe.keep, progress.clean_ratio, self._rate(progress), rng)
        self._cycle_seconds = time.perf_counter() - began
        self._training_seconds += self._cycle_seconds
        so_far = progress.current.after(done, self._cycle_seconds)
        tests = sum(report.tests_made for report in progress.history) + so_far.made
        loss = float(np.mean(done.losses)) if done.losses and not so_far.diverged else None
        self._emit(Trained(len(progress.history), tests, loss, self.cycle.corpus.stayed_share))
        self._emit(Advanced(so_far.cycles))
        return done, progress.but(current=so_far, ramp_done=progress.ramp_done + 1)

    def _length(self, progress: Progress) -> int:
        """Return the number of cycles in the round that is under way."""
        return round(self.cycle.per_round * self.recipe.growth_of_round(len(progress.history)))

    def _rate(self, progress: Progress) -> float:
        rounds = len(progress.history) - 1 + progress.current.cycles / self._length(progress)
        total = self.recipe.anneal_rounds
        return progress.learning_rate * (annealed(rounds / total) if total else 1)

    def _round_is_over(self, progress: Progress) -> bool:
        so_far, is_cut = progress.current, 60 * self._minutes() >= self._clock.limit
        is_cut |= so_far.seconds >= self._clock.longest_round
        return so_far.diverged or so_far.cycles >= (1 if is_cut else self._length(progress))

    def _check(self, history: Sequence[Round]) -> Round:
        """Measure the round that follows `history`."""
        enough = stopping.range_for_quick_check(history, self.recipe) if history else (0, 0)
        report, recipe = self.validator.check(len(history), enough), self.recipe
        if not recipe.proves:
            return report
        may_pass = not history or stopping.keeps_accuracy(report, history[0], recipe)
        images = recipe.images_to_confirm(report.round)
        seconds = min(recipe.proof_seconds, self._clock.longest_proofs)
        return self.validator.with_proofs(
            report, recipe.target if may_pass else None, images, seconds
        )

    def _timed_check(self, history: Sequence[Round]) -> Round:
        began, report = time.perf_counter(), self._check(history)
        self._check_seconds = time.perf_counter() - began
        return report

    def _validate(self, state: Checkpoint) -> Checkpoint:
        """Measure the round, keep its weights if they are the best, and undo it if it broke."""
        progress, recipe, corpus = state.progress, self.recipe, self.cycle.corpus
        with self.classifier.holding(self._trainer.result()):
            report = self._timed_check(progress.history)
        setback = stopping.setback(report, progress.history, self.validator.majority_share, recipe)
        rate = self._trainer.scheduled(self._rate(progress))
        report = progress.current.added_to(report.but(setback=setback), rate, state.weights)
        if corpus.is_steered:
            steering = corpus.steering
            report = report.but(fol_share=steering.fol, extra_steps=steering.extra_steps)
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
            corpus.set_state(())
            progress = progress.gentler(self._retrainer.safe_rate(), self.cycle.per_round)
        seeds, tests = state.examples
        self._emit(RoundFinished(report, state.fol[0], (seeds, tests), self.validator.failures))
        state = self._save(replace(state, fol=(), examples=()), progress)
        return replace(state, progress=self.callbacks.after_round(state.progress, state.result))

    def _forecast(self, state: Checkpoint, is_last: bool) -> Checkpoint:
        progress, recipe, earlier = state.progress, self.recipe, state.progress.forecast
        pace = (self._clock.spent() - self._began) / self._training_seconds
        left, history = self._clock.limit - 60 * self._minutes(), progress.history
        round_seeds = math.prod(recipe.cycles(len(self._retrainer.train)))
        if found := forecast(
            history, recipe, Pace(self.validator.attacked, pace, left, round_seeds)
        ):
            if earlier:
                found = found.but(radius=earlier.radius, tried_radii=earlier.tried_radii)
            tries_radii = found.round in _ROUNDS_THAT_TRY_RADII and not recipe.proves
            if tries_radii and not found.within_budget:
                with self.classifier.holding(state.result), at_most(left, self.classifier):
                    eps, images = (
                        recipe.threat.eps,
                        np.clip(self.validator.attacked // 4, *_IMAGES_FOR_RADII),
                    )
                    task = recipe.target, eps / 2, (eps / 8, 7 * eps / 8), int(images)
                    radius = self.validator.radius_holding(*task)
                    found = found.but(radius=radius, tried_radii=True)
            if not is_last and (
                found.round < _ROUNDS_TO_A_FORECAST or not found.round % _ROUNDS_TO_A_FORECAST
            ):
                self._emit(Forecasted(found))
        return replace(state, progress=progress.but(forecast=found))

    def _confirm(self, state: Checkpoint, images: int | None = None) -> Checkpoint:
        """Check a round that seems to meet the target, by the run's level and then the cascade."""
        recipe, history = self.recipe, list(state.progress.history)
        while level := stopping.due_check(history, recipe):
            report, verdict = stopping.candidate(history, recipe), None
            weights = state.of_candidate(report.round)
            samples = images or recipe.images_to_confirm(report.round)
            # Short searches tell if the given model hides its gradient. Later the cascade serves.
            probe = not report.round or not recipe.confirms_by_cascade
            with self.classifier.holding(weights), at_most(self._clock.utmost(), self.classifier):
                verdict = self.validator.confirm(report, level, recipe.target, samples, probe)
            if not verdict:  # Time ran out.
                return self._save(state, state.progress)
            if level is recipe.level:
                history[report.round] = report.but(confirmation=verdict, cascade=None)
            else:
                history[report.round] = report.but(cascade=verdict)
            self._emit(Confirmed(history[report.round]))
            state = self._save(state, state.progress.but(history=tuple(history)))
        return state

    def _begin(self) -> Checkpoint:
        original, report = tuple(self.classifier.get_state()), self._timed_check(())
        self._emit(RoundFinished(report, failures=self.validator.failures))
        progress = Progress(
            history=(report,),
            learning_rate=self._retrainer.first_rate(),
            clean_ratio=self.recipe.clean_ratio,
            ramp_cycles=self.recipe.ramp_rounds * self.cycle.per_round,
            sizes=self.sizes,
        )
        return self._save(Checkpoint(progress, original, (), original, original), progress)

    def _restore(self, state: Checkpoint) -> Checkpoint:
        cycle, retrainer = self.cycle, self._retrainer
        self.classifier.set_state(state.weights)
        self._trainer.set_state(state.optimizer, retrainer.set_up.may_restart_optimiser)
        restore(cycle.generator, state.generator)
        restore(cycle.selector, state.selector)
        cycle.corpus.set_state(state.corpus)
        cycle.all_kept = state.accumulated
        if isinstance(cycle.corpus, Corpus):  # The state of a union's corpus holds its steering.
            cycle.corpus.steering = Steering.of(state.steering)
        retrainer.seeds.set_state(state.seed_source)
        if retrainer.class_weights:
            retrainer.class_weights.set_state(state.class_weights)
        return state

    def _save(self, state: Checkpoint, progress: Progress) -> Checkpoint:
        began, cycle, class_weights = time.perf_counter(), self.cycle, self._retrainer.class_weights
        state = replace(
            state,
            progress=progress.but(wall_seconds=self._clock.spent()),
            weights=tuple(self.classifier.get_state()),
            optimizer=tuple(self._trainer.get_state()),
            averaged=tuple(self._trainer.result()) if self.recipe.averaging else (),
            generator=learned(cycle.generator),
            selector=learned(cycle.selector),
            corpus=cycle.corpus.get_state(),
            steering=(np.array(cycle.corpus.steering),),
            accumulated=cycle.all_kept,
            seed_source=self._retrainer.seeds.get_state(),
            class_weights=class_weights.get_state() if class_weights else (),
        )
        self._saving_seconds = time.perf_counter() - began
        self.on_checkpoint(state)
        return state

    def _minutes(self) -> float:
        """Return the time that the run will have taken if it stops after one more cycle."""
        following = self._cycle_seconds + self._check_seconds + self._clock.reserve
        return (self._clock.spent() + following) / 60
