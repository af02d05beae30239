"""`Trial`: attacks in sequence on one set of images, and the figures that result."""

import copy
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from robot.base.errors import amount
from robot.base.intervals import interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.engine.spill import Pile
from robot.methods.generators import propose
from robot.methods.suite import Candidates, Generator
from robot.models.adapter import Classifier
from robot.results import AttackStep, ClassResult, Measurement
from robot.results.events import Listener, Passes, Stage, ignore
from robot.threats.protocol import ThreatModel

_VALUES_PER_CHUNK = 8_000_000
_GALLERY_SIZE = 12
PROBE_IMAGES = 64
"""The survivors on which the self-checks make their short searches."""


def chunks(split: Split, rows: Array) -> Iterator[Array]:
    """Rows in portions that bound the attacks' working memory."""
    size = max(_VALUES_PER_CHUNK // int(np.prod(split.shape)), 1)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def correct(classifier: Classifier, split: Split) -> Array:
    portions = chunks(split, np.arange(len(split)))
    predicted = np.concatenate([classifier.predict(split.images(rows)) for rows in portions])
    return np.asarray(predicted == split.labels)


class Failure(NamedTuple):
    seed: Array
    test: Array
    label: int
    prediction: int


class ShardResult(NamedTuple):
    size: int
    broken: Array
    """Rows of the whole split, as are the keys of the few `failures`."""
    failures: dict[int, Failure]
    passes: int


Spread: TypeAlias = Callable[["Trial", str, Generator, Array, int], Iterator[ShardResult]]
"""Attacks some rows elsewhere, a shard at a time."""


@dataclass
class Tally:
    attacked: int = 0
    removed: int = 0
    seconds: float = 0.0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*map(operator.add, astuple(self), astuple(other)))


@dataclass
class Trial:
    classifier: Classifier
    split: Split
    threat: ThreatModel
    seed: int = 0
    emit: Listener = ignore
    title: str = "attacking"
    spread: Spread | None = None
    probe_images: int = PROBE_IMAGES
    by_queries: bool = False
    """Whether the attacks must do without gradients."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    alone: dict[str, Array] = field(default_factory=dict)
    """For attacks that ran on every correct image: which images survived that one."""
    failures: dict[int, Failure] = field(default_factory=dict)
    """A few, for the gallery."""
    collected: tuple[Pile, Pile] | None = None
    """While this is set, it gathers every successful test and its row."""

    def __post_init__(self) -> None:
        self.classifier.reseed(stream(self.seed, "layers"))
        self.emit(Stage(f"{self.title}: clean images", len(self.split), True))
        self.clean = correct(self.classifier, self.split)
        self.robust = self.clean.copy()
        self.opened = self.robust
        """The images that the opening has left."""

    def part(self, rows: slice, title: str, emit: Listener | None = None) -> "Trial":
        """A trial of some of the images, which goes on from what the attacks have found so far."""
        fresh: dict[str, Any] = {"tallies": {}, "failures": {}, "spread": None}
        fresh["emit"] = emit or self.emit
        alone = {name: survived[rows] for name, survived in self.alone.items()}
        part = replace(self, split=self.split.take(rows), title=title, alone=alone, **fresh)
        part.robust, part.opened = self.robust[rows], self.opened[rows]
        return part

    def then(self, later: "Trial", split: Split) -> "Trial":
        """This trial and one of the images that follow, as one trial of the first of `split`."""
        whole, done = copy.copy(self), len(self.split)
        whole.split, whole.spread = split.sample(done + len(later.split)), None
        for mask in ("clean", "robust", "opened"):
            setattr(whole, mask, np.r_[getattr(self, mask), getattr(later, mask)])
        whole.alone = {name: np.r_[held, later.alone[name]] for name, held in self.alone.items()}
        moved = {done + row: failure for row, failure in later.failures.items()}
        whole.failures = dict([*(self.failures | moved).items()][:_GALLERY_SIZE])
        whole.tallies = {
            name: self.tally_of(name) + later.tally_of(name)
            for name in self.tallies | later.tallies
        }
        return whole

    def tally_of(self, name: str) -> Tally:
        """An attack that was not needed has left every robust image."""
        return self.tallies.get(name) or Tally(attacked=int(self.robust.sum()))

    def survivors(
        self,
        name: str,
        attack: Generator,
        among: Array,
        passes: int | None = None,
        through: Classifier | None = None,
    ) -> Array:
        """Which images of the mask `among` withstand the attack, at `passes` or fewer each."""
        survived, rows = among.copy(), np.flatnonzero(among)
        if len(rows):
            total = (passes + 1) * len(rows) if passes else None
            self.emit(Stage(f"{self.title}: {name} on {amount(len(rows), 'image')}", total, True))
        if self.spread and len(rows):
            draws = through.draws if through else 1
            for shard in self.spread(self, name, attack, rows, draws):
                survived[shard.broken] = False
                self.failures = dict([*(self.failures | shard.failures).items()][:_GALLERY_SIZE])
                self.classifier.runner.passes += shard.passes
                self.emit(Passes(shard.size * ((passes or 0) + 1)))
            return survived
        for chunk in chunks(self.split, rows):
            seeds, labels = self.split.images(chunk), self.split.labels[chunk]
            rng = stream(self.seed, name)
            proposed = propose(attack, through or self.classifier, seeds, labels, self.threat, rng)
            survived[self.broken_by(proposed, chunk)] = False
        return survived

    def broken_by(self, proposed: Candidates, rows: Array) -> Array:
        """The rows that these proposals break, once they are projected into the threat."""
        if not len(proposed.images):
            return rows[:0]
        origins = rows[proposed.seed_indices]
        seeds, labels = self.split.images(origins), self.split.labels[origins]
        tests, predicted = self.classifier.judge(proposed.images, seeds, self.threat)
        wrong = np.flatnonzero(predicted != labels)
        if self.collected is not None:
            self.collected[0].add(tests[wrong])
            self.collected[1].add(origins[wrong])
        for at in wrong[: _GALLERY_SIZE - len(self.failures)]:
            failure = Failure(seeds[at].copy(), tests[at].copy(), labels[at], predicted[at])
            self.failures.setdefault(int(origins[at]), failure)
        return np.asarray(origins[wrong])

    def apply(
        self,
        name: str,
        attack: Generator,
        passes: int | None = None,
        *,
        alone: bool = False,
        only: Array | None = None,
        through: Classifier | None = None,
    ) -> None:
        """Attack the robust images, `only` some, or all correct ones for a figure `alone`."""
        began, among = time.perf_counter(), self.clean if alone else self.robust
        spared = among & ~only if only is not None else np.zeros_like(among)
        survived = spared | self.survivors(name, attack, among & ~spared, passes, through)
        if alone:
            self.alone[name] = survived
        self.remove(name, survived, time.perf_counter() - began)

    def remove(self, name: str, survived: Array, seconds: float = 0.0) -> None:
        tally = self.tallies.setdefault(name, Tally())
        tally.attacked += int(self.robust.sum())
        tally.removed += int((self.robust & ~survived).sum())
        tally.seconds += seconds
        self.robust = self.robust & survived

    @property
    def robustness(self) -> float:
        return float(self.robust.mean())

    @property
    def standard_robustness(self) -> float:
        """Under the opening alone. FGSM and PGD each attack every correct image."""
        return float(np.all(list(self.alone.values()) or [self.opened], axis=0).mean())

    def measurement(self, attack: str, class_names: Sequence[str] = ()) -> Measurement:
        count, clean = len(self.split), float(self.clean.mean())
        alone = {name: float(survived.mean()) for name, survived in self.alone.items()}
        return Measurement(
            attack=attack,
            samples=count,
            clean_accuracy=clean,
            clean_interval=interval(clean, count),
            robustness=self.robustness,
            interval=interval(self.robustness, count),
            standard_robustness=self.standard_robustness,
            fgsm_accuracy=alone.get("fgsm"),
            pgd_accuracy=alone.get("pgd"),
            steps=self.steps(),
            classes=tuple(self._by_class(class_names)),
        )

    def _by_class(self, names: Sequence[str]) -> Iterator[ClassResult]:
        for index, name in enumerate(names):
            members = self.split.labels == index
            if count := int(members.sum()):
                robust = float(self.robust[members].mean())
                yield ClassResult(
                    name=name,
                    samples=count,
                    clean_accuracy=float(self.clean[members].mean()),
                    robustness=robust,
                    interval=interval(robust, count),
                )

    def steps(self) -> tuple[AttackStep, ...]:
        """What each attack removed."""
        count, steps = len(self.split), []
        for name, tally in self.tallies.items():
            left = (tally.attacked - tally.removed) / count
            steps.append(
                AttackStep(
                    attack=name,
                    attacked=tally.attacked,
                    removed=tally.removed,
                    robustness=left,
                    interval=interval(left, count),
                    seconds=round(tally.seconds, 2),
                )
            )
        return tuple(steps)
