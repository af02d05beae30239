"""The queue-driven search under every gradient fuzzer, run for all seeds at once."""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.suite import Candidates
from robot.threats.balls import PIXEL_AXES, Threat, distance, finite, magnitude, per_image

NEEDS_FEEDBACK = "a queue_depth above 1, or a corpus with feedback"


class Observation(NamedTuple):
    """What one model pass tells about a batch of points."""

    feedback: Array
    predictions: Array


class Guide(Protocol):
    """A fuzzer's part in the search. `rows` says which seed each point belongs to."""

    learns: bool
    """It wants to observe every point, even one that can no longer be queued or reported."""

    def start(self, points: Array, rows: Array) -> Array:
        """The class that a chain from each point tries to leave."""

    def step(
        self, points: Array, rows: Array, classes: Array, sizes: Array
    ) -> tuple[Array, Observation]:
        """The next points, and the observation of the given ones."""

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation: ...

    def worth_queueing(self, rows: Array, feedback: Array, flipped: Array) -> Array:
        """The feedback rule. It fills a seed's queue, and keeps the seed in the corpus."""

    def end_episodes(self, rows: Array) -> None:
        """These seeds' queues have run empty, or the search is over."""


class SearchOptions(Record):
    iterations: PositiveInt = 3
    """Steps from each popped item."""
    queue_depth: PositiveInt = 1
    """The most items popped for one seed, counting the seed. This is what ends the search."""
    order: Literal["newest", "oldest"] = "newest"
    restart: bool = False
    """When a queue runs empty, begin a new episode from the seed."""
    step_rule: Literal["steepest", "raw", "rms"] = "steepest"
    """The gradient's sign (L2: unit vector), the gradient itself, or that scaled to an RMS of 1."""
    step_size: PositiveFloat | None = None
    """For `steepest` a share of the radius (default 2 / iterations), else a rate (default 0.1)."""
    jitter: bool = True
    """Multiply each step by a random 0.5 to 1.5."""
    random_start: bool = True
    bounds: Literal["ball", "pixels", "none"] = "ball"
    """What each step is brought back into. Tests are clipped to the pixel range in any case."""
    max_drift: PositiveFloat | None = None
    """Queue only points whose L2 distance from the seed is below this share of its length."""
    output: Literal["last", "flips", "changes"] = "last"
    """The end of every chain; queued points whose class has changed; or all such points."""
    stop_at_flip: bool = False
    """End a chain at its first point whose class has changed, and report that."""

    @property
    def leaves_ball(self) -> bool:
        return self.bounds != "ball"

    @property
    def is_one_chain(self) -> bool:
        """Each seed gets one chain of steps, whose end is its one test."""
        return (self.queue_depth, self.output, self.stop_at_flip) == (1, "last", False)

    def follows_feedback(self, in_corpus: bool) -> bool:
        """Whether the feedback rule decides anything."""
        return in_corpus or self.queue_depth > 1 or self.output == "flips"

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        """Those that can have no effect beside the others, each with what it would need."""
        idle: dict[str, str] = {}
        if self.queue_depth == 1:
            idle |= dict.fromkeys(("order", "restart"), "a queue_depth above 1")
        elif self.iterations == 1:
            idle["order"] = "more than one of iterations"
        if not self.follows_feedback(in_corpus):
            idle["max_drift"] = NEEDS_FEEDBACK
        return idle

    def step_sizes(self, count: int, threat: Threat, rng: Rng) -> Array:
        if self.step_rule == "steepest":
            size = (self.step_size or 2 / self.iterations) * threat.eps
        else:
            size = self.step_size or 0.1
        factors = rng.uniform(0.5, 1.5, count) if self.jitter else np.ones(count)
        return (size * factors).astype(np.float32)

    def heading(self, threat: Threat, gradient: Tensor) -> Tensor:
        if self.step_rule == "steepest":
            return threat.direction(gradient)
        gradient = finite(gradient)
        if self.step_rule == "raw":
            return gradient
        return gradient / (per_image(ops.sqrt(ops.mean(ops.square(gradient), PIXEL_AXES))) + 1e-5)

    def move(
        self, threat: Threat, points: Tensor, seeds: Tensor, heading: Tensor, sizes: Tensor
    ) -> Tensor:
        """One step. The ball is that of the original seed, so that chains cannot drift."""
        moved = points + per_image(sizes) * heading
        if self.bounds == "ball":
            return threat.project(moved, seeds)
        return ops.clip(moved, 0.0, 1.0) if self.bounds == "pixels" else finite(moved)


class _Queues:
    """One for each seed. An item is a place in a batch, so points need not leave the device."""

    def __init__(self, count: int, order: Literal["newest", "oldest"]) -> None:
        self._items: list[deque[tuple[Array, int]]] = [deque() for _ in range(count)]
        self._pop = deque.pop if order == "newest" else deque.popleft

    def add(self, rows: Array, points: Array) -> None:
        for at, row in enumerate(rows.tolist()):
            self._items[row].append((points, at))

    def are_empty(self, rows: Array) -> Array:
        return np.array([not self._items[row] for row in rows.tolist()])

    def pop(self, rows: Array) -> Array:
        wanted: dict[int, tuple[Array, list[int], list[int]]] = {}
        for turn, row in enumerate(rows.tolist()):
            batch, at = self._pop(self._items[row])
            _, places, turns = wanted.setdefault(id(batch), (batch, [], []))
            places.append(at)
            turns.append(turn)
        points = np.concatenate([batch[np.array(places)] for batch, places, _ in wanted.values()])
        return points[np.argsort([turn for *_, turns in wanted.values() for turn in turns])]


def search(
    guide: Guide,
    options: SearchOptions,
    seeds: Array,
    threat: Threat,
    rng: Rng,
    starts: Array | None = None,
) -> Candidates:
    """Pop an item from every seed's queue, walk a chain from each, and repeat.

    The first episodes begin at `starts`, if those are given.
    """
    return _Search(guide, options, seeds, threat, rng, goes_on=False).run(starts)


def search_on(
    guide: Guide, options: SearchOptions, seeds: Array, threat: Threat, rng: Rng, starts: Array
) -> tuple[Candidates, Array]:
    """One visit to seeds of the corpus: their tests, and for which the feedback rule held.

    The rule sees the starts, which are the tests of the last visit, in the pass that steps from
    them. The new tests wait for the next visit, so feedback costs no pass of its own.
    """
    visit = _Search(guide, options, seeds, threat, rng, goes_on=True)
    return visit.run(starts), visit.promising


@dataclass
class _Search:
    guide: Guide
    options: SearchOptions
    seeds: Array
    threat: Threat
    rng: Rng
    goes_on: bool
    """The last episode of each seed began before this search, and may outlast it."""

    def __post_init__(self) -> None:
        options, seeds = self.options, self.seeds
        self.promising = np.zeros(len(seeds), bool)
        self._queues = _Queues(len(seeds), options.order)
        self._found = [Candidates(seeds[:0], np.empty(0, np.int64))]
        self._reach = options.max_drift * magnitude(seeds, "l2") if options.max_drift else None

    def run(self, starts: Array | None) -> Candidates:
        options, rows = self.options, np.arange(len(self.seeds))
        starts = self._new_starts(rows) if starts is None else starts
        for pop in range(options.queue_depth):
            is_last = pop == options.queue_depth - 1
            points = self._queues.pop(rows) if pop else starts
            self._walk(points, rows, is_first=not pop, is_last=is_last)
            ended = self._queues.are_empty(rows) | is_last
            restarts = options.restart and not is_last
            if restarts or not self.goes_on:
                self.guide.end_episodes(rows[ended])
            if restarts and ended.any():
                self._queues.add(rows[ended], self._new_starts(rows[ended]))
            elif not len(rows := rows[~ended]):
                break
        return Candidates.joined(self._found)

    def _new_starts(self, rows: Array) -> Array:
        seeds = self.seeds[rows]
        return self.threat.random_start(seeds, self.rng) if self.options.random_start else seeds

    def _walk(self, points: Array, rows: Array, is_first: bool, is_last: bool) -> None:
        options, guide = self.options, self.guide
        classes = guide.start(points, rows)
        for iteration in range(options.iterations):
            sizes = options.step_sizes(len(rows), self.threat, self.rng)
            moved, seen = guide.step(points, rows, classes, sizes)
            if iteration or options.stop_at_flip:
                self._consider(points, rows, classes, seen)
            elif is_first and self.goes_on:
                self._judge(points, rows, seen.feedback, seen.predictions != classes)
            if options.stop_at_flip:
                going = seen.predictions == classes
                if options.output == "last":
                    self._found.append(Candidates(points[~going], rows[~going]))
                moved, rows, classes = moved[going], rows[going], classes[going]
                if not len(rows):
                    return
            points = moved
        # A chain's end costs a pass of its own, which is wasted if nothing can come of it.
        if not is_last or options.output != "last" or (guide.learns and not self.goes_on):
            self._consider(points, rows, classes, guide.observe(points, rows, classes))
        if options.output == "last":
            self._found.append(Candidates(points, rows))

    def _consider(self, points: Array, rows: Array, classes: Array, seen: Observation) -> None:
        """Queue the points that the feedback rule favours, and report what `output` asks for."""
        flipped = seen.predictions != classes
        queued = self._judge(points, rows, seen.feedback, flipped)
        self._queues.add(rows[queued], points[queued])
        if self.options.output != "last":
            reported = flipped & queued if self.options.output == "flips" else flipped
            self._found.append(Candidates(points[reported], rows[reported]))

    def _judge(self, points: Array, rows: Array, feedback: Array, flipped: Array) -> Array:
        favoured = self.guide.worth_queueing(rows, feedback, flipped)
        if self._reach is not None and favoured.any():
            near = rows[favoured]
            drift = distance(points[favoured], self.seeds[near], "l2")
            favoured[favoured] = drift < self._reach[near]
        self.promising[rows[favoured]] = True
        return favoured
