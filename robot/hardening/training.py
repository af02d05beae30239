"""The `Trainer` updates the weights."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.engine import keras, ops
from robot.hardening.fine_tuning import PLAIN, FineTuning
from robot.hardening.losses import Loss, cross_entropy
from robot.hardening.set_up import Optimiser
from robot.models import batching, batchnorm
from robot.models.adapter import Classifier
from robot.models.random_layers import augmentation_layers
from robot.models.tracing import in_inference_mode

_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
_PROBE_UPDATES, _PROBE_TOLERANCE = 12, 0.04


class Batch(NamedTuple):
    images: Array
    labels: Array
    seeds: Array | None = None
    """The clean image behind each image, for TRADES' loss and for bounds."""
    weights: Array | None = None
    """The user's weight of each image."""

    def take(self, rows: Array) -> "Batch":
        return Batch._make(None if column is None else column[rows] for column in self)


class Updates(NamedTuple):
    losses: list[float]
    gradients: Array | None = None
    """The loss's gradient at each image, in the order of the batches, if it was asked for."""


class Trainer:
    """Minimises a loss plus the model's own regularisers, with the layers in training mode.

    With `averaging` it also keeps a moving average of the weights and of BatchNorm's statistics.
    """

    def __init__(
        self,
        classifier: Classifier,
        averaging: float = 0.0,
        tuning: FineTuning = PLAIN,
        optimiser: Optimiser | None = None,
    ) -> None:
        self.classifier, self._decay, self._tuning = classifier, averaging, tuning
        model, self._optimiser = classifier.model, optimiser or Optimiser()
        self._fixed, self._variables = tuning.fixed_batchnorm(model), model.trainable_variables
        self._resting = [*self._fixed, *augmentation_layers(model)]
        self._optimizer = self._optimiser.new(classifier)
        # Keras' schedules and averages count batches. Under gradient accumulation, the optimiser's
        # `iterations` is only a fraction of this count.
        self._step = self._optimizer.variables[0]
        self._compiler, self._largest_batch = engine.Compiler(), 0
        live = batchnorm.live_layers(model, self._fixed)  # A frozen one must stay bit for bit.
        statistics = [one for layer in live for one in (layer.moving_mean, layer.moving_variance)]
        self._averages = [
            (weight, keras.Variable(weight.numpy(), dtype=weight.dtype))
            for weight in ([*self._variables, *statistics] if averaging else [])
        ]
        self._state = [*self._optimizer.variables, *(average for _, average in self._averages)]
        self._read_state = engine.Reader(self._state)
        averages = {id(weight): average for weight, average in self._averages}
        self._read_result = engine.Reader([averages.get(id(v), v) for v in model.variables])

    def update(self, images: Array, labels: Array, learning_rate: float) -> float:
        """Take one step on one batch, and return its loss."""
        return self.updates([(images, labels)], learning_rate).losses[0]

    def updates(
        self,
        plan: Iterable[tuple[Any, ...]],
        learning_rate: float,
        loss: Loss = cross_entropy,
        class_weights: Array | None = None,
        with_gradients: bool = False,
    ) -> Updates:
        """Take a step on each `Batch`. The `class_weights` come from the class floors.

        The losses are read at the end, so that the device never waits between steps.
        """
        with self.classifier.retraining():
            options = learning_rate, loss, class_weights, with_gradients
            steps = [self._launch(Batch(*batch), *options) for batch in plan]
        values = iter(engine.current().fetch([part[0] for parts in steps for part in parts]))
        losses = [float(np.mean([next(values) for _ in parts])) for parts in steps]
        gradients = [gradient for parts in steps for part in parts for gradient in part[1:]]
        return Updates(losses, np.concatenate(gradients) if gradients else None)

    def _launch(
        self, batch: Batch, rate: float, loss: Loss, class_weights: Array | None, for_images: bool
    ) -> list[tuple[Any, ...]]:
        """Start an update, or several if the batch does not fit in memory."""
        options, count = (rate, loss, class_weights, for_images), len(batch.labels)
        if not self._largest_batch:
            fitting = batching.images_that_fit(self.classifier.model, batch.images[0].size)
            self._largest_batch = max(2 * fitting, 4)
        if count > self._largest_batch:
            parts = np.array_split(np.arange(count), math.ceil(count / self._largest_batch))
            return [value for rows in parts for value in self._launch(batch.take(rows), *options)]
        weights = np.ones(count) if class_weights is None else class_weights[batch.labels]
        weights = weights / weights.mean() * (1 if batch.weights is None else batch.weights)
        try:
            task = loss, for_images, rate, batch._replace(weights=weights.astype(np.float32))
            value, *gradients = self._compiler.launch(self._update, *task)
        except Exception as error:
            self._largest_batch = batching.halved(count, error, self.classifier.notes)
            return self._launch(batch, *options)
        images = count if batch.seeds is None else 2 * count
        self.classifier.runner.passes += self._compiler.passes_per_image * images
        self.classifier.runner.on_batch(images)
        return [(value, *engine.current().fetch(gradients))]

    def _update(
        self, losses_of: Loss, for_images: bool, learning_rate: Tensor, batch: Batch
    ) -> tuple[Tensor, ...]:
        model, penalties = self.classifier.model, list[Tensor]()

        def forward(images: Tensor) -> tuple[Tensor, Any]:
            with in_inference_mode(self._resting), batchnorm.learning(model, self._fixed) as inputs:
                logits = self.classifier.logits(images, training=True)
            penalties[:] = [ops.sum(ops.cast(penalty, "float32")) for penalty in model.losses]
            return logits, inputs

        def loss(images: Tensor) -> Tensor:
            losses = losses_of(forward, images, batch.labels, batch.seeds)
            return ops.mean(batch.weights * losses) + sum(penalties)

        step = self._step
        if self._tuning.warmup:
            learning_rate *= ops.minimum(ops.cast(step + 1, "float32") / self._tuning.warmup, 1.0)
        self._optimizer.learning_rate = learning_rate * self._optimiser.share_of_rate(step)
        value, gradient = engine.descend(loss, batch.images, self._variables, self._optimizer)
        # The first update replaces the average, and early ones count for more than later ones.
        earlier = ops.maximum(ops.cast(step, "float32") - 1, 0.0)
        share = 1 - ops.minimum(self._decay, earlier / (earlier + 10))
        for weight, average in self._averages:
            average.assign_add(ops.cast(share, average.dtype) * ops.subtract(weight, average))
        return (value, gradient) if for_images else (value,)

    def scheduled(self, rate: float) -> float:
        """Return where the user's schedule has brought this peak `rate` by now."""
        return rate * float(self._optimiser.share_of_rate(self._step))

    def result(self) -> list[Array]:
        """Return the classifier's state, with each average in place of its weight."""
        has_average = int(np.asarray(self._step)) > 0
        return self._read_result() if has_average else self.classifier.get_state()

    def get_state(self) -> list[Array]:
        return self._read_state()

    def set_state(self, state: Sequence[Array], or_reset: bool = False) -> None:
        if [tuple(one.shape) for one in state] == [tuple(one.shape) for one in self._state]:
            for variable, value in zip(self._state, state, strict=True):
                variable.assign(value)
        elif or_reset:
            self.reset()
        else:
            raise RobotError(
                "The checkpoint is damaged: the state of its optimiser does not fit the model. "
                "Start a new run."
            )

    def reset(self) -> None:
        """Restart the optimiser and the average from the classifier's present weights.

        An optimiser may copy the weights as it is built, so the state is taken from a new one.
        """
        fresh = self._optimiser.new(self.classifier).variables
        self.set_state([one.numpy() for one in (*fresh, *(weight for weight, _ in self._averages))])

    def safe_learning_rate(self, images: Array, labels: Array, batch_size: int, rng: Rng) -> float:
        """Find the highest rate at which a few clean updates keep the accuracy on these images.

        A rate that suits a small network erases a pretrained one, so it is tried, not assumed.
        The model is left as it was.
        """
        draws = rng.integers(len(images), size=(_PROBE_UPDATES, batch_size))

        def accuracy_after(rate: float) -> float:
            with self.classifier.holding():
                for rows in draws:
                    self.update(images[rows], labels[rows], rate)
                accuracy = np.mean(self.classifier.predict(images) == labels)
            self.reset()
            return float(accuracy)

        # At rate zero only BatchNorm's statistics move, and no rate can be blamed for that.
        floor = accuracy_after(0.0) - _PROBE_TOLERANCE
        return next((rate for rate in _RATES[:-1] if accuracy_after(rate) >= floor), _RATES[-1])


def batches(count: int, batch_size: int, rng: Rng) -> list[Array]:
    """Shuffle the rows into batches of even size, since a tiny last batch would upset BatchNorm."""
    parts = max(1, round(count / batch_size))
    return np.array_split(rng.permutation(count), parts) if count else []
