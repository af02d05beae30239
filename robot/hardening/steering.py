"""FOL at the tests that were just trained on decides how long seeds stay, and how deep they go.

Let g be the gradient of the loss at a test. FOL is what a linear model of the loss could still gain
within the ball. Divided by that model's whole range over the ball, it is 0 where the search has
converged, and 1/2 at a random point. Both are summed over a cycle before the division. That weighs
each test by its gradient, and so ignores those whose gradient is only BatchNorm's echo of others.

On photographs one step leaves 0.1 to 0.2, and nearly every seed is new. On MNIST it leaves about
0.3, so many seeds stay, and after the first cycles each visit takes two steps. Which seeds stay is
drawn by lot: keeping those with the highest FOL fills the corpus with hard images, which costs
clean accuracy.
"""

from typing import NamedTuple

import numpy as np

from robot.base.records import Arrays, Tensor
from robot.metrics import loss
from robot.models.adapter import Classifier
from robot.threats.balls import per_image
from robot.threats.threat import Threat

_NONE_STAY, _ALL_STAY = 0.15, 0.45
_SECOND_STEP_ABOVE, _DEEPEN_ABOVE, _RELAX_BELOW = 0.22, 0.38, 0.3
"""Two short steps leave about 0.2 on any data, so only a return to one shows if it would do."""
_MOST_EXTRA_STEPS = 4
_MEMORY = 0.7
"""The running mean of FOL keeps this share of its value in each cycle."""
_CYCLES_TO_DEEPEN, _CYCLES_TO_RELAX = 8, 64
"""The depth stays for this many cycles. A collapse takes only some dozens of updates."""


class Steering(NamedTuple):
    fol: float = 0.0
    """The running mean of FOL, as a share of the loss's range."""
    extra_steps: int = 0
    """Each visit takes this many steps beyond the generator's own."""
    cycles_at_depth: int = -_CYCLES_TO_RELAX
    """A model that was never hardened is rugged, which passes by itself within the first cycles."""

    @classmethod
    def of(cls, stored: Arrays) -> "Steering":
        fol, steps, cycles = stored[0] if stored else cls()
        return cls(float(fol), int(steps), int(cycles))

    def after(self, fol: float) -> "Steering":
        """Follow one cycle's FOL. A search that stops converging gets another step."""
        mean, cycles = _MEMORY * self.fol + (1 - _MEMORY) * fol, self.cycles_at_depth + 1
        limit = _DEEPEN_ABOVE if self.extra_steps else _SECOND_STEP_ABOVE
        if mean > limit and cycles >= _CYCLES_TO_DEEPEN:
            return Steering(mean, min(self.extra_steps + 1, _MOST_EXTRA_STEPS), 0)
        if self.extra_steps and mean < _RELAX_BELOW and cycles >= _CYCLES_TO_RELAX:
            return Steering(mean, self.extra_steps - 1, 0)
        return Steering(mean, self.extra_steps, cycles)

    @property
    def staying_share(self) -> float:
        return float(np.clip((self.fol - _NONE_STAY) / (_ALL_STAY - _NONE_STAY), 0, 1))


def review(
    classifier: Classifier,
    threat: Threat,
    tests: Tensor,
    seeds: Tensor,
    labels: Tensor,
    gradient: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """In a kernel, return the tests after one more step, their FOL, and the range of their loss.

    With the update's `gradient`, none of that costs a pass through the model.
    """
    if gradient is None:
        gradient = loss.cross_entropy_gradient(classifier, tests, labels)
    fol, span = loss.gap_and_range(gradient, tests, seeds, threat)
    sizes = threat.eps * loss.pace(fol, span, squared=True)
    return threat.project(tests + per_image(sizes) * threat.direction(gradient), seeds), fol, span
