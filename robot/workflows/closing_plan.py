"""How much the closing measurements of `harden` can take on, in the time that is left."""

from dataclasses import dataclass
from typing import NamedTuple

from robot.classifier.speed import Speed
from robot.config.schema import Config
from robot.evaluation.checks import PROBE_PASSES
from robot.evaluation.measure import AUDIT_PASSES
from robot.evaluation.trial import PROBE_IMAGES
from robot.hardening.pacing import (
    CLOSING_SHARE,
    STANDARD_PASSES,
    planned_seconds,
    probed_images,
)
from robot.workflows.job import REPORT_SAMPLES

_LEVEL_PASSES = {"standard": 0, "strong": 10_000}
"""For an image that withstands the level. Any other costs about what the cascade does."""
_CURVE_PASSES = 6 * STANDARD_PASSES
_NEW_KERNELS = 12
"""Compiled for the first time at the end, as forward kernels would count."""
_REPORT_SECONDS, _LEAST_SECONDS = 2.0, 10.0
_FEWEST = 8
USUAL_AUDIT_SECONDS = Config.model_fields["audit_seconds"].default


class ClosingSizes(NamedTuple):
    tested: int
    """Test images that are attacked, for the original and for the result."""
    charted: int
    """Those behind the report's radius curve and its FOL."""
    probed: int


@dataclass(frozen=True)
class ClosingPlan:
    config: Config
    speed: Speed
    test_images: int
    saving_seconds: float
    """To write the model and check it."""

    @property
    def _has_audit(self) -> bool:
        return self.config.audit and not self.config.level.steps

    @property
    def _usual_images(self) -> int:
        limit = self.config.strong_samples if self.config.level.steps else self.test_images
        return min(self.test_images, limit)

    @property
    def _passes_per_image(self) -> int:
        """An original has few images left for the attacks after FGSM and PGD."""
        return 2 * (STANDARD_PASSES + 3) + _LEVEL_PASSES.get(self.config.attack, AUDIT_PASSES)

    @property
    def _compiling_seconds(self) -> float:
        return _NEW_KERNELS * self.speed.compile_seconds

    def reserve(self) -> float:
        """The seconds to keep from training."""
        passes = self._usual_images * self._passes_per_image + PROBE_IMAGES * PROBE_PASSES
        passes += 2 * min(REPORT_SAMPLES, self.test_images) * _CURVE_PASSES
        passes += self._has_audit * min(self.config.audit_samples, self.test_images) * AUDIT_PASSES
        share = CLOSING_SHARE * planned_seconds(self.config.max_minutes)
        fixed = self.saving_seconds + self._compiling_seconds + _REPORT_SECONDS
        return fixed + min(passes * self.speed.pass_seconds, share)

    def sizes(self, seconds: float) -> ClosingSizes:
        """For so many `seconds` after the model is saved. The audit gets over half of them."""
        seconds = max(seconds - self._compiling_seconds - _REPORT_SECONDS, _LEAST_SECONDS)
        share, affords = 0.33 if self._has_audit else 0.8, self.speed.affords
        return ClosingSizes(
            affords(share * seconds, self._passes_per_image, self._usual_images, _FEWEST),
            affords(0.06 * seconds, 2 * _CURVE_PASSES, REPORT_SAMPLES, 2),
            probed_images(self.speed, 0.06 * seconds),
        )

    def audit_seconds(self, left: float) -> float:
        """A slow model gets more than the usual time, unless the user has set another."""
        config, needed = (
            self.config,
            self.config.audit_samples * AUDIT_PASSES * self.speed.pass_seconds,
        )
        wanted = config.audit_seconds
        if wanted == USUAL_AUDIT_SECONDS:
            wanted = max(wanted, min(needed, CLOSING_SHARE * planned_seconds(config.max_minutes)))
        return min(wanted, max(left - _REPORT_SECONDS, _LEAST_SECONDS))
