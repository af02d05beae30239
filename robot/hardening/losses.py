"""The losses that the trainer minimises. Each gives one value for each test of a batch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from robot.base.records import Tensor
from robot.bounds.network import Network
from robot.bounds.propagation import margins_by_intervals
from robot.engine import ops
from robot.metrics.loss import log_odds
from robot.threats.balls import Ball

Forward: TypeAlias = Callable[[Tensor], tuple[Tensor, Mapping[Any, Tensor]]]
"""Runs the model in training mode, and returns the logits and each BatchNorm layer's input."""

_AMPLE_MARGIN = 1.0


def cross_entropy(forward: Forward, tests: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
    """Return -log softmax(z)[y], for logits z of shape (n, classes)."""
    return ops.softplus(log_odds(forward(tests)[0], labels))


class Generalised(NamedTuple):
    """(1 - p^power) / power, where p is the label's probability (Zhang and Sabuncu, NeurIPS 2018).

    It is cross-entropy as the power nears 0. Above that it is bounded, and so spends less on tests
    that are hopeless. Its gradient at each test points the same way as cross-entropy's.
    """

    power: float

    def __call__(self, forward: Forward, tests: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        return -ops.expm1(-self.power * cross_entropy(forward, tests, labels, seeds)) / self.power


@dataclass(frozen=True)
class Trades:
    """CE(seed) + beta * KL(seed || test), from TRADES (Zhang et al., ICML 2019).

    Unlike in the paper, the tests come from the run's generator, and do not maximise the KL term.
    """

    beta: float

    def __call__(self, forward: Forward, tests: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        (logits, _), count = forward(ops.concatenate([seeds, tests])), ops.shape(labels)[0]
        of_seeds, of_tests = ops.log_softmax(logits[:count]), ops.log_softmax(logits[count:])
        divergence = ops.sum(ops.exp(of_seeds) * (of_seeds - of_tests), axis=1)
        return ops.softplus(log_odds(logits[:count], labels)) + self.beta * divergence


class Bounded(NamedTuple):
    """Cross-entropy on margins between those of a test and their interval bounds around its seed.

        margins = of_test - a * (of_test - bound),  a = min(1, share * mean(of_test) / mean(gap))

    This is CC-IBP (De Palma et al., ICLR 2024), where `a` is a constant and the radius has a long
    ramp. Here `a` follows each batch, so that the bounds take a `share` of the margin. An
    ordinary network, whose bounds are thousands of margins wide, then does not collapse. They take
    more only if every test has a margin to spare, or the loss would vanish with nothing proved.
    """

    network: Network
    threat: Ball
    share: float

    def __call__(self, forward: Forward, tests: Tensor, labels: Tensor, seeds: Tensor) -> Tensor:
        logits, batchnorm_inputs = forward(tests)
        network = self.network.in_training(batchnorm_inputs)
        bounds = margins_by_intervals(network, seeds, labels, self.threat, for_training=True)
        of_tests = ops.take_along_axis(logits, labels[:, None], axis=1) - logits
        gaps = of_tests - bounds
        is_own = ops.one_hot(labels, logits.shape[1]) > 0
        surplus = ops.min(ops.where(is_own, math.inf, of_tests)) - _AMPLE_MARGIN
        taken = ops.maximum(self.share * ops.mean(of_tests), surplus)
        weight = taken / ops.maximum(ops.mean(gaps), 1e-12)
        margins = of_tests - ops.stop_gradient(ops.clip(weight, 0.0, 1.0)) * gaps
        return ops.softplus(log_odds(-margins, labels))


Loss: TypeAlias = Callable[[Forward, Tensor, Tensor, Tensor], Tensor] | Generalised | Bounded
"""A loss takes the forward pass, the tests, their labels and, if it needs them, their seeds."""
