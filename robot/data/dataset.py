"""Labelled images, from the `Raw` form that a reader finds to the `Split` that algorithms use."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from robot.base.records import Array
from robot.data.accounting import Ledger, LeftOut
from robot.data.names import SplitName as SplitName
from robot.data.names import assign_splits
from robot.engine import spill

SPLIT_NAMES: tuple[SplitName, ...] = ("train", "validation", "test")
Transparency: TypeAlias = Literal["drop", "white", "black", "mask"]
RawSplits: TypeAlias = dict[SplitName | None, "Raw"]
"""The key `None` holds images that no name assigns to a split."""


class Resizing(NamedTuple):
    """How a model's own preprocessor resizes. The text `rule` differs wherever `apply` does."""

    size: tuple[int, int]
    apply: Callable[[Array, tuple[int, int]], Array]
    rule: str


@dataclass(frozen=True)
class Request:
    """What the model and the user say about the data. `None` leaves a choice to the data."""

    size: tuple[int, int] | None = None
    channels: int | None = None
    flat: int | None = None
    """The number of values in an image, for a model that takes vectors."""
    outputs: int | None = None
    resize_arrays: bool = False
    resizing: Resizing | None = None
    data_range: tuple[float, float] | None = None
    input_range: tuple[float, float] | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    classes: tuple[str, ...] = ()
    background: Literal["first", "last"] | None = None
    remembered_classes: tuple[str, ...] = ()
    """The class order that robot stored in the model."""
    label_lists: Sequence[tuple[str, bytes]] = ()
    """Texts that come with the model and may name its outputs, each after its origin."""
    label_column: str | None = None
    label_column_of_train: str | None = None
    """If another split's table lacks this column, no other is guessed in its place."""
    encoding: str | None = None
    transparency: Transparency | None = None
    upright: bool = False
    ledger: Ledger = field(default_factory=Ledger)
    on_progress: Callable[[str, int, int], None] = lambda *_: None
    """It gets the name of a slow step, the work that is done, and the total (0 if unknown)."""


@dataclass(frozen=True)
class Raw:
    """One split as stored: any layout, any pixel scale, any kind of label."""

    images: Array
    labels: Array
    source: str
    places: Sequence[str] = ()
    """The line or file of each image, unless the images are simply the rows of an array."""
    class_names: tuple[str, ...] = ()
    named: bool = False
    """The labels are names, even those that look like numbers, in the order of `class_names`."""
    label_column: str | None = None
    lies_in: SplitName | None = None
    """The split that the name of its file or folder suggests, where it is the only split."""
    are_files: bool = False
    """`images` lists image files, which are yet to be decoded."""
    paths: Sequence[str] = ()
    """The file that each image was decoded from, which is empty for one inside a table."""
    decoded: bool = False
    """The images are already channels last, and uint8 or in [0, 1]."""
    notes: tuple[str, ...] = ()
    weights: Array | None = None

    def place(self, row: int) -> str:
        return _place(self.source, self.places, row)

    def files(self) -> list[Path]:
        return [one for one in self.images if isinstance(one, Path)] if self.are_files else []

    def leave_out(self, reason: str, ledger: Ledger, may_matter: bool = True) -> None:
        ledger.use(self.files())
        ledger.leave_out("image", [self.source], reason, len(self.images), may_matter)

    def divided(self, names: Sequence[str], ledger: Ledger) -> RawSplits:
        """Put each row in the split that its name gives, and leave out the rows of other names."""
        splits, parts = assign_splits(set(names)), {}
        for split in dict.fromkeys(map(splits.get, names)):
            rows = [row for row, name in enumerate(names) if splits[name] == split]
            spelled = " and ".join(sorted({f"'{names[row]}'" for row in rows})[:5])
            source, places = f"{self.source} ({spelled} rows)", [self.places[row] for row in rows]
            images, labels = self.images[rows], self.labels[rows]
            parts[split] = replace(self, images=images, labels=labels, source=source, places=places)
        if None in parts:
            parts.pop(None).leave_out("they are not in train, validation or test", ledger)
        return parts

    def by_folder(self, root: Path, ledger: Ledger) -> RawSplits:
        """Divide image files among the splits, if their folders at one depth all name a split."""
        homes = [Path(os.path.relpath(file.parent, root)).parts for file in self.files()]
        for depth in range(3 if len(homes) == len(self.images) else 0):
            names = ["".join(home[depth : depth + 1]) for home in homes]
            splits = set(assign_splits(set(names)).values())
            if None not in splits and len(splits) > 1:
                return self.divided(names, ledger)
            if None not in splits:
                return {None: replace(self, lies_in=splits.pop())}
        return {None: self}


def _place(source: str, places: Sequence[str], row: int) -> str:
    return f"{source}, {places[row] if places else f'row {row}'}"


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
    rows: Array | None = None
    origin: tuple[str, Sequence[str]] = ("", ())
    """The `source` and `places` of the `Raw` in which these images are the `rows`."""
    paths: Sequence[str] = ()
    """The `paths` of that `Raw`."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[1:])

    def images(self, rows: Array | slice = slice(None)) -> Array:
        """Return these rows as float32 in [0, 1]."""
        chosen = self.stored[rows]
        if chosen.dtype != np.uint8:
            return np.asarray(chosen)
        return spill.mapped(lambda some: some / np.float32(255), chosen)

    def take(self, rows: Array | slice) -> Self:
        stored = self.stored
        if isinstance(stored, Rows):
            stored = Rows(stored.array, stored.numbers[rows])
        elif stored.nbytes >= spill.LARGE:
            stored = Rows(stored, np.arange(len(self))[rows])
        else:
            stored = stored[rows]
        weights, numbers = (one if one is None else one[rows] for one in (self.weights, self.rows))
        labels, keys = self.labels[rows], self.keys[rows]
        return replace(self, stored=stored, labels=labels, keys=keys, weights=weights, rows=numbers)

    def place(self, row: int) -> str:
        """Say where the user finds this image."""
        return f"image {row}" if self.rows is None else _place(*self.origin, int(self.rows[row]))

    def path(self, row: int) -> str:
        """Return the image's own file, or an empty text if it has none."""
        return self.paths[int(self.rows[row])] if self.paths and self.rows is not None else ""

    def sample(self, count: int | None) -> Self:
        """Return at most `count` images. The order of hashes makes this a fixed random sample."""
        return self.take(slice(count))

    def majority_share(self) -> float:
        """Return the accuracy of the best constant classifier."""
        return float(np.bincount(self.labels).max() / len(self))


@dataclass(frozen=True)
class Dataset:
    """The splits that the user gave, before any is cut."""

    given: dict[SplitName | None, Split]
    class_names: tuple[str, ...]
    named_classes: bool
    """The labels were names, so their numbers rest on the order of `class_names`."""
    largest_label: str
    """The place of the largest label, for a message if the model has too few classes."""
    notes: list[str] = field(default_factory=list)
    sources: dict[SplitName | None, str] = field(default_factory=dict)
    left_out: tuple[LeftOut, ...] = ()
    is_training_data: bool = False
    """The data has a single split, whose name says that it is for training."""
    names_from: str = ""
    """The model's list of labels, if that gave `class_names`."""
    class_order: tuple[str, ...] = ()
    """The `class_names` if a list or a flag numbered them, which a saved model must remember."""

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.given, key=str):
            split = self.given[name]
            digest.update(str(name).encode() + split.keys.tobytes() + split.labels.tobytes())
        return digest.hexdigest()
