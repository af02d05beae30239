"""Suites on disk: robot's own `.npz`, and those of other tools."""

import math
import zipfile
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat

from robot.base.errors import RobotError, blame
from robot.base.randomness import image_keys
from robot.base.records import Array, Record
from robot.data.archives import members, read_header, read_member, save_arrays
from robot.data.dataset import Raw, Request, Split
from robot.data.labels import encode_labels
from robot.data.pixels import prepare_images
from robot.engine import spill
from robot.methods.suite import Suite
from robot.threats.balls import Norm

_COLUMNS = [field.name for field in fields(Suite)]
_IMAGE_KEYS = ("tests", "advs", "adv", "x_adv", "images", "x")
_LABEL_KEYS = ("labels", "y")
_UNKNOWN = -1


class Origin(Record):
    """How a suite was made, as far as is known."""

    generator: str | None = None
    selectors: tuple[str, ...] = ()
    norm: Norm | None = None
    eps: PositiveFloat | None = None
    split: str | None = None
    weights_sha256: str | None = None
    """The hash of the model that gave the predictions and scores."""
    data_sha256: str | None = None
    from_sample: bool = False
    """Whether the seeds are from the bundled data."""
    convention: dict[str, Any] | None = None
    """How the model behind the scores was fed."""
    seconds_each: float | None = None
    """What a test cost to make."""


@dataclass(frozen=True)
class SuiteFile:
    suite: Suite
    seeds: Array | None
    """The clean images that `suite.seed_indices` points into."""
    origin: Origin
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, suite: Suite, split: Split, origin: Origin) -> Self:
        """Collect the seeds of tests whose `seed_indices` are rows of `split`."""
        used, indices = np.unique(suite.seed_indices, return_inverse=True)
        return cls(suite.from_seeds(indices), split.images(used), origin)

    @property
    def is_from_other_data(self) -> bool:
        """Whether the suite is known not to come from the bundled data."""
        return self.seeds is not None and not self.origin.from_sample

    @property
    def is_scored(self) -> bool:
        return self.origin.weights_sha256 is not None

    @property
    def seeds_broken(self) -> int | None:
        return None if self.seeds is None else self.suite.seeds_broken

    def holding(self, suite: Suite) -> Self:
        """Return a copy that has these tests, and only the seeds that they need."""
        if self.seeds is None:
            return replace(self, suite=suite)
        used, indices = np.unique(suite.seed_indices, return_inverse=True)
        return replace(self, suite=suite.from_seeds(indices), seeds=spill.take(self.seeds, used))

    def seed_of_each(self) -> Array | None:
        """Return one seed for each test, if the suite has its seeds."""
        return None if self.seeds is None else spill.take(self.seeds, self.suite.seed_indices)

    def seed_keys(self) -> Array:
        """Return the hash of each test's seed, by which splits and training records know it."""
        assert self.seeds is not None
        return np.asarray(image_keys(self.seeds)[self.suite.seed_indices])

    def labelled_seeds(self) -> tuple[Array, Array]:
        assert self.seeds is not None
        used, first = np.unique(self.suite.seed_indices, return_index=True)
        return spill.take(self.seeds, used), self.suite.labels[first]

    def save(self, path: Path) -> None:
        arrays = {name: getattr(self.suite, name) for name in _COLUMNS}
        seeds = {} if self.seeds is None else {"seeds": self.seeds}
        save_arrays(path, {"suite": self.origin.model_dump()}, arrays | seeds)


def read_suite(path: Path, pixel_range: tuple[float, float] | None = None) -> SuiteFile:
    if not path.exists():
        raise RobotError(f"The suite {path} does not exist.")
    if not zipfile.is_zipfile(path):
        raise RobotError(f"{path} is not a suite: that is an .npz file, and a whole one.")
    with blame(f"{path} cannot be read"), zipfile.ZipFile(path) as archive:
        names, read = members(archive), partial(read_member, archive)
        header = read_header(read("header"), path) if {"header", *_COLUMNS} <= {*names} else {}
        is_ours = "suite" in header
        images = next((key for key in _IMAGE_KEYS if key in names), None)
        labels = next((key for key in _LABEL_KEYS if key in names), None)
        if not images or not labels:
            raise RobotError(
                f"{path} is not a suite: it holds {', '.join(names[:8]) or 'nothing'}, and a "
                "suite has tests (or advs) and labels."
            )
        if is_ours:
            seeds = read("seeds") if "seeds" in names else None
            found = _ours(Suite(*map(read, _COLUMNS)), seeds, Origin.parse(header["suite"]), path)
        else:
            fol = read("fols").reshape(-1) if "fols" in names else None
            found = _foreign(read(images), read(labels), fol, path, pixel_range)
    if not len(found.suite):
        raise RobotError(f"The suite {path} holds no tests.")
    return found


def _ours(suite: Suite, seeds: Array | None, origin: Origin, path: Path) -> SuiteFile:
    tests, rows = suite.tests, suite.seed_indices
    in_step = all(getattr(suite, name).shape == (len(tests),) for name in _COLUMNS[1:])
    are_images = tests.ndim == 4 and 0 <= tests.min(initial=0) <= tests.max(initial=0) <= 1
    has_seeds = seeds is None or (
        seeds.shape[1:] == tests.shape[1:] and np.isin(rows, np.arange(len(seeds))).all()
    )
    are_labels = suite.labels.dtype.kind in "iu" and (suite.labels >= 0).all()
    if not (in_step and are_images and has_seeds and are_labels):
        raise RobotError(
            f"{path} is damaged: its arrays disagree in length or shape, or its pixels leave 0..1."
        )
    suite = replace(
        suite, tests=tests.astype(np.float32, copy=False), labels=suite.labels.astype(np.int64)
    )
    return SuiteFile(suite, seeds, origin)


def _foreign(
    images: Array, labels: Array, fol: Array | None, path: Path, stated: tuple[float, float] | None
) -> SuiteFile:
    if not images.ndim or not images.size:
        raise RobotError(f"The suite {path} holds no tests.")
    # Fuzzers that work on one seed at a time save each test as a batch of one.
    images = images[:, 0] if images.ndim == 5 and images.shape[1] == 1 else images
    labels = labels[:, 0] if labels.ndim == 3 and labels.shape[1] == 1 else labels
    notes = []
    if not stated and (white := _unclipped_scale(images)):
        images, stated = spill.mapped(lambda some: some.clip(0, white), images), (0, white)
        notes.append(f"{path}: some pixels lie outside 0..{white}, and were clipped.")
    raw = Raw(images, labels, str(path))
    [classes], _, are_names = encode_labels([raw], Request(), notes)
    if are_names:
        raise RobotError(f"{path}: a suite's labels are class numbers or one-hot rows, not names.")
    try:
        tests = prepare_images(raw, Request(data_range=stated), notes)
    except RobotError as error:
        cause, flag, _ = str(error).partition("--data-range")
        raise RobotError(f"{cause}--suite-range LOW HIGH." if flag else cause) from None
    tests = Split(tests, classes, classes).images()
    unknown, unscored = np.full(len(tests), _UNKNOWN), np.full(len(tests), math.nan)
    fol = fol.astype(np.float64) if fol is not None and len(fol) == len(tests) else unscored
    suite = Suite(tests, unknown, classes, unknown, unscored, fol, unscored)
    return SuiteFile(suite, None, Origin(), tuple(notes))


def _unclipped_scale(images: Array) -> int | None:
    """Return the value of white, if a fuzzer has let its steps stray beyond 0..1 or 0..255."""
    if images.dtype.kind != "f" or not np.isfinite(images.min() + images.max()):
        return None
    white = 1 if images.max() < 32 else 255
    low, high = np.percentile(images[next(spill.pieces(images.shape))], [5, 95]) / white
    strays = images.min() < 0 or images.max() > white
    return white if strays and low > -0.25 and high < 1.25 else None
