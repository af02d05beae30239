"""The activations. A new one needs only the points at which its slope jumps or equals some k."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from robot.base.records import Tensor
from robot.bounds.operations import Curve
from robot.engine import ops
from robot.models.graphs import Call, NoRuleError

ENDINGS = ("softmax", "logsoftmax")
"""They keep the order of the classes, so a model that ends in one is bounded without it."""
_SELU_SLOPE = 1.0507009873554805 * 1.6732632423543772
_TINY = 1e-30
_BENT, _GRID = 20.0, 16
"""Beyond +-20, the activations that are sampled on a grid are straight to within 1e-7."""


def piecewise_linear(
    function: Callable[[Tensor], Tensor], *kinks: float | None, is_rising: bool = True
) -> Curve:
    return Curve(function, lambda *_: [float(x) for x in kinks if x is not None], is_rising)


def _rectifier(function: Callable[[Tensor], Tensor], owner: Any) -> Curve:
    is_rising = getattr(owner, "negative_slope", 0) >= 0
    return piecewise_linear(function, 0, getattr(owner, "max_value", None), is_rising=is_rising)


def _logit(share: Tensor) -> Tensor:
    share = ops.clip(share, _TINY, 1 - 1e-7)
    return ops.log(share) - ops.log1p(-share)


def _where_sigmoid_has(slope: Tensor, scale: float = 1.0) -> Sequence[Tensor]:
    """Solve s(1 - s) = slope, in a form that keeps its precision far from zero."""
    x = _logit(slope / (0.5 + ops.sqrt(ops.maximum(0.25 - slope, 0.0)))) / scale
    return x, -x


def _exponential(function: Callable[[Tensor], Tensor], alpha: float) -> Curve:
    """Make the curve of an ELU, whose slope is alpha * exp(x) below zero."""
    return Curve(
        function,
        lambda low, high, slope: [0.0, ops.log(ops.maximum(slope / (alpha or 1), _TINY))],
        is_rising=alpha >= 0,
        scale=max(abs(alpha), 1.0),
    )


def _sampled(function: Callable[[Tensor], Tensor], curvature: float) -> Curve:
    """Make a curve whose turning points have no formula. Between samples h apart, a function
    with |f''| <= curvature strays at most curvature * h^2 / 8 from their chord."""

    def start_and_step(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        start, end = (ops.clip(x, -_BENT, _BENT) for x in (lower, upper))
        return start, (end - start) / _GRID

    def grid(lower: Tensor, upper: Tensor, slope: Tensor) -> list[Tensor]:
        start, step = start_and_step(lower, upper)
        return [start + at * step for at in range(_GRID + 1)]

    def missed(lower: Tensor, upper: Tensor) -> Tensor:
        return curvature / 8 * ops.square(start_and_step(lower, upper)[1])

    return Curve(function, grid, is_rising=False, scale=1.0, missed=missed)


CURVES: dict[str, Callable[[Callable[[Tensor], Tensor], Any], Curve]] = {
    "relu": _rectifier,
    "leakyrelu": _rectifier,
    "prelu": lambda f, _: piecewise_linear(f, 0, is_rising=False),
    "relu6": lambda f, _: piecewise_linear(f, 0, 6),
    "absolute": lambda f, _: piecewise_linear(f, 0, is_rising=False),
    "hardtanh": lambda f, _: piecewise_linear(f, -1, 1),
    "hardsigmoid": lambda f, _: Curve(f, lambda *_: [-3.0, 3.0], scale=1.0),
    "hardsilu": lambda f, _: Curve(f, lambda low, high, k: [-3.0, 3.0, 3 * k - 1.5], False, 1.0),
    "sigmoid": lambda f, _: Curve(f, lambda low, high, k: _where_sigmoid_has(k), scale=1.0),
    "tanh": lambda f, _: Curve(f, lambda low, high, k: _where_sigmoid_has(k / 4, 2), scale=1.0),
    "softplus": lambda f, _: Curve(f, lambda low, high, k: [_logit(k)], scale=1.0),
    "elu": lambda f, owner: _exponential(f, float(getattr(owner, "alpha", 1))),
    "selu": lambda f, _: _exponential(f, _SELU_SLOPE),
    "silu": lambda f, _: _sampled(f, 0.5),
    "gelu": lambda f, _: _sampled(f, 0.8),
    "mish": lambda f, _: _sampled(f, 0.65),
}
"""A key is the name of a function, layer or operation, in lower case and without underscores.
Each value takes the function, and whatever has its parameters as attributes."""


def activation_of(call: Call, known: Collection[str] = (*CURVES, *ENDINGS)) -> tuple[str, Any]:
    """Return the `known` name of the activation that a call ends in, and its layer or function."""
    is_itself = call.kind.lower() in known
    activator = call.operation if is_itself else getattr(call.operation, "activation", None)
    if activator is None:
        return "linear", None
    name = str(getattr(activator, "__name__", type(activator).__name__))
    key = name.lower().replace("_", "")
    is_stock = getattr(activator, "__module__", "").startswith("keras.")
    is_wrapped = hasattr(activator, "__wrapped__")  # It has taken the name of Keras' function.
    if not is_stock or is_wrapped or key not in (*known, "linear"):
        raise NoRuleError(f"there is no rule for its activation, {name}")
    if getattr(activator, "threshold", 0):
        raise NoRuleError("it jumps at its threshold")
    return key, activator
