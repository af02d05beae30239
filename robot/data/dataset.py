"""Labelled images, from the `Raw` form that a reader finds to the `Split` that algorithms use."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from robot.base.records import Array
from robot.data.accounting import Ledger, LeftOut
from robot.engine import spill

SplitName: TypeAlias = Literal["train", "validation", "test"]
SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")
Transparency: TypeAlias = Literal["drop", "white", "black", "mask"]


class Resizing(NamedTuple):
    """How a model's own preprocessor resizes."""

    size: tuple[int, int]
    apply: Callable[[Array, tuple[int, int]], Array]
    rule: str
    """Text that differs wherever `apply` does."""


@dataclass(frozen=True)
class Request:
    """What the model and the user say about the data. `None` leaves a choice to the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    flat: int | None = None
    """Values per image, for a model that takes vectors."""
    outputs: int | None = None
    """The classes that the model tells apart."""
    resize_arrays: bool = False
    resizing: Resizing | None = None
    value_range: tuple[float, float] | None = None
    model_range: tuple[float, float] | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    classes: tuple[str, ...] = ()
    label_column: str | None = None
    label_column_of_train: str | None = None
    """In another split's table, no column is guessed to stand for it."""
    encoding: str | None = None
    transparency: Transparency | None = None
    upright: bool = False
    ledger: Ledger = field(default_factory=Ledger)
    on_decoded: Callable[[int, int], None] | None = None
    """Told how many image files are done, and of how many."""


@dataclass(frozen=True)
class Raw:
    """One split as stored: any layout, any pixel scale, any kind of label."""

    images: Array
    labels: Array
    source: str
    places: Sequence[str] = ()
    """Where each image stands, if not simply in a row of an array: a line or a file."""
    class_names: tuple[str, ...] = ()
    """Names that the file gives to its numbered classes."""
    named: bool = False
    """The labels are names, even those that look like numbers, in the order of `class_names`."""
    label_column: str | None = None
    """The name of the one column that the labels came from."""
    lies_in: SplitName | None = None
    """What the name of its file or folder says, where that does not decide the split."""
    are_files: bool = False
    """`images` lists image files, which are yet to be decoded."""
    decoded: bool = False
    """The images are already channels last, and uint8 or in [0, 1]."""
    notes: tuple[str, ...] = ()
    weights: Array | None = None

    def place(self, row: int) -> str:
        return _place(self.source, self.places, row)

    def rows(self, chosen: Sequence[int], source: str) -> Self:
        images, labels = self.images[list(chosen)], self.labels[list(chosen)]
        places = [self.places[row] for row in chosen]
        return replace(self, images=images, labels=labels, places=places, source=source)

    def files(self) -> list[Path]:
        return [one for one in self.images if isinstance(one, Path)] if self.are_files else []


def _place(source: str, places: Sequence[str], row: int) -> str:
    return f"{source}, {places[row] if len(places) else f'row {row}'}"


class Origins(NamedTuple):
    """The `source` and `places` of a `Raw`, and the rows in it of a split's images."""

    source: str
    places: Sequence[str]
    rows: Array


RawSplits: TypeAlias = dict[SplitName | None, Raw]
"""The key `None` holds images that no name assigns to a split."""


@dataclass(frozen=True)
class Rows:
    """Some rows of a large array, in any order, without a copy."""

    array: Array
    numbers: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.numbers), *self.array.shape[1:]

    def __getitem__(self, rows: Array | slice) -> Array:
        return spill.take(self.array, self.numbers[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets these rows alone."""
        return np.asarray, (self[:],)


@dataclass(frozen=True)
class Split:
    """Images, channels last, as uint8 or as float32 in [0, 1], and their class indices."""

    stored: Array | Rows
    labels: Array
    keys: Array
    """A hash of each image. Splits are sorted by it, so a file's order never changes a score."""
    weights: Array | None = None
    """The user's sample weights, which count in training alone."""
    origins: "Origins | None" = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[1:])

    def images(self, rows: Array | slice = slice(None)) -> Array:
        """These rows as float32 in [0, 1]."""
        chosen = self.stored[rows]
        if chosen.dtype != np.uint8:
            return np.asarray(chosen)
        return spill.mapped(lambda some: some / np.float32(255), chosen)

    def take(self, rows: Array | slice) -> Self:
        stored = self.stored
        if isinstance(stored, np.ndarray) and stored.nbytes >= spill.LARGE:
            stored = Rows(stored, np.arange(len(self)))
        taken = (
            Rows(stored.array, stored.numbers[rows]) if isinstance(stored, Rows) else stored[rows]
        )
        labels, keys = self.labels[rows], self.keys[rows]
        weights = None if self.weights is None else self.weights[rows]
        origins = self.origins and self.origins._replace(rows=self.origins.rows[rows])
        return type(self)(taken, labels, keys, weights, origins)

    def place(self, row: int) -> str:
        """Where the user finds this image."""
        if not self.origins:
            return f"image {row}"
        return _place(self.origins.source, self.origins.places, int(self.origins.rows[row]))

    def sample(self, count: int | None) -> Self:
        """At most `count` images. The order of hashes makes this a fixed random sample."""
        return self.take(slice(count))

    def majority_share(self) -> float:
        """The accuracy of the best constant classifier."""
        return float(np.bincount(self.labels).max() / len(self))


@dataclass(frozen=True)
class Dataset:
    """The splits that the user gave, before any is cut."""

    given: dict[SplitName | None, Split]
    class_names: tuple[str, ...]
    named_classes: bool
    """The labels were names, so their numbers rest on the order of `class_names`."""
    largest_label: str
    """Where the largest label stands, for when the model has too few classes."""
    notes: list[str] = field(default_factory=list)
    sources: dict[SplitName | None, str] = field(default_factory=dict)
    """Where each of the `given` splits came from."""
    left_out: tuple[LeftOut, ...] = ()
    is_training_data: bool = False
    """It has a single split, whose name says that it is for training."""

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.given, key=str):
            split = self.given[name]
            digest.update(str(name).encode() + split.keys.tobytes() + split.labels.tobytes())
        return digest.hexdigest()
