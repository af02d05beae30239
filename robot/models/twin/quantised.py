"""Rules for quantised operators, of ONNX and of ONNX Runtime. The twin computes in float32.

A level q stands for (q - zero) * scale. A quantiser always clips, since converters delete the ReLU
before it and rely on that. Where it also rounds, the gradient passes straight through.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine import ops
from robot.models.twin import layers, tensors
from robot.models.twin.tensors import Rules, clip, reduce, straight_through
from robot.models.twin.values import Value, combine


def _along(values: Any, x: Any, axis: int) -> Any:
    """Shape a scale or a zero, of which there is one in all, or one for each place on the axis."""
    if isinstance(values, Value):
        return values
    values = np.asarray(0 if values is None else values, np.float32)
    if values.ndim > 1 or values.size == 1:
        return values.reshape(()) if values.size == 1 else values
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


def _between(values: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return ops.minimum(ops.maximum(values, low), high)


def quantise(
    x: Value, scale: Array, zero: Array | None = None, axis: int = 1, saturate: int = 1
) -> Value:
    """Return the levels, with the real values for a next node that only turns them back."""
    limits = np.iinfo(np.uint8 if zero is None else zero.dtype)
    step, origin = _along(scale, x, axis), _along(zero, x, axis)
    low, high = ((np.float32(end) - origin) * step for end in (limits.min, limits.max))
    if x.build.quantising != "skip":
        clipped = combine(_between, x, low, high) if step.ndim else clip(x, low, high)
        # Black or white often lies just outside the range of the pixels' own quantiser, where a
        # clip would hide their whole gradient.
        x = clipped if x.build.has_weights else straight_through(lambda _: clipped.laid(x.axes), x)
    levels = x / step
    if x.build.quantising == "round":
        x = (levels := straight_through(ops.round, levels)) * step
    shifted: Value = levels + origin
    return replace(shifted, real=(x, step, origin))


def dequantise(x: Any, scale: Any, zero: Any = None, axis: int = 1) -> Any:
    scale, zero = _along(scale, x, axis), _along(zero, x, axis)
    if not isinstance(x, Value):
        return (x.astype(np.float32) - zero) * scale
    if x.real and np.array_equal(x.real[1], scale) and np.array_equal(x.real[2], zero):
        return x.real[0]
    return (x - zero) * scale


def _quantise_dynamically(x: Value) -> list[Any]:
    """Quantise to the range of the values themselves, which without rounding changes nothing."""
    if x.build.quantising != "round":
        return [x, np.array(1, np.float32), np.array(0, np.uint8)]
    low, high = clip(reduce("min", x, None, 0), None, 0), clip(reduce("max", x, None, 0), 0)
    scale = clip((high - low) / 255, 1e-20).map(ops.stop_gradient)
    zero = (0 - low / scale).map(ops.round).map(ops.stop_gradient)
    return [clip(straight_through(ops.round, x / scale) + zero, 0, 255), scale, zero]


def _convolve(x: Value, *given: Any, **options: Any) -> Value:
    x_scale, x_zero, kernel, scale, zero, y_scale, y_zero, *bias = given
    real = dequantise(x, x_scale, x_zero), dequantise(kernel, scale, zero, 0)
    biases = (dequantise(one, x_scale * scale, None, 0) for one in bias if one is not None)
    return quantise(layers.convolve(*real, *biases, **options), y_scale, y_zero)


def _gemm(a: Value, a_scale: Array, a_zero: Array, *given: Any, **options: Any) -> Value:
    b, scale, zero, *more = given
    bias, y_scale, y_zero = (*more, None, None, None)[:3]
    real = dequantise(a, a_scale, a_zero), dequantise(b, scale, zero, 1 - options.get("transB", 0))
    unit = a_scale * scale * options.get("alpha", 1)
    found = layers.gemm(
        *real, None if bias is None else dequantise(bias, unit, None, -1), **options
    )
    return found if y_scale is None else quantise(found, y_scale, y_zero)


def _on_real_values(rule: Callable[..., Value], *given: Any, **options: Any) -> Value:
    """Apply a float rule. Each operand has a scale and a zero, and the output's come last."""
    if options.pop("channels_last", 0) or (options.pop("opset", 13) < 13 and given[0].ndim > 2):
        raise NotImplementedError("its axes are not those of the float operator")
    end = len(given) // 3 * 3
    real = [dequantise(*given[at : at + 3], -1) for at in range(0, end, 3)]  # type: ignore[call-arg]
    return quantise(rule(*real, **options), *given[end:])


_FLOAT = tensors.RULES | layers.RULES
_AS_IN_FLOAT = (
    "Add", "Mul", "MatMul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool",
)  # fmt: skip
RULES: Rules = {
    "QuantizeLinear": quantise,
    "DequantizeLinear": dequantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "ConvInteger": lambda x, kernel, x_zero=None, zero=None, **options: layers.convolve(
        dequantise(x, 1, x_zero), dequantise(kernel, 1, zero, 0), **options
    ),
    "MatMulInteger": lambda a, b, a_zero=None, b_zero=None: layers.matmul(
        dequantise(a, 1, a_zero, -2), dequantise(b, 1, b_zero, -1)
    ),
    "QLinearConv": _convolve,
    "QGemm": _gemm,
    "QLinearConcat": lambda scale, zero, *given, axis: _on_real_values(
        tensors.concatenate, *given, scale, zero, axis=axis
    ),
    **{f"QLinear{kind}": functools.partial(_on_real_values, _FLOAT[kind]) for kind in _AS_IN_FLOAT},
}
