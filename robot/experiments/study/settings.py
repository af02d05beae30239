"""The settings of `robot study`."""

from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from robot.base.errors import suggest
from robot.base.fields import Names, PositiveFloats
from robot.base.records import Record, as_items
from robot.metrics.criteria import CRITERIA
from robot.results.study import COEFFICIENTS, DESIGNS, Coefficient, Design


def _among(what: str, known: tuple[str, ...], several: bool = True) -> BeforeValidator:
    def check(value: Any) -> Any:
        words = [str(item).lower() for item in (as_items(value) if several else [value])]
        for word in words:
            if word not in known:
                raise ValueError(f"Unknown {what} '{word}'. {suggest(word, known)}")
        return tuple(dict.fromkeys(words)) if several else words[0]

    return BeforeValidator(check)


class DesignOptions(Record):
    models: Names = ()
    """The design applies to these of the study's models, and by default to all."""


class DrTest(DesignOptions):
    attacks: Annotated[Names, Field(min_length=1)] = ("fgsm", "jsma", "cw-l2")
    radii: PositiveFloats = ()
    """An attack that keeps to a ball runs at each of these, and by default at the study's."""
    tests: PositiveInt = 1000
    """Each attack starts from so many training images."""


class Growth(DesignOptions):
    criteria: Annotated[
        tuple[str, ...], Field(min_length=1), _among("criterion", (*CRITERIA, "random"))
    ] = ("kmnc", "random")
    generator: str = "cw-l2"
    candidates: PositiveInt = 1500
    steps: PositiveInt = 4
    step_tests: PositiveInt = 250

    @model_validator(mode="after")
    def _has_a_choice(self) -> Self:
        if self.steps * self.step_tests > self.candidates:
            raise ValueError(
                f"study.growth adds {self.steps} x {self.step_tests:,} tests, but has only "
                f"{self.candidates:,} candidates."
            )
        return self


class Contest(DesignOptions):
    generators: Annotated[Names, Field(min_length=1)] = ("deephunter", "pgd")
    tests: PositiveInt = 8192
    """Each generator fuzzes so many training images, in short cycles."""


class Criteria(DesignOptions):
    generators: Names = ("fgsm", "pgd", "deephunter")
    suites: PositiveInt = 3
    """So many suites are made by each generator, and of clean images."""


class Checkpoints(DesignOptions):
    checkpoints: PositiveInt = 5
    """`harden` runs for so many rounds."""
    audit_samples: NonNegativeInt = 100
    """A short form of the strong attacks tests the last checkpoint on so many images."""


class StudySettings(Record):
    models: Annotated[Names, Field(min_length=1)] = ("lenet1", "lenet4", "lenet5")
    """Each is a trained model, or an architecture as `NAME` or `NAME@WIDTH`."""
    seeds: PositiveInt = 1
    designs: Annotated[tuple[Design, ...], Field(min_length=1), _among("design", DESIGNS)] = DESIGNS
    correlation: Annotated[Coefficient, _among("correlation", COEFFICIENTS, False)] = "kendall"
    train_samples: PositiveInt | None = None
    """At most so many training images are used."""
    retraining_epochs: PositiveInt = 1
    retraining_rate: PositiveFloat | None = None
    """These two are for `drtest` and `growth`. The default is the highest rate that proves safe."""
    area_radii: PositiveInt = 8
    """`robustness_area` is the mean over so many radii, evenly spaced up to the study's."""

    drtest: DrTest = DrTest()
    growth: Growth = Growth()
    contest: Contest = Contest()
    criteria: Criteria = Criteria()
    hardening: Checkpoints = Checkpoints()

    def designs_for(self, model: str) -> list[Design]:
        return [one for one in self.designs if model in (getattr(self, one).models or self.models)]
