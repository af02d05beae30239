"""Fold a network, for one image, into a few matrices between its undecided neurons.

Each activation is written as y = kz + g relu(z) + e on its interval. Only an undecided neuron has
a g, and only a smooth one has an e beyond rounding. A maximum is its lower line, plus some of the
distance to its upper line. All the rest of the network is linear, and is multiplied out.

No proof rests on the matrices. They serve to find multipliers, which the network itself judges.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from robot.base.records import Array, Tensor
from robot.bounds import crown, propagation, rules
from robot.bounds.dual import Folded, Level, Task, Tile
from robot.bounds.network import PIXELS, Network
from robot.bounds.operations import LEAST_GAP, Affine, Box, Maximum
from robot.bounds.rounding import LEAST_MARGIN
from robot.engine import ops
from robot.models.batching import blocks
from robot.threats.balls import Ball

_BLOCK = 64
_WIDE = 1e-3
"""An e that reaches further than this is an input of the folded network."""
_FLOAT64 = 2.0**-30
"""A sum of a million terms in float64 loses less than this share of their magnitudes."""

_Hinges = dict[int, tuple[Tensor, ...]]


def _straightened(
    network: Network, boxes: list[Box], hinges: _Hinges, kept: Collection[int]
) -> Network:
    """Make each curve kz plus the middle of its e, and each maximum not `kept` its lower line."""

    def line(at: int, operation: Any, inputs: Sequence[int]) -> Any:
        if at in hinges:
            return rules.scaling(lambda: hinges[at][0], lambda: hinges[at][2])
        if at in kept or not isinstance(operation, Maximum):
            return operation
        under = operation.lines([boxes[one] for one in inputs])[0][0]
        return rules.weightless(lambda *xs: ops.sum(operation.windows(*xs) * under, axis=-1))

    nodes = (n._replace(operation=line(at, *n[:2])) for at, n in enumerate(network.nodes))
    return replace(network, nodes=tuple(nodes))


def _survey(network: Network, boxes: list[Box], origin: Tensor, norm: str) -> tuple[Any, ...]:
    """Return each curve's `hinge`, and the straightened network's values at the `origin`.

    The third result has, for each maximum, the distance between its lines at the `origin`, and in
    the middle of the boxes.
    """
    depths, hinges, distances = network.kernels_before(), {}, {}
    for at, curve in crown.curves_of(network).items():
        # Before the first kernel, each value has a pixel of its own, so its box says everything.
        is_flat = norm == "linf" and not depths[at]
        hinges[at] = curve.hinge(boxes[network.nodes[at].inputs[0]], boxes[at], is_flat)
    values = _straightened(network, boxes, hinges, ()).values(origin)
    middles = [(box.lower + box.upper) / 2 for box in boxes]
    for at, (pool, inputs, *_) in enumerate(network.nodes):
        if isinstance(pool, Maximum):
            under, over, above = pool.lines([boxes[one] for one in inputs])
            windows = (pool.windows(*(x[one] for one in inputs)) for x in (values, middles))
            distances[at] = [ops.sum(one * (over - under), axis=-1) + above for one in windows]
    return hinges, values, distances


def _carry(
    network: Network,
    boxes: list[Box],
    images: Tensor,
    threat: Ball,
    hinges: _Hinges,
    starts: Sequence[tuple[int, Tensor]],
    kept: Sequence[int],
) -> tuple[Tensor, dict[int, Tensor]]:
    """Bound the rows of `starts` times their nodes from below, but for the terms g relu(z).

    The coefficients that reach the pixels, the curves and the maxima come back too.
    """
    nodes, straight = network.nodes, _straightened(network, boxes, hinges, kept)
    boxes = [b._replace(slack=hinges[at][3]) if at in hinges else b for at, b in enumerate(boxes)]
    shaped = [(at, ops.reshape(rows, (1, -1, *nodes[at].shape))) for at, rows in starts]
    total, reached = propagation.carry(straight, boxes, images, threat, shaped)
    wanted = (at for at in reached if at == PIXELS or not isinstance(nodes[at].operation, Affine))
    return total[0], {at: reached[at][0] for at in wanted}


class _Group(NamedTuple):
    """Some neurons of a node, each of which is a column of the folded network."""

    at: int
    neurons: Array
    factors: Array | float = 1.0


class Folding:
    """Its rows z are the undecided neurons and windows, and last the margin against one rival
    class, less `LEAST_MARGIN`. `run` calls a kernel on the network."""

    def __init__(self, network: Network, run: Callable[..., Any], found: crown.Relaxation) -> None:
        self._nodes, self._scores = network.nodes, network.scores
        self._run, self._found = run, found
        self._low, self._high = (np.ravel(end) for end in found.boxes[PIXELS][:2])
        self._origin, self._scale = (self._low + self._high) / 2, (self._high - self._low) / 2
        if found.threat.norm == "l2":
            self._origin, self._scale = found.image.ravel(), np.ones_like(self._low)
        task = found.boxes, self._origin.reshape(1, *found.image.shape), found.threat.norm
        self._hinges, self._values, self._pools = run(_survey, *task)
        self._inputs, units = [_Group(PIXELS, np.arange(len(self._low)), self._scale)], []
        for at, (_, distance) in self._pools.items():
            units.append(_Group(at, np.flatnonzero(np.ravel(distance) > LEAST_GAP)))
        for at, hinge in self._hinges.items():
            left, right, _, reach = (np.ravel(one).astype(float) for one in hinge)
            bent, wide = np.flatnonzero(left != right), np.flatnonzero(reach > _WIDE)
            units.append(_Group(at, bent, (right - left)[bent]))
            self._inputs.append(_Group(at, wide, reach[wide]))
        self._units = sorted((one for one in units if len(one.neurons)), key=lambda one: one.at)
        sizes = [len(one.neurons) for one in self._units]
        ends = np.cumsum([0, *sizes, 1]).tolist()
        self._rows, self._inner = list(map(slice, ends, ends[1:])), list[Level]()
        self.columns = sum(len(one.neurons) for one in self._inputs) + sum(sizes)
        self.lower, self.upper, self._is_pool = np.zeros((3, ends[-1], 1), "f")
        self.lower[-1] = 2 * found.margin - 1
        """The margin's upper end stays zero, since only the inputs that fail matter."""
        for (at, neurons, _), rows in zip(self._units, self._rows, strict=False):
            if at in self._pools:
                self._is_pool[rows] = 1
            else:
                box = found.boxes[self._nodes[at].inputs[0]]
                self.lower[rows], self.upper[rows] = np.reshape(box[:2], (2, -1, 1))[:, neurons]
        self.rivals = np.argsort(found.margins)[: np.sum(found.margins <= LEAST_MARGIN)]
        """These classes are left to rule out, the worst first."""

    def _spread(self, at: int, neurons: Any, weights: Array) -> tuple[int, Array]:
        """Lay each row of weights for some neurons over the whole of their node."""
        rows = np.zeros((len(weights), math.prod(self._nodes[at].shape)), "f")
        rows[:, neurons] = weights
        return at, rows

    def _carried(self, starts: list[tuple[int, Array]], kept: list[int]) -> tuple[Array, Any]:
        (rows, count), found = next(blocks(len(starts[0][1]), _BLOCK)), self._found
        task = found.boxes, found.image[None], found.threat, self._hinges
        total, reached = self._run(_carry, *task, [(at, one[rows]) for at, one in starts], kept)
        flat = {at: np.asarray(one)[:count].reshape(count, -1) for at, one in reached.items()}
        return np.asarray(total)[:count], flat

    def _tiles(self, rows: slice, reached: dict[int, Array]) -> Iterator[Tile]:
        """In a convolution, neighbouring neurons follow only a band of each earlier layer."""
        start = 0
        for at, neurons, factors in self._inputs + self._units:
            matrix = reached[at][:, neurons] * factors if at in reached else np.zeros((0, 0))
            if len(band := np.flatnonzero(matrix.any(axis=0))):
                first, stop = band[0], band[-1] + 1
                kept = np.ascontiguousarray(matrix[:, first:stop], "f")
                yield Tile(rows, slice(start + first, start + stop), kept)
            start += len(neurons)

    def _level(self, unit: _Group, rows: slice) -> Level:
        is_pool, tiles = unit.at in self._pools, list[Tile]()
        at = unit.at if is_pool else self._nodes[unit.at].inputs[0]
        for start in range(0, len(unit.neurons), _BLOCK):
            count = len(some := unit.neurons[start : start + _BLOCK])
            _, picked = self._spread(at, some, np.eye(count))
            _, reached = self._carried([(at, picked)], [at] * is_pool)
            if is_pool:  # That was the lower line, and this is the upper one with a minus.
                _, over = self._carried([(at, -picked)], [at])
                reached = {one: -over[one] - under for one, under in reached.items()}
            tiles += self._tiles(slice(rows.start + start, rows.start + start + count), reached)
        centre = np.ravel(self._pools[at][0] if is_pool else self._values[at])
        return Level(rows, centre[unit.neurons, None], tiles)

    def aim_at(self, rival: int) -> Folded:
        """Return the folded network with this rival in its last row, which `judge` then means."""
        self._inner = self._inner or list(map(self._level, self._units, self._rows))
        _, self._margin = self._spread(self._scores, [self._found.label, rival], np.c_[1, -1])
        tiles = self._tiles(self._rows[-1], self._carried([(self._scores, self._margin)], [])[1])
        centre = self._margin @ np.reshape(self._values[self._scores], (-1, 1))
        levels = [*self._inner, Level(self._rows[-1], centre, list(tiles))]
        return Folded(levels, self.columns - self._rows[-1].start, self._is_pool, self._farthest)

    def _farthest(self, coefficients: Array) -> Array:
        inputs, threat = np.copysign(np.float32(1), -coefficients), self._found.threat
        if threat.norm == "l2":
            ends = [(end - self._origin)[:, None] for end in (self._low, self._high)]
            steps = -coefficients[: len(self._origin)]
            for _ in range(4):  # What the pixel range cuts off goes to the other pixels.
                lengths = np.sqrt(np.einsum("ij,ij->j", steps, steps)) + 1e-20
                steps = np.minimum(np.maximum(steps * (threat.eps / lengths), ends[0]), ends[1])
            inputs[: len(steps)] = steps
        return np.asarray(inputs)

    def images(self, inputs: Array) -> Array:
        pixels = self._origin + self._scale * inputs[: len(self._origin)].T
        return np.asarray(pixels.reshape(-1, *self._found.image.shape))

    def judge(self, task: Task, multipliers: Array) -> Array:
        """Return bounds that hold in float32, whatever the multipliers m, for up to 64 columns.

        objective . z = m . z + (objective - m) . z. The network bounds the first part, but for a
        term in each relu(z). What is left for each z is least at an end of its range, or at zero.
        A task may lack the last levels.
        """
        count, starts, shift = len(multipliers), [], np.zeros(1)
        multipliers = np.asarray(multipliers * (1 - self._is_pool[:count]), "f")
        levels = zip(self._units, self._rows, strict=False)
        curves = [(*one, rows) for one, rows in levels if one.at in self._hinges]
        curves = [one for one in curves if one[-1].stop <= count]
        for at, neurons, _, rows in curves:
            starts.append(self._spread(self._nodes[at].inputs[0], neurons, multipliers[rows].T))
        if count == len(self.lower):
            starts.append((self._scores, multipliers[-1:].T * self._margin))
            shift = -LEAST_MARGIN * multipliers[-1].astype(float)
        total, reached = self._carried(starts, list(self._pools))
        outer, weights = np.zeros(multipliers.shape), task.objective - multipliers.astype(float)
        for at, neurons, bends, rows in curves:
            if at in reached:
                outer[rows] = (reached[at][:, neurons] * bends).T
        ends = task.lower, task.upper, np.minimum(np.maximum(task.lower, 0), task.upper)
        least = np.minimum.reduce([outer * np.maximum(z, 0) + weights * z for z in ends])
        sizes = (np.abs(outer) + np.abs(weights)) * np.maximum(-task.lower, task.upper)
        lost = _FLOAT64 * (sizes.sum(axis=0) + np.abs(total) + np.abs(shift))
        bounds = total + least.sum(axis=0) + shift - lost
        return np.where(np.isfinite(bounds), bounds, -np.inf)
