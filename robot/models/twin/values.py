"""`Value`: a tensor of the graph, as the twin holds it.

The graph is read as a function of one image, and the twin puts a batch axis of its own in front.
Every shape in the graph is therefore a constant, and the twin takes batches of any size.

A value's axes may lie in any order, and those of size one may be left out. A transposition only
renames them, so a network that ONNX writes with its channels first runs with its channels last.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine import ops

Axes: TypeAlias = tuple[int, ...]


@dataclass
class Build:
    """What the rules share while one graph is read."""

    quantising: Literal["round", "clip", "skip"]
    """What a quantiser does. To round includes the clip."""
    unfolds: bool = False
    """Whether each convolution is followed by a new BatchNorm layer, for training."""
    stored: dict[str, Array] = field(default_factory=dict)
    """The float initialisers that may be trained, by name."""
    layers: list[tuple[Any, Sequence[Array]]] = field(default_factory=list)
    """Each layer with its weights. Those of a trainable one are views of the `stored` arrays."""
    is_exact: bool = True
    """Whether the graph computes in float32 throughout, as the twin does."""
    name: str = ""
    """The name of the node that is being read."""

    @property
    def has_weights(self) -> bool:
        """Whether the image has passed a layer with weights, or is still being prepared."""
        return any(weights for _, weights in self.layers)

    def owns(self, array: Array) -> bool:
        return any(one is array or one is array.base for one in self.stored.values())

    def call(self, kind: Any, tensor: Tensor, weights: Sequence[Array] = (), **options: Any) -> Any:
        """Send the tensor through a new layer, which is named after the node."""
        name = f"{len(self.layers)}_{'.'.join(re.findall('[A-Za-z0-9_]+', self.name))[-60:]}"
        layer = kind(**options, name=name, trainable=all(map(self.owns, weights)))
        output = layer(tensor)
        layer.set_weights(weights)
        self.layers.append((layer, weights))
        return output


@dataclass(frozen=True, eq=False)
class Value:
    build: Build
    tensor: Tensor
    shape: Axes
    """Its shape in the graph."""
    axes: Axes
    """The axes of that shape, in the order in which they follow the tensor's batch axis."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    real: "tuple[Value, Array, Array] | None" = None
    """For the output of a quantiser: the values that it stands for, its scale and its zero."""

    __array_ufunc__ = None  # NumPy leaves `array * value` to this class.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def laid(self, axes: Axes) -> Tensor:
        """Return the tensor with these axes. Any others must be of size one."""
        tensor, sides = self.tensor, tuple(self.shape[axis] for axis in axes)
        held, wanted = ([a for a in some if self.shape[a] != 1] for some in (self.axes, axes))
        if held != wanted:
            places = [axes.index(axis) if axis in axes else -1 for axis in self.axes]
            tensor = ops.transpose(tensor, (0, *(np.argsort(places) + 1).tolist()))
        return tensor if tuple(tensor.shape[1:]) == sides else ops.reshape(tensor, (-1, *sides))

    def like(self, tensor: Tensor, axes: Axes | None = None, ndim: int | None = None) -> "Value":
        """Wrap a result, whose axes are by default those of this value."""
        axes = self.axes if axes is None else axes
        sides = dict(zip(axes, tensor.shape[1:], strict=True))
        shape = tuple(sides.get(axis, 1) for axis in range(self.ndim if ndim is None else ndim))
        return Value(self.build, tensor, shape, axes)

    def holding(self, axes: Sequence[int]) -> tuple["Value", list[int]]:
        """Return it with these axes present in its tensor, and their places there."""
        axes = [int(axis) % self.ndim for axis in axes]
        held = (*(axis for axis in axes if axis not in self.axes), *self.axes)
        return self.like(self.laid(held), held), [held.index(axis) + 1 for axis in axes]

    def transpose(self, order: Sequence[int]) -> "Value":
        shape, axes = tuple(self.shape[a] for a in order), tuple(map(order.index, self.axes))
        return replace(self, shape=shape, axes=axes, real=None)

    def reshape(self, sides: Sequence[int]) -> "Value":
        shape = np.broadcast_to(0, self.shape).reshape(sides).shape
        old, new = ([a for a, side in enumerate(one) if side != 1] for one in (self.shape, shape))
        if [self.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            if shape == self.shape:
                return self
            kept = tuple(axis for axis in self.axes if axis in old)
            return self.like(self.laid(kept), tuple(new[old.index(a)] for a in kept), len(shape))
        tensor = ops.reshape(self.laid(tuple(old)), (-1, *(shape[axis] for axis in new)))
        return self.like(tensor, tuple(new), len(shape))

    def map(self, function: Callable[..., Tensor], *arguments: Any) -> "Value":
        return self.like(function(self.tensor, *arguments))

    def __add__(self, other: Any) -> "Value":
        return self if _equals(other, 0) else _weighted("add", self, other)

    def __mul__(self, other: Any) -> "Value":
        return self if _equals(other, 1) else _weighted("multiply", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self if _equals(other, 0) else combine(ops.subtract, self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self if _equals(other, 1) else combine(ops.divide, self, other)

    def __rsub__(self, other: Any) -> "Value":
        return combine(ops.subtract, other, self)

    def __rtruediv__(self, other: Any) -> "Value":
        return combine(ops.divide, other, self)

    __radd__, __rmul__ = __add__, __mul__


def _equals(operand: Any, number: int) -> bool:
    return not isinstance(operand, Value) and np.ndim(operand) == 0 and bool(operand == number)


def _weighted(operation: str, value: Value, other: Any) -> Value:
    """Add or multiply. A stored constant becomes a weight, unless it precedes every kernel."""
    from robot.models.twin.weighted import OPERATIONS, Weighted

    def through_layer(tensor: Tensor, weight: Array) -> Tensor:
        return build.call(Weighted, tensor, [weight], operation=operation, sides=weight.shape)

    build = value.build
    is_stored = isinstance(other, np.ndarray) and other.size > 1 and build.owns(other)
    is_weight = is_stored and np.isfinite(other).all() and build.has_weights
    return combine(through_layer if is_weight else OPERATIONS[operation], value, other)


def combine(function: Callable[..., Tensor], *operands: Any) -> Value:
    """Apply a function to values and constants that broadcast, in the layout of the largest."""
    operands = tuple(one if isinstance(one, Value) else np.asarray(one) for one in operands)
    shape = np.broadcast_shapes(*(one.shape for one in operands))
    widened = [one.reshape((1,) * (len(shape) - one.ndim) + one.shape) for one in operands]
    lead = max((one for one in widened if isinstance(one, Value)), key=lambda v: math.prod(v.shape))
    axes = (*(a for a, side in enumerate(shape) if side != 1 and a not in lead.axes), *lead.axes)

    def laid(one: Any) -> Any:
        if isinstance(one, Value):
            return one.laid(axes)
        if one.size == 1:
            return float(one.item())
        others = tuple(axis for axis in range(len(shape)) if axis not in axes)
        return np.asarray(one, np.float32).transpose(others + axes)[(0,) * len(others)]

    return lead.like(function(*map(laid, widened)), axes)


def as_value(operand: Any, beside: Value) -> Value:
    """Give a constant the batch axis, for an operation that does not broadcast."""
    if isinstance(operand, Value):
        return operand
    corner = beside.tensor[(slice(None), *(0,) * len(beside.axes))]
    return _weighted("add", beside.like(corner * 0.0, (), 0), np.asarray(operand))
