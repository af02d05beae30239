"""Augmentation layers inside a model, such as `RandomFlip` before its first convolution.

Left in place, they would scramble each test before the update sees it. They are therefore applied
to the seeds, before the fuzzing, and rest during the update.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from robot import engine
from robot.base.records import Array, Tensor
from robot.classifier.adapter import Classifier
from robot.classifier.batching import padded
from robot.classifier.tracing import replacing
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers, direct_layers, is_stock_layer

_GREYS = np.array([0.0, 0.5, 1.0], np.float32).reshape(3, 1, 1, 1)


def augmentation_layers(model: Any) -> list[Any]:
    """The layers that act only in training, and come before the first layer that learns."""
    found = []
    for layer in _leaves(model):
        if layer.weights and not is_stock_layer(layer, "preprocessing"):
            break
        if "training" in inspect.signature(layer.call).parameters and _may_be_random(layer):
            found.append(layer)
    return found


def _leaves(layer: Any) -> Iterator[Any]:
    for inner in direct_layers(layer):
        is_block = isinstance(inner, keras.Model | keras.layers.Pipeline)
        yield from (
            _leaves(inner) if is_block or (inner.weights and direct_layers(inner)) else [inner]
        )


def _may_be_random(layer: Any) -> bool:
    is_seeded = any(one.name == "seed_generator_state" for one in layer.variables)
    return is_seeded or not all(map(is_stock_layer, all_layers(layer)))


class OwnAugmentation:
    """A model's augmentation layers, as a change to images in [0, 1]."""

    def __init__(self, classifier: Classifier, shape: tuple[int, ...]) -> None:
        """A layer is left out if it changes the images' size, or is not given images."""
        self._steps: list[tuple[Any, Array, Array]] = []
        self._compiler = engine.Compiler()
        layers = augmentation_layers(classifier.model)
        greys = np.broadcast_to(_GREYS, (3, *shape))
        for layer, seen in _inputs_of(layers, classifier, greys).items():
            if seen.ndim != 4 or seen.shape[3] != shape[2]:
                continue
            # Rescaling may come first. Plain black and white show the pixels that the layer gets.
            black, grey, white = seen[:, seen.shape[1] // 2, seen.shape[2] // 2]
            span = white - black
            is_affine = span.all() and np.allclose((grey - black) / span, 0.5, atol=0.01)
            if is_affine and layer.compute_output_spec(keras.Input(shape)).shape[1:] == shape:
                self._steps.append((layer, black, span))
        self.names = [type(layer).__name__ for layer, _, _ in self._steps]

    def __call__(self, images: Array) -> Array:
        """The layers draw from their own seeds, which `Classifier.reseed` sets."""
        if not self._steps or not (count := len(images)):
            return images
        rows = padded(0, count, engine.padded_size(count))
        return np.asarray(self._compiler(self._changed, images[rows])[:count])

    def _changed(self, images: Tensor) -> Tensor:
        for layer, black, span in self._steps:
            changed = ops.cast(layer(images * span + black, training=True), "float32")
            images = ops.clip((changed - black) / span, 0.0, 1.0)
        return images


def _inputs_of(layers: list[Any], classifier: Classifier, images: Array) -> dict[Any, Array]:
    """What each of these layers is given, when the model classifies the images."""
    seen: dict[Any, Tensor] = {}

    def noting(layer: Any, usual: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def call(inputs: Tensor, *more: Any, **options: Any) -> Tensor:
            if ops.is_tensor(inputs):
                seen[layer] = ops.cast(inputs, "float32")
            return usual(inputs, *more, **options)

        return call

    def kernel(batch: Tensor) -> list[Tensor]:
        with replacing("call", {layer: noting(layer, layer.call) for layer in layers}):
            classifier.logits(batch, deployed=True)
        return list(seen.values())

    values = engine.Compiler()(kernel, np.array(images)) if layers else []
    return dict(zip(seen, values, strict=True))
