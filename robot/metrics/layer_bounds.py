"""The Lipschitz constant, from L-infinity to L-infinity, of each Keras layer and operation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robot.base.records import Array
from robot.engine import keras
from robot.models.graphs import NoRuleError

_STEEPEST = {
    "linear": 1, "relu": 1, "relu6": 1, "leaky_relu": 1, "elu": 1, "tanh": 1, "hard_tanh": 1,
    "softplus": 1, "softsign": 1, "log_sigmoid": 1, "sigmoid": 0.25, "hard_sigmoid": 1 / 6,
    "selu": 1.7581, "gelu": 1.129, "silu": 1.0999, "mish": 1.0885, "hard_silu": 1.5,
    "softmax": 0.5, "log_softmax": 2,
}  # fmt: skip
"""Of activations. The last two are the largest row sums of their Jacobians."""
_ACTIVATION_CLASSES = {name.replace("_", ""): name for name in _STEEPEST}

ONLY_MOVING = frozenset([
    "InputLayer", "Identity", "Flatten", "Reshape", "Permute", "Transpose", "Squeeze", "ExpandDims",
    "Activation",
])  # fmt: skip
_NEVER_STRETCHING = (
    "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ZeroPadding", "Cropping",
    "Dropout", "SpatialDropout", "AlphaDropout", "GaussianDropout", "GaussianNoise",
    "ActivityRegularization", "RepeatVector", "UpSampling", "Resizing", "CenterCrop", "RandomFlip",
    "RandomRotation", "RandomZoom", "RandomTranslation", "RandomCrop", "RandomContrast",
    "RandomBrightness", "RandomShear",
)  # fmt: skip
_NEVER_STRETCHING_OPERATIONS = frozenset([
    "GetItem", "Mean", "Max", "Min", "Negative", "Absolute", "Clip", "Pad", "Split",
])  # fmt: skip
_MERGES: dict[str, Callable[[Sequence[float]], float]] = {
    "Add": sum,
    "Subtract": sum,
    "Concatenate": max,
    "Maximum": max,
    "Minimum": max,
    "Average": lambda bounds: sum(bounds) / len(bounds),
}


def activation_of(operation: Any) -> str:
    """What the operation ends in."""
    if name := _ACTIVATION_CLASSES.get(type(operation).__name__.lower()):
        return name
    if (function := getattr(operation, "activation", None)) is None:
        return "linear"
    name = getattr(function, "__name__", type(function).__name__)
    if name not in _STEEPEST or not function.__module__.startswith("keras."):
        raise NoRuleError(f"no bound is known for its activation, {name}")
    return str(name)


def activation_bound(operation: Any) -> float:
    if getattr(operation, "threshold", 0):
        raise NoRuleError("it jumps at its threshold")
    slopes = [getattr(operation, key, None) for key in ("negative_slope", "alpha")]
    steepest = max((_largest(slope) for slope in slopes if slope is not None), default=0.0)
    return max(_STEEPEST[activation_of(operation)], steepest)


def bound_before_activation(
    operation: Any, inputs: Sequence[float], arguments: Sequence[Any]
) -> float:
    """`inputs` are the bounds of those `arguments` that depend on the image."""
    kind = type(operation).__name__
    if kind in ("Multiply", "Divide", "TrueDivide"):
        return inputs[0] * _constant_factor(kind, len(inputs), arguments)
    is_layer = hasattr(operation, "weights")
    if kind in _MERGES and (is_layer or kind != "Average"):
        return _MERGES[kind](inputs)
    if len(inputs) > 1:
        raise NoRuleError("no bound is known for this way of merging branches")
    return inputs[0] * _stretch(operation, kind)


def _stretch(layer: Any, kind: str) -> float:
    if getattr(layer, "quantization_mode", None):
        raise NoRuleError("it is quantised")
    if kind in ("Dense", "Conv1D", "Conv2D", "Conv3D") and hasattr(layer, "kernel"):
        return _largest_sum(_values(layer.kernel))
    if kind.startswith("Conv") and kind.endswith("DTranspose"):
        return _largest_sum(_values(layer.kernel).swapaxes(-1, -2))
    if kind.startswith("DepthwiseConv") and hasattr(layer, "kernel"):
        return _depthwise(layer.kernel)
    if kind.startswith("SeparableConv") and hasattr(layer, "pointwise_kernel"):
        return _depthwise(layer.depthwise_kernel) * _largest_sum(_values(layer.pointwise_kernel))
    if kind == "BatchNormalization":
        gain = _values(layer.gamma) if layer.scale else 1
        return _largest(gain / np.sqrt(_values(layer.moving_variance) + layer.epsilon))
    if kind == "Normalization":
        deviation = np.maximum(np.sqrt(_values(layer.variance)), 1e-7)
        return _largest(deviation if layer.invert else 1 / deviation)
    if kind == "Rescaling":
        return _largest(layer.scale)
    if kind in ("Resizing", "UpSampling2D") and layer.interpolation not in ("nearest", "bilinear"):
        raise NoRuleError(f"{layer.interpolation} interpolation can overshoot")
    is_activation = kind.lower() in _ACTIVATION_CLASSES or kind == "PReLU"
    is_listed = kind in ONLY_MOVING or kind in _NEVER_STRETCHING_OPERATIONS
    if is_activation or is_listed or kind.startswith(_NEVER_STRETCHING):
        return 1.0
    raise NoRuleError("no bound is known for its kind")


def _constant_factor(kind: str, varying: int, arguments: Sequence[Any]) -> float:
    constants = [one for one in arguments if not isinstance(one, keras.KerasTensor)]
    if varying > 1 or len(constants) != 1 or (kind != "Multiply" and constants[0] is arguments[0]):
        raise NoRuleError("it multiplies or divides by a value that depends on the image")
    factor = _values(constants[0])
    return _largest(factor if kind == "Multiply" else 1 / factor)


def _values(given: Any) -> Array:
    return np.asarray(given, np.float64)


def _largest(given: Any) -> float:
    return float(np.abs(_values(given)).max())


def _largest_sum(kernel: Array) -> float:
    """Of the absolute weights of one output, where outputs are the last axis."""
    return _largest(np.abs(kernel).reshape(-1, kernel.shape[-1]).sum(axis=0))


def _depthwise(kernel: Any) -> float:
    return _largest_sum(_values(kernel).reshape(*kernel.shape[:-2], -1))
