"""`Classifier`: raw pixels in, logits out, whatever the model takes and returns."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.engine.keras_internals import reseed_random_layers
from robot.models import batching, batchnorm
from robot.models.inputs import InputConvention
from robot.models.outputs import Head, logits_of
from robot.models.tracing import Precision, in_precision, overriding, tuned_convolutions
from robot.models.training_record import TrainingRecord
from robot.threats.balls import predictions
from robot.threats.threat import Threat

_INSET = 2e-7


class Classifier:
    """The one adapter between the algorithms and a model.

    It takes float32 images in [0, 1] of shape (n, H, W, C), and gives logits of shape (n, classes).
    """

    def __init__(self, model: Any, inputs: InputConvention, head: Head) -> None:
        self.model, self.inputs, self.head = model, inputs, head
        self.runner = batching.Runner()
        self.precision: Precision = "float32"
        self.mixed_precision = False
        """Whether `retraining` may compute in 16 bits."""
        self.has_second_derivative = True
        self.draws = 1
        """The passes of a random model over which its logits are averaged."""
        # A saved model remembers the images that robot trained it on, the threat, whether image
        # files were turned upright, and any class order that the data does not give by itself.
        self.record: TrainingRecord | None = None
        self.threat: dict[str, Any] | None = None
        self.upright = False
        self.class_order: tuple[str, ...] = ()
        self.given_weights: str | None = None
        """The hash of its weights before that training."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave out the kernels, which another process compiles for itself."""
        kept = "mixed_precision draws record threat upright class_order given_weights"
        state = {name: vars(self)[name] for name in kept.split()}
        return Classifier, (self.model, self.inputs, self.head), state

    @property
    def passes(self) -> int:
        return self.runner.passes

    @property
    def notes(self) -> list[str]:
        """The limits of the model that algorithms ran into, for the user to read."""
        return self.runner.notes

    def warn(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Call `kernel(self, *arguments)`, compiled and batched."""
        return self.runner.run(kernel, self, arguments)

    def predict_logits(self, images: Array) -> Array:
        logits: Array = self.run(_deployed_logits, images)
        return logits

    def predict(self, images: Array) -> Array:
        return predictions(self.predict_logits(images))

    def gradient(
        self, objective: Callable[..., Tensor], images: Array, *arrays: Array
    ) -> tuple[Array, Array]:
        """Return `objective(logits, *arrays)` for each image, and its gradient at the images.

        The objective is written in `keras.ops`, and each of the arrays has a row for each image.
        """
        values, gradient = self.run(_gradient, objective, images, *arrays)
        return values, gradient

    def judge(self, candidates: Array, seeds: Array, threat: Threat) -> tuple[Array, Array]:
        """Project an attack's proposals into the threat, and return them with their classes."""
        allowed, logits = self.judge_logits(candidates, seeds, threat)
        return allowed, predictions(logits)

    def judge_logits(self, candidates: Array, seeds: Array, threat: Threat) -> tuple[Array, Array]:
        allowed, logits = self.run(_projected_logits, threat, candidates, seeds)
        return allowed, logits

    def retraining(self) -> AbstractContextManager[None]:
        """Wrap the fuzzing and the updates of a cycle, which measure nothing that is quoted."""
        return self.in_precision("mixed" if self.mixed_precision else "float32")

    def in_precision(self, precision: Precision) -> AbstractContextManager[None]:
        return overriding("precision", [(self, precision)])

    def logits(self, images: Tensor, *, training: bool = False, deployed: bool = False) -> Tensor:
        """Return logits inside a kernel, in `precision` or else as the model is `deployed`."""
        if not deployed and not training:
            # Exactly at 0 or 1, a ReLU or a clip on the input would hide the way back inside.
            images = images * (1 - 2 * _INSET) + _INSET
        repeated = ops.repeat(images, self.draws, axis=0) if self.draws > 1 else images
        precision = "deployed" if deployed else self.precision
        with (
            in_precision(self.model, precision),
            tuned_convolutions(self.model),
            nullcontext() if deployed else batchnorm.folded(self.model),
        ):
            fed = self.inputs.apply(repeated)
            logits = logits_of(self.model, fed, training, self.head, deployed)
        engine.count_passes(self.draws)
        if self.draws > 1:
            return ops.mean(ops.reshape(logits, (-1, self.draws, logits.shape[1])), axis=1)
        return logits

    def averaged(self, draws: int) -> "Classifier":
        """Return a view whose logits and gradients are the mean over passes of a random model."""
        view = Classifier(self.model, self.inputs, self.head)
        view.runner, view.draws = self.runner, draws
        return view

    def as_deployed(self) -> "Classifier":
        """Return the model that a search by queries asks, which has no scores but its own."""
        return self

    def batch_size(self, values_per_image: int) -> int:
        return batching.batch_for(self.model, values_per_image, self.draws)

    @contextmanager
    def holding(self, weights: Sequence[Array] | None = None) -> Iterator[None]:
        """Hold other `weights` for the block. Whatever it does, the present ones come back."""
        present = self.get_state()
        try:
            if weights is not None:
                self.set_state(weights)
            yield
        finally:
            self.set_state(present)

    def get_state(self) -> list[Array]:
        """Return the weights, the statistics and the state of random layers."""
        return self._read_state()

    @functools.cached_property
    def _read_state(self) -> engine.Reader:
        return engine.Reader(self.model.variables)

    def set_state(self, state: Sequence[Array]) -> None:
        for variable, value in zip(self.model.variables, state, strict=True):
            variable.assign(value)

    def reseed(self, rng: Rng) -> None:
        """Seed dropout and the other random layers, which Keras seeds anew at every load."""
        reseed_random_layers(self.model, rng)


def _deployed_logits(model: Classifier, images: Tensor) -> Tensor:
    return model.logits(images, deployed=True)


def _gradient(
    model: Classifier, objective: Callable[..., Tensor], images: Tensor, *arrays: Tensor
) -> tuple[Tensor, Tensor]:
    return engine.input_gradient(lambda at: (objective(model.logits(at), *arrays), ()), images)[:2]


def _projected_logits(
    model: Classifier, threat: Threat, candidates: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    allowed = threat.project(candidates, seeds)
    return allowed, model.logits(allowed, deployed=True)
