"""How much the closing measurements of `harden` can take on, in the time that is left."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from robot.base.intervals import FEWEST_IMAGES
from robot.evaluation.before_after import REPORT_SAMPLES
from robot.evaluation.checks import PROBE_PASSES
from robot.evaluation.exports import ExportSettings
from robot.evaluation.levels import CASCADE, Level, alone
from robot.evaluation.trial import PROBE_IMAGES
from robot.hardening.pacing import CLOSING_SHARE, planned_seconds, probed_images
from robot.hardening.recipe import Recipe
from robot.models.speed import Speed

SURVEY_SHARE = 0.03
"""Measuring the front takes this share of a run's time."""
_CURVE_POINTS = 6
_PASSES_OF_CROWN = 3000
"""On a small CNN, CROWN takes about as long as so many passes for each test image."""
_NEW_KERNELS = 12
"""The closing measurements compile as much as this many forward kernels would."""
_REPORT_SECONDS, _LEAST_SECONDS = 2.0, 10.0
_FEWEST, _FEWEST_CHARTED = 8, 2
_USUAL_AUDIT_SECONDS = 30.0


class ClosingSettings(ExportSettings):
    audit: bool = True
    audit_samples: PositiveInt = 300
    audit_seconds: PositiveFloat = _USUAL_AUDIT_SECONDS
    front_megabytes: NonNegativeFloat = 500.0
    """The disk space for the weights on the front of clean accuracy against robustness."""


SHARE_FOR_ORIGINAL = 0.15
"""The original gets this share of the result's time for proofs, since it seldom has any."""


class ClosingSizes(NamedTuple):
    tested: int
    """The number of test images on which the original and the result are attacked."""
    charted: int
    """The number of images for the report's radius curve and its FOL."""
    probed: int
    exported: int
    """The number of images on which each exported file is attacked."""
    level_for_exports: Level
    proof_seconds: float
    """The time for the proofs of the result."""


@dataclass(frozen=True)
class ClosingPlan:
    recipe: Recipe
    settings: ClosingSettings
    speed: Speed
    test_images: int
    saving_seconds: float
    """The time that it takes to write the model and check it."""
    surviving: float = 1.0
    """At most this share of the images withstands the opening, and gets the dearer attacks."""

    @property
    def has_audit(self) -> bool:
        """The cascade tests the result, unless the figures come from it or from stronger ones."""
        return self.settings.audit and not self.recipe.level.steps

    @property
    def usual_images(self) -> int:
        limit = self.recipe.strong_samples if self.recipe.level.steps else self.test_images
        return min(self.test_images, limit)

    @property
    def _passes_per_image(self) -> int:
        """An original has few images left for the attacks after FGSM and PGD."""
        level = self.recipe.level
        return 2 * (level.opening.passes + 3) + math.ceil(self.surviving * level.passes)

    @property
    def _curve_passes(self) -> int:
        return _CURVE_POINTS * self.recipe.level.opening.passes

    @property
    def _strongest(self) -> Level:
        return CASCADE if self.has_audit else self.recipe.level

    def _passes_for_exports(self, level: Level) -> int:
        """Each image is attacked once on the Keras model, and then on each file."""
        files = len(self.settings.converted_to)
        return (level.opening.passes + level.passes) * (2 * files + 1 if files else 0)

    @property
    def _compiling_seconds(self) -> float:
        return _NEW_KERNELS * self.speed.compile_seconds * (1 + len(self.settings.converted_to))

    @property
    def _longest_closing(self) -> float:
        """A slow model gets up to twice the usual share, if that pays for the cascade."""
        usual = CLOSING_SHARE * planned_seconds(self.recipe.max_minutes)
        needed = FEWEST_IMAGES * CASCADE.passes * self.speed.pass_seconds
        return needed if self.has_audit and usual < needed < 2 * usual else usual

    def reserve(self) -> float:
        """Return the seconds to keep from training."""
        passes = self.usual_images * self._passes_per_image
        audited = min(self.settings.audit_samples, self.test_images)
        passes += audited * CASCADE.passes if self.has_audit else PROBE_IMAGES * PROBE_PASSES
        passes += 2 * min(REPORT_SAMPLES, self.test_images) * self._curve_passes
        passes += audited * self._passes_for_exports(self._strongest)
        fixed = self.saving_seconds + self._compiling_seconds + _REPORT_SECONDS
        fixed += SURVEY_SHARE * planned_seconds(self.recipe.max_minutes)
        proofs = (1 + SHARE_FOR_ORIGINAL) * self.recipe.proof_seconds * self.recipe.proves
        return fixed + min(passes * self.speed.pass_seconds + proofs, self._longest_closing)

    def least_seconds(self) -> float:
        """Return the time that the fewest images take, if no round has changed the original."""
        passes = _FEWEST * (self._passes_per_image // 2 + 8) + _FEWEST_CHARTED * self._curve_passes
        return self.saving_seconds + self._compiling_seconds + passes * self.speed.pass_seconds

    def sizes(self, seconds: float) -> ClosingSizes:
        """Share out the `seconds` that are left after saving. The audit gets over half of them."""
        seconds = max(seconds - self._compiling_seconds - _REPORT_SECONDS, _LEAST_SECONDS)
        exported, level = 0, self._strongest
        if self.settings.converted_to:
            seconds /= 2
            if self.speed.affords(seconds, self._passes_for_exports(level), _FEWEST, 0) < _FEWEST:
                level = alone(level.opening)
            passes = self._passes_for_exports(level)
            exported = self.speed.affords(seconds, passes, self.settings.audit_samples, _FEWEST)
        proofs = min(self.recipe.proof_seconds, 0.6 * seconds) if self.recipe.proves else 0.0
        seconds -= (1 + SHARE_FOR_ORIGINAL) * proofs
        share, affords = 0.33 if self.has_audit else 0.8, self.speed.affords
        images = self.usual_images
        if proofs and self.recipe.max_minutes:  # An image that CROWN misses is unproved.
            images = affords(proofs, _PASSES_OF_CROWN, images, _FEWEST)
        return ClosingSizes(
            affords(share * seconds, self._passes_per_image, images, _FEWEST),
            affords(0.06 * seconds, 2 * self._curve_passes, REPORT_SAMPLES, _FEWEST_CHARTED),
            0 if self.has_audit else probed_images(self.speed, 0.06 * seconds),
            exported,
            level,
            proofs,
        )

    def audit_seconds(self, left: float) -> float:
        """A slow model gets more than the usual time, unless the user has set another."""
        needed = self.settings.audit_samples * CASCADE.passes * self.speed.pass_seconds
        wanted = self.settings.audit_seconds
        if wanted == _USUAL_AUDIT_SECONDS:
            wanted = max(wanted, min(needed, self._longest_closing))
        return min(wanted, max(left - _REPORT_SECONDS, _LEAST_SECONDS))
