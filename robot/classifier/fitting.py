"""Fit the adapter to a model by trying it on real images."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robot import engine
from robot.classifier.adapter import Classifier
from robot.classifier.batching import batch_size
from robot.classifier.inputs import InputConvention
from robot.classifier.outputs import identify_head, probe
from robot.classifier.ranges import Range, find_range
from robot.engine import ops
from robot.errors import RobotError, blame
from robot.records import Array, Tensor


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    classes: int
    notes: list[str]


def fit_head(model: Any, inputs: InputConvention, images: Array) -> Fitted:
    """Identify the output. Images from dark to bright show whether it is always a probability."""
    check_convention(inputs, images)
    few = images[: min(24, batch_size(images[0].size) // 2)]
    trial = np.concatenate([few, 1 - few[:4], few[:2] * 0.1, few[:2] * 0])
    shape = "x".join(map(str, images.shape[1:]))
    advice = (
        "Check --data and --image-size. A custom call() must work in a graph, with the batch "
        "size from keras.ops.shape(x)[0]."
    )
    with blame(f"The model fails on images of {shape}", advice):
        if not model.built:
            model(inputs.apply(trial[:1]))
        found = engine.Compiler()(lambda batch: probe(model, inputs.apply(batch)), trial)
    head = identify_head(found)
    notes = []
    if head == "probabilities":
        notes.append(
            "The model returns probabilities whose logits cannot be recovered, so attacks use "
            "log-probabilities. Their gradient vanishes where a probability rounds to zero."
        )
    return Fitted(Classifier(model, inputs, head), max(2, found["output"].shape[1]), notes)


def check_convention(inputs: InputConvention, images: Array) -> None:
    channels = images.shape[3]
    if {len(inputs.mean), len(inputs.std)} - {0, 1, channels}:
        raise RobotError(
            f"--mean and --std take one value, or one for each of {channels} channels."
        )
    if not inputs.preprocess:
        return

    def slope(batch: Tensor) -> Tensor:
        def total(at: Tensor) -> tuple[Tensor, None]:
            return ops.sum(ops.sin(ops.cast(inputs.apply(at), "float32"))), None

        return engine.input_gradient(total, batch)[1]

    advice = "Write it with keras.ops or the engine's operations, without NumPy or rounding."
    with blame("--preprocess must be differentiable, and it fails on a batch of tensors", advice):
        gradient = engine.Compiler()(slope, images[:4])
    if not np.any(gradient):
        raise RobotError(f"--preprocess must be differentiable, but it has no gradient. {advice}")


def fit_range(classifier: Classifier, images: Array, labels: Array) -> tuple[Range, list[str]]:
    def logits_for(candidate: Range) -> Array:
        logits: Array = classifier.run(_rescaled_logits, *map(float, candidate), images)
        return logits

    best, rivals = find_range(logits_for, labels, classifier.model)
    if not rivals:
        return best, []
    others = " and ".join(f"{low:g}..{high:g}" for low, high in rivals)
    return best, [
        f"The model does about as well on inputs in {others} as in {best[0]:g}..{best[1]:g}, and "
        "robustness depends on which is right. Settle it with --input-range LOW HIGH."
    ]


def _rescaled_logits(classifier: Classifier, low: Tensor, high: Tensor, images: Tensor) -> Tensor:
    """One graph for all ranges, on a classifier whose own range is 0..1."""
    return classifier.logits(images * (high - low) + low, deployed=True)


def with_range(fitted: Fitted, bounds: Range, images: Array) -> Fitted:
    """The head is identified again, since a wrong range can saturate any output."""
    old = fitted.classifier
    if bounds == (old.inputs.low, old.inputs.high):
        return fitted
    return fit_head(old.model, replace(old.inputs, low=bounds[0], high=bounds[1]), images)
