"""The three splits: stratified, disjoint, and independent of the seed and of file order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from robot.base.errors import RobotError, list_names
from robot.base.records import Array
from robot.data.accounting import LeftOut
from robot.data.dataset import SPLIT_NAMES, Dataset, Split, SplitName


@dataclass(frozen=True)
class Splits:
    parts: dict[SplitName, Split]
    origin: str
    """A few words that say how the splits came about."""
    notes: list[str]
    sources: dict[SplitName, str]
    left_out: Sequence[LeftOut] = ()

    def __getitem__(self, name: SplitName) -> Split:
        self.require(name)
        return self.parts[name]

    def require(self, *names: SplitName) -> None:
        for name in names:
            if name not in self.parts:
                raise RobotError(f"The data has no {name} split, only {' and '.join(self.parts)}.")
            if len(self.parts[name]):
                continue
            if self.left_out:
                raise RobotError(
                    f"None of the {name} images is held out. Left out "
                    f"{self.left_out[-1].describe()}. Pass images that the model has not seen."
                )
            raise RobotError(f"The data has too few images to cut a {name} split from it.")


def cut(split: Split, shares: tuple[float, ...]) -> list[Split]:
    """Share out each class. Copies of one image stay together."""
    _, first, copy_of = np.unique(split.keys, return_index=True, return_inverse=True)
    by_class = np.argsort(split.labels[first], kind="stable")
    # Dealing through the classes in turn keeps the totals exact as well as each class's share.
    part, dealt = np.empty(len(first), np.int64), [0] * len(shares)
    for count, image in enumerate(by_class, start=1):
        behind = max(range(len(shares)), key=lambda at: shares[at] * count - dealt[at])
        part[image] = behind
        dealt[behind] += 1
    return [split.take(part[copy_of] == index) for index in range(len(shares))]


def three_splits(dataset: Dataset) -> Splits:
    """Return the user's own splits, with whichever is missing cut from them."""
    notes = []
    if len(dataset.given) == 1:
        [single] = dataset.given.values()
        parts = dict(zip(SPLIT_NAMES, cut(single, (0.8, 0.1, 0.1)), strict=True))
        origin, source = "one split, cut 80/10/10", "".join(dataset.sources.values())
        sources = {name: f"{80 if name == 'train' else 10}% of {source}" for name in parts}
        notes.append(
            "The data has one split, so the model may have seen the validation and test images "
            "in its training. Pass unseen images with --test-data."
        )
    else:
        parts = {name: dataset.given[name] for name in SPLIT_NAMES if name in dataset.given}
        origin, sources = "as given", {name: dataset.sources[name] for name in parts}
        if len(parts) == 3 and np.array_equal(parts["validation"].keys, parts["test"].keys):
            del parts["validation"]
        if "train" in parts and len(parts) == 2:
            held_out: SplitName = "test" if "test" in parts else "validation"
            halves = cut(parts.pop(held_out), (0.5, 0.5))
            parts |= {"validation": halves[0], "test": halves[1]}
            origin, source = f"the given {held_out} split, halved", sources[held_out]
            sources["validation"] = f"the first half of {source}"
            sources["test"] = f"the second half of {source}"
    parts, left_out = disjoint(parts)
    return Splits(parts, origin, notes, sources, left_out)


def lacking_classes(parts: Mapping[Any, Split], class_names: Sequence[str]) -> list[str]:
    """Return a warning for each split that has no image of some class."""
    notes = []
    for name, split in parts.items():
        counts = np.bincount(split.labels, minlength=len(class_names))
        if absent := [one for one, count in zip(class_names, counts, strict=False) if not count]:
            notes.append(
                f"The {name} images lack {len(absent):,} of the {len(class_names):,} classes, and "
                f"say nothing about {'them' if absent[1:] else 'it'}: {list_names(absent)}."
            )
    return notes


def disjoint(parts: Mapping[SplitName, Split]) -> tuple[dict[SplitName, Split], list[LeftOut]]:
    """Keep an image that is in several splits only in the first of train, validation and test."""
    kept: dict[SplitName, Split] = {}
    left_out = []
    for name in (one for one in SPLIT_NAMES if one in parts):
        reason = f"they are in {name}, but also in {' or '.join(kept)}"
        kept[name], entries = without(parts[name], [one.keys for one in kept.values()], reason)
        left_out += entries
    return kept, left_out


def without(split: Split, keys: Sequence[Array], reason: str) -> tuple[Split, list[LeftOut]]:
    """Return the images that have none of these keys, and an entry for the others."""
    rows = np.flatnonzero(np.isin(split.keys, np.concatenate([split.keys[:0], *keys])))
    if not len(rows):
        return split, []
    examples = (split.place(rows[0]),)
    entry = LeftOut(
        count=len(rows), what="image", reason=reason, examples=examples, may_matter=False
    )
    return split.take(np.setdiff1d(np.arange(len(split)), rows)), [entry]
