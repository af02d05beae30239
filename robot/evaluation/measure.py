"""Whole evaluations: a figure with its self-checks, a curve over radii, and the timed audit."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robot.base.intervals import interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.classifier.adapter import Classifier
from robot.classifier.speed import speed_of
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.deadline import at_most
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.levels import (
    CASCADE,
    STANDARD,
    Level,
    Opening,
    alone,
    opening_for,
    run_standard,
)
from robot.evaluation.sequences import run_single
from robot.evaluation.trial import PROBE_IMAGES, Failure, Spread, Trial, steps_of
from robot.methods.registry import usual_attack
from robot.methods.suite import Generator, Suite
from robot.results import Audit, CurvePoint, Measurement, SingleAttack
from robot.results.events import Advanced, Listener, Stage, ignore
from robot.threats.protocol import ThreatModel


class Measured(NamedTuple):
    figures: Measurement
    single: SingleAttack | None
    failures: list[Failure]
    frozen: FrozenSet | None
    trial: Trial
    at_smaller_radii: Sequence[Trial] = ()


@dataclass(frozen=True)
class Evaluator:
    """Measures whatever weights the classifier holds at the time."""

    classifier: Classifier
    threat: ThreatModel
    seed: int = 0
    class_names: Sequence[str] = ()
    emit: Listener = ignore
    title: str = "attacking"
    random_fgsm: bool = False
    spread: Spread | None = None
    probe_images: int = PROBE_IMAGES
    by_queries: bool = False

    @property
    def opening(self) -> Opening:
        return opening_for(self.threat, self.by_queries)

    def trial(self, split: Split) -> Trial:
        task = self.classifier, split, self.threat, self.seed
        return Trial(*task, self.emit, self.title, self.spread, self.probe_images, self.by_queries)

    def measure(
        self,
        split: Split,
        level: Level = STANDARD,
        single: Generator | None = None,
        smaller_radii: Sequence[float] = (),
        freeze: bool = False,
        probe: bool = True,
    ) -> Measured:
        """Robustness under the opening and then `level`, which may stand for `single`.

        Without `probe`, the self-checks of FGSM+PGD leave out their short searches.
        """
        smaller = self._at_radii(split, level, single, smaller_radii)
        trial = self.trial(split)
        if smaller:
            trial.remove("smaller radii", smaller[-1].robust)
        frozen = FrozenSet.from_standard_attacks(trial, self.random_fgsm) if freeze else None
        if not freeze:
            run_standard(trial, self.random_fgsm)
        level.run(trial)
        by_itself = run_single(trial, level.name, single) if single else None
        findings = self_check(trial, after_strong=bool(level.steps), probe=probe)
        figures = trial.measurement(level.label, self.class_names).but(
            checks=findings.checks,
            reliable=findings.reliable,
            curve=tuple(_point(one, level) for one in (*smaller, trial)) if smaller else (),
        )
        return Measured(figures, by_itself, list(trial.failures.values()), frozen, trial, smaller)

    def curve(
        self, split: Split, radii: Sequence[float], level: Level | None = None
    ) -> tuple[CurvePoint, ...]:
        level = level or alone(self.opening)
        return tuple(_point(trial, level) for trial in self._at_radii(split, level, None, radii))

    def _at_radii(
        self, split: Split, level: Level, single: Generator | None, radii: Sequence[float]
    ) -> list[Trial]:
        """An image broken at one radius is broken at every larger one, so a curve never rises."""
        trials, carried = [], np.ones(len(split), bool)
        for eps in sorted(radii):
            threat, title = self.threat.with_size(float(eps)), f"radius {eps:.3g}"
            trial = replace(self, threat=threat, title=title).trial(split)
            trial.remove("smaller radii", carried)
            if eps:
                run_standard(trial, self.random_fgsm)
                level.run(trial)
            if eps and single:
                trial.apply(level.name, single)
            trials.append(trial)
            carried = trial.robust
        return trials

    def fol_of_attacks(self, split: Split) -> Array:
        """The FOL of an attack's tests: what the paper's Fig. 5 shows shrinking."""
        self.emit(Stage(f"{self.title}: FOL", 12 * len(split), True))
        seeds, rng = split.images(), stream(self.seed, "fol")
        attack = usual_attack(self.threat)
        found = attack.generate(self.classifier, seeds, split.labels, self.threat, rng)
        return Suite.score(self.classifier, found, seeds, split.labels, self.threat).fol

    def audit(self, split: Split, seconds: float) -> Audit:
        """The cascade, portion by portion. One that time cuts off is dropped whole."""
        self.emit(Stage("testing the result with the cascade", math.ceil(seconds)))
        began = time.perf_counter()
        quiet, trials, done = replace(self, emit=ignore), [], 0
        # Small batches are slow, so start with as many as are sure to fit.
        speed = speed_of(self.classifier, split.images(slice(32)))
        size = max(int(0.9 * seconds / (CASCADE.passes * speed.pass_seconds)), 2)
        with at_most(seconds, self.classifier, lambda spent: self.emit(Advanced(int(spent)))):
            while done < len(split) and size:
                portion_began = time.perf_counter()
                trial = quiet.trial(split.take(slice(done, done + size)))
                run_standard(trial, self.random_fgsm)
                CASCADE.run(trial)
                trials.append(trial)
                done += len(trial.split)
                now = time.perf_counter()
                # Cost follows the images that hold out, so a portion of easy ones proves little.
                per_image = (now - portion_began) / max(trial.robust.sum(), len(trial.split) / 2)
                size = max(int(0.8 * (seconds - (now - began)) / per_image), 0)
        return _audit_of(trials, round(time.perf_counter() - began, 1))


def _point(trial: Trial, level: Level) -> CurvePoint:
    share, count = trial.robustness, len(trial.split)
    return CurvePoint(
        attack=level.label,
        eps=trial.threat.eps,
        robustness=share,
        interval=interval(share, count),
        samples=count,
    )


def _audit_of(trials: list[Trial], seconds: float) -> Audit:
    if not trials:
        return Audit(samples=0, seconds=seconds)
    steps = steps_of(trials)
    return Audit(
        samples=sum(len(trial.split) for trial in trials),
        seconds=seconds,
        robustness=steps[-1].robustness,
        interval=steps[-1].interval,
        standard_robustness=steps[1].robustness,
        steps=steps,
    )
