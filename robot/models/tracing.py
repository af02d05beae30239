"""Changes to a model that last only while a kernel is traced."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from robot import engine
from robot.base.records import Tensor
from robot.engine import keras, ops
from robot.engine.keras_internals import all_layers, is_stock_layer

Precision: TypeAlias = Literal["deployed", "float32", "mixed"]

_CHANNEL_BLOCK = 16
_FEW_CHANNELS = 4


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
    """Never float16, whose gradients underflow to zero. bfloat16 has the range of float32."""
    layers = [] if precision == "deployed" else all_layers(model)
    policies = {id(one): "float32" for one in layers if one.dtype_policy.name.startswith("mixed_")}
    if precision == "mixed":
        policies |= {id(layer): "mixed_bfloat16" for layer in _before_the_logits(layers)}
    changes = [(layer, policies[id(layer)]) for layer in layers if id(layer) in policies]
    with overriding("dtype_policy", changes):
        yield


def _before_the_logits(layers: list[Any]) -> list[Any]:
    """Keras' own layers, from the first with a kernel up to, but without, the last."""
    own = [layer for layer in layers if is_stock_layer(layer)]
    places = [at for at, layer in enumerate(own) if hasattr(layer, "kernel")]
    return [
        layer
        for layer in own[min(places, default=0) : max(places, default=0)]
        if layer.variable_dtype == "float32" and layer.quantization_mode is None
    ]


@contextmanager
def in_inference_mode(layers: Sequence[Any]) -> Iterator[None]:
    """These layers ignore `training`. BatchNorm then keeps its statistics, and can still learn."""

    def calling(usual: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *inputs, **options: usual(*inputs, **options | {"training": False})

    with replacing("call", {layer: calling(layer.call) for layer in layers}):
        yield


@contextmanager
def replacing(method: str, replacements: Mapping[Any, Callable[..., Any]]) -> Iterator[None]:
    """Give each layer among the keys another method, unseen by Keras. These blocks may nest."""
    earlier = {layer: vars(layer).get(method) for layer in replacements}
    try:
        for layer, replacement in replacements.items():
            vars(layer)[method] = replacement
        yield
    finally:
        for layer, own in earlier.items():
            vars(layer).pop(method, None)
            if own:
                vars(layer)[method] = own


@contextmanager
def tuned_convolutions(model: Any) -> Iterator[None]:
    """Compute some convolutions in another way, which gives the same values."""
    replaced = {
        layer: functools.partial(convolve, layer)
        for layer in all_layers(model)
        if type(layer) is keras.layers.Conv2D
        and layer.data_format == "channels_last"
        and layer.built
        and (convolve := _replacement(layer))
    }
    with replacing("convolution_op", replaced):
        yield


def _replacement(layer: Any) -> Callable[[Any, Tensor, Tensor], Tensor] | None:
    channels = layer.kernel.shape[2]
    if layer.kernel_size == (1, 1):
        return _skipping_first if max(layer.strides) > 1 and channels % _CHANNEL_BLOCK else None
    is_plain = (layer.groups, layer.dilation_rate) == (1, (1, 1))
    is_narrow = channels <= _FEW_CHANNELS and layer.strides in ((1, 1), (2, 2))
    if is_plain and is_narrow:
        return _with_fast_gradient
    return _padding_first if is_plain and layer.padding == "same" else None


def _padding_first(layer: Any, features: Tensor, kernel: Tensor) -> Tensor:
    """On a map smaller than the kernel, oneDNN takes thirty times as long over the kernel's
    gradient, unless the padding is explicit. The last stage of a ResNet at 64 pixels is one."""
    axes = list(zip(features.shape[1:3], layer.kernel_size, layer.strides, strict=True))
    if None in features.shape[1:3] or all(side >= size for side, size, _ in axes):
        return type(layer).convolution_op(layer, features, kernel)
    extra = [max(size - 1 - (side - 1) % stride, 0) for side, size, stride in axes]
    padded = ops.pad(features, [(0, 0), *((one // 2, one - one // 2) for one in extra), (0, 0)])
    return ops.conv(padded, kernel, layer.strides, data_format="channels_last")


def _skipping_first(layer: Any, features: Tensor, kernel: Tensor) -> Tensor:
    """oneDNN corrupts memory in the gradient of a strided 1x1 convolution over a few channels."""
    down, across = layer.strides
    return ops.conv(features[:, ::down, ::across], kernel, data_format="channels_last")


def _with_fast_gradient(layer: Any, features: Tensor, kernel: Tensor) -> Tensor:
    convolve = engine.current().narrow_convolution
    if not convolve or None in features.shape[1:] or layer.compute_dtype == "float16":
        return type(layer).convolution_op(layer, features, kernel)
    return convolve(features, kernel, layer.strides[0], layer.padding.upper())
