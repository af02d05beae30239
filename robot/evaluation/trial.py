"""A `Trial` runs attacks in sequence on one set of images, and records what each of them broke."""

import copy
import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robot.base.errors import amount
from robot.base.intervals import interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.answers import answers_of, keep_worst, mistakes_of, worst_first
from robot.evaluation.portions import FrozenSet, chunks, for_all
from robot.methods.generators import propose
from robot.methods.suite import Candidates, Generator
from robot.models.adapter import Classifier
from robot.results import AttackStep, ClassResult, Measurement
from robot.results.events import Listener, Passes, Stage, ignore
from robot.threats.threat import Threat
from robot.workers import Workers

_SHARDS, _SMALLEST_SHARD, _LARGEST_SHARD = 16, 64, 256
"""A shard's size does not depend on the number of workers, so no figure does either."""
PROBE_IMAGES = 64


@dataclass(frozen=True)
class Conditions:
    """The model that is attacked, the threat, and how the attacks are run."""

    classifier: Classifier
    threat: Threat
    seed: int = 0
    class_names: Sequence[str] = ()
    emit: Listener = ignore
    title: str = "attacking"
    random_fgsm: bool = False
    """Whether FGSM starts from a random point."""
    workers: Workers | None = None
    probe_images: int = PROBE_IMAGES
    """The number of survivors on which the self-checks make their short searches."""
    by_queries: bool = False
    """Whether the attacks must do without gradients."""
    rates_each_threat: bool = True
    """Without this, an image that one threat of a union has broken is spared the others."""


class Trial:
    def __init__(self, conditions: Conditions, split: Split) -> None:
        self.classifier, self.threat = conditions.classifier, conditions.threat
        self._begin(conditions, split)
        self.announce("clean images", len(split))
        predict = self.classifier.as_deployed().predict_logits
        self.clean_answers = for_all(split, lambda some, labels: answers_of(predict(some), labels))
        self.answers = self.clean_answers.copy()
        """The answer to the test that first broke each image, or else to the clean image."""
        self.clean = self.answers["label"] == split.labels
        self.broken_by = np.where(self.clean, "", "clean").astype(object)
        """The name of the attack that first broke each image. It is empty for a robust one."""
        self.opened = self.clean
        """The images that withstood the opening."""
        self.alone: dict[str, Array] = {}
        """The images that withstood FGSM by itself, and those that withstood PGD by itself."""
        self._averaged: dict[int, Classifier] = {}

    def _begin(self, conditions: Conditions, split: Split) -> None:
        self.conditions, self.split = conditions, split
        self.seconds: dict[str, float] = {}
        """The time that each attack took, in the order in which they ran."""
        self.frozen: FrozenSet | None = None
        """While this is set, it is given every test that succeeds."""
        self.give_up_below = 0
        """Once fewer images than this are robust, further attacks are skipped."""
        self.classifier.reseed(stream(conditions.seed, "layers"))

    @property
    def robust(self) -> Array:
        return np.asarray(self.broken_by == "")

    @property
    def robustness(self) -> float:
        return float(self.robust.mean())

    @property
    def standard_robustness(self) -> float:
        return float(self.opened.mean())

    @property
    def each(self) -> list["Trial"]:
        """A trial for each part of the threat."""
        return [self]

    def on_each(self, step: Callable[["Trial"], None]) -> None:
        step(self)

    def announce(self, work: str, passes: int | None) -> None:
        self.conditions.emit(Stage(f"{self.conditions.title}: {work}", passes, True))

    def part(self, rows: slice | Array, **changes: Any) -> "Trial":
        """Return a trial that goes on with some of the images, under conditions with `changes`."""
        part = copy.copy(self)
        part._begin(replace(self.conditions, workers=None, **changes), self.split.take(rows))
        part.clean, part.opened = self.clean[rows], self.opened[rows]
        part.clean_answers = self.clean_answers[rows]
        part.answers = part.clean_answers.copy()
        part.broken_by = np.where(self.robust[rows], "", "earlier").astype(object)
        part.alone = {name: survived[rows] for name, survived in self.alone.items()}
        return part

    def then(self, later: "Trial", split: Split) -> "Trial":
        """Join this trial of the first images of `split` with a trial of those that follow."""
        whole, count = copy.copy(self), len(self.split) + len(later.split)
        whole.conditions, whole.split = replace(self.conditions, workers=None), split.sample(count)
        for column in ("clean", "opened", "broken_by", "clean_answers", "answers"):
            setattr(whole, column, np.concatenate([getattr(self, column), getattr(later, column)]))
        whole.alone = {name: np.r_[held, later.alone[name]] for name, held in self.alone.items()}
        whole.seconds = {
            name: self.seconds.get(name, 0) + later.seconds.get(name, 0)
            for name in self.seconds | later.seconds
        }
        keep_worst(whole.answers, whole.split)
        return whole

    def apply(
        self,
        name: str,
        attack: Generator,
        passes: int | None = None,
        among: Array | None = None,
        through: Classifier | None = None,
    ) -> Array:
        """Like `attack`, but count the broken images. By default it takes every robust one."""
        if self.robust.sum() < self.give_up_below:
            return np.zeros(len(self.split), bool)
        began = time.perf_counter()
        among = self.robust if among is None else among
        broken = self.attack(name, attack, among, passes, through, noted=self.robust)
        self.remove(name, broken, time.perf_counter() - began)
        return broken

    def remove(self, name: str, broken: Array, seconds: float = 0.0) -> None:
        self.broken_by = np.where(self.robust & broken, name, self.broken_by)
        self.seconds[name] = self.seconds.get(name, 0) + seconds

    def inherit(self, smaller: "Trial") -> None:
        """Count what broke the same images at a smaller radius."""
        self.note_failures(smaller)
        self.remove("smaller radii", ~smaller.robust)

    def note_failures(self, other: "Trial") -> None:
        """Take over the answers of the robust images that another trial has broken."""
        rows = np.flatnonzero(self.robust & ~other.robust)
        self._note(rows, other.answers[rows])

    def attack(
        self,
        name: str,
        attack: Generator,
        among: Array,
        passes: int | None = None,
        through: Classifier | None = None,
        noted: Array | None = None,
    ) -> Array:
        """Return a mask of the images in the mask `among` that the attack breaks.

        `passes` is its most for one image, for the progress bar. It may search `through` another
        view of the model than the one that judges its proposals. The images in the mask `noted`
        get the answers of their failures.
        """
        broken, rows = np.zeros(len(self.split), bool), np.flatnonzero(among)
        if not len(rows):
            return broken
        total = (passes + 1) * len(rows) if passes else None
        self.announce(f"{name} on {amount(len(rows), 'image')}", total)
        searched = through or self.classifier
        noted = np.zeros_like(broken) if noted is None else noted
        if workers := self.conditions.workers:
            size = min(max(len(rows) // _SHARDS, _SMALLEST_SHARD), _LARGEST_SHARD)
            shards = np.array_split(rows, math.ceil(len(rows) / size))
            tasks = ((name, attack, searched.draws, shard, noted[shard]) for shard in shards)
            for shard, (fallen, answers, spent) in zip(
                shards, workers.in_order(self._shared, tasks), strict=True
            ):
                broken[shard] = fallen
                self._note(shard[fallen & noted[shard]], answers[fallen & noted[shard]])
                self.classifier.runner.passes += spent
                self.conditions.emit(Passes(len(shard) * ((passes or 0) + 1)))
            return broken
        for chunk in chunks(self.split, rows):
            seeds, labels = self.split.images(chunk), self.split.labels[chunk]
            rng = stream(self.conditions.seed, name)
            proposed = propose(attack, searched, seeds, labels, self.threat, rng)
            broken[self.judge(proposed, chunk, noted)[0]] = True
        return broken

    @functools.cached_property
    def _shared(self) -> Any:
        assert self.conditions.workers
        return self.conditions.workers.share(self.part(slice(None), emit=ignore)._attack_shard)

    def _attack_shard(
        self, name: str, attack: Generator, draws: int, rows: Array, noted: Array
    ) -> tuple[Array, Array, int]:
        """In a worker, return the mask of broken rows, their answers, and the passes spent."""
        part, earlier, through = self.part(rows), self.classifier.passes, None
        if draws > 1:
            through = self._averaged.setdefault(draws, self.classifier.averaged(draws))
        broken = part.attack(name, attack, np.ones(len(rows), bool), None, through, noted)
        return broken, part.answers, self.classifier.passes - earlier

    def judge(self, proposed: Candidates, rows: Array, noted: Array) -> tuple[Array, Array]:
        """Project and classify the proposals for these rows. Return the failing rows and tests."""
        if not len(proposed.images):
            return rows[:0], self.split.images(slice(0))
        origins = rows[proposed.seed_indices]
        seeds, labels = self.split.images(origins), self.split.labels[origins]
        tests, logits = self.classifier.judge_logits(proposed.images, seeds, self.threat)
        answers = mistakes_of(logits, labels, tests)
        wrong = np.flatnonzero(answers["label"] != labels)
        new = wrong[noted[origins[wrong]]]
        self._note(origins[new], answers[new])
        if self.frozen is not None:
            self.frozen.add(tests[wrong], origins[wrong])
        return origins[wrong], tests[wrong]

    def _note(self, rows: Array, answers: Array) -> None:
        self.answers[rows] = answers
        keep_worst(self.answers, self.split)

    def worst_failures(self, count: int) -> list[tuple[Array, Array, int, int]]:
        """Return the seed, the test, the label and the answer of each."""
        rows = worst_first(self.answers, self.split.labels)[:count]
        seeds, found = self.split.images(rows), self.answers[rows]
        return list(zip(seeds, found["test"], self.split.labels[rows], found["label"], strict=True))

    def measurement(self, attack: str) -> Measurement:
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
            steps=tuple(self.steps()),
            classes=tuple(self.classes()),
        )

    def classes(self) -> Iterator[ClassResult]:
        robust = self.robust
        for label, name in enumerate(self.conditions.class_names):
            members = self.split.labels == label
            if count := int(members.sum()):
                share = float(robust[members].mean())
                yield ClassResult(
                    name=name,
                    samples=count,
                    clean_accuracy=float(self.clean[members].mean()),
                    robustness=share,
                    interval=interval(share, count),
                )

    def steps(self) -> Iterator[AttackStep]:
        """Yield what each attack removed."""
        count, removed = len(self.split), Counter(self.broken_by)
        left = removed[""] + sum(removed[name] for name in self.seconds)
        for name, seconds in self.seconds.items():
            attacked, left = left, left - removed[name]
            yield AttackStep(
                attack=name,
                attacked=attacked,
                removed=removed[name],
                robustness=left / count,
                interval=interval(left / count, count),
                seconds=round(seconds, 2),
            )
