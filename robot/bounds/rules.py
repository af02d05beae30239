"""For each Keras layer and operation, the bounded operations that compute the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from robot.base.records import Tensor
from robot.bounds import pooling
from robot.bounds.curves import CURVES, piecewise_linear
from robot.bounds.operations import Affine, Maximum, Operation
from robot.engine import keras, ops
from robot.engine.resampling import Resampling
from robot.models.graphs import Call, NoRuleError
from robot.models.tracing import tuned_convolutions

Shape: TypeAlias = tuple[int, ...]
"""Of one image's values, as it enters the layer."""
_Rule: TypeAlias = Callable[[Call, Shape], list[Operation]]

ENDINGS = ("softmax", "logsoftmax")
"""They keep the order of the classes, so a model that ends in one is bounded without it."""
_ACTIVATIONS = (*CURVES, *ENDINGS)
_DO_NOTHING = (
    "Activation", "Identity", "ActivityRegularization", "Dropout", "SpatialDropout2D",
    "AlphaDropout", "GaussianDropout", "GaussianNoise", "RandomFlip", "RandomRotation",
    "RandomZoom", "RandomTranslation", "RandomContrast", "RandomBrightness", "RandomShear",
)  # fmt: skip
RESHAPE = ("Flatten", "Reshape", "Squeeze", "ExpandDims")
_MOVE = (*RESHAPE, "Permute", "Transpose", "Flip", "ZeroPadding2D", "Cropping2D")
_GATHER_OR_ADD = ("Concatenate", "Stack", "GetItem", "Pad", "Sum")
_DERIVED = 32
"""Roundings for a weight that is computed, as by a square root, in the model and here apart."""


def scaling(factor: Callable[[], Any], shift: Callable[[], Any] | None = None) -> Affine:
    """y = factor * x + shift. These are functions, since training changes what they read."""
    return Affine(
        lambda change, x: x * change(_floats(factor())),
        shift and (lambda: _floats(shift())),
        is_one_to_one=True,
    )


def weightless(function: Callable[..., Tensor], is_one_to_one: bool = False) -> Affine:
    return Affine(lambda _, *xs: function(*xs), has_weights=False, is_one_to_one=is_one_to_one)


def _averaging(call: Call, terms: int) -> list[Operation]:
    return [replace(weightless(call.on), roundings=2 * terms)]


def _mean(call: Call, shape: Shape) -> list[Operation]:
    means = math.prod(call.on(ops.zeros((1, *shape))).shape)
    return _averaging(call, math.prod(shape) // means)


def _average_pooling(call: Call, shape: Shape) -> list[Operation]:
    window = np.broadcast_to(call.operation.pool_size, len(shape) - 1)
    return _averaging(call, int(window.prod()))


def _floats(values: Any) -> Tensor:
    return ops.cast(ops.convert_to_tensor(values), "float32")


def _with_kernel(
    layer: Any, apply: Callable[[Tensor, Tensor], Tensor], kernel: str = "kernel", last: bool = True
) -> Affine:
    """The layer's bias follows its `last` kernel."""

    def linear(change: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        with tuned_convolutions(layer):
            return apply(x, change(_floats(getattr(layer, kernel))))

    shape = (-1, 1, 1) if _has_channels_first(layer) else (-1,)
    bias = (lambda: ops.reshape(layer.bias, shape)) if last and layer.use_bias else None
    return Affine(linear, bias, has_kernel=True)


def _has_channels_first(layer: Any) -> bool:
    return getattr(layer, "data_format", None) == "channels_first"


def _convolution(call: Call, shape: Shape) -> list[Operation]:
    return [
        _with_kernel(call.operation, lambda x, kernel: call.operation.convolution_op(x, kernel))
    ]


def _depthwise(call: Call, shape: Shape) -> list[Operation]:
    layer = call.operation

    def by_channel(x: Tensor, kernel: Tensor) -> Tensor:
        options = layer.strides, layer.padding, layer.data_format, layer.dilation_rate
        return ops.depthwise_conv(x, kernel, *options)

    def across_channels(x: Tensor, kernel: Tensor) -> Tensor:
        return ops.conv(x, kernel, data_format=layer.data_format)

    if call.kind == "DepthwiseConv2D":
        return [_with_kernel(layer, by_channel)]
    first = _with_kernel(layer, by_channel, "depthwise_kernel", last=False)
    return [first, _with_kernel(layer, across_channels, "pointwise_kernel")]


def _batch_normalisation(call: Call, shape: Shape) -> list[Operation]:
    layer, axis = call.operation, call.operation.axis % (len(shape) + 1)
    along = [-1 if at == axis else 1 for at in range(len(shape) + 1)]

    def by(mean: Any, variance: Any) -> Affine:
        def factor() -> Tensor:
            return ops.multiply(
                layer.gamma if layer.scale else 1.0, ops.rsqrt(variance + layer.epsilon)
            )

        def shift() -> Tensor:
            return ops.subtract(layer.beta if layer.center else 0.0, ops.multiply(mean, factor()))

        def magnitudes(x: Tensor) -> Tensor:
            """The mean may cancel beta in the shift, and the model need not join them first."""
            beta = ops.reshape(ops.abs(layer.beta), along) if layer.center else 0.0
            centred = x + ops.reshape(ops.abs(mean), along)
            return centred * ops.reshape(ops.abs(factor()), along) + beta

        found = scaling(lambda: ops.reshape(factor(), along), lambda: ops.reshape(shift(), along))
        return replace(found, roundings=_DERIVED, magnitudes=magnitudes)

    def in_training(batch: Tensor) -> Affine:
        return by(*ops.moments(batch, [at for at in range(len(along)) if at != axis]))

    return [replace(by(layer.moving_mean, layer.moving_variance), fitted_to=in_training)]


def _normalisation(call: Call, shape: Shape) -> list[Operation]:
    layer, mean = call.operation, np.asarray(call.operation.mean)
    deviation = np.maximum(np.sqrt(np.asarray(layer.variance)), keras.config.epsilon())
    factor, shift = (deviation, mean) if layer.invert else (1 / deviation, -mean / deviation)
    return [replace(scaling(lambda: factor, lambda: shift), roundings=_DERIVED)]


def _operands(call: Call) -> list[Any]:
    if _is_layer(call):
        return list(keras.tree.flatten(call.arguments or call.options["inputs"]))
    return [*call.arguments, *call.options.values()]


def _arithmetic(call: Call, shape: Shape) -> list[Operation]:
    """Sums of values that depend on the image, and any of the four operations with a constant."""
    operands = _operands(call)
    constants = [one for one in operands if not isinstance(one, keras.KerasTensor)]
    if not constants and call.kind in ("Add", "Average"):
        return _averaging(call, len(operands))
    if not constants and call.kind == "Subtract":
        return [Affine(lambda change, a, b: a + change(_floats(-1)) * b)]
    comes_first = bool(constants) and constants[0] is operands[0]
    if len(operands) != 2 or not constants or (comes_first and "Divide" in call.kind):
        raise NoRuleError("it multiplies or divides by a value that depends on the image")
    [constant], sign = constants, -1 if comes_first else 1
    if call.kind == "Add":
        return [scaling(lambda: 1, lambda: constant)]
    if call.kind == "Subtract":
        return [scaling(lambda: sign, lambda: -sign * _floats(constant))]
    if call.kind == "Average":
        raise NoRuleError("it averages with a constant")
    return [scaling(lambda: constant if call.kind == "Multiply" else 1 / _floats(constant))]


def _product(call: Call, shape: Shape) -> list[Operation]:
    kernel = call.arguments[-1]
    if isinstance(kernel, keras.KerasTensor) or len(kernel.shape) != 2:
        raise NoRuleError("its second factor is no fixed matrix")
    return [Affine(lambda change, x: ops.matmul(x, change(_floats(kernel))), has_kernel=True)]


def _resizing(call: Call, shape: Shape) -> list[Operation]:
    if _has_channels_first(call.operation):
        raise NoRuleError("it resizes images whose channels come first")
    if np.asarray(call.on(ops.zeros((1, *shape)))).any():
        raise NoRuleError("it brings in a constant other than zero")
    found = Resampling.of(call.on, shape[:2])
    used = [np.float32(weights != 0) for weights in found]

    def linear(change: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        rows, columns = (change(_floats(w)) * on for w, on in zip(found, used, strict=True))
        return Resampling(rows, columns).apply(x)

    # An engine may interpolate as a + t(b - a), where a neighbour of little weight rounds in full.
    # It computes t from a coordinate, whose error grows with the side.
    sizes = (np.abs(w) + on / np.maximum(on.sum(0), 1) for w, on in zip(found, used, strict=True))
    roundings = 2 * _DERIVED + 4 * max(shape[:2])
    return [Affine(linear, roundings=roundings, magnitudes=Resampling(*sizes).apply)]


def _maximum(call: Call, shape: Shape) -> list[Operation]:
    if limits := [one for one in _operands(call) if not isinstance(one, keras.KerasTensor)]:
        return _clipping(call, limits)
    if call.kind == "Minimum":
        raise NoRuleError("it takes the least of several branches")
    return [Maximum(call.on, lambda *xs: ops.stack(xs, -1))]


def _clipping(call: Call, limits: Sequence[Any]) -> list[Operation]:
    if not all(isinstance(one, int | float) for one in limits):
        raise NoRuleError("its limits are not plain numbers")
    return [piecewise_linear(call.on, *limits)]


def _prelu(call: Call, shape: Shape) -> list[Operation]:
    return [piecewise_linear(call.on, 0, is_rising=False)]


def _cast(call: Call, shape: Shape) -> list[Operation]:
    if call.operation.dtype not in (None, "float32"):
        raise NoRuleError(f"it rounds to {call.operation.dtype}")
    return []


RULES: dict[str, _Rule] = {
    "Dense": lambda call, _: [_with_kernel(call.operation, ops.matmul)],
    "Matmul": _product,
    "Conv2D": _convolution,
    "DepthwiseConv2D": _depthwise,
    "SeparableConv2D": _depthwise,
    "BatchNormalization": _batch_normalisation,
    "Normalization": _normalisation,
    "Rescaling": lambda call, _: [
        scaling(lambda: call.operation.scale, lambda: call.operation.offset)
    ],
    "Negative": lambda *_: [scaling(lambda: -1)],
    "MaxPooling2D": pooling.max_pooling,
    "GlobalMaxPooling2D": pooling.global_max_pooling,
    "Maximum": _maximum,
    "Minimum": _maximum,
    "Clip": lambda call, _: _clipping(call, (call.operation.x_min, call.operation.x_max)),
    "PReLU": _prelu,
    "Cast": _cast,
    "ConvertToTensor": _cast,
    **dict.fromkeys(("Add", "Subtract", "Multiply", "Divide", "TrueDivide"), _arithmetic),
    **dict.fromkeys(("Resizing", "Resize", "UpSampling2D", "CenterCrop", "RandomCrop"), _resizing),
    **dict.fromkeys(_MOVE, lambda call, _: [weightless(call.on, is_one_to_one=True)]),
    **dict.fromkeys(_GATHER_OR_ADD, lambda call, _: [weightless(call.on)]),
    **dict.fromkeys(("Mean", "GlobalAveragePooling2D", "GlobalAveragePooling1D"), _mean),
    **dict.fromkeys(("AveragePooling2D", "AveragePool"), _average_pooling),
    **dict.fromkeys(_DO_NOTHING, lambda *_: []),
}
"""By class name. The activation that a layer ends in is a step of its own."""


def _is_layer(call: Call) -> bool:
    return isinstance(call.operation, keras.layers.Layer)


def _activator(call: Call) -> Any:
    """The layer or operation that is an activation, or else the layer's own activation, if any."""
    is_itself = call.kind.lower() in _ACTIVATIONS
    return call.operation if is_itself else getattr(call.operation, "activation", None)


def activation_of(call: Call) -> str:
    """The key in `CURVES` or `ENDINGS` of what the call ends in, or `linear`."""
    if (activator := _activator(call)) is None:
        return "linear"
    name = str(getattr(activator, "__name__", type(activator).__name__))
    key = name.lower().replace("_", "")
    is_stock = getattr(activator, "__module__", "").startswith("keras.")
    is_wrapped = hasattr(activator, "__wrapped__")  # It has taken the name of Keras' function.
    if not is_stock or is_wrapped or key not in (*_ACTIVATIONS, "linear"):
        raise NoRuleError(f"there is no rule for its activation, {name}")
    return key


def before_activation(call: Call, shape: Shape) -> list[Operation]:
    """Steps in sequence, of which the first takes every input of the call."""
    if call.kind.lower() in _ACTIVATIONS:
        return []
    if call.kind == "Average" and _is_layer(call):
        return _arithmetic(call, shape)
    if call.kind not in RULES:
        raise NoRuleError("there is no rule for its kind")
    return RULES[call.kind](call, shape)


def activation(call: Call, name: str) -> Operation:
    if getattr(activator := _activator(call), "threshold", 0):
        raise NoRuleError("it jumps at its threshold")
    function = call.on if activator is call.operation else getattr(activator, "call", activator)
    return CURVES[name](function, activator)
