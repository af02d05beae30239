"""Rules for arithmetic, activations, reductions and the moving of values.

A rule takes a node's inputs in order and its attributes by name, so one signature serves the
opsets that differ only in which of the two an argument is. Constants are NumPy arrays.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from robot.base.records import Tensor
from robot.engine import keras, ops
from robot.models.twin.resizing import resize
from robot.models.twin.values import Value, as_value, combine

Rules: TypeAlias = dict[str, Callable[..., Any]]

_FUNCTIONS = {
    "Abs": "abs", "Cos": "cos", "Erf": "erf", "Exp": "exp", "Log": "log", "Neg": "negative",
    "Reciprocal": "reciprocal", "Sin": "sin", "Sqrt": "sqrt",
}  # fmt: skip
_ACTIVATIONS = {
    "HardSwish": "hard_silu", "Mish": "mish", "Sigmoid": "sigmoid", "Softplus": "softplus",
    "Softsign": "softsign", "Tanh": "tanh",
}  # fmt: skip


def _activation(name: str, x: Value) -> Value:
    return x.like(x.build.call(keras.layers.Activation, x.tensor, activation=name))


def clip(x: Value, min: Any = None, max: Any = None) -> Value:
    """Clip the value. It remembers its limits, so that quantisers of one range clip only once."""
    low, high = x.limits
    low = low if min is None else float(np.maximum(min, low).item())
    high = high if max is None else float(np.minimum(max, high).item())
    if (low, high) == x.limits:
        return x
    if low == 0 and high in (6, math.inf):
        clipped = _activation("relu6" if high == 6 else "relu", x)
    else:
        clipped = x.map(ops.clip, low if low < high else high, high)
    return replace(clipped, limits=(low, high))


def straight_through(function: Callable[[Tensor], Tensor], x: Value) -> Value:
    """Apply a step function, and pass the gradient as if it were not there."""
    return x.like(x.tensor + ops.stop_gradient(function(x.tensor) - x.tensor))


def _cast(x: Value, to: int, saturate: int = 1) -> Value:
    from onnx import TensorProto, helper

    kind = helper.tensor_dtype_to_np_dtype(to)
    if kind.kind not in "iu" and kind not in (np.float16, np.float32, np.float64):
        raise NotImplementedError(f"it casts to {kind}")
    x.build.is_exact &= to == TensorProto.FLOAT
    return straight_through(ops.trunc, x) if kind.kind in "iu" else x


def _dropout(x: Value, ratio: Any = 0, training_mode: Any = False, seed: int = 0) -> Value:
    if training_mode and ratio != 0:
        raise NotImplementedError("it is in training mode")
    return x


def _gelu(x: Value, approximate: Any = "none") -> Value:
    return x.map(ops.gelu, True) if approximate in ("tanh", 1) else _activation("gelu", x)


def softmax(x: Value, axis: int = -1, name: str = "softmax") -> Value:
    order = (*(a for a in x.axes if a != axis % x.ndim), axis % x.ndim)
    return x.like(getattr(ops, name)(x.laid(order)), order)


def _flat_softmax(x: Value, axis: int = 1, name: str = "softmax") -> Value:
    """Apply the softmax of opsets before 13, which is over all axes from `axis` on."""
    return softmax(_flatten(x, axis), -1, name).reshape(x.shape)


def reduce(
    name: str, x: Value, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    if axes is None or not len(axes):
        axes = () if noop_with_empty_axes else range(x.ndim)
    axes = [int(axis) % x.ndim for axis in axes]
    places = tuple(at + 1 for at, axis in enumerate(x.axes) if axis in axes)
    left = tuple(axis for axis in x.axes if axis not in axes)
    found = x.like(getattr(ops, name)(x.tensor, places), left) if places else x
    return found if keepdims else _squeeze(found, axes)


def _reshape(x: Value, shape: Any, allowzero: int = 0) -> Value:
    """Reshape for one image. If the target is for a batch of n, its first side that n divides
    is divided by n."""
    sides = [int(side) or x.shape[at] for at, side in enumerate(shape)]
    size, known = math.prod(x.shape), abs(math.prod(sides))
    if (batch := known // math.gcd(size, known)) > 1:
        sides[next(at for at, side in enumerate(sides) if side % batch == 0)] //= batch
    return x.reshape(sides)


def _flatten(x: Value, axis: int = 1) -> Value:
    return x.reshape((math.prod(x.shape[:axis]), -1))


def _squeeze(x: Value, axes: Any = None) -> Value:
    chosen = None if axes is None else tuple(axes)
    return x.reshape(np.broadcast_to(0, x.shape).squeeze(chosen).shape)


def _unsqueeze(x: Value, axes: Any) -> Value:
    return x.reshape(np.expand_dims(np.broadcast_to(0, x.shape), tuple(np.ravel(axes))).shape)


def concatenate(*operands: Any, axis: int) -> Value:
    """Join the operands. A constant that is repeated for a fixed batch is cut to one image."""
    first = next(one for one in operands if isinstance(one, Value))
    lead, [place] = first.holding([axis])
    rows = slice(first.shape[0] if axis % first.ndim else None)
    values = [one if isinstance(one, Value) else as_value(one[rows], lead) for one in operands]
    return lead.like(ops.concatenate([one.laid(lead.axes) for one in values], place))


def _slice(x: Value, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Value:
    x, places = x.holding(range(len(starts)) if axes is None else axes)
    cuts = [slice(None)] * len(x.tensor.shape)
    for at, place in enumerate(places):
        cut = slice(starts[at], ends[at], None if steps is None else steps[at])
        start, stop, step = cut.indices(x.tensor.shape[place])
        cuts[place] = slice(start, None if stop < 0 else stop, step)
    return x.like(x.tensor[tuple(cuts)])


def _split(x: Value, split: Any = None, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    sizes = [math.ceil(x.shape[axis] / num_outputs)] * num_outputs if split is None else split
    ends = np.cumsum(sizes)
    return [_slice(x, [end - size], [end], [axis]) for end, size in zip(ends, sizes, strict=True)]


def _gather(x: Value, indices: Any, axis: int = 0) -> Value:
    axis, flat = axis % x.ndim, np.ravel(indices % x.shape[axis]).tolist()
    if len(flat) == 1:
        taken = _slice(x, flat, [flat[0] + 1], [axis])
    else:
        x, [place] = x.holding([axis])
        taken = x.map(ops.take, np.array(flat, np.int32), place)
    return taken.reshape((*x.shape[:axis], *np.shape(indices), *x.shape[axis + 1 :]))


def pad(x: Value, pads: Any, value: Any = None, axes: Any = None, mode: Any = "constant") -> Value:
    pairs = zip(range(x.ndim) if axes is None else axes, np.reshape(pads, (2, -1)).T, strict=True)
    widths = {int(axis) % x.ndim: pair.tolist() for axis, pair in pairs if pair.any()}
    if np.min(pads) < 0:
        raise NotImplementedError("it crops")
    if mode != "constant" or not widths:
        for axis, pair in widths.items():
            x = _gather(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis)
        return x
    x, _ = x.holding(list(widths))
    edges = [[0, 0], *(widths.get(axis, [0, 0]) for axis in x.axes)]
    return x.map(ops.pad, edges, mode, 0.0 if value is None else float(np.ravel(value)[0]))


def _expand(x: Value, shape: Sequence[int]) -> Value:
    whole = np.broadcast_shapes(x.shape, tuple(shape))
    is_same = math.prod(whole) == math.prod(x.shape)
    return x.reshape(whole) if is_same else x + np.zeros(whole, np.float32)


def _in_turn(name: str, *operands: Any) -> Any:
    return functools.reduce(functools.partial(combine, getattr(ops, name)), operands)


RULES: Rules = {
    **{kind: lambda x, name=name: x.map(getattr(ops, name)) for kind, name in _FUNCTIONS.items()},
    **{kind: functools.partial(_activation, name) for kind, name in _ACTIVATIONS.items()},
    **{f"Reduce{k}": functools.partial(reduce, k.lower()) for k in ("Mean", "Sum", "Max", "Min")},
    "ReduceL2": lambda x, *more, **named: reduce("sum", x * x, *more, **named).map(ops.sqrt),
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Sum": lambda *operands: sum(operands),
    "Pow": functools.partial(_in_turn, "power"),
    "Max": functools.partial(_in_turn, "maximum"),
    "Min": functools.partial(_in_turn, "minimum"),
    "Where": lambda *operands: combine(lambda c, *ab: ops.where(c != 0, *ab), *operands),
    "Round": lambda x: straight_through(ops.round, x),
    "Floor": lambda x: straight_through(ops.floor, x),
    "Cast": _cast,
    "Clip": clip,
    "Relu": lambda x: clip(x, 0),
    "LeakyRelu": lambda x, alpha=0.01: x.map(ops.leaky_relu, alpha),
    "PRelu": lambda x, slope: clip(x, 0) + (x - clip(x, 0)) * slope,
    "Elu": lambda x, alpha=1.0: x.map(ops.elu, alpha),
    "Selu": lambda x, alpha=1.67326319, gamma=1.05070102: x.map(ops.elu, alpha) * gamma,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: clip(x * (6 * alpha) + 6 * beta, 0, 6) / 6,
    **dict.fromkeys(("Gelu", "TFL_GELU"), _gelu),
    "Softmax": softmax,
    "LogSoftmax": functools.partial(softmax, name="log_softmax"),
    "Identity": lambda x: x,
    "Dropout": _dropout,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.transpose(perm or range(x.ndim)[::-1]),
    "Concat": concatenate,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": pad,
    "Expand": _expand,
    "Resize": resize,
}
BEFORE_OPSET_13: Rules = {
    "Softmax": _flat_softmax,
    "LogSoftmax": functools.partial(_flat_softmax, name="log_softmax"),
}
