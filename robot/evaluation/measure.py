"""Whole evaluations: a figure with its self-checks, a curve over radii, and a growing sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robot.base.intervals import interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.frozen import FrozenSet
from robot.evaluation.levels import (
    STANDARD,
    Level,
    Opening,
    alone,
    opening_for,
    run_standard,
)
from robot.evaluation.sequences import run_single
from robot.evaluation.shards import Shards
from robot.evaluation.trial import PROBE_IMAGES, Failure, Trial
from robot.methods.registry import usual_attack
from robot.methods.suite import Generator, Suite
from robot.models.adapter import Classifier
from robot.results import CurvePoint, Measurement, SingleAttack
from robot.results.events import Listener, Stage, ignore
from robot.threats.protocol import ThreatModel
from robot.workers import Workers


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
    workers: Workers | None = None
    probe_images: int = PROBE_IMAGES
    by_queries: bool = False

    @property
    def opening(self) -> Opening:
        return opening_for(self.threat, self.by_queries)

    def trial(self, split: Split) -> Trial:
        task = self.classifier, split, self.threat, self.seed
        spread = Shards(self.workers, self.classifier, split) if self.workers else None
        return Trial(*task, self.emit, self.title, spread, self.probe_images, self.by_queries)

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
        trials, frozen = self.attacked(split, level, single, smaller_radii, freeze)
        by_itself = run_single(trials[-1], level.name, single) if single else None
        return self.checked(trials, level, probe)._replace(single=by_itself, frozen=frozen)

    def attacked(
        self,
        split: Split,
        level: Level,
        single: Generator | None,
        smaller_radii: Sequence[float],
        freeze: bool = False,
    ) -> tuple[list[Trial], FrozenSet | None]:
        """A trial for each radius, from the smallest."""
        smaller = self._at_radii(split, level, single, smaller_radii)
        trial = self.trial(split)
        if smaller:
            trial.remove("smaller radii", smaller[-1].robust)
        frozen = FrozenSet.from_standard_attacks(trial, self.random_fgsm) if freeze else None
        if not freeze:
            run_standard(trial, self.random_fgsm)
        level.run(trial)
        return [*smaller, trial], frozen

    def checked(self, trials: Sequence[Trial], level: Level, probe: bool = True) -> Measured:
        """The figures of what `attacked` gave, with their self-checks."""
        *smaller, trial = trials
        findings = self_check(trial, after_strong=bool(level.steps), probe=probe)
        figures = trial.measurement(level.label, self.class_names).but(
            checks=findings.checks,
            reliable=findings.reliable,
            curve=tuple(_point(one, level) for one in trials) if smaller else (),
        )
        return Measured(figures, None, list(trial.failures.values()), None, trial, smaller)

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


def measure_until(
    is_settled: Callable[[list[Trial]], bool],
    sizes: Sequence[int],
    evaluators: Sequence[Evaluator],
    split: Split,
    level: Level,
    smaller_radii: Sequence[float] = (),
) -> list[Measured]:
    """Each model on the same sample of `split`, which grows through `sizes` until it is enough."""
    so_far: list[list[Trial]] = []
    for start, stop in zip([0, *sizes], sizes, strict=False):
        portion = split.take(slice(start, stop))
        found = [one.attacked(portion, level, None, smaller_radii)[0] for one in evaluators]
        for earlier, later in zip(so_far, found, strict=False):
            later[:] = [old.then(new, split) for old, new in zip(earlier, later, strict=True)]
        so_far = found
        if is_settled([trials[-1] for trials in so_far]):
            break
    return [one.checked(trials, level) for one, trials in zip(evaluators, so_far, strict=True)]


def _point(trial: Trial, level: Level) -> CurvePoint:
    share, count = trial.robustness, len(trial.split)
    return CurvePoint(
        attack=level.label,
        eps=trial.threat.eps,
        robustness=share,
        interval=interval(share, count),
        samples=count,
    )
