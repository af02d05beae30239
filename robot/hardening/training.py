"""Weight updates."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Rng, Tensor
from robot.engine import keras, ops
from robot.hardening.fine_tuning import PLAIN, FineTuning
from robot.hardening.losses import Bounded, CrossEntropy, Loss
from robot.hardening.set_up import Optimiser
from robot.models import batching, batchnorm
from robot.models.adapter import Classifier
from robot.models.random_layers import augmentation_layers
from robot.models.tracing import in_inference_mode

_RATES = (3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5)
_CROSS_ENTROPY = CrossEntropy()
_PROBE_UPDATES = 12
_PROBE_TOLERANCE = 0.04


class Batch(NamedTuple):
    images: Array
    labels: Array
    seeds: Array | None = None
    """The clean image behind each, for TRADES' loss and for bounds."""
    weights: Array | None = None
    """The user's, for each image."""

    def take(self, rows: Array) -> "Batch":
        return Batch._make(None if column is None else column[rows] for column in self)


class Updates(NamedTuple):
    losses: list[float]
    gradients: Array | None = None
    """Of the loss at each image, in the order of the batches, if they were asked for."""


class Trainer:
    """An optimiser on a loss plus the model's own regularisers, with layers in training mode.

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
        moving = [*self._variables, *_moving_statistics(model, self._fixed)] if averaging else []
        self._averages = [
            (weight, keras.Variable(weight.numpy(), dtype=weight.dtype)) for weight in moving
        ]
        self._state = [*self._optimizer.variables, *(average for _, average in self._averages)]
        self._read_state = engine.Reader(self._state)
        averages = {id(weight): average for weight, average in self._averages}
        self._read_result = engine.Reader([averages.get(id(v), v) for v in model.variables])

    def update(self, images: Array, labels: Array, learning_rate: float) -> float:
        """One step on one batch. Returns its loss."""
        return self.updates([(images, labels)], learning_rate).losses[0]

    def updates(
        self,
        plan: Iterable[tuple[Any, ...]],
        learning_rate: float,
        loss: Loss = _CROSS_ENTROPY,
        class_weights: Array | None = None,
        with_gradients: bool = False,
    ) -> Updates:
        """A step on each `Batch`. `class_weights` are those of the class floors.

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
        """The loss, and `for_images` their gradient. A batch that does not fit in memory becomes
        several steps."""
        options, labels = (rate, loss, class_weights, for_images), batch.labels
        if not self._largest_batch:
            values = math.prod(batch.images.shape[1:])
            self._largest_batch = max(
                2 * batching.images_that_fit(self.classifier.model, values), 4
            )
        if len(labels) > self._largest_batch:
            parts = np.array_split(
                np.arange(len(labels)), math.ceil(len(labels) / self._largest_batch)
            )
            return [value for rows in parts for value in self._launch(batch.take(rows), *options)]
        images = (
            batch.images if batch.seeds is None else np.concatenate([batch.seeds, batch.images])
        )
        weights = np.ones(len(labels)) if class_weights is None else class_weights[labels]
        weights = weights / weights.mean() * (1 if batch.weights is None else batch.weights)
        columns = [images, weights.astype(np.float32), labels]
        try:
            task = loss, for_images, rate, *columns
            value, *gradients = self._compiler.launch(self._update, *task)
        except Exception as error:
            self._largest_batch = batching.halved(len(labels), error, self.classifier.notes)
            return self._launch(batch, *options)
        self.classifier.runner.passes += self._compiler.passes_per_image * len(images)
        self.classifier.runner.on_batch(len(images))
        return [(value, *engine.current().fetch(gradients))]

    def _update(
        self,
        losses_of: Loss,
        for_images: bool,
        learning_rate: Tensor,
        images: Tensor,
        weights: Tensor,
        labels: Tensor,
    ) -> tuple[Tensor, ...]:
        def loss(images: Tensor) -> Tensor:
            model, count = self.classifier.model, ops.shape(labels)[0]
            with (
                in_inference_mode(self._resting),
                batchnorm.learning(model, self._fixed) as batchnorm_inputs,
            ):
                fed = images[count:] if isinstance(losses_of, Bounded) else images
                logits = self.classifier.logits(fed, training=True)
            penalties = [ops.sum(ops.cast(penalty, "float32")) for penalty in model.losses]
            if isinstance(losses_of, Bounded):
                losses = losses_of(logits, labels, images[:count], batchnorm_inputs)
            else:
                losses = losses_of(logits, labels)
            return ops.mean(weights * losses) + sum(penalties)

        step = self._step
        if self._tuning.warmup:
            learning_rate *= ops.minimum(ops.cast(step + 1, "float32") / self._tuning.warmup, 1.0)
        self._optimizer.learning_rate = learning_rate * self._optimiser.share_of_rate(step)
        value, gradient = engine.descend(loss, images, self._variables, self._optimizer)
        # The first update replaces the average, and early ones count for more than later ones.
        earlier = ops.maximum(ops.cast(step, "float32") - 1, 0.0)
        share = 1 - ops.minimum(self._decay, earlier / (earlier + 10))
        for weight, average in self._averages:
            average.assign_add(ops.cast(share, average.dtype) * ops.subtract(weight, average))
        return (value, gradient) if for_images else (value,)

    def scheduled(self, rate: float) -> float:
        """Where the user's schedule has brought this peak `rate` by now."""
        return rate * float(self._optimiser.share_of_rate(self._step))

    def result(self) -> list[Array]:
        """The classifier's state, with the averages in place of the weights that have one."""
        has_average = int(np.asarray(self._step)) > 0
        return self._read_result() if has_average else self.classifier.get_state()

    def get_state(self) -> list[Array]:
        return self._read_state()

    def fits(self, state: Sequence[Array]) -> bool:
        return [tuple(one.shape) for one in state] == [tuple(one.shape) for one in self._state]

    def set_state(self, state: Sequence[Array]) -> None:
        if not self.fits(state):
            raise RobotError(
                "The checkpoint is damaged: the state of its optimiser does not fit the model. "
                "Start a new run."
            )
        for variable, value in zip(self._state, state, strict=True):
            variable.assign(value)

    def reset(self) -> None:
        """Restart the optimiser and the average from the classifier's present weights.

        An optimiser may copy the weights as it is built, so the state is taken from a new one.
        """
        fresh = self._optimiser.new(self.classifier).variables
        self.set_state([one.numpy() for one in (*fresh, *(weight for weight, _ in self._averages))])

    def safe_learning_rate(self, images: Array, labels: Array, batch_size: int, rng: Rng) -> float:
        """The highest rate at which a few clean updates keep the accuracy on these images.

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


def _moving_statistics(model: Any, fixed: Sequence[Any]) -> list[Any]:
    """Those that training changes. A frozen one must stay as it is, to the last bit."""
    layers = batchnorm.live_layers(model, fixed)
    return [weight for layer in layers for weight in (layer.moving_mean, layer.moving_variance)]


def batches(count: int, batch_size: int, rng: Rng) -> list[Array]:
    """Shuffled rows in batches of even size: a tiny last batch would upset BatchNorm."""
    return (
        np.array_split(rng.permutation(count), max(1, round(count / batch_size))) if count else []
    )
