"""Two models' trials of the same images, compared image by image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robot.base.intervals import paired_interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.measure import Measured
from robot.evaluation.trial import chunks
from robot.methods.registry import usual_attack
from robot.metrics.arguments import softmax
from robot.models.adapter import Classifier
from robot.models.deployed import LEAST_AGREEMENT
from robot.results.release import (
    Baseline,
    ChangedImage,
    ClassDifference,
    Conversion,
    Difference,
    Fate,
    Paired,
)
from robot.threats.protocol import ThreatModel

_FATES: tuple[Fate, ...] = ("wrong", "broken", "robust")
_ATTACKED_FOR_AGREEMENT = 200


def difference(model: Array, other: Array) -> Difference:
    """From whether each of the two holds on each image."""
    gained, lost = int((model & ~other).sum()), int((other & ~model).sum())
    return Difference(
        model=float(model.mean()),
        other=float(other.mean()),
        difference=(gained - lost) / len(model),
        interval=paired_interval(gained, lost, len(model)),
        gained=gained,
        lost=lost,
    )


def paired(model: Measured, other: Measured, name: str, class_names: Sequence[str]) -> Paired:
    ours, theirs, split = model.trial, other.trial, model.trial.split

    def of(rows: Array | slice) -> dict[str, Difference]:
        return {
            "clean_accuracy": difference(ours.clean[rows], theirs.clean[rows]),
            "robustness": difference(ours.robust[rows], theirs.robust[rows]),
        }

    members = {name: split.labels == label for label, name in enumerate(class_names)}
    new, old = (trial.clean.astype(int) + trial.robust for trial in (ours, theirs))
    changed = [row for row in np.lexsort((new, new - old)) if new[row] != old[row]]
    return Paired(
        name=name,
        samples=len(split),
        **of(slice(None)),
        classes=tuple(
            ClassDifference(name=name, samples=int(rows.sum()), **of(rows))
            for name, rows in members.items()
            if rows.any()
        ),
        changed=tuple(
            ChangedImage(
                place=split.place(row),
                label=class_names[split.labels[row]],
                model=_FATES[new[row]],
                other=_FATES[old[row]],
            )
            for row in changed
        ),
        reliable=other.figures.reliable,
    )


def as_baseline(figures: Paired, tolerance: float) -> Baseline:
    """Each class has two tests. Together, all of them err one time in forty at most."""
    error = 0.025 / (2 * len(figures.classes))
    lost = tuple(
        one.name
        for one in figures.classes
        if any(
            paired_interval(change.gained, change.lost, one.samples, error)[1] < -tolerance
            for change in (one.clean_accuracy, one.robustness)
        )
    )
    return Baseline(**dict(figures), tolerance=tolerance, lost_classes=lost)


class Likeness(NamedTuple):
    """Of a deployed file and its source."""

    agreement: float
    agreement_under_attack: float
    score_gap: float

    @property
    def is_close(self) -> bool:
        """Whether the source's gradients alone can stand for the file's."""
        return self.is_related and self.score_gap <= 0.05

    @property
    def is_related(self) -> bool:
        """Agreement alone does not show it: no test made against a sturdier model fools either."""
        agreement = min(self.agreement, self.agreement_under_attack)
        return agreement >= LEAST_AGREEMENT and self.score_gap <= 0.15

    def beside(self, figures: Paired) -> Conversion:
        return Conversion(**dict(figures), **self._asdict())


def likeness(
    file: Classifier, source: Classifier, split: Split, threat: ThreatModel, seed: int
) -> Likeness:
    """On clean images, and on tests that were made against the source."""
    portions = (split.images(rows) for rows in chunks(split, np.arange(len(split))))
    is_same = [file.predict(images) == source.predict(images) for images in portions]
    few, is_alike, gaps = split.sample(_ATTACKED_FOR_AGREEMENT), [], []
    for rows in chunks(few, np.arange(len(few))):
        seeds, labels, rng = few.images(rows), few.labels[rows], stream(seed, "agreement")
        proposed = usual_attack(threat).generate(source, seeds, labels, threat, rng).images
        tests, _ = source.judge(proposed, seeds, threat)
        ours, theirs = (softmax(one.predict_logits(tests)) for one in (file, source))
        is_alike.append((ours.argmax(axis=1) == labels) == (theirs.argmax(axis=1) == labels))
        gaps.append(np.nan_to_num(np.abs(ours - theirs).sum(axis=1) / 2, nan=1))
    return Likeness(*(float(np.concatenate(one).mean()) for one in (is_same, is_alike, gaps)))
