"""A global Lipschitz bound, as in DRTest (Dong et al., 2019), with identity shortcuts counted.

It multiplies the constants of the layers along each path, from L-infinity to L-infinity.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.bounds import curves, rules
from robot.engine import keras
from robot.models import hub
from robot.models.fitting import as_classifier
from robot.models.graphs import Call, NoRuleError, has_own_graph, walk

_STEEPEST = {
    **dict.fromkeys(("linear", "relu", "relu6", "leakyrelu", "prelu", "elu", "absolute"), 1.0),
    **dict.fromkeys(("tanh", "hardtanh", "softplus", "softsign", "logsigmoid"), 1.0),
    **{"sigmoid": 0.25, "hardsigmoid": 1 / 6, "softmax": 0.5, "logsoftmax": 2},
    **{"selu": 1.7581, "gelu": 1.129, "silu": 1.0999, "mish": 1.0885, "hardsilu": 1.5},
}
"""Each activation's largest slope, or for a softmax the largest row sum of its Jacobian."""
_KEEPING_VALUES = (*rules.DO_NOTHING, *rules.MOVE)
_NEVER_STRETCHING = ("GetItem", "Mean", "Max", "Min", "Negative", "Clip", "Pad", "Split")
_NEVER_STRETCHING_FAMILIES = (
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ZeroPadding", "Cropping"),
    *("SpatialDropout", "RepeatVector", "UpSampling", "Resizing", "CenterCrop", "RandomCrop"),
)
_MERGES: dict[str, Callable[[Sequence[float]], float]] = {
    **dict.fromkeys(("Add", "Subtract"), sum),
    **dict.fromkeys(("Concatenate", "Maximum", "Minimum"), max),
}


class _Bound(NamedTuple):
    whole: float
    of_logits: float | None = None
    """A tensor that comes straight from a softmax or sigmoid also has the bound before that."""


def lipschitz(model: Any, images: Any = None) -> float:
    """No logit changes by more than this times the largest change of a pixel in 0..1.

    Args: model, a Keras model; images, a few, which only a subclassed model needs.
    Returns: The bound, under the L-infinity norm on both sides.
    Raises: RobotError for a layer without a known bound.

    >>> lipschitz(model)  # doctest: +SKIP
    """
    classifier = as_classifier(model, images)
    inputs, model = classifier.inputs, classifier.model
    if inputs.preprocess:
        raise RobotError("The Lipschitz bound cannot see into --preprocess.")
    if hub.preprocessor_of(model) is not None:
        raise RobotError("The Lipschitz bound cannot see into the model's preprocessor.")
    first = _Bound((inputs.high - inputs.low) / min(inputs.std, default=1))
    if isinstance(model, keras.Sequential) or has_own_graph(model):
        example = model.inputs[0]
    elif images is None:
        raise RobotError("The Lipschitz bound of a subclassed model needs a few images too.")
    else:
        example = keras.Input(inputs.apply(keras.Input(images.shape[1:])).shape[1:])
    try:
        [found] = walk(model, _through, [first], (example,))
    except NoRuleError as error:
        raise RobotError(f"There is no Lipschitz bound for {error.describe()}.") from error
    bound = found.whole if classifier.head in ("logits", "one logit") else found.of_logits
    if bound is None:
        raise RobotError("The Lipschitz bound needs logits, and cannot find them in this model.")
    if not math.isfinite(bound):
        raise RobotError("The Lipschitz bound of this model is not a finite number.")
    return bound


def _through(call: Call, bounds: Sequence[_Bound]) -> list[_Bound]:
    name, activator = curves.activation_of(call, _STEEPEST)
    inner = _before_activation(call, [bound.whole for bound in bounds])
    slopes = [_largest(getattr(activator, key, 0)) for key in ("negative_slope", "alpha")]
    whole = inner * max(_STEEPEST[name], *slopes)
    if name in (*curves.ENDINGS, "sigmoid"):
        return [_Bound(whole, inner)]
    is_unchanged = call.kind in _KEEPING_VALUES and name == "linear"
    return [_Bound(whole, bounds[0].of_logits if is_unchanged else None)] * call.outputs


def _before_activation(call: Call, inputs: Sequence[float]) -> float:
    if call.kind in ("Multiply", "Divide", "TrueDivide"):
        factor = _values(rules.constant_operand(call)[0])
        return inputs[0] * _largest(factor if call.kind == "Multiply" else 1 / factor)
    if call.kind in _MERGES:
        return _MERGES[call.kind](inputs)
    if call.kind == "Average" and isinstance(call.operation, keras.layers.Layer):
        return sum(inputs) / len(inputs)
    if len(inputs) > 1:
        raise NoRuleError("no bound is known for this way of merging branches")
    return inputs[0] * _stretch(call.operation, call.kind)


def _stretch(layer: Any, kind: str) -> float:
    if getattr(layer, "quantization_mode", None):
        raise NoRuleError("it is quantised")
    if kind in ("Dense", "Conv1D", "Conv2D", "Conv3D"):
        return _largest_sum(layer.kernel)
    if kind.startswith("Conv") and kind.endswith("DTranspose"):
        return _largest_sum(_values(layer.kernel).swapaxes(-1, -2))
    if kind.startswith("DepthwiseConv") and hasattr(layer, "kernel"):
        return _largest_sum(layer.kernel, output_axes=2)
    if kind.startswith("SeparableConv") and hasattr(layer, "pointwise_kernel"):
        return _largest_sum(layer.depthwise_kernel, 2) * _largest_sum(layer.pointwise_kernel)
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
    is_listed = kind in (*_KEEPING_VALUES, *_NEVER_STRETCHING) or kind.lower() in _STEEPEST
    if is_listed or kind.startswith(_NEVER_STRETCHING_FAMILIES):
        return 1.0
    raise NoRuleError("no bound is known for its kind")


def _values(given: Any) -> Array:
    return np.asarray(given, np.float64)


def _largest(given: Any) -> float:
    return float(np.abs(_values(given)).max())


def _largest_sum(kernel: Any, output_axes: int = 1) -> float:
    """Return the largest sum of one output's absolute weights. Outputs lie along the last axes."""
    outputs = math.prod(kernel.shape[-output_axes:])
    return _largest(np.abs(_values(kernel)).reshape(-1, outputs).sum(axis=0))
