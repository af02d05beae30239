"""What a release is signed off by: requirements, and one model beside another."""

from typing import Literal, TypeAlias

from robot.base.records import Record

Fate: TypeAlias = Literal["robust", "broken", "wrong"]
"""An image is correct under every attack, correct only when clean, or wrong even then."""


class Requirement(Record):
    name: str
    """The name is the same in every run, so that a CI system can follow it."""
    demand: str
    found: str
    passed: bool


class Difference(Record):
    """The model's share of some images, less another model's share of the same images."""

    model: float
    other: float
    difference: float
    interval: tuple[float, float]
    """The two-sided 95% interval, by Tango's score method for pairs."""
    gained: int
    lost: int


class ClassDifference(Record):
    name: str
    samples: int
    clean_accuracy: Difference
    robustness: Difference


class ChangedImage(Record):
    place: str
    """The file, line or row of the user's data that holds the image."""
    label: str
    model: Fate
    other: Fate


class Paired(Record):
    """The model beside another, under the same attacks on the same images."""

    name: str
    """The name of the other model."""
    samples: int
    clean_accuracy: Difference
    robustness: Difference
    classes: tuple[ClassDifference, ...]
    changed: tuple[ChangedImage, ...]
    """The images whose fate differs. Those that got worse come first."""
    reliable: bool
    """Whether the other's figure passed its self-checks."""


class Baseline(Paired):
    tolerance: float
    lost_classes: tuple[str, ...] = ()
    """The classes that are worse beyond chance and the tolerance, allowing for their number."""

    def is_worse(self, figure: Difference) -> bool:
        """Whether the whole interval of the change lies below minus the tolerance."""
        return figure.interval[1] < -self.tolerance


class Conversion(Paired):
    """A deployed file beside the Keras model that it was converted from."""

    agreement: float
    """The share of clean images on which the two give the same class."""
    agreement_under_attack: float
    """The share of tests made against the source on which both are right or both wrong."""
    score_gap: float
    """On those tests, the mean total variation between their probabilities, from 0 to 1."""


class Export(Record):
    """A file that `harden` converted its result to, measured on test images."""

    kind: str
    path: str
    sha256: str
    attack: str
    interval: tuple[float, float]
    """The interval of the file's robustness."""
    reliable: bool
    conversion: Conversion


class Corruptions(Record):
    """Accuracy under common corruptions. These are averages, and no worst case."""

    samples: int
    accuracy: dict[str, tuple[float, ...]]
    """The accuracy under each corruption, at the severities 1 to 5."""
    mean: float
    baseline_mean: float | None = None
