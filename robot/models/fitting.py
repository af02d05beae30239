"""Fit the adapter to a model by trying it on real images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.guesses import Doubt
from robot.base.randomness import stream
from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.engine.keras_internals import all_layers
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.batching import batch_size, images_that_fit
from robot.models.conventions import Found, find_convention, standardisations
from robot.models.inputs import InputConvention
from robot.models.outputs import identify_head, probe
from robot.models.speed import Speed


@dataclass(frozen=True)
class Fitted:
    classifier: Classifier
    classes: int
    notes: list[str]
    speed: Speed | None = None


def fit_head(model: Any, inputs: InputConvention, images: Array) -> Fitted:
    """Identify the output. Images from dark to bright show whether it is always a probability."""
    check_convention(inputs, images)
    room = min(batch_size(images[0].size) // 2, max(images_that_fit(model, images[0].size), 4))
    few = images[: min(24, room)]
    trial = np.concatenate([few, 1 - few[:4], few[:2] * 0.1, few[:2] * 0])
    shape = "x".join(map(str, images.shape[1:]))
    advice = (
        "Check --data and --image-size. A custom call() must work in a graph, with the batch "
        "size from keras.ops.shape(x)[0]."
    )
    with blame(f"The model fails on images of {shape}", advice):
        if not model.built:
            model(inputs.apply(trial[:1]))
        if hub.preprocessor_of(model) is not None:
            hub.check_preprocessing(model, np.asarray(inputs.apply(few[:4].copy())))
        found = engine.Compiler()(lambda batch: probe(model, inputs.apply(batch)), trial)
    damage = broken_weights(model)
    head, notes = identify_head(found, damage), [damage] if damage else []
    if head == "sigmoids":
        notes.append(
            f"The model ends in {found['output'].shape[1]} independent sigmoid units. Each image "
            "has one label, so it is judged by its largest output. Retraining keeps that rule, "
            "but not the meaning of a threshold such as 0.5."
        )
    if head == "probabilities" and model.weights:  # A deployed file has no gradient to lose.
        notes.append(
            "The model returns probabilities whose logits cannot be recovered, so attacks use "
            "log-probabilities. Their gradient vanishes where a probability rounds to zero."
        )
    return Fitted(Classifier(model, inputs, head), max(2, found["output"].shape[1]), notes)


def broken_weights(model: Any) -> str | None:
    """A sentence that names the first layer with a NaN or infinite weight, if there is one."""
    for weight in model.weights:
        if "float" in str(weight.dtype) and not np.isfinite(weight.numpy()).all():
            *_, layer = (one for one in all_layers(model) if id(weight) in map(id, one.weights))
            return f"The layer '{layer.name}' has NaN or infinite values in its {weight.name}."
    return None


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


def fit_convention(
    fitted: Fitted, images: Array, labels: Array, may_standardise: bool, may_swap_channels: bool
) -> Fitted:
    """Fill in what the user left open about a classifier whose range is, so far, 0..1."""
    classifier, base = fitted.classifier, fitted.classifier.inputs
    is_stated = bool(base.mean or base.std or base.preprocess)
    first, second = (classifier.predict_logits(images[:16]) for _ in range(2))
    is_random = not np.allclose(first, second, rtol=1e-4, atol=1e-4, equal_nan=True)

    def logits_for(candidate: InputConvention) -> Array:
        """The images are scaled here, so that one graph serves all candidates."""
        if is_random:
            classifier.reseed(stream(0, "the same draws for every convention"))
        pixels = images[..., ::-1] if candidate.bgr else images
        pixels = pixels * np.float32(candidate.high - candidate.low) + np.float32(candidate.low)
        if not is_stated:
            mean, std = (np.array(v, np.float32) for v in (candidate.mean or 0, candidate.std or 1))
            pixels = (pixels - mean) / std
        return classifier.predict_logits(pixels[..., ::-1].copy() if base.bgr else pixels)

    others = [] if is_stated else standardisations(base, images, may_swap_channels)
    found = find_convention(
        logits_for, base, others, labels, classifier.model,
        is_random=is_random, may_standardise=may_standardise,
    )  # fmt: skip
    if found.best != base:  # A wrong range can saturate any output, so the head is found again.
        fitted = fit_head(classifier.model, found.best, images)
    if found.rivals or found.best in others:
        fitted.notes.append(_doubt(found, is_random))
    return fitted


def _doubt(found: Found, is_random: bool) -> Doubt:
    guess = f"The model is fed as by {found.best.as_flags()}, and robustness depends on that"
    rivals = ", or ".join(rival.as_flags() for rival in found.rivals)
    if not rivals:
        rival = "It does clearly best on standardised pixels, but may be used to other constants"
    elif is_random:
        rival = f"Its output is random, which blurs the comparison with {rivals}"
    else:
        rival = f"It does about as well, or better, with {rivals}"
    doubt = Doubt.of("the input convention", guess, rival, "Pass the right flags to settle it")
    doubt.rivals = [(one.as_flags(), one.as_settings()) for one in found.rivals]
    return doubt
