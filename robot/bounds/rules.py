"""Rules that spell each Keras layer and operation as bounded operations that compute the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from robot.base.records import Tensor
from robot.bounds.curves import piecewise_linear
from robot.bounds.operations import Affine, Maximum, Operation
from robot.engine import keras, ops
from robot.engine.resampling import Resampling
from robot.models.graphs import Call, NoRuleError
from robot.models.tracing import tuned_convolutions

Shape: TypeAlias = tuple[int, ...]
"""It is the shape of one image's values as they enter a layer."""
_Rule: TypeAlias = Callable[[Call, Shape], list[Operation]]

DO_NOTHING = (
    "Activation", "Identity", "ActivityRegularization", "Dropout", "SpatialDropout2D",
    "AlphaDropout", "GaussianDropout", "GaussianNoise", "RandomFlip", "RandomRotation",
    "RandomZoom", "RandomTranslation", "RandomContrast", "RandomBrightness", "RandomShear",
)  # fmt: skip
RESHAPE = ("Flatten", "Reshape", "Squeeze", "ExpandDims")
MOVE = (*RESHAPE, "Permute", "Transpose", "Flip", "ZeroPadding2D", "Cropping2D")
_GATHER_OR_ADD = ("Concatenate", "Stack", "GetItem", "Pad", "Sum")
_DERIVED = 32
"""A weight that is computed, as by a square root, is charged so many roundings."""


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


def _max_pooling(call: Call, shape: Shape) -> list[Operation]:
    pool = call.operation
    sizes = np.broadcast_to(pool.pool_size, 2).tolist()
    strides = np.broadcast_to(pool.strides or sizes, 2).tolist()
    axes = (2, 3) if _has_channels_first(pool) else (1, 2)

    def along(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
        """Padding repeats the edge, which is in the window anyway."""
        length = x.shape[axis]
        count = math.ceil((length if pool.padding == "same" else length - size + 1) / stride)
        extra = max((count - 1) * stride + size - length, 0)

        def cut(*place: int | None) -> Tensor:
            return x[(slice(None),) * axis + (slice(*place),)]

        if extra:
            edges = [cut(1)] * (extra // 2), [cut(-1, None)] * (extra - extra // 2)
            x = ops.concatenate([*edges[0], x, *edges[1]], axis)
        if size == stride:
            split = (-1, *x.shape[1:axis], count, size, *x.shape[axis + 1 :])
            return ops.moveaxis(ops.reshape(cut(count * size), split), axis + 1, -1)
        return ops.stack([cut(at, at + (count - 1) * stride + 1, stride) for at in range(size)], -1)

    def windows(x: Tensor) -> Tensor:
        for axis, size, stride in zip(axes, sizes, strides, strict=True):
            x = along(x, axis, size, stride)
        return ops.reshape(x, (-1, *x.shape[1:4], math.prod(x.shape[4:])))

    return [Maximum(call.on, windows)]


def _global_max_pooling(call: Call, shape: Shape) -> list[Operation]:
    def windows(x: Tensor) -> Tensor:
        planes = x if _has_channels_first(call.operation) else ops.transpose(x, (0, 3, 1, 2))
        return ops.reshape(planes, (-1, *call.on(x).shape[1:], math.prod(planes.shape[2:])))

    return [Maximum(call.on, windows)]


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
    layer = call.operation  # Its method is looked up late, since tracing puts a faster one there.
    return [_with_kernel(layer, lambda x, kernel: layer.convolution_op(x, kernel))]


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
            gamma = layer.gamma if layer.scale else 1.0
            return ops.multiply(gamma, ops.rsqrt(variance + layer.epsilon))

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
    if isinstance(call.operation, keras.layers.Layer):
        return list(keras.tree.flatten(call.arguments or call.options["inputs"]))
    return [*call.arguments, *call.options.values()]


def _constants(call: Call) -> list[Any]:
    return [one for one in _operands(call) if not isinstance(one, keras.KerasTensor)]


def constant_operand(call: Call) -> tuple[Any, bool]:
    """Return the constant among the two operands of the call, and whether it comes first."""
    operands, constants = _operands(call), _constants(call)
    comes_first = bool(constants) and constants[0] is operands[0]
    if len(operands) != 2 or not constants or (comes_first and "Divide" in call.kind):
        raise NoRuleError("it multiplies or divides by a value that depends on the image")
    return constants[0], comes_first


def _arithmetic(call: Call, shape: Shape) -> list[Operation]:
    """Add or subtract values that depend on the image, or combine one with a constant."""
    if not _constants(call) and call.kind == "Add":
        return _averaging(call, len(_operands(call)))
    if not _constants(call) and call.kind == "Subtract":
        return [Affine(lambda change, a, b: a + change(_floats(-1)) * b)]
    constant, comes_first = constant_operand(call)
    if call.kind == "Add":
        return [scaling(lambda: 1, lambda: constant)]
    if call.kind == "Subtract":
        sign = -1 if comes_first else 1
        return [scaling(lambda: sign, lambda: -sign * _floats(constant))]
    return [scaling(lambda: constant if call.kind == "Multiply" else 1 / _floats(constant))]


def _average(call: Call, shape: Shape) -> list[Operation]:
    if _constants(call) or not isinstance(call.operation, keras.layers.Layer):
        raise NoRuleError("it is no plain average of branches")
    return _averaging(call, len(_operands(call)))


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
    if limits := _constants(call):
        return _clipping(call, limits)
    if call.kind == "Minimum":
        raise NoRuleError("it takes the least of several branches")
    return [Maximum(call.on, lambda *xs: ops.stack(xs, -1))]


def _clipping(call: Call, limits: Sequence[Any]) -> list[Operation]:
    if not all(isinstance(one, int | float) for one in limits):
        raise NoRuleError("its limits are not plain numbers")
    return [piecewise_linear(call.on, *limits)]


def _cast(call: Call, shape: Shape) -> list[Operation]:
    if call.operation.dtype not in (None, "float32"):
        raise NoRuleError(f"it rounds to {call.operation.dtype}")
    return []


RULES: dict[str, _Rule] = {
    "Dense": lambda call, _: [_with_kernel(call.operation, ops.matmul)],
    "Matmul": _product,
    "Conv2D": _convolution,
    **dict.fromkeys(("DepthwiseConv2D", "SeparableConv2D"), _depthwise),
    "BatchNormalization": _batch_normalisation,
    "Normalization": _normalisation,
    "Rescaling": lambda call, _: [
        scaling(lambda: call.operation.scale, lambda: call.operation.offset)
    ],
    "Negative": lambda *_: [scaling(lambda: -1)],
    "MaxPooling2D": _max_pooling,
    "GlobalMaxPooling2D": _global_max_pooling,
    "Maximum": _maximum,
    "Minimum": _maximum,
    "Clip": lambda call, _: _clipping(call, (call.operation.x_min, call.operation.x_max)),
    "Average": _average,
    **dict.fromkeys(("Cast", "ConvertToTensor"), _cast),
    **dict.fromkeys(("Add", "Subtract", "Multiply", "Divide", "TrueDivide"), _arithmetic),
    **dict.fromkeys(("Resizing", "Resize", "UpSampling2D", "CenterCrop", "RandomCrop"), _resizing),
    **dict.fromkeys(MOVE, lambda call, _: [weightless(call.on, is_one_to_one=True)]),
    **dict.fromkeys(_GATHER_OR_ADD, lambda call, _: [weightless(call.on)]),
    **dict.fromkeys(("Mean", "GlobalAveragePooling2D", "GlobalAveragePooling1D"), _mean),
    **dict.fromkeys(("AveragePooling2D", "AveragePool"), _average_pooling),
    **dict.fromkeys(DO_NOTHING, lambda *_: []),
}
"""A key is a class's name. A rule gives steps in sequence, of which the first takes every input of
the call. The activation that a layer ends in is no part of its rule: see `curves`."""
