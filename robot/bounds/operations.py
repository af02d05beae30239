"""The three kinds of operation that every layer is made of, and how bounds pass through each.

Forwards, `interval` maps a box around each input to one around the output. Backwards, `relax`
takes coefficients A of shape (n, S, *output), for S linear functions of each of n images, and gives
coefficients B for each input and a constant c, such that A . output >= sum(B . input) + c.

Where `rounds` is set, both hold for the values that the model computes in float32, and allow for
their own rounding too. Training leaves that out.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from robot import engine
from robot.base.records import Tensor
from robot.bounds.rounding import (
    APPROXIMATION,
    SHUT,
    UNDERFLOW,
    charge,
    dot,
    lost,
    lost_among,
    lost_in_dot,
)
from robot.engine import ops

Relaxed: TypeAlias = tuple[list[Tensor], Tensor]
LEAST_GAP = 1e-4
"""A neuron whose two lines lie closer together than this counts as decided."""


class Box(NamedTuple):
    lower: Tensor
    upper: Tensor
    slack: Tensor | None = None
    """It bounds how far rounding in the operation that gave these values has moved them, plus
    what one pass of bounds back through it can lose for a coefficient of 1."""

    @property
    def magnitude(self) -> Tensor:
        return ops.maximum(ops.abs(self.lower), ops.abs(self.upper))

    def widened(self, slack: Tensor) -> "Box":
        return Box(self.lower - slack, self.upper + slack, slack)

    def within(self, lower: Tensor, upper: Tensor) -> "Box":
        return Box(ops.maximum(self.lower, lower), ops.minimum(self.upper, upper), self.slack)


def _transposed(
    linear: Callable[..., Tensor], inputs: Sequence[Box], coefficients: Tensor
) -> list[Tensor]:
    """Carry coefficients to the inputs of a linear function. Its gradient is its transpose."""
    count, shapes = ops.shape(coefficients)[0], [tuple(box.lower.shape[1:]) for box in inputs]
    rows = ops.reshape(coefficients, (-1, *coefficients.shape[2:]))
    anywhere = [ops.zeros((ops.shape(rows)[0], *shape), "float32") for shape in shapes]
    found = engine.current().pull_back(linear, anywhere, rows)
    return [ops.reshape(one, (count, -1, *shape)) for one, shape in zip(found, shapes, strict=True)]


def _longest_sums(linear: Callable[..., Tensor], inputs: Sequence[Tensor]) -> tuple[int, int]:
    """Count the terms in the longest sum of a function with weights 1, and of its transpose."""
    ones = [ops.ones_like(one) for one in inputs]
    counts = linear(*ones)
    backwards = engine.current().pull_back(linear, ones, ops.ones_like(counts))
    return math.ceil(ops.max(counts)), max(math.ceil(ops.max(one)) for one in backwards)


@dataclass(frozen=True)
class Affine:
    """y = linear(x) + bias. The centre of a box passes through the weights W, its radius through
    |W| (Gowal et al., 2018)."""

    linear: Callable[..., Tensor]
    """`linear(change, *inputs)` uses `change(W)` for its weights."""
    bias: Callable[[], Tensor] | None = None
    has_weights: bool = True
    """Without any, it only moves, adds and averages values."""
    has_kernel: bool = False
    """It is a dense layer or a convolution."""
    is_one_to_one: bool = False
    """Each output follows at most one input, and no two follow the same."""
    fitted_to: Callable[[Tensor], "Affine"] | None = None
    """For BatchNorm, it gives the operation as it is in training on a batch."""
    roundings: int = 0
    """One term is rounded so often beside its `sums`: in an average, or on the way to a weight."""
    sums: tuple[int, int] = 0, 0
    """These count the terms of its longest sum, and of the longest in its transpose."""
    magnitudes: Callable[..., Tensor] | None = None
    """If the model's terms exceed |W||x| + |bias|, this gives their size from that of x."""

    def counted(self, inputs: Sequence[Tensor]) -> "Affine":
        """Add the lengths of its sums for inputs of these shapes, whatever its weights become."""
        counting = functools.partial(self.linear, ops.ones_like)
        return replace(self, sums=_longest_sums(counting, inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        output = self.linear(lambda weights: weights, *inputs)
        return output + self.bias() if self.bias else output

    def interval(self, inputs: Sequence[Box], rounds: bool) -> Box:
        if self.has_weights:
            radius = self.linear(ops.abs, *((one.upper - one.lower) / 2 for one in inputs))
            centre = self.forward(*((one.upper + one.lower) / 2 for one in inputs))
            box = Box(centre - radius, centre + radius)
        else:
            box = Box(*(self.forward(*(one[end] for one in inputs)) for end in (0, 1)))
        if not rounds or (self.is_one_to_one and not self.has_weights):
            return box
        sizes, (forwards, backwards) = [one.magnitude for one in inputs], self.sums
        most, bias = self.roundings + forwards + max(self.sums), self.bias() if self.bias else 0.0
        if not self.has_kernel:
            terms = self.linear(ops.abs, *sizes) + ops.abs(bias)
            return box.widened(lost(most, self.magnitudes(*sizes) if self.magnitudes else terms))
        # Adding a term errs by no more than that term, so the inputs that a ReLU has shut off
        # need not be counted, once their size is raised to pay for that.
        live = self.linear(ops.ones_like, ops.cast(sizes[0] > SHUT, "float32"))
        terms = self.linear(ops.abs, ops.maximum(sizes[0], SHUT * 2**24)) + ops.abs(bias)
        here, back = (lost_among(most, self.roundings + live + n, terms) for n in (live, backwards))
        return box.widened(here)._replace(slack=back)

    def relax(self, coefficients: Tensor, inputs: Sequence[Box], output: Box) -> Relaxed:
        bias = ops.zeros_like(output.lower) + (self.bias() if self.bias else 0.0)
        constant = dot(coefficients, bias[:, None]) if self.bias else 0.0
        if output.slack is not None:
            constant -= charge(coefficients, output.slack, bias)
        linear = functools.partial(self.linear, lambda weights: weights)
        return _transposed(linear, inputs, coefficients), constant


class Slopes(NamedTuple):
    """The slopes worth trying. Each pair is for the line under a curve and the line over it."""

    least: tuple[Tensor, Tensor]
    range: tuple[Tensor, Tensor]
    shares: tuple[Tensor, Tensor]
    """They say how far along its range each slope lies, from 0 to 1."""

    def chosen(self) -> list[Tensor]:
        return [least + share * span for least, span, share in zip(*self, strict=True)]


@dataclass(frozen=True)
class Curve:
    """y = f(x) for each value by itself, which lies between two lines on an interval [l, u].

    A line of any slope k bounds f, once it is shifted to the least or the greatest of f(x) - kx.
    The slope is f's at the middle of the interval, or the chord's where that is tighter. For a
    ReLU that is CROWN's rule (Zhang et al., 2018): the chord above, and below 1 if u > -l, else 0.
    """

    forward: Callable[[Tensor], Tensor]
    turning_points: Callable[[Tensor, Tensor, Tensor], Sequence[Tensor | float]]
    """Given l, u and k, it lists each other x at which f(x) - kx may be least or greatest."""
    is_rising: bool = True
    scale: float = 0.0
    """If it is approximated, its error shrinks with its value only down to a value of this size."""
    missed: Callable[[Tensor, Tensor], Tensor] | None = None
    """Given l and u, it says how far the true extremes may exceed those at `turning_points`."""

    def _offsets(self, box: Box, slope: Tensor) -> Box:
        """Return the range of f(x) - slope * x."""
        lower, upper, _ = box
        inside = self.turning_points(lower, upper, ops.stop_gradient(slope))
        points = [lower, upper, *(ops.minimum(ops.maximum(lower, x), upper) for x in inside)]
        values = [self.forward(x) - slope * x for x in points]
        found = Box(functools.reduce(ops.minimum, values), functools.reduce(ops.maximum, values))
        return found.widened(self.missed(lower, upper)) if self.missed else found

    def interval(self, inputs: Sequence[Box], rounds: bool) -> Box:
        [box] = inputs
        if self.is_rising:
            found = Box(self.forward(box.lower), self.forward(box.upper))
        else:
            found = self._offsets(box, ops.zeros_like(box.lower))
        if not rounds:
            return found
        # An input that has overflowed may be NaN in the model, so its output is unbounded too.
        slack = lost(0, found.magnitude) + UNDERFLOW * box.magnitude
        if self.scale:
            slack += APPROXIMATION * (found.magnitude + self.scale)
        if self.missed:  # These multiply x by a gate, whose error does not shrink with its value.
            slack += lost(0, box.magnitude)
        return found.widened(slack)

    def slopes(self, box: Box) -> Slopes:
        def derivative(at: Tensor) -> Tensor:
            return engine.current().pull_back(self.forward, [at], ops.ones_like(at))[0]

        lower, upper, _ = box
        first, middle, last = map(derivative, (lower, (lower + upper) / 2, upper))
        rise = self.forward(upper) - self.forward(lower)
        chord = ops.where(upper > lower, rise / ops.maximum(upper - lower, 1e-30), middle)
        least = ops.minimum(first, chord), ops.minimum(last, chord)
        spans = ops.maximum(last, chord) - least[0], ops.maximum(first, chord) - least[1]
        under, over = (
            ops.clip((middle - low) / ops.maximum(span, 1e-30), 0.0, 1.0)
            for low, span in zip(least, spans, strict=True)
        )
        return Slopes(least, spans, (under, over))

    def gap(self, box: Box) -> Tensor:
        """Return the distance between its two lines at the middle of the interval."""
        under, over = self.slopes(box).chosen()
        offsets = self._offsets(box, over).upper - self._offsets(box, under).lower
        return offsets + (over - under) * (box.lower + box.upper) / 2

    def hinge(self, box: Box, output: Box, is_flat: bool) -> tuple[Tensor, ...]:
        """Write f(x) as e plus x times a slope, of which there is one for each side of zero.

        Return both slopes, and the middle and the reach of e. A slight bend gets a single slope.
        """

        def chord(lower: Tensor, upper: Tensor, *_: Tensor) -> Tensor:
            rise = 0.0 if is_flat else self.forward(upper) - self.forward(lower)
            return rise / ops.maximum(upper - lower, 1e-30)

        zero = ops.minimum(ops.maximum(box.lower, 0.0), box.upper)
        sides = Box(box.lower, zero), Box(zero, box.upper)
        bend = ops.abs(chord(*sides[1]) - chord(*sides[0])) * ops.minimum(-box.lower, box.upper)
        left, right = (ops.where(bend > LEAST_GAP, chord(*side), chord(*box)) for side in sides)
        before, after = self._offsets(sides[0], left), self._offsets(sides[1], right)
        low, high = ops.minimum(before.lower, after.lower), ops.maximum(before.upper, after.upper)
        terms = (ops.abs(left) + ops.abs(right)) * box.magnitude + ops.abs(low) + ops.abs(high)
        return left, right, (low + high) / 2, (high - low) / 2 + output.slack + lost(0, terms)

    def relax(
        self,
        coefficients: Tensor,
        inputs: Sequence[Box],
        output: Box,
        shares: tuple[Tensor, Tensor] | None = None,
    ) -> Relaxed:
        """`shares`, shaped like the coefficients, choose other `Slopes` than the usual ones."""
        box = Box(inputs[0].lower[:, None], inputs[0].upper[:, None])
        slopes = self.slopes(box)
        under, over = (slopes._replace(shares=shares) if shares else slopes).chosen()
        below, above = self._offsets(box, under).lower, self._offsets(box, over).upper
        if output.slack is not None:
            # The products of a slope with x, and with a coefficient, are rounded too.
            slack, shape = output.slack[:, None], coefficients.shape[2:]
            below -= slack + lost(0, ops.abs(under) * box.magnitude)
            above += slack + lost(0, ops.abs(over) * box.magnitude)
            below, above = below - lost_in_dot(below, shape), above + lost_in_dot(above, shape)
        positive = ops.relu(coefficients)
        negative = coefficients - positive
        return [positive * under + negative * over], dot(positive, below) + dot(negative, above)


@dataclass(frozen=True)
class Maximum:
    """y = the largest value of each window.

    It is at least the value whose interval has the highest middle. With x the value whose upper
    end is highest, and t the next such end, it is at most t + relu(x - t), so under that chord.
    """

    forward: Callable[..., Tensor]
    windows: Callable[..., Tensor]
    """This linear function lays the values of each window along a new last axis."""
    overlap: int = 0
    """At most this many windows hold one value."""

    def counted(self, inputs: Sequence[Tensor]) -> "Maximum":
        return replace(self, overlap=_longest_sums(self.windows, inputs)[1])

    def interval(self, inputs: Sequence[Box], rounds: bool) -> Box:
        box = Box(*(self.forward(*(one[end] for one in inputs)) for end in (0, 1)))
        # A maximum is exact. Its two lines are not, and their terms reach three times its size.
        return box._replace(slack=lost(self.overlap, 3 * box.magnitude) if rounds else None)

    def lines(self, inputs: Sequence[Box]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the window's weights in the lower line and in the upper, and the upper's shift."""
        lower, upper = (self.windows(*(one[end] for one in inputs))[:, None] for end in (0, 1))
        under, top = (
            ops.one_hot(ops.argmax(key, axis=-1), lower.shape[-1], dtype="float32")
            for key in (lower + upper, upper)
        )
        low, high = ops.sum(top * lower, axis=-1), ops.max(upper, axis=-1)
        kink = ops.max(ops.where(top > 0, lower, upper), axis=-1)
        slope = ops.where(kink > low, (high - kink) / ops.maximum(high - low, 1e-30), 1.0)
        return under, slope[..., None] * top, kink - slope * low

    def relax(self, coefficients: Tensor, inputs: Sequence[Box], output: Box) -> Relaxed:
        under, over, above = self.lines(inputs)
        positive = ops.relu(coefficients)
        negative = coefficients - positive
        spread = positive[..., None] * under + negative[..., None] * over
        constant = dot(negative, above)
        if output.slack is not None:
            constant -= charge(coefficients, output.slack, above[:, 0])
        return _transposed(self.windows, inputs, spread), constant


Operation: TypeAlias = Affine | Curve | Maximum
