"""Augmentation layers inside a model, such as `RandomFlip` before its first convolution.

Left in place, they would scramble each test before the update sees it. They are therefore applied
to the seeds, before the fuzzing, and rest during the update.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from robot import engine
from robot.base.errors import blame
from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers, is_stock_layer
from robot.models.adapter import Classifier
from robot.models.batching import padded, padded_size
from robot.models.outputs import takes_training
from robot.models.tracing import intercepting, leaves

_PROBES = 16
MIXING_LABELS = ("MixUp", "CutMix")


def augmentation_layers(model: Any) -> list[Any]:
    """Return Keras' random image layers, and all that may be random before the first weights."""
    found, is_early = [], True
    for layer, _ in leaves(model, _is_block):
        is_preprocessing = is_stock_layer(layer, "preprocessing")
        is_early &= is_preprocessing or not layer.weights
        if (is_early or is_preprocessing) and _may_augment(layer):
            found.append(layer)
    return found


def _is_block(layer: Any) -> bool:
    return isinstance(layer, keras.Model | keras.layers.Pipeline) or bool(layer.weights)


def _may_augment(layer: Any) -> bool:
    if isinstance(layer, keras.layers.Dropout):
        return False
    is_seeded = any(one.name == "seed_generator_state" for one in layer.variables)
    is_own = not all(map(is_stock_layer, all_layers(layer)))
    return (is_seeded or is_own) and takes_training(layer)


class _Step(NamedTuple):
    """One layer, with what black and white are in its input and in its output."""

    layer: Any
    given: Array
    returned: Array

    def changed(self, images: Tensor, training: bool) -> Tensor:
        (black, white), (low, high) = self.given, self.returned
        outputs = self.layer(images * (white - black) + black, training=training)
        return ops.clip((ops.cast(outputs, "float32") - low) / (high - low), 0.0, 1.0)

    def only_augments(self, images: Array) -> bool:
        """Return whether it changes these images in training, and only then."""

        def both(batch: Tensor) -> list[Tensor]:
            return [self.changed(batch, training) for training in (False, True)]

        with blame(f"The layer {type(self.layer).__name__} fails in training"):
            try:
                resting, acting = engine.Compiler()(both, images)
            except engine.current().kernel_errors:  # It is built for images of another size.
                return False
        if not resting.shape == acting.shape == images.shape:
            return False
        return np.allclose(resting, images, atol=0.01) and not np.allclose(acting, resting)


class OwnAugmentation:
    """A model's augmentation layers, as a change to images in [0, 1]."""

    def __init__(self, classifier: Classifier, shape: tuple[int, ...]) -> None:
        self._compiler, self._steps = engine.Compiler(), _steps_of(classifier, shape)
        self.names = [type(step.layer).__name__ for step in self._steps]

    def __call__(self, images: Array) -> Array:
        """Augment the images. The layers draw from their own seeds, which `reseed` sets."""
        if not self._steps or not (count := len(images)):
            return images
        rows = padded(0, count, padded_size(count))
        return np.asarray(self._compiler(self._changed, images[rows])[:count])

    def _changed(self, images: Tensor) -> Tensor:
        for step in self._steps:
            images = step.changed(images, training=True)
        return images


_TRIED: WeakKeyDictionary[Classifier, dict[tuple[int, ...], OwnAugmentation]] = WeakKeyDictionary()


def own_augmentation(classifier: Classifier, shape: tuple[int, ...]) -> OwnAugmentation:
    """Return the model's augmentation, which is cached because trying its layers compiles them."""
    if shape not in (tried := _TRIED.setdefault(classifier, {})):
        tried[shape] = OwnAugmentation(classifier, shape)
    return tried[shape]


def _steps_of(classifier: Classifier, shape: tuple[int, ...]) -> list[_Step]:
    """Try each layer that may augment, since one of the user's own may do anything.

    Rescaling may come first, so a black and a white image show the pixels that each layer gets.
    """
    if not (layers := augmentation_layers(classifier.model)):
        return []
    seen: dict[Any, list[Tensor]] = {}

    def note(layer: Any, usual: Any, inputs: Tensor, *more: Any, **options: Any) -> Tensor:
        both = inputs, usual(inputs, *more, **options)
        if all(ops.is_tensor(one) and len(one.shape) == 4 for one in both):
            seen[layer] = [ops.cast(one, "float32") for one in both]
        return both[1]

    def kernel(batch: Tensor) -> list[list[Tensor]]:
        with intercepting(layers, note):
            classifier.logits(batch, deployed=True)
        return list(seen.values())

    classifier.reseed(rng := np.random.default_rng(0))
    probes = rng.random((_PROBES, *shape), np.float32)
    found = engine.Compiler()(kernel, np.stack([np.zeros(shape, "f"), np.ones(shape, "f")]))
    steps = [
        _Step(layer, *(one[:, one.shape[1] // 2, one.shape[2] // 2] for one in both))
        for layer, both in zip(seen, found, strict=True)
        if type(layer).__name__ not in MIXING_LABELS
    ]
    return [step for step in steps if step.only_augments(probes)]
