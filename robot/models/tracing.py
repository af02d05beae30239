"""Changes to a model that last only while a kernel is traced."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, TypeAlias

import numpy as np

from robot import engine
from robot.base.records import Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers, direct_layers, is_stock_layer

Precision: TypeAlias = Literal["deployed", "float32", "mixed"]

_CHANNEL_BLOCK = 16
_FEW_CHANNELS, _MERGED_CHANNELS = 4, 64


def leaves(layer: Any, opens: Callable[[Any], bool], prefix: str = "") -> Iterator[tuple[Any, str]]:
    """Yield each layer inside `layer` with its path. A block that `opens` gives its parts.

    A block with weights of its own is also a layer in its own right, and follows its parts.
    """
    for inner in direct_layers(layer):
        if parts := direct_layers(inner) if opens(inner) else []:
            yield from leaves(inner, opens, f"{prefix}{inner.name}/")
        if not parts or {*map(id, inner.weights)} - {id(w) for one in parts for w in one.weights}:
            yield inner, prefix + inner.name


@contextmanager
def intercepting(
    layers: Iterable[Any], hook: Callable[..., Any], method: str = "call"
) -> Iterator[None]:
    """Send calls of the layers' method to `hook(layer, usual_method, ...)`. Blocks may nest."""
    earlier = {layer: vars(layer).get(method) for layer in layers}
    try:
        for layer in earlier:  # Keras would track an attribute that was set in the usual way.
            vars(layer)[method] = functools.partial(hook, layer, getattr(layer, method))
        yield
    finally:
        for layer, own in earlier.items():
            vars(layer).pop(method, None)
            if own:
                vars(layer)[method] = own


@contextmanager
def overriding(attribute: str, changes: list[tuple[Any, Any]]) -> Iterator[None]:
    earlier = [(layer, getattr(layer, attribute)) for layer, _ in changes]
    try:
        for layer, value in changes:
            setattr(layer, attribute, value)
        yield
    finally:
        for layer, value in earlier:
            setattr(layer, attribute, value)


@contextmanager
def in_precision(model: Any, precision: Precision) -> Iterator[None]:
    """Run the layers in this precision. `mixed` is bfloat16, since float16 gradients underflow."""
    layers = [] if precision == "deployed" else all_layers(model)
    policies = {id(one): "float32" for one in layers if one.dtype_policy.name.startswith("mixed_")}
    if precision == "mixed":
        policies |= {id(layer): "mixed_bfloat16" for layer in _before_the_logits(layers)}
    changes = [(layer, policies[id(layer)]) for layer in layers if id(layer) in policies]
    with overriding("dtype_policy", changes):
        yield


def _before_the_logits(layers: list[Any]) -> list[Any]:
    """Return Keras' own layers, from the first with a kernel up to, but without, the last."""
    own = [layer for layer in layers if is_stock_layer(layer)]
    places = [at for at, layer in enumerate(own) if hasattr(layer, "kernel")]
    return [
        layer
        for layer in own[min(places, default=0) : max(places, default=0)]
        if layer.variable_dtype == "float32" and layer.quantization_mode is None
    ]


def in_inference_mode(layers: Iterable[Any]) -> AbstractContextManager[None]:
    """Make layers ignore `training`. BatchNorm then keeps its statistics, and can still learn."""

    def call(_: Any, usual: Any, *inputs: Any, **options: Any) -> Tensor:
        return usual(*inputs, **options | {"training": False})

    return intercepting(layers, call)


def is_plain_convolution(layer: Any) -> bool:
    return type(layer) is keras.layers.Conv2D and layer.data_format == "channels_last"


def tuned_convolutions(model: Any) -> AbstractContextManager[None]:
    """Compute some convolutions in a faster or safer way, which gives the same values."""
    layers = filter(is_plain_convolution, all_layers(model))
    return intercepting(layers, _convolved, "convolution_op")


def _convolved(layer: Any, usual: Any, features: Tensor, kernel: Tensor) -> Tensor:
    channels, (down, across) = kernel.shape[2], layer.strides
    if layer.groups > 1 and not engine.current().gpu:
        return _in_blocks(layer, features, kernel)
    if layer.kernel_size == (1, 1) and max(down, across) > 1 and channels % _CHANNEL_BLOCK:
        # oneDNN corrupts memory in the gradient of a strided 1x1 convolution over a few channels.
        return ops.conv(features[:, ::down, ::across], kernel, data_format="channels_last")
    is_dense = (layer.groups, layer.dilation_rate) == (1, (1, 1))
    if layer.kernel_size == (1, 1) or not is_dense or None in features.shape[1:]:
        return usual(features, kernel)
    if channels <= _FEW_CHANNELS and layer.strides in ((1, 1), (2, 2)):
        convolve = engine.current().narrow_convolution
        if convolve and layer.compute_dtype != "float16":
            return convolve(features, kernel, down, layer.padding.upper())
        return usual(features, kernel)
    axes = list(zip(features.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    if layer.padding != "same" or all(side >= size for side, size, _ in axes):
        return usual(features, kernel)
    # On a map smaller than the kernel, oneDNN takes thirty times as long over the kernel's
    # gradient, unless the padding is explicit. The last stage of a ResNet at 64 pixels is one.
    extra = [max(size - 1 - (side - 1) % stride, 0) for side, size, stride in axes]
    padded = ops.pad(features, [(0, 0), *((one // 2, one - one // 2) for one in extra), (0, 0)])
    return ops.conv(padded, kernel, layer.strides, data_format="channels_last")


def _in_blocks(layer: Any, features: Tensor, kernel: Tensor) -> Tensor:
    """Merge groups into a few plain convolutions, whose kernels are zero between the groups.

    Keras leaves groups to XLA, whose gradient takes a hundred times as long on a CPU.
    """
    *window, channels, filters = kernel.shape
    groups, options = layer.groups, (layer.strides, layer.padding, "channels_last")
    if channels == 1 and len(set(layer.strides)) == 1:
        by_channel = ops.reshape(kernel, (*window, groups, -1))
        return ops.depthwise_conv(features, by_channel, *options, layer.dilation_rate)
    merged = max(n for n in range(1, max(_MERGED_CHANNELS // channels, 1) + 1) if not groups % n)
    mask = ops.cast(np.kron(np.eye(merged), np.ones((channels, filters // groups))), kernel.dtype)
    blocks = zip(*(ops.split(one, groups // merged, 3) for one in (features, kernel)), strict=True)
    spread = ((some, ops.tile(block, (1, 1, merged, 1)) * mask) for some, block in blocks)
    return ops.concatenate([ops.conv(*one, *options, layer.dilation_rate) for one in spread], 3)
