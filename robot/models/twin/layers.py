"""Rules that make Keras' own layers, which the optimisers, the bounds and the neurons all know."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine import keras, ops
from robot.models.twin.tensors import Rules, pad, reduce
from robot.models.twin.unfolding import normalised
from robot.models.twin.values import Value, as_value


def _with_channels_last(function: Callable[[Tensor], Tensor], x: Value) -> Value:
    """Apply a function with channels last. A first axis longer than one joins the batch for it."""
    axes = (*range(2, x.ndim), 1)
    if x.shape[0] == 1:
        return x.like(function(x.laid(axes)), axes)
    tensor = x.laid((0, *axes))
    found = function(ops.reshape(tensor, (-1, *tensor.shape[2:])))
    return x.like(ops.reshape(found, (-1, x.shape[0], *found.shape[1:])), (0, *axes))


def _margins(x: Value, sizes: Array, strides: Array, pads: Any, auto_pad: str) -> Array:
    """Return the padding before and after each side, in two rows."""
    if not auto_pad.startswith("SAME"):
        return np.reshape(pads or [0, 0] * len(sizes), (2, -1))
    total = np.maximum(sizes - 1 - (np.array(x.shape[2:]) - 1) % strides, 0)
    return np.array([total // 2, total - total // 2])[:: 1 if auto_pad == "SAME_UPPER" else -1]


def _padded(
    x: Value, sizes: Array, strides: Array, margins: Array, value: float
) -> tuple[Value, str]:
    """Leave the padding to the layer if it is Keras' own kind, and else pad here."""
    if margins.any() and (margins == _margins(x, sizes, strides, None, "SAME_UPPER")).all():
        return x, "same"
    return pad(x, margins, value, range(2, x.ndim)), "valid"


def _with_kernel(
    x: Value, kind: Any, tensor: Tensor, kernel: Array, bias: Array | None, **options: Any
) -> Tensor:
    """Call a new layer. A bias that another node shares is added apart, so the kernel trains."""
    is_apart = bias is not None and x.build.owns(kernel) and not x.build.owns(bias)
    weights = [kernel] if bias is None or is_apart else [kernel, bias]
    zeros = "depthwise_initializer" if "depth_multiplier" in options else "kernel_initializer"
    options |= {zeros: "zeros", "use_bias": len(weights) > 1}
    found = x.build.call(kind, tensor, weights, **options)
    return found + bias if is_apart and np.any(bias) else found


def convolve(
    x: Value, kernel: Array, bias: Array | None = None, *, auto_pad: str = "", pads: Any = None,
    strides: Any = None, dilations: Any = None, group: int = 1, kernel_shape: Any = None,
) -> Value:  # fmt: skip
    rank, window = x.ndim - 2, kernel.shape[2:]
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    geometry = (np.array(window) - 1) * dilations + 1, np.array(strides)
    x, padding = _padded(x, *geometry, _margins(x, *geometry, pads, auto_pad), 0)
    if group == x.shape[1] > 1 and rank == 2 and len(set(strides)) == 1:
        kind, options = "DepthwiseConv2D", {"depth_multiplier": len(kernel) // group}
        kernel = kernel.reshape(group, -1, *window).transpose(2, 3, 0, 1)
    else:
        kind, options = f"Conv{rank}D", {"filters": len(kernel), "groups": group}
        kernel = kernel.transpose(*range(2, x.ndim), 1, 0)
    layer = functools.partial(
        getattr(keras.layers, kind), kernel_size=window, strides=strides, padding=padding,
        dilation_rate=dilations, data_format="channels_last",
    )  # fmt: skip
    return _with_channels_last(
        lambda t: normalised(x.build, _with_kernel(x, layer, t, kernel, bias, **options)), x
    )


def pool(
    kind: str, x: Value, *, kernel_shape: Sequence[int], auto_pad: str = "", pads: Any = None,
    strides: Any = None, dilations: Any = (), ceil_mode: int = 0, count_include_pad: int = 0,
    storage_order: int = 0,
) -> Value:  # fmt: skip
    if set(dilations) - {1}:
        raise NotImplementedError("it is dilated")
    sides, sizes = np.array(x.shape[2:]), np.array(kernel_shape)
    steps = np.array(strides or [1] * len(sizes))
    before, after = _margins(x, sizes, steps, pads, auto_pad)
    last = (before + sides + after - sizes + ceil_mode * (steps - 1)) // steps * steps
    last -= steps * (last >= before + sides)  # No window begins in the padding after the image.
    margins = np.array([before, np.maximum(last + sizes - before - sides, 0)])
    if kind == "Max":
        x, padding = _padded(x, sizes, steps, margins, 0 if x.limits[0] >= 0 else -math.inf)
    else:
        x, padding = pad(x, margins, 0, range(2, x.ndim)), "valid"
    layer = getattr(keras.layers, f"{kind}Pooling{len(sizes)}D")
    options = {"pool_size": kernel_shape, "strides": steps.tolist(), "padding": padding}
    call = functools.partial(x.build.call, layer, data_format="channels_last", **options)
    pooled = _with_channels_last(call, x)
    if kind == "Max":
        return pooled
    # Each mean is so far over a whole window, and must be over the places that count.
    low = 0 * before if count_include_pad else before
    high = before + sides + (after if count_include_pad else 0)
    starts = np.ix_(*(np.arange(n) * step for n, step in zip(pooled.shape[2:], steps, strict=True)))
    counts = [(at + sizes[a]).clip(max=high[a]) - at.clip(low[a]) for a, at in enumerate(starts)]
    factors = np.asarray(sizes.prod() / math.prod(counts))
    return pooled if (factors == 1).all() else pooled * factors


def matmul(a: Any, b: Any, bias: Array | None = None) -> Value:
    if isinstance(a, Value) and not isinstance(b, Value) and b.ndim == 2:
        axes = (*(axis for axis in a.axes if axis != a.ndim - 1), a.ndim - 1)
        found = _with_kernel(a, keras.layers.Dense, a.laid(axes), b, bias, units=b.shape[1])
        return a.like(found, axes)
    beside = a if isinstance(a, Value) else b
    left = as_value(a, beside).reshape(a.shape if a.ndim > 1 else (1, -1))
    right = as_value(b, beside).reshape(b.shape if b.ndim > 1 else (-1, 1))
    *stack, _ = np.broadcast_shapes((*left.shape[:-2], 1), (*right.shape[:-2], 1))
    axes = (*(axis for axis, side in enumerate(stack) if side != 1), len(stack), len(stack) + 1)
    widened = (one.reshape((1,) * (len(stack) + 2 - one.ndim) + one.shape) for one in (left, right))
    product = left.like(ops.matmul(*(one.laid(axes) for one in widened)), axes, len(stack) + 2)
    product = product.reshape((*stack, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))
    return product if bias is None else product + bias


def gemm(a: Any, b: Any, c: Any = None, alpha: float = 1, beta: float = 1, **turned: int) -> Value:
    a = a.transpose((1, 0)) if turned.get("transA") else a
    b = b.transpose((1, 0)) if turned.get("transB") else b
    if c is not None and (alpha, beta, c.shape) == (1, 1, b.shape[1:]):
        return matmul(a, b, c)
    return matmul(a, b) * alpha + (0 if c is None else c if beta == 1 else c * beta)


def _batch_normalisation(
    x: Value, *weights: Array, epsilon: float = 1e-5, momentum: float = 0.9, spatial: int = 1,
    training_mode: int = 0,
) -> Value:  # fmt: skip
    if training_mode or not spatial:
        raise NotImplementedError("it does not use stored statistics for each channel")
    kind, options = keras.layers.BatchNormalization, {"epsilon": epsilon, "momentum": 0.9}
    return _with_channels_last(lambda tensor: x.build.call(kind, tensor, weights, **options), x)


def _standardised(x: Value, first: int, epsilon: float) -> Value:
    axes = range(first % x.ndim, x.ndim)
    centred = x - reduce("mean", x, axes)
    return centred * (reduce("mean", centred * centred, axes) + epsilon).map(ops.rsqrt)


def _layer_normalisation(
    x: Value, scale: Any, bias: Any = 0, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return _standardised(x, axis, epsilon) * scale + (0 if bias is None else bias)


def _instance_normalisation(x: Value, scale: Any, bias: Any, epsilon: float = 1e-5) -> Any:
    along = (-1, *[1] * (x.ndim - 2))
    return _standardised(x, 2, epsilon) * scale.reshape(along) + bias.reshape(along)


RULES: Rules = {
    "Conv": convolve,
    "MaxPool": functools.partial(pool, "Max"),
    "AveragePool": functools.partial(pool, "Average"),
    "GlobalAveragePool": lambda x: reduce("mean", x, range(2, x.ndim)),
    "GlobalMaxPool": lambda x: reduce("max", x, range(2, x.ndim)),
    "MatMul": matmul,
    "Gemm": gemm,
    "BatchNormalization": _batch_normalisation,
    "LayerNormalization": _layer_normalisation,
    "InstanceNormalization": _instance_normalisation,
}
