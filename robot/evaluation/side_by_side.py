"""Two models' trials of the same images, compared image by image."""

from collections.abc import Sequence

import numpy as np

from robot.base.intervals import paired_interval
from robot.base.randomness import stream
from robot.base.records import Array
from robot.classifier.adapter import Classifier
from robot.data.dataset import Split
from robot.evaluation.measure import Measured
from robot.evaluation.trial import chunks
from robot.methods.registry import usual_attack
from robot.results.release import ChangedImage, ClassDifference, Difference, Fate, Paired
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
    changed = [row for row in np.argsort(new - old, kind="stable") if new[row] != old[row]]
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


def agreement(
    file: Classifier, source: Classifier, split: Split, threat: ThreatModel, seed: int
) -> tuple[float, float]:
    """On clean images, and on tests that were made against the source."""
    portions = (split.images(rows) for rows in chunks(split, np.arange(len(split))))
    is_same = [file.predict(images) == source.predict(images) for images in portions]
    few, is_alike = split.sample(_ATTACKED_FOR_AGREEMENT), []
    for rows in chunks(few, np.arange(len(few))):
        seeds, labels, rng = few.images(rows), few.labels[rows], stream(seed, "agreement")
        proposed = usual_attack(threat).generate(source, seeds, labels, threat, rng).images
        ours, theirs = (one.judge(proposed, seeds, threat)[1] == labels for one in (file, source))
        is_alike.append(ours == theirs)
    return float(np.concatenate(is_same).mean()), float(np.concatenate(is_alike).mean())
