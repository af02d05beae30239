"""The kernels of CROWN and of its optimised slopes, each for one image."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from robot import engine
from robot.base.records import Array, Tensor
from robot.bounds import propagation
from robot.bounds.network import Network
from robot.bounds.operations import Affine, Box, Curve, Maximum
from robot.engine import ops
from robot.threats.balls import Ball


class Relaxation(NamedTuple):
    """What CROWN found for one image."""

    image: Array
    label: int
    threat: Ball
    boxes: list[Box]
    margins: Array
    """It holds the margin against each class, which is infinite for the image's own."""
    is_complete: bool
    """It says whether every undecided neuron was bounded again."""

    @property
    def margin(self) -> float:
        return float(self.margins.min())


def curves_of(network: Network) -> dict[int, Curve]:
    operations = (node.operation for node in network.nodes)
    return {at: one for at, one in enumerate(operations) if isinstance(one, Curve)}


def worth_tightening(network: Network, norm: str) -> list[int]:
    """List the inputs of curves and maxima, unless their intervals are exact already."""
    nodes, depths = network.nodes, network.kernels_before()
    feeding = {at for node in nodes if not isinstance(node.operation, Affine) for at in node.inputs}
    return [
        at
        for at in sorted(feeding)
        if isinstance(nodes[at].operation, Affine) and depths[at] > (norm == "linf")
    ]


def boxes_and_gaps(
    network: Network, images: Tensor, threat: Ball, known: Sequence[tuple[int, Tensor, Tensor]]
) -> tuple[list[tuple[Tensor, ...]], list[Tensor]]:
    """Return every node's box, and how much looseness each neuron of a `known` node causes."""
    twice = ops.repeat(images, 2, axis=0)  # oneDNN is ten times as slow on a lone image.
    boxes = propagation.intervals(network, twice, threat, known={at: ends for at, *ends in known})
    boxes = [Box(*(None if part is None else part[:1] for part in box)) for box in boxes]
    nodes, undecided = network.nodes, {at: ops.zeros_like(lower) for at, lower, _ in known}
    pooled = {at for node in nodes if isinstance(node.operation, Maximum) for at in node.inputs}
    for at in pooled & undecided.keys():
        undecided[at] += boxes[at].upper - boxes[at].lower
    for at, curve in curves_of(network).items():
        if (source := nodes[at].inputs[0]) in undecided:
            width = boxes[at].upper - boxes[at].lower
            undecided[source] += width if at in pooled else curve.gap(boxes[source])
    return [box[:2] if box.slack is None else tuple(box) for box in boxes], [*undecided.values()]


def bound_neurons(
    network: Network,
    boxes: list[Box],
    images: Tensor,
    threat: Ball,
    at: int,
    neurons: Tensor,
    signs: Tensor,
) -> Tensor:
    shape = network.nodes[at].shape
    rows = ops.one_hot(neurons, math.prod(shape), dtype="float32") * signs[:, None]
    coefficients = ops.reshape(rows, (1, -1, *shape))
    return propagation.carry(network, boxes, images, threat, [(at, coefficients)])[0][0]


def bound_margins(
    network: Network,
    boxes: list[Box],
    images: Tensor,
    threat: Ball,
    shares: dict[int, tuple[Tensor, Tensor]] | None,
    rivals: Tensor,
    labels: Tensor,
) -> Tensor:
    """Return the better of the bounds from the pixels and from the box before the last layer."""
    [classes] = network.nodes[network.scores].shape
    own, other = (ops.one_hot(one, classes, dtype="float32") for one in (labels, rivals))
    task = network, boxes, images, threat, [(network.scores, (own - other)[None])]
    from_pixels = propagation.carry(*task, shares=shares)[0][0]
    if shares:
        return from_pixels
    from_box = propagation.carry(*task, stop=propagation.last_kernel_input(network))[0][0]
    return ops.where(from_box > from_pixels, from_box, from_pixels)


def usual_shares(network: Network, boxes: list[Box]) -> Tensor:
    """Return CROWN's slopes for all curves, in one row."""
    pairs = (c.slopes(boxes[network.nodes[at].inputs[0]]) for at, c in curves_of(network).items())
    return ops.concatenate([ops.reshape(one, (1, -1)) for pair in pairs for one in pair.shares], 1)


def margins_and_gradient(
    network: Network,
    boxes: list[Box],
    images: Tensor,
    threat: Ball,
    rivals: Tensor,
    labels: Tensor,
    flat_shares: Tensor,
) -> tuple[Tensor, Tensor]:
    shapes = [network.nodes[at].shape for at in curves_of(network) for _ in range(2)]
    ends = list(itertools.accumulate(map(math.prod, shapes)))

    def margins(flat: Tensor) -> tuple[Tensor, None]:
        parts = zip(ops.split(flat, ends[:-1], axis=1), shapes, strict=True)
        sides = [ops.reshape(part, (1, -1, *shape)) for part, shape in parts]
        pairs = zip(sides[::2], sides[1::2], strict=True)
        shares = dict(zip(curves_of(network), pairs, strict=True))
        return bound_margins(network, boxes, images, threat, shares, rivals, labels), None

    return engine.input_gradient(margins, flat_shares)[:2]
