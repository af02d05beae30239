"""Kernels that carry bounds through a network: intervals forwards, linear bounds backwards."""

import math
from collections.abc import Iterable, Mapping, Sequence

from robot.base.records import Tensor
from robot.bounds.network import PIXELS, Network
from robot.bounds.operations import Affine, Box, Curve
from robot.bounds.rounding import FEW, LARGEST, charge, dot, lost, lost_in_dot, rounded_down
from robot.engine import ops
from robot.threats.balls import Ball

_RADIUS_ROUNDING = 2.0**-17
_PIXEL_ROUNDING = 2.0**-23
_NEWTON_STEPS = 6


def intervals(
    network: Network,
    images: Tensor,
    threat: Ball,
    rounds: bool = True,
    known: Mapping[int, Sequence[Tensor]] | None = None,
) -> list[Box]:
    """Return a box for each node, over the ball around each image, cut by the pixel range.

    This is interval bound propagation (Gowal et al., 2018). `known` holds lower and upper bounds
    that other means have found for some nodes. Without `rounds`, nothing is allowed for rounding.
    """
    radius = _radius(threat) + _PIXEL_ROUNDING
    slack = ops.zeros_like(images) if rounds else None
    boxes = [Box(ops.maximum(images - radius, 0.0), ops.minimum(images + radius, 1.0), slack)]
    # Under L2, each node up to the first kernel has a value, a squared gradient and an error.
    exact = {PIXELS: (images, ops.ones_like(images[:1]), ops.zeros_like(images))}
    for at, (operation, inputs, *_) in enumerate(network.nodes[1:], start=1):
        box = operation.interval([boxes[one] for one in inputs], rounds)
        follows_exact = len(inputs) == 1 and inputs[0] in exact
        if threat.norm == "l2" and follows_exact and isinstance(operation, Affine):
            value, squares, error = exact[inputs[0]]
            value, squares = operation.forward(value), operation.linear(_square, squares) + 1e-30
            # A slack covers the model's pass forwards, and so a second covers this one.
            error = operation.linear(ops.abs, error) + (0.0 if box.slack is None else 2 * box.slack)
            if operation.is_one_to_one:
                exact[at] = value, squares, error
            elif operation.has_kernel:
                reach = radius * ops.sqrt(squares) + error
                roundings = operation.roundings + 2 * max(operation.sums) + FEW * at
                reach += lost(roundings, reach) if rounds else 0.0
                box = box.within(value - reach, value + reach)
        box = _without_nan(box) if rounds else box
        boxes.append(box.within(*known[at]) if known and at in known else box)
    return boxes


def _radius(threat: Ball) -> Tensor:
    """An attack's projection may round outwards."""
    return threat.eps * (1 + _RADIUS_ROUNDING)


def _square(weights: Tensor) -> Tensor:
    """It never underflows to zero."""
    return ops.square(weights) + 1e-37


def _without_nan(box: Box) -> Box:
    """Intervals overflow in a deep network, and an engine's ReLU may turn NaN into zero."""
    holds = ops.logical_and(ops.abs(box.lower) < LARGEST, ops.abs(box.upper) < LARGEST)
    lower, upper = ops.where(holds, box.lower, -math.inf), ops.where(holds, box.upper, math.inf)
    return Box(lower, upper, None if box.slack is None else ops.where(holds, box.slack, math.inf))


def carry(
    network: Network,
    boxes: Sequence[Box],
    images: Tensor,
    threat: Ball,
    starts: Sequence[tuple[int, Tensor]],
    stop: int = PIXELS,
    shares: Mapping[int, tuple[Tensor, Tensor]] | None = None,
) -> tuple[Tensor, dict[int, Tensor]]:
    """Bound the sum of coefficients (n, S, ...) times their nodes from below, with shape (n, S).

    This is CROWN (Zhang et al., 2018): each operation in turn, from the last, is replaced by linear
    bounds on its inputs. At the node `stop` and before it, the boxes end that. `shares` are the
    `Slopes` of some curves. It allows for rounding if the boxes do. The coefficients that reached
    each node are returned too.
    """
    reached, total, rounds = dict[int, Tensor](), 0.0, boxes[PIXELS].slack is not None

    def add(part: Tensor) -> None:
        nonlocal total
        total = rounded_down(total + part) if rounds else total + part

    def arrive(parts: Iterable[tuple[int, Tensor]]) -> None:
        for at, part in parts:
            if at in reached:
                part = reached[at] + part
                if rounds:
                    add(-charge(part, lost(0, boxes[at].magnitude)))
            reached[at] = part

    arrive(starts)
    for at in filter(reached.__contains__, range(max(reached), -1, -1)):
        if at <= stop:
            least = _least_in_box(reached[at], boxes[at], rounds)
            if at == PIXELS and threat.norm == "l2":
                least = ops.maximum(least, _least_in_ball(reached[at], images, threat, rounds))
            add(least)
            continue
        operation, inputs, *_ = network.nodes[at]
        task = reached[at], [boxes[one] for one in inputs], boxes[at]
        if shares and isinstance(operation, Curve):
            earlier, constant = operation.relax(*task, shares[at])
        else:
            earlier, constant = operation.relax(*task)
        add(constant)
        arrive(zip(inputs, earlier, strict=True))
    return total, reached


def _least_in_box(coefficients: Tensor, box: Box, rounds: bool) -> Tensor:
    centre, radius = (box.upper + box.lower) / 2, (box.upper - box.lower) / 2
    radius += lost_in_dot(box.magnitude, coefficients.shape[2:]) if rounds else 0.0
    return dot(coefficients, centre[:, None]) - dot(ops.abs(coefficients), radius[:, None])


def _least_in_ball(coefficients: Tensor, images: Tensor, threat: Ball, rounds: bool) -> Tensor:
    """Bound a . (x + d) from below by duality, for |d| <= eps and x + d in [0, 1].

    For any t > 0, and d = -t a cut by the pixel range, a . d + (|d|^2 - eps^2) / 2t is no larger.
    It is equal when |d| = eps, which a few steps on t approach.
    """
    count, size = ops.shape(images)[0], math.prod(images.shape[1:])
    a, x = ops.reshape(coefficients, (count, -1, size)), ops.reshape(images, (count, 1, size))
    squared_radius = ops.square(_radius(threat) + _PIXEL_ROUNDING * math.sqrt(size))
    fixed = ops.stop_gradient(a)
    room, is_cut = ops.where(fixed > 0, x, 1 - x), ops.zeros_like(fixed)
    for _ in range(_NEWTON_STEPS):
        left = squared_radius - ops.sum(is_cut * ops.square(room), axis=2, keepdims=True)
        free = ops.sum((1 - is_cut) * ops.square(fixed), axis=2, keepdims=True)
        t = ops.sqrt(ops.maximum(left, 1e-6 * squared_radius) / ops.maximum(free, 1e-20))
        is_cut = ops.cast(t * ops.abs(fixed) > room, "float32")
    d = ops.minimum(ops.maximum(-t * fixed, -x), 1 - x)
    length, twice = ops.sum(ops.square(d), axis=2), 2 * t[:, :, 0]
    least = ops.sum(a * (x + d), axis=2) + (length - squared_radius) / twice
    if not rounds:
        return least
    terms = ops.sum(ops.abs(a) * (x + ops.abs(d)), axis=2) + (length + squared_radius) / twice
    return least - lost(size, terms)


def last_kernel_input(network: Network) -> int:
    """Find the node that feeds the last dense layer or convolution."""
    depths = network.kernels_before()
    return network.nodes[depths.index(depths[-1])].inputs[0] if depths[-1] else PIXELS


def margins_by_intervals(
    network: Network, images: Tensor, labels: Tensor, threat: Ball, for_training: bool = False
) -> Tensor:
    """Bound z[label] - z[k] from below, with the last layer folded in. Shape (n, classes)."""
    boxes = intervals(network, images, threat, rounds=not for_training)
    start = network.logits if for_training else network.scores
    [classes], stop = network.nodes[start].shape, last_kernel_input(network)
    own = ops.one_hot(labels, classes, dtype="float32")[:, None]
    differences = own - ops.eye(classes, dtype="float32")
    return carry(network, boxes, images, threat, [(start, differences)], stop)[0]
