"""What a neuron is: one channel of a layer's output, averaged over its positions.

Every layer that the model calls counts, at any depth of nesting and once for each call, except the
output layer and those that only reshape, rescale or randomise.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from robot import engine
from robot.base.errors import RobotError, suggest
from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import is_stock_layer
from robot.models.adapter import Classifier
from robot.models.tracing import intercepting, leaves
from robot.threats.balls import finite, predictions

_WITHOUT_NEURONS = ("InputLayer", "Flatten", "Reshape", "Permute", "Identity", "RepeatVector")
_FAMILIES_WITHOUT_NEURONS = ("preprocessing", "regularization")
_ONLY_OUTPUT = "The model has no hidden Keras layer to read, so its outputs stand in as neurons."


class NeuronLayer(NamedTuple):
    name: str
    width: int
    layer: Any

    def mean_weights(self) -> Array:
        """Return each neuron's mean incoming weight, which is zero in a layer without weights."""
        kernels = (getattr(self.layer, name, None) for name in ("pointwise_kernel", "kernel"))
        found = [kernel for kernel in (*kernels, *self.layer.weights) if kernel is not None]
        kernel = np.asarray(found[0], np.float32) if found else np.zeros(0)
        if "Transpose" in type(self.layer).__name__ and kernel.ndim > 1:
            kernel = kernel.swapaxes(-1, -2)
        if not kernel.size or kernel.size % self.width:
            return np.zeros(self.width)
        return np.asarray(kernel.reshape(-1, self.width).mean(axis=0))


@dataclass(frozen=True)
class Neurons:
    """A model's layers in the order of their calls, which is that of the activations' columns."""

    layers: tuple[NeuronLayer, ...]
    last_hidden: int
    """The layer that feeds the last one with weights."""

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    def __len__(self) -> int:
        return sum(self.widths)

    def per_neuron(self, by_layer: Any) -> Array:
        return np.repeat(by_layer, self.widths)

    def mean_weights(self) -> Array:
        return np.concatenate([layer.mean_weights() for layer in self.layers])

    def named(self, name: str | None) -> tuple[str, slice]:
        """Return the name and columns of a layer, by default the last hidden one."""
        names = [layer.name for layer in self.layers]
        if name is not None and name not in names:
            raise RobotError(
                f"The model has no neurons in a layer '{name}'. {suggest(name, names)}"
            )
        at = self.last_hidden if name is None else names.index(name)
        return names[at], slice(sum(self.widths[:at]), sum(self.widths[: at + 1]))


_KNOWN: WeakKeyDictionary[Classifier, Neurons] = WeakKeyDictionary()


def neurons_of(classifier: Classifier, images: Array) -> Neurons:
    if classifier not in _KNOWN:
        activations(classifier, images[:1])
    return _KNOWN[classifier]


def activations(classifier: Classifier, images: Array) -> tuple[Array, Array]:
    """Return the value of every neuron for each image, and the predicted classes."""
    logits, values = classifier.run(_logits_and_neurons, images)
    return values, predictions(logits)


def _logits_and_neurons(classifier: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    return read_neurons(classifier, images)[:2]


def read_neurons(
    classifier: Classifier, images: Tensor, by_position: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """Inside a kernel, return the logits, the neurons and their levels from one forward pass.

    A level runs from 0 at its layer's lowest value to 1 at the highest. These ends are
    taken among the neurons, or `by_position` before the positions are averaged.
    """
    logits, calls = _logits_and_calls(classifier, images)
    layers: list[NeuronLayer] = []
    columns, levels, last_hidden, channels_first = [], [], 0, False
    for layer, name, output in calls[:-1] or calls:
        if data_format := getattr(layer, "data_format", None):
            channels_first = data_format == "channels_first"
        rank = len(output.shape)
        axis = 1 if channels_first else rank - 1
        if rank < 2 or not output.shape[axis] or output.shape[0] not in (None, images.shape[0]):
            continue
        positions = [other for other in range(1, rank) if other != axis]
        values = ops.cast(output, "float32")
        columns.append(ops.mean(values, axis=positions) if positions else values)
        among = ops.reshape(values if by_position else columns[-1], (ops.shape(values)[0], -1))
        low, high = ops.min(among, 1, keepdims=True), ops.max(among, 1, keepdims=True)
        levels.append((columns[-1] - low) / (high - low + 1e-6))
        last_hidden = max(len(layers) - 1, 0) if layer.weights else last_hidden
        layers.append(NeuronLayer(name, int(output.shape[axis]), layer))
    if not layers:
        raise RobotError(
            "The model calls no Keras layer whose output can be read, so it has no neurons. "
            "Coverage, and the fuzzers and selectors that rest on it, need them."
        )
    if len(calls) == 1:
        classifier.warn(_ONLY_OUTPUT)
    _KNOWN[classifier] = Neurons(
        tuple(layers), len(layers) - 1 if calls[-1][0].weights else last_hidden
    )
    return logits, finite(ops.concatenate(columns, axis=1)), ops.concatenate(levels, axis=1)


def _is_block(layer: Any) -> bool:
    """Return whether to read the layer's parts, as for a model or a user's own block."""
    return isinstance(layer, keras.Model) or not is_stock_layer(layer)


def _has_neurons(layer: Any) -> bool:
    is_without = any(is_stock_layer(layer, family) for family in _FAMILIES_WITHOUT_NEURONS)
    return type(layer).__name__ not in _WITHOUT_NEURONS and not is_without


def _logits_and_calls(classifier: Classifier, images: Tensor) -> tuple[Tensor, list[Any]]:
    """Record (layer, name, output) as layers are called, which needs no graph of the model."""
    names = dict(leaves(classifier.model, _is_block))
    calls: list[tuple[Any, str, Tensor]] = []

    def record(layer: Any, usual: Any, /, *arguments: Any, **options: Any) -> Any:
        result = usual(*arguments, **options)
        if ops.is_tensor(output := keras.tree.flatten(result)[0]):
            earlier = sum(called is layer for called, _, _ in calls)
            calls.append((layer, names[layer] + (f"#{earlier + 1}" if earlier else ""), output))
        return result

    with intercepting(filter(_has_neurons, names), record):
        logits = classifier.logits(images)
    return logits, [call for call in calls if engine.current().is_readable(call[2])]
