"""The criteria applied to a model: their options, and the profile of its training data."""

import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import Field, NonPositiveFloat, PositiveFloat, PositiveInt

from robot.base.records import Array, Record
from robot.data.dataset import Split
from robot.metrics import coverage
from robot.metrics.surprise import LikelihoodSurprise, distance_surprise
from robot.models.adapter import Classifier
from robot.models.neurons import Neurons, activations, neurons_of

Criterion: TypeAlias = Literal["nc", "kmnc", "nbc", "snac", "tknc", "tknp", "lsc", "dsc"]
CRITERIA: tuple[Criterion, ...] = get_args(Criterion)

_SURPRISES: dict[Criterion, Literal["lsa", "dsa"]] = {"lsc": "lsa", "dsc": "dsa"}
_VALUES_PER_PORTION = 2_000_000


class CoverageOptions(Record):
    threshold: float = Field(0.5, ge=0, lt=1)
    """NC compares it with values that are scaled to 0..1 within each layer and image."""
    sections: int = Field(1000, gt=0, le=100_000)
    top_k: PositiveInt = 2
    layer: str | None = None
    """Surprise is measured in this layer, by default the last hidden one."""
    buckets: int = Field(1000, gt=0, le=10_000_000)
    lsa_floor: NonPositiveFloat = 0.0
    lsa_bound: PositiveFloat = 2000.0
    dsa_bound: PositiveFloat = 5.0
    reference_samples: PositiveInt = 10_000
    """Surprise compares with at most this many training images."""

    def span(self, measure: str) -> tuple[float, float]:
        """Return the range of surprise that the buckets cover."""
        return (self.lsa_floor, self.lsa_bound) if measure == "lsa" else (0, self.dsa_bound)


def in_portions(classifier: Classifier, images: Split | Array) -> Iterator[tuple[Array, Array]]:
    """Yield activations and predicted classes, for a bounded number of images at a time."""
    read = images.images if isinstance(images, Split) else images.__getitem__
    first = read(slice(1))
    size = max(_VALUES_PER_PORTION // max(first.size, len(neurons_of(classifier, first))), 1)
    for start in range(0, len(images), size):
        yield activations(classifier, read(slice(start, start + size)))


class Profile:
    """It holds each neuron's range on the training images, and their traces for surprise."""

    def __init__(self, neurons: Neurons, options: CoverageOptions, state: Sequence[Array]) -> None:
        self.neurons, self.options, self.state = neurons, options, tuple(state)
        self.layer, self._columns = neurons.named(options.layer)
        self.low, self.high, self._traces, self._classes = state

    @classmethod
    def of(cls, classifier: Classifier, train: Split, options: CoverageOptions) -> Self:
        neurons = neurons_of(classifier, train.images(slice(1)))
        _, columns = neurons.named(options.layer)
        low, high = (np.full(len(neurons), end, np.float32) for end in (np.inf, -np.inf))
        traces, classes, room = [], [], options.reference_samples
        for values, predicted in in_portions(classifier, train):
            low, high = np.minimum(low, values.min(axis=0)), np.maximum(high, values.max(axis=0))
            traces.append(values[:room, columns].copy())
            classes.append(predicted[:room])
            room -= len(classes[-1])
        return cls(neurons, options, (low, high, np.concatenate(traces), np.concatenate(classes)))

    @functools.cached_property
    def _likelihood(self) -> LikelihoodSurprise:
        return LikelihoodSurprise(self._traces, self._classes)

    def surprise(self, measure: Literal["lsa", "dsa"], values: Array, classes: Array) -> Array:
        if measure == "lsa":
            return self._likelihood(values[:, self._columns], classes)
        return distance_surprise(self._traces, self._classes, values[:, self._columns], classes)

    def buckets(self, measure: Literal["lsa", "dsa"], surprise: Array) -> Array:
        floor, bound = self.options.span(measure)
        return coverage.surprise_buckets(surprise - floor, bound - floor, self.options.buckets)

    def cells(self, criterion: Criterion, values: Array, classes: Array) -> Array:
        options, widths = self.options, self.neurons.widths
        # Rounding differs with the batch, and must not carry a training image out of its range.
        slack = 1e-5 * np.maximum(np.abs(self.low), np.abs(self.high))
        match criterion:
            case "nc":
                return coverage.nc(values, widths, options.threshold)
            case "kmnc":
                return coverage.kmnc(values, self.low, self.high, options.sections)
            case "nbc":
                return coverage.nbc(values, self.low - slack, self.high + slack)
            case "snac":
                return coverage.snac(values, self.high + slack)
            case "tknc":
                return coverage.tknc(values, widths, options.top_k)
            case "tknp":
                return coverage.tknp(values, widths, options.top_k)
        measure = _SURPRISES[criterion]
        return self.buckets(measure, self.surprise(measure, values, classes))

    def cells_of(self, criterion: Criterion, classifier: Classifier, images: Array) -> Array:
        portions = in_portions(classifier, images)
        return np.concatenate([self.cells(criterion, *seen) for seen in portions])

    def nothing_covered(self, criterion: Criterion) -> coverage.Covered:
        count, buckets = len(self.neurons), self.options.buckets
        sizes = {"kmnc": count * self.options.sections, "nbc": 2 * count, "tknp": None}
        return coverage.Covered((sizes | {"lsc": buckets, "dsc": buckets}).get(criterion, count))


def needs_training_data(criterion: Criterion) -> bool:
    return criterion not in ("nc", "tknc", "tknp")


class Tracker:
    """It follows every criterion's value for all the images added so far."""

    def __init__(self, classifier: Classifier, profile: Profile) -> None:
        self._classifier, self._profile = classifier, profile
        self.covered = {criterion: profile.nothing_covered(criterion) for criterion in CRITERIA}

    def add(self, images: Split | Array) -> dict[str, Array]:
        """Add these images, and return each one's LSA and DSA."""
        profile = self._profile
        surprises: dict[str, list[Array]] = {"lsa": [np.empty(0)], "dsa": [np.empty(0)]}
        for values, classes in in_portions(self._classifier, images) if len(images) else ():
            for criterion, cells in self.covered.items():
                if name := _SURPRISES.get(criterion):
                    surprises[name].append(profile.surprise(name, values, classes))
                    cells.add(profile.buckets(name, surprises[name][-1]))
                else:
                    cells.add(profile.cells(criterion, values, classes))
        return {name: np.concatenate(parts) for name, parts in surprises.items()}

    @property
    def values(self) -> dict[Criterion, float]:
        return {criterion: cells.value for criterion, cells in self.covered.items()}

    def branch(self) -> Self:
        """Return a copy that goes on by itself."""
        other = copy.copy(self)
        other.covered = copy.deepcopy(self.covered)
        return other

    def new_cells(self, criterion: Criterion, images: Array) -> Array:
        """Return the cells of each image, without those that are covered already."""
        cells = self._profile.cells_of(criterion, self._classifier, images)
        return np.where(self.covered[criterion].holds(cells), coverage.NONE, cells)


def measure(
    classifier: Classifier, profile: Profile, images: Split | Array
) -> tuple[dict[Criterion, float], dict[str, Array]]:
    """Return every criterion's value for these images together, and each image's LSA and DSA."""
    tracker = Tracker(classifier, profile)
    surprises = tracker.add(images)
    return tracker.values, surprises
