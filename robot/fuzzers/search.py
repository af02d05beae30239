"""The queue-driven search under every gradient fuzzer, run for all seeds at once."""

from typing import Literal, NamedTuple, Protocol

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from robot.records import Array, Record, Rng, Tensor
from robot.suite import Candidates
from robot.threat import Threat, finite, per_image


class Observation(NamedTuple):
    """What one model pass tells about a batch of points."""

    feedback: Array
    predictions: Array


class Guide(Protocol):
    """A fuzzer's part in the search. `rows` says which seed each point belongs to."""

    def start(self, points: Array, rows: Array) -> Array:
        """The class that a chain from each point tries to leave."""

    def step(
        self, points: Array, rows: Array, classes: Array, sizes: Array
    ) -> tuple[Array, Observation]:
        """The next points, and the observation of the given ones."""

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation: ...

    def worth_queueing(self, rows: Array, feedback: Array) -> Array: ...


class SearchOptions(Record):
    iterations: PositiveInt = 3
    """Steps from each popped item."""
    queue_depth: PositiveInt = 1
    """The most items popped for one seed, counting the seed. This is what ends the search."""
    step_rule: Literal["steepest", "raw"] = "steepest"
    """`steepest`: the gradient's sign, or its unit vector for L2. `raw`: the gradient itself."""
    step_size: PositiveFloat | None = None
    """A share of the radius (default 2 / iterations), or the rate of `raw` (default 0.1)."""
    random_start: bool = True
    output: Literal["last", "flips"] = "last"
    """`last`: the end of every chain. `flips`: queued points whose class has changed."""

    def step_sizes(self, count: int, threat: Threat, rng: Rng) -> Array:
        if self.step_rule == "raw":
            size = self.step_size or 0.1
        else:
            size = (self.step_size or 2 / self.iterations) * threat.eps
        return (size * rng.uniform(0.5, 1.5, count)).astype(np.float32)

    def move(
        self, threat: Threat, points: Tensor, seeds: Tensor, gradient: Tensor, sizes: Tensor
    ) -> Tensor:
        """One step, projected on the ball around the original seed so that chains cannot drift."""
        heading = finite(gradient) if self.step_rule == "raw" else threat.direction(gradient)
        return threat.project(points + per_image(sizes) * heading, seeds)


def search(
    guide: Guide, options: SearchOptions, seeds: Array, threat: Threat, rng: Rng
) -> Candidates:
    """Pop the newest item of every seed's queue, walk a chain from each, and repeat."""
    starts = threat.random_start(seeds, rng) if options.random_start else seeds
    queues = [[start] for start in starts]
    found = [Candidates(seeds[:0], np.empty(0, np.int64))]

    def consider(points: Array, rows: Array, classes: Array, seen: Observation) -> None:
        queued = guide.worth_queueing(rows, seen.feedback)
        for row, point in zip(rows[queued], points[queued], strict=True):
            queues[row].append(point)
        if options.output == "flips":
            flipped = queued & (seen.predictions != classes)
            found.append(Candidates(points[flipped], rows[flipped]))

    for pops_left in reversed(range(options.queue_depth)):
        rows = np.flatnonzero([len(queue) for queue in queues])
        if not len(rows):
            break
        points = np.stack([queues[row].pop() for row in rows])
        classes = guide.start(points, rows)
        for iteration in range(options.iterations):
            sizes = options.step_sizes(len(rows), threat, rng)
            moved, seen = guide.step(points, rows, classes, sizes)
            if iteration:
                consider(points, rows, classes, seen)
            points = moved
        # A chain's end costs a pass of its own, which is wasted if nothing can come of it.
        if pops_left or options.output == "flips":
            consider(points, rows, classes, guide.observe(points, rows, classes))
        if options.output == "last":
            found.append(Candidates(points, rows))
    return Candidates(*(np.concatenate(parts) for parts in zip(*found, strict=True)))
