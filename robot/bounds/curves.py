"""The activations. A new one needs only the points at which its slope jumps or equals some k."""

from collections.abc import Callable, Sequence
from typing import Any

from robot.base.records import Tensor
from robot.bounds.operations import Curve
from robot.engine import ops

_SELU_SLOPE = 1.0507009873554805 * 1.6732632423543772
_TINY = 1e-30
_BENT, _GRID = 20.0, 16
"""Beyond +-20, the activations that are sampled on a grid are straight to within 1e-7."""


def piecewise_linear(
    function: Callable[[Tensor], Tensor], *kinks: float | None, is_rising: bool = True
) -> Curve:
    return Curve(function, lambda *_: [float(x) for x in kinks if x is not None], is_rising)


def _logit(share: Tensor) -> Tensor:
    share = ops.clip(share, _TINY, 1 - 1e-7)
    return ops.log(share) - ops.log1p(-share)


def _where_sigmoid_has(slope: Tensor, scale: float = 1.0) -> Sequence[Tensor]:
    """s(1 - s) = slope, solved in a form that keeps its precision far from zero."""
    x = _logit(slope / (0.5 + ops.sqrt(ops.maximum(0.25 - slope, 0.0)))) / scale
    return x, -x


def _exponential(function: Callable[[Tensor], Tensor], alpha: float) -> Curve:
    """An ELU, whose slope is alpha * exp(x) below zero."""
    return Curve(
        function,
        lambda low, high, slope: [0.0, ops.log(ops.maximum(slope / (alpha or 1), _TINY))],
        is_rising=alpha >= 0,
        scale=max(abs(alpha), 1.0),
    )


def _sampled(function: Callable[[Tensor], Tensor], curvature: float) -> Curve:
    """Without a formula for its turning points. Between samples h apart, a function with
    |f''| <= curvature strays at most curvature * h^2 / 8 from their chord."""

    def start_and_step(lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
        start, end = (ops.clip(x, -_BENT, _BENT) for x in (lower, upper))
        return start, (end - start) / _GRID

    def grid(lower: Tensor, upper: Tensor, slope: Tensor) -> list[Tensor]:
        start, step = start_and_step(lower, upper)
        return [start + at * step for at in range(_GRID + 1)]

    def missed(lower: Tensor, upper: Tensor) -> Tensor:
        return curvature / 8 * ops.square(start_and_step(lower, upper)[1])

    return Curve(function, grid, is_rising=False, scale=1.0, missed=missed)


_Function = Callable[[Tensor], Tensor]
CURVES: dict[str, Callable[[_Function, Any], Curve]] = {
    "relu": lambda f, owner: piecewise_linear(
        f, 0, getattr(owner, "max_value", None), is_rising=getattr(owner, "negative_slope", 0) >= 0
    ),
    "leakyrelu": lambda f, owner: piecewise_linear(
        f, 0, is_rising=getattr(owner, "negative_slope", 0) >= 0
    ),
    "relu6": lambda f, _: piecewise_linear(f, 0, 6),
    "absolute": lambda f, _: piecewise_linear(f, 0, is_rising=False),
    "hardtanh": lambda f, _: piecewise_linear(f, -1, 1),
    "hardsigmoid": lambda f, _: Curve(f, lambda *_: [-3.0, 3.0], scale=1.0),
    "hardsilu": lambda f, _: Curve(f, lambda low, high, k: [-3.0, 3.0, 3 * k - 1.5], False, 1.0),
    "sigmoid": lambda f, _: Curve(f, lambda low, high, k: _where_sigmoid_has(k), scale=1.0),
    "tanh": lambda f, _: Curve(
        f, lambda low, high, k: _where_sigmoid_has(k / 4, scale=2), scale=1.0
    ),
    "softplus": lambda f, _: Curve(f, lambda low, high, k: [_logit(k)], scale=1.0),
    "elu": lambda f, owner: _exponential(f, float(getattr(owner, "alpha", 1))),
    "selu": lambda f, _: _exponential(f, _SELU_SLOPE),
    "silu": lambda f, _: _sampled(f, 0.5),
    "gelu": lambda f, _: _sampled(f, 0.8),
    "mish": lambda f, _: _sampled(f, 0.65),
}
"""By the name of a function, a layer or an operation, in lower case and without underscores.

Each takes the function, and whatever has its parameters as attributes.
"""
