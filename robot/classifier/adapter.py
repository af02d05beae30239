"""`Classifier`: raw pixels in, logits out, whatever the model takes and returns."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from robot import engine
from robot.classifier.inputs import InputConvention
from robot.classifier.outputs import Head, call_model, to_logits
from robot.engine import Compiler, ops
from robot.records import Array, Rng, Tensor
from robot.threat import Threat, predictions

_VALUES_PER_BATCH = 800_000
_LARGEST_BATCH = 256
_INSET = 2e-7
_CHANNEL_BLOCK = 16


def all_layers(model: Any) -> list[Any]:
    """The model and every layer in it, at any depth, parents first."""
    return list(model._flatten_layers())


class Classifier:
    """The one adapter between algorithms and a Keras model."""

    def __init__(self, model: Any, inputs: InputConvention, head: Head) -> None:
        self.model = model
        self.inputs = inputs
        self.head = head
        self.notes: list[str] = []
        """Limits of the model that algorithms ran into, for the user to read."""
        self.on_batch: Callable[[int], None] = lambda images: None
        """Called after every compiled batch: the place for progress, deadlines and signals."""
        self.passes = 0
        """Images sent through the model so far. A gradient counts two, a second derivative four."""
        self._draws = 1
        self._compiler = Compiler()

    def logits(self, images: Tensor, *, training: bool = False, deployed: bool = False) -> Tensor:
        """Logits inside a kernel: in float32, or in the precision the model is `deployed` in."""
        if not deployed and not training:
            # Exactly at 0 or 1, a ReLU or a clip on the input would hide the way back inside.
            images = images * (1 - 2 * _INSET) + _INSET
        repeated = ops.repeat(images, self._draws, axis=0) if self._draws > 1 else images
        with _precision(self.model, keep=deployed), _safe_shortcuts(self.model):
            output = call_model(self.model, self.inputs.apply(repeated), training)
        engine.count_passes(self._draws)
        logits = to_logits(output, self.head)
        if self._draws > 1:
            return ops.mean(ops.reshape(logits, (-1, self._draws, logits.shape[1])), axis=1)
        return logits

    def averaged(self, draws: int) -> "Classifier":
        """A view whose logits, and so gradients, are the mean over passes of a random model."""
        view = Classifier(self.model, self.inputs, self.head)
        view.on_batch, view._draws = self.on_batch, draws
        return view

    def run(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """`kernel(self, *arguments)`, compiled, on slices of the arrays that fit in memory."""
        leaves = engine.flatten(arguments)
        arrays = [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]
        count = len(arrays[0])
        size = batch_size(self._draws * max(math.prod(array.shape[1:]) for array in arrays))
        parts = []
        for start in range(0, count, size):
            rows = _padded(start, min(start + size, count), size)
            sliced = [leaf[rows] if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
            parts.append(self._compiler(kernel, self, *engine.pack(arguments, sliced)))
            self.passes += self._compiler.passes_per_image * min(size, count - start)
            self.on_batch(min(size, count - start))
        columns = zip(*map(engine.flatten, parts), strict=True)
        return engine.pack(parts[0], [np.concatenate(column)[:count] for column in columns])

    def predict_logits(self, images: Array) -> Array:
        logits: Array = self.run(_deployed_logits, images)
        return logits

    def predict(self, images: Array) -> Array:
        return predictions(self.predict_logits(images))

    def judge(self, candidates: Array, seeds: Array, threat: Threat) -> tuple[Array, Array]:
        """The verdict on an attack's proposals: each projected into its ball, and its class."""
        allowed, logits = self.run(_projected_logits, threat, candidates, seeds)
        return allowed, predictions(logits)

    def get_state(self) -> list[Array]:
        """Weights, statistics and the state of random layers."""
        return self._read_state()

    @functools.cached_property
    def _read_state(self) -> engine.Reader:
        return engine.Reader(self.model.variables)

    def set_state(self, state: Sequence[Array]) -> None:
        for variable, value in zip(self.model.variables, state, strict=True):
            variable.assign(value)

    def reseed(self, rng: Rng) -> None:
        """Seed dropout and the other random layers, which Keras seeds anew at every load."""
        for variable in self.model.variables:
            if variable.name == "seed_generator_state":
                variable.assign([int(rng.integers(2**30)), 0])


def batch_size(values_per_image: int) -> int:
    return int(np.clip(_VALUES_PER_BATCH // values_per_image, 8, _LARGEST_BATCH))


def _padded(start: int, stop: int, size: int) -> slice | Array:
    """Rows for one batch. The engine caches much for each batch size, so keep them few."""
    spare = min(-(stop - start) % 8, size - (stop - start)) if size > 32 else 0
    return np.arange(start, stop + spare).clip(max=stop - 1) if spare else slice(start, stop)


@contextmanager
def _precision(model: Any, keep: bool) -> Iterator[None]:
    """Trace mixed-precision layers in float32, since 16-bit gradients underflow to zero."""
    mixed = [
        (layer, layer.dtype_policy)
        for layer in ([] if keep else all_layers(model))
        if layer.dtype_policy.name.startswith("mixed_")
    ]
    try:
        for layer, _ in mixed:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed:
            layer.dtype_policy = policy


@contextmanager
def _safe_shortcuts(model: Any) -> Iterator[None]:
    """oneDNN corrupts memory in the gradient of a strided 1x1 convolution over a few channels.

    Skipping the pixels first gives the same values.
    """
    risky = [
        layer
        for layer in all_layers(model)
        if type(layer) is engine.keras.layers.Conv2D
        and (layer.kernel_size, layer.data_format) == ((1, 1), "channels_last")
        and max(layer.strides) > 1
        and layer.built
        and layer.kernel.shape[2] % _CHANNEL_BLOCK
    ]

    def convolve(down: int, across: int, features: Tensor, kernel: Tensor) -> Tensor:
        return ops.conv(features[:, ::down, ::across], kernel, data_format="channels_last")

    try:
        for layer in risky:
            vars(layer)["convolution_op"] = functools.partial(convolve, *layer.strides)
        yield
    finally:
        for layer in risky:
            vars(layer).pop("convolution_op", None)


def _deployed_logits(classifier: Classifier, images: Tensor) -> Tensor:
    return classifier.logits(images, deployed=True)


def _projected_logits(
    classifier: Classifier, threat: Threat, candidates: Tensor, seeds: Tensor
) -> tuple[Tensor, Tensor]:
    allowed = threat.project(candidates, seeds)
    return allowed, classifier.logits(allowed, deployed=True)
