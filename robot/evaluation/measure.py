"""Whole evaluations: a figure with its self-checks, a curve over radii, and a growing sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from robot.base.intervals import interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.checks import self_check
from robot.evaluation.levels import STANDARD, Level, alone, opening_for, run_standard
from robot.evaluation.portions import FrozenSet
from robot.evaluation.sequences import run_single
from robot.evaluation.trial import Conditions, Trial
from robot.evaluation.unions import UnionTrial
from robot.methods.registry import generator_of
from robot.methods.suite import Generator, Suite
from robot.results import CurvePoint, Measurement, SingleAttack
from robot.results.events import Stage


class Measured(NamedTuple):
    figures: Measurement
    trial: Trial
    at_smaller_radii: Sequence[Trial] = ()
    single: SingleAttack | None = None
    frozen: FrozenSet | None = None
    regressions: Sequence[int] = ()
    """The rows of the clean images that only a baseline gets right."""


class Evaluator(Conditions):
    """Measures whatever weights the classifier holds at the time."""

    def trial(self, split: Split) -> Trial:
        return (UnionTrial if self.threat.parts[1:] else Trial)(self, split)

    def measure(
        self,
        split: Split,
        level: Level = STANDARD,
        single: Generator | None = None,
        smaller_radii: Sequence[float] = (),
        freeze: bool = False,
        probe: bool = True,
    ) -> Measured:
        """Measure robustness under `level`, and under the `single` attack that it may stand for.

        `freeze` keeps the frozen set. Without `probe`, the self-checks make no short searches.
        """
        frozen = FrozenSet(split) if freeze else None
        trials = self._attacked(split, level, smaller_radii, single, frozen)
        by_itself = run_single(trials[-1], level.name, single) if single else None
        return _checked(trials, level, probe)._replace(single=by_itself, frozen=frozen)

    def curve(
        self, split: Split, radii: Sequence[float], level: Level | None = None
    ) -> tuple[CurvePoint, ...]:
        level = level or alone(opening_for(self.threat, self.by_queries))
        return tuple(_point(trial, level) for trial in self._at_radii(split, level, radii))

    def _attacked(
        self,
        split: Split,
        level: Level,
        smaller_radii: Sequence[float],
        single: Generator | None = None,
        frozen: FrozenSet | None = None,
    ) -> list[Trial]:
        """Return a trial for each smaller radius, and then one for the threat itself."""
        smaller, trial = self._at_radii(split, level, smaller_radii, single), self.trial(split)
        if smaller:
            trial.inherit(smaller[-1])
        run_standard(trial, frozen)
        level.run(trial)
        return [*smaller, trial]

    def _at_radii(
        self, split: Split, level: Level, radii: Sequence[float], single: Generator | None = None
    ) -> list[Trial]:
        """An image broken at one radius is broken at every larger one, so a curve never rises."""
        trials: list[Trial] = []
        for eps in sorted(radii):
            threat, title = self.threat.with_size(float(eps)), f"radius {eps:.3g}"
            trial = replace(self, threat=threat, title=title, rates_each_threat=False).trial(split)
            if trials:
                trial.inherit(trials[-1])
            if eps:
                run_standard(trial)
                level.run(trial)
            if eps and single:
                trial.apply(level.name, single)
            trials.append(trial)
        return trials

    def fol_of_attacks(self, split: Split) -> Array:
        """Return the FOL of an attack's tests, which Fig. 5 of the paper shows shrinking."""
        self.emit(Stage(f"{self.title}: FOL", 12 * len(split), True))
        threat = self.threat.parts[0]  # FOL has another scale under each threat of a union.
        task, attack = (split.images(), split.labels, threat), generator_of(threat.usual_attack)
        found = attack.generate(self.classifier, *task, stream(self.seed, "fol"))
        return Suite.score(self.classifier, found, *task).fol


def measure_until(
    is_settled: Callable[[list[Trial]], bool],
    sizes: Sequence[int],
    evaluators: Sequence[Evaluator],
    split: Split,
    level: Level,
    smaller_radii: Sequence[float] = (),
) -> list[Measured]:
    """Measure each model on the same sample, which grows through `sizes` until it is enough."""
    so_far: list[list[Trial]] = []
    for start, stop in zip([0, *sizes], sizes, strict=False):
        portion = split.take(slice(start, stop))
        found = [one._attacked(portion, level, smaller_radii) for one in evaluators]
        for earlier, later in zip(so_far, found, strict=False):
            later[:] = [old.then(new, split) for old, new in zip(earlier, later, strict=True)]
        so_far = found
        if is_settled([trials[-1] for trials in so_far]):
            break
    return [_checked(trials, level) for trials in so_far]


def _checked(trials: Sequence[Trial], level: Level, probe: bool = True) -> Measured:
    *smaller, trial = trials
    findings = self_check(trial, after_strong=bool(level.steps), probe=probe)
    figures = trial.measurement(level.label).but(
        checks=findings.checks,
        reliable=findings.reliable,
        curve=tuple(_point(one, level) for one in trials) if smaller else (),
    )
    return Measured(figures, trial, smaller)


def _point(trial: Trial, level: Level) -> CurvePoint:
    share, count = trial.robustness, len(trial.split)
    return CurvePoint(
        attack=level.label,
        eps=trial.threat.eps,
        robustness=share,
        interval=interval(share, count),
        samples=count,
    )
