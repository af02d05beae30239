"""Branch and bound for one image, after beta-CROWN (Wang et al., 2021).

The bounds of the inner neurons are optimised first. Then, for each rival class, an undecided neuron
is split into z >= 0 and z <= 0, and so on in both halves, until every branch is proved. Unlike in
the paper, no candidate splits are tried out, and a hard rival gets tighter bounds of its own.
"""

import heapq
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from robot.base.records import Array
from robot.bounds.dual import Found, Task
from robot.bounds.folding import Folding

_PAIRS = 32
"""A batch holds the halves of so many branches, or both ends of so many neurons."""
_ROOT_STEPS, _NEURON_STEPS, _BRANCH_STEPS, _LEAF_STEPS = 40, 15, 6, 300
_FIRST_RATE, _LATER_RATE, _SPLIT_RATE = 0.35, 0.15, 0.5
"""These are for slopes that are new, for inherited ones, and for a split, by its pull."""
_SHORT_SEARCH = 400
"""A rival that takes more branches than this is worth `_narrow`, and has a trend to go by."""
_NARROWED, _WORTH_REPEATING = 64, 0.8
"""`_narrow` takes so many neurons, and repeats while it leaves less than this share of the gap."""
_BRANCHES_PER_NEURON = 32
"""In each level, one neuron is tightened for every so many branches that are allowed."""
_OPEN_BYTES = 300_000_000
"""Beyond this, the open branches grow only by a batch for each level of the tree."""
_MOST_EXPONENT = 40.0


class Attempt(NamedTuple):
    is_proved: bool
    branches: float
    """So many branches proved the image, or else would seem to be needed."""
    suspects: Array | None = None
    """At these images the worst branches were least, so an attack should start from them."""


HOPELESS = Attempt(is_proved=False, branches=math.inf)


class _Branch(NamedTuple):
    bound: float
    serial: int
    signs: Array
    """Each neuron has 1 or -1 if it is split, and otherwise 0."""
    knobs: Array
    next_split: int


class Branching:
    """`on_batch` gives deadlines and signals their turn."""

    def __init__(self, folding: Folding, on_batch: Callable[[int], None]) -> None:
        self._folding, self._on_batch = folding, on_batch
        self._folded = folding.aim_at(folding.rivals[0])
        self._serials, self._branches = itertools.count(), 0
        self._split_rates, self._rounding = np.zeros_like(folding.lower), 0.0
        self._suspects: Array | None = None

    def attempt(self, most: float) -> Attempt:
        """Try for a proof, unless it turns out to need over `most` branches."""
        whole = Task(np.zeros_like(self._folding.lower), self._folding.lower, self._folding.upper)
        whole.objective[-1] = 1
        root = self._root(whole)
        costs = _costs(whole, root._replace(pulls=np.abs(root.pulls)))[:, 0]
        for depth, (level, *_) in enumerate(self._folded.levels[1:-1], start=2):
            part = Task(*(one[: level.stop] for one in whole))
            neurons = level.start + _costliest(costs[level], most / _BRANCHES_PER_NEURON)
            self._tighten(part, neurons, _usual_slopes(part), depth)
        for rival in self._folding.rivals:
            self._folded = self._folding.aim_at(rival)
            task = Task(*(one.copy() for one in whole))
            if needed := self._rule_out(task, most - self._branches):
                return Attempt(False, self._branches + needed, self._suspects)
        return Attempt(True, self._branches)

    def _rule_out(self, task: Task, most: float) -> float:
        """Return zero if the margin is proved, and otherwise an estimate of the branches needed."""
        root = self._root(task)
        if not np.isfinite(root.bounds[0]):
            return math.inf
        if (needed := _first_guess(task, root)) > max(most, _SHORT_SEARCH):
            self._suspects = self._folding.images(root.inputs)
            return needed
        needed = self._search(task, root, 0)
        return self._search(task, self._narrow(task), most) if 0 < needed < math.inf else needed

    def _rates(self, task: Task, rate: float) -> Array:
        free = task.is_undecided.astype("f")
        return np.asarray(free * rate + (1 - free) * self._split_rates[: len(free)])

    def _tighten(self, task: Task, neurons: Array, knobs: Array, depth: int | None = None) -> None:
        """Optimise both ends of these neurons, in place, through the first `depth` levels.

        A task with an objective is only about the inputs at which that margin fails.
        """
        folded = self._folded._replace(levels=self._folded.levels[:depth])
        knobs = knobs + task.objective  # The margin's sign starts with a weight of 1.
        for start in range(0, len(neurons), _PAIRS):
            count = len(some := neurons[start : start + _PAIRS])
            copies = np.zeros(2 * count, int)
            ends = task.take(copies)
            rates = self._rates(ends, _FIRST_RATE) + ends.objective
            ends.objective[:] = 0
            ends.objective[np.tile(some, 2), np.arange(2 * count)] = np.repeat([1, -1], count)
            found = folded.ascend(ends, knobs.take(copies, axis=1), rates, _NEURON_STEPS)
            bounds = np.float32(self._folding.judge(ends, found.multipliers))
            bounds = np.nextafter(bounds, np.float32(-np.inf))[:, None]
            task.lower[some] = np.maximum(task.lower[some], bounds[:count])
            task.upper[some] = np.minimum(task.upper[some], -bounds[count:])

    def _root(self, task: Task) -> Found:
        """Bound a margin before any split, and note what rounding costs it."""
        found = self._folded.ascend(
            task, _usual_slopes(task), self._rates(task, _FIRST_RATE), _ROOT_STEPS
        )
        judged = self._folding.judge(task, found.multipliers)
        self._rounding = float(found.bounds[0] - judged[0])
        return found._replace(bounds=judged)

    def _narrow(self, task: Task) -> Found:
        """Tighten the costliest neurons over only the inputs that fail, for as long as it pays."""
        root, earlier = self._root(task), -math.inf
        while _WORTH_REPEATING * earlier < root.bounds[0] <= 0:
            neurons = _costliest(_costs(task, root)[:, 0], _NARROWED)
            self._tighten(task, neurons, root.knobs * task.is_undecided)
            if (task.lower > task.upper).any():  # No input fails.
                return root._replace(bounds=np.ones(1))
            root, earlier = self._root(task), root.bounds[0]
        return root

    def _bound(self, task: Task, knobs: Array, steps: int) -> Found:
        """Any bound above zero that this returns has been judged."""
        found = self._folded.ascend(task, knobs, self._rates(task, _LATER_RATE), steps)
        bounds = found.bounds.astype(float) - self._rounding
        if len(hopeful := np.flatnonzero(~(bounds <= 0))):
            bounds[hopeful] = self._folding.judge(task.take(hopeful), found.multipliers[:, hopeful])
        return found._replace(bounds=bounds)

    def _unproved(self, task: Task, found: Found, signs: Array) -> list[_Branch] | None:
        """List the branches to split further. If one has no neuron left to split, return `None`."""
        is_open, costs = ~(found.bounds > 0), _costs(task, found)
        if len(leaves := np.flatnonzero(is_open & ~task.is_undecided.any(axis=0))):
            last = self._bound(task.take(leaves), found.knobs[:, leaves], _LEAF_STEPS)
            if not (last.bounds > 0).all():
                self._suspects = self._folding.images(last.inputs)
                return None
            is_open[leaves] = False
        branches = []
        for at in np.flatnonzero(is_open):
            split = int(costs[:, at].argmax())
            self._split_rates[split] = _SPLIT_RATE * abs(found.pulls[split, at]) + 1e-3
            state = signs[:, at].copy(), found.knobs[:, at].astype(np.float16)
            branches.append(_Branch(found.bounds[at], next(self._serials), *state, split))
        return branches

    def _search(self, task: Task, root: Found, most: float) -> float:
        """Branch until the margin is proved, or the forecast exceeds `most`, and return that.

        The worst branches go first. Once they fill their memory, the search goes depth first.
        """
        worst, deep, trail, count = list[_Branch](), list[_Branch](), list[tuple[int, float]](), 0
        found, batch, signs = root, task, np.zeros(task.lower.shape, np.int8)
        while (unproved := self._unproved(batch, found, signs)) is not None:
            for branch in unproved:
                if len(worst) * (3 * len(signs) + 400) < _OPEN_BYTES:
                    heapq.heappush(worst, branch)
                else:
                    deep.append(branch)
            if not worst:
                if not deep:
                    return 0.0
                heapq.heappush(worst, deep.pop())
            trail.append((count + 1, worst[0].bound))
            if count > _SHORT_SEARCH and (needed := _forecast(trail)) > most:
                self._suspects = self._folding.images(found.inputs[:, np.argsort(found.bounds)])
                return needed
            taken = [deep.pop() for _ in deep[-_PAIRS:]]
            taken += [heapq.heappop(worst) for _ in worst[: _PAIRS - len(taken)]]
            _, _, old_signs, old_knobs, splits = zip(*taken * 2, strict=True)
            signs, knobs = np.stack(old_signs, 1), np.stack(old_knobs, 1, dtype="f")
            new = splits, np.arange(len(splits))
            signs[new], knobs[new] = np.repeat([1, -1], len(taken)), 0
            batch = Task(
                np.repeat(task.objective, len(splits), axis=1),
                task.lower * (signs <= 0),
                task.upper * (signs >= 0),
            )
            self._on_batch(0)
            found, count = self._bound(batch, knobs, _BRANCH_STEPS), count + len(splits)
            self._branches += len(splits)
        return math.inf


def _usual_slopes(task: Task) -> Array:
    return np.asarray(task.is_undecided & (task.upper > -task.lower), "f")


def _costs(task: Task, found: Found) -> Array:
    """Return what the line above each neuron costs the bound (Bunel et al., 2020).

    It is above zero for every undecided neuron, and for no other.
    """
    heights = -task.lower * task.upper / np.maximum(task.upper - task.lower, 1e-20)
    return np.asarray(np.fmax(found.pulls * heights, 1e-30) * task.is_undecided)


def _costliest(costs: Array, most: float) -> Array:
    return np.argsort(-costs)[: int(np.minimum(most, np.sum(costs > 0)))]


def _first_guess(task: Task, root: Found) -> float:
    """Estimate the branches by how far the costliest neurons go towards closing the gap.

    The factor is on the low side, so that the guess errs towards trying.
    """
    within_reach = np.sort(_costs(task, root)[:, 0])[-32:].sum() + 1e-30
    return math.exp(min(-10 * root.bounds[0] / within_reach, _MOST_EXPONENT))


def _forecast(trail: list[tuple[int, float]]) -> float:
    """The worst bound rises about evenly with the logarithm of the number of branches."""
    (earlier, low), (count, bound) = trail[len(trail) // 8], trail[-1]
    pace = max(bound - low, -0.02 * bound, 1e-30) / math.log(count / earlier)
    return count * math.exp(min(-bound / pace, _MOST_EXPONENT))
