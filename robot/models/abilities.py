"""What a model can do, as types: it predicts, or it also has gradients.

The third, a model that can also be trained, is `adapter.Classifier`. All take float32 images in
[0, 1] of shape (n, H, W, C), and give logits of shape (n, classes).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from robot.base.records import Array, Tensor
from robot.models import batching
from robot.models.runner import Runner
from robot.models.tracing import Precision
from robot.threats.balls import predictions
from robot.threats.protocol import ThreatModel


class Predictor(ABC):
    def __init__(self) -> None:
        self.runner = Runner()

    @abstractmethod
    def predict_logits(self, images: Array) -> Array: ...

    def predict(self, images: Array) -> Array:
        return predictions(self.predict_logits(images))

    @property
    def passes(self) -> int:
        return self.runner.passes

    @property
    def notes(self) -> list[str]:
        """Limits of the model that algorithms ran into, for the user to read."""
        return self.runner.notes

    def warn(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


class Differentiable(Predictor):
    precision: Precision = "float32"
    has_second_derivative = True
    """False once a kernel has found that it has none."""

    @abstractmethod
    def logits(self, images: Tensor, *, training: bool = False, deployed: bool = False) -> Tensor:
        """Logits inside a kernel: in `precision`, or in the one that the model is `deployed` in."""

    def batch_size(self, values_per_image: int) -> int:
        return batching.batch_size(values_per_image)

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """`kernel(self, *arguments)`, compiled and batched."""
        return self.runner.run(kernel, self, arguments)

    def predict_logits(self, images: Array) -> Array:
        logits: Array = self.run(_deployed_logits, images)
        return logits

    def judge(self, candidates: Array, seeds: Array, threat: ThreatModel) -> tuple[Array, Array]:
        """The verdict on an attack's proposals: each projected into the threat, and its class."""
        allowed, logits = self.run(_projected_logits, threat, candidates, seeds)
        return allowed, predictions(logits)


def _deployed_logits(model: Differentiable, images: Tensor) -> Tensor:
    return model.logits(images, deployed=True)


def _projected_logits(
    model: Differentiable, threat: ThreatModel, candidates: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    allowed = threat.project(candidates, seeds)
    return allowed, model.logits(allowed, deployed=True)
