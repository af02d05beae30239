"""Two models' trials of the same images, compared image by image."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from robot.base.intervals import paired_interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.measure import Measured
from robot.evaluation.portions import for_all
from robot.methods.registry import generator_of
from robot.metrics.arguments import softmax
from robot.models.adapter import Classifier
from robot.models.deployed import LEAST_AGREEMENT
from robot.results import release
from robot.threats.threat import Threat

_FATES: tuple[release.Fate, ...] = ("wrong", "broken", "robust")
_ATTACKED_FOR_AGREEMENT = 200


def difference(model: Array, other: Array) -> release.Difference:
    """Compare two masks, which say on which images each model holds."""
    gained, lost = int((model & ~other).sum()), int((other & ~model).sum())
    return release.Difference(
        model=float(model.mean()),
        other=float(other.mean()),
        difference=(gained - lost) / len(model),
        interval=paired_interval(gained, lost, len(model)),
        gained=gained,
        lost=lost,
    )


def paired(model: Measured, other: Measured, name: str) -> release.Paired:
    ours, theirs, split = model.trial, other.trial, model.trial.split
    class_names = ours.conditions.class_names

    def of(rows: Array | slice) -> dict[str, release.Difference]:
        return {
            "clean_accuracy": difference(ours.clean[rows], theirs.clean[rows]),
            "robustness": difference(ours.robust[rows], theirs.robust[rows]),
        }

    members = {name: split.labels == label for label, name in enumerate(class_names)}
    new, old = (trial.clean.astype(int) + trial.robust for trial in (ours, theirs))
    changed = [row for row in np.lexsort((new, new - old)) if new[row] != old[row]]
    return release.Paired(
        name=name,
        samples=len(split),
        **of(slice(None)),
        classes=tuple(
            release.ClassDifference(name=name, samples=int(rows.sum()), **of(rows))
            for name, rows in members.items()
            if rows.any()
        ),
        changed=tuple(
            release.ChangedImage(
                place=split.place(row),
                label=class_names[split.labels[row]],
                model=_FATES[new[row]],
                other=_FATES[old[row]],
            )
            for row in changed
        ),
        reliable=other.figures.reliable,
    )


def as_baseline(figures: release.Paired, tolerance: float) -> release.Baseline:
    """Name the lost classes. Each has two tests, and all together err one time in forty at most."""
    error = 0.025 / (2 * len(figures.classes))
    lost = tuple(
        one.name
        for one in figures.classes
        if any(
            paired_interval(change.gained, change.lost, one.samples, error)[1] < -tolerance
            for change in (one.clean_accuracy, one.robustness)
        )
    )
    return release.Baseline(**dict(figures), tolerance=tolerance, lost_classes=lost)


class Likeness(NamedTuple):
    """How closely a deployed file follows its source."""

    agreement: float
    agreement_under_attack: float
    score_gap: float

    @property
    def is_close(self) -> bool:
        """Whether the source's gradients alone can stand for the file's."""
        return self.is_related and self.score_gap <= 0.05

    @property
    def is_related(self) -> bool:
        """Agreement alone would not do, since the tests of a sturdier source fool neither."""
        agreement = min(self.agreement, self.agreement_under_attack)
        return agreement >= LEAST_AGREEMENT and self.score_gap <= 0.15

    def beside(self, figures: release.Paired) -> release.Conversion:
        return release.Conversion(**dict(figures), **self._asdict())


def likeness(
    file: Classifier, source: Classifier, split: Split, threat: Threat, seed: int
) -> Likeness:
    """Compare the two on clean images, and on tests that were made against the source."""

    def under_attack(part: Threat, seeds: Array, labels: Array) -> Any:
        attack = generator_of(part.usual_attack)
        proposed = attack.generate(source, seeds, labels, part, stream(seed, "agreement"))
        tests, _ = source.judge(proposed.images, seeds, part)
        ours, theirs = (softmax(one.predict_logits(tests)) for one in (file, source))
        is_alike = (ours.argmax(axis=1) == labels) == (theirs.argmax(axis=1) == labels)
        return np.c_[is_alike, np.nan_to_num(np.abs(ours - theirs).sum(axis=1) / 2, nan=1)]

    is_same = for_all(split, lambda images, _: file.predict(images) == source.predict(images))
    few = split.sample(_ATTACKED_FOR_AGREEMENT)
    is_alike, gaps = np.vstack([for_all(few, partial(under_attack, p)) for p in threat.parts]).T
    return Likeness(float(is_same.mean()), float(is_alike.mean(dtype=float)), float(gaps.mean()))
