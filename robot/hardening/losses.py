"""What the trainer minimises. Each gives one value for each test of a batch."""

from dataclasses import dataclass
from typing import TypeAlias

from robot.base.records import Tensor
from robot.engine import ops
from robot.metrics.loss import log_odds


@dataclass(frozen=True)
class CrossEntropy:
    """-log softmax(z)[y], for logits z of shape (n, classes)."""

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        return ops.softplus(log_odds(logits, labels))


@dataclass(frozen=True)
class Trades:
    """CE(seed) + beta * KL(seed || test), from TRADES (Zhang et al., ICML 2019).

    The logits have shape (2n, classes): n seeds, and then their tests. Unlike in the paper, the
    tests come from the run's generator, and not from maximising the KL term.
    """

    beta: float

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        count = ops.shape(labels)[0]
        of_seeds, of_tests = ops.log_softmax(logits[:count]), ops.log_softmax(logits[count:])
        divergence = ops.sum(ops.exp(of_seeds) * (of_seeds - of_tests), axis=1)
        return CrossEntropy()(logits[:count], labels) + self.beta * divergence


Loss: TypeAlias = CrossEntropy | Trades


def distilled(losses: Tensor, logits: Tensor, teacher: Tensor, share: float) -> Tensor:
    """(1 - share) * losses + share * the cross-entropy from the `teacher`'s probabilities.

    The teacher's have shape (n, classes), and the last n logits are those of the tests.
    """
    of_tests = ops.log_softmax(logits[-ops.shape(teacher)[0] :])
    return (1 - share) * losses - share * ops.sum(teacher * of_tests, axis=1)
