"""FOL-Fuzz: Algorithm 3 of RobOT (Wang et al., ICSE 2021).

It climbs Eq. 8, P(c2) + ... + P(ck) - P(c1) + lambda * FOL, over the k likeliest classes, and
goes on from a test whose FOL is the highest yet or below xi. All seeds, of shape (n, H, W, C),
move at once. `harden`'s preset departs from this: it climbs the log-odds without the FOL term,
and uses FOL to size each step and to decide how long seeds stay in the corpus.
"""

import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from robot import engine
from robot.base.records import Array, Arrays, Tensor
from robot.engine import ops
from robot.methods.fuzzers.search import Chains, Observation, Search, SearchOptions
from robot.methods.generators import Task
from robot.methods.suite import Candidates, Suite
from robot.metrics import loss
from robot.models.adapter import Classifier
from robot.threats.balls import Ball, per_image, predictions

_FIRST_ORDER_ONLY = (
    "The model has no second derivative, so FOL-Fuzz climbs Eq. 8 without its FOL term. "
    "FOL still guides the queue and the selection."
)


class FolFuzz(SearchOptions):
    """Climbs Eq. 8, P(c2) + ... + P(ck) - P(c1) + lambda * FOL, and queues by FOL."""

    portions_at_once: ClassVar[int] = 8
    """Most seeds leave a published search early, and the rest should still fill a batch."""
    memory: ClassVar[Any] = [("highest_fol", np.float64)]

    objective: Literal["eq8", "log-odds"] = "eq8"
    """`log-odds` climbs log((1 - P(c1)) / P(c1)) instead, with the same FOL term."""
    k: PositiveInt = 5
    """Eq. 8 looks at the k most likely classes."""
    fol_weight: NonNegativeFloat = 0.1
    """This is lambda. The paper uses 1, which hardens more slowly."""
    fol_steps: PositiveInt | None = None
    """Only so many steps at the start of each chain pay for the FOL term. By default all do."""
    xi: NonNegativeFloat = 1e-18
    """A point with a FOL below this has converged, and is queued."""
    feedback: Literal["rising", "rank", "update"] = "rising"
    """With `rising`, a seed stays in the corpus while its FOL is its highest yet or below `xi`, as
    published. With `rank`, it stays unless its FOL is in the lowest `corpus.retire` of its cycle
    and above `xi`. With `update`, the FOL of the training step decides: see `hardening.steering`.
    """
    fol_form: loss.FolForm = "exact"
    leave: Literal["label", "prediction", "seed"] = "label"
    """c1 is the true label, the popped point's prediction (as published), or the seed's."""
    least_fol: NonNegativeFloat = 0.0
    """Pass over seeds with a lower FOL, which a raw step would hardly move."""
    paced: bool | Literal["squared"] = False
    """Scale each step by how much of the loss FOL says is left to gain: see `loss.pace`."""

    @property
    def retires_by_fol(self) -> bool:
        return self.feedback == "rank"

    @property
    def deepened(self) -> Callable[[int], "FolFuzz"] | None:
        if self.feedback != "update" or not self.is_one_chain or self.leaves_ball:
            return None
        # A single step must reach a corner of the ball. Several steps do better if they are short.
        size = (self.step_size or 2 / self.iterations) / 2
        return lambda steps: self.but(iterations=self.iterations + steps, step_size=size)

    def generate(self, *task: Any) -> Candidates:
        return FolSearch(self, Task(*task)).run()

    def generate_from(self, starts: Array, *task: Any) -> Candidates | Suite:
        search = FolSearch(self, Task(*task))
        return search.with_scores(search.run(starts))

    def revisit(self, memory: Array, starts: Array, task: Task) -> tuple[Candidates | Suite, Array]:
        search = FolSearch(self, task)
        search.highest_fol = memory["highest_fol"]
        found = search.with_scores(search.run(starts, goes_on=True))
        if self.retires_by_fol:
            search.promising &= search.converged
        return found, search.promising


class FolSearch(Search):
    options: FolFuzz
    learns = False

    def __init__(self, options: FolFuzz, task: Task) -> None:
        super().__init__(options, task)
        if options.leave == "seed":
            self.labels = self.predict(self.seeds)
        self.highest_fol: Array = np.zeros(len(self.seeds))
        self.converged = np.zeros(len(self.seeds), bool)
        self._last_seen: Arrays = ()
        self._steps_in_chain = 0

    def worth_searching(self) -> Array:
        rows = super().worth_searching()
        if not self.options.least_fol:
            return rows
        at_seeds = self.observe(Chains(self.seeds, rows, (self.labels,)))
        return np.flatnonzero(at_seeds.feedback > self.options.least_fol)

    def aim(self, points: Array, rows: Array) -> Arrays:
        self._steps_in_chain = 0
        return (self.predict(points) if self.options.leave == "prediction" else self.labels[rows],)

    def step(self, chains: Chains, sizes: Array) -> tuple[Array, Observation]:
        options, has_fol_gradient = self.options, self.classifier.has_second_derivative
        if not has_fol_gradient or self._steps_in_chain >= (options.fol_steps or math.inf):
            options = options.but(fol_weight=0.0)
        try:
            moved, seen = self.run_kernel(_step, options, chains, sizes)
        except engine.NoGradientError:
            self.classifier.has_second_derivative = False
            self.classifier.warn(_FIRST_ORDER_ONLY)
            return self.step(chains, sizes)
        self._last_seen, self._steps_in_chain = seen, self._steps_in_chain + 1
        return moved, _observation(chains, *seen)

    def observe(self, chains: Chains) -> Observation:
        return _observation(chains, *self.run_kernel(log_objective, self.options, chains)[1])

    def worth_queueing(self, rows: Array, seen: Observation) -> Array:
        rising = seen.feedback >= self.highest_fol[rows]
        self.highest_fol[rows[rising]] = seen.feedback[rising]
        self.converged[rows] |= (converged := seen.feedback < self.options.xi)
        return np.asarray(rising | converged)

    def with_scores(self, found: Candidates) -> Candidates | Suite:
        """Spare a pass, where the last step has scored the point before each test as needed."""
        options = self.options
        is_usable = options.is_one_chain and (options.leave, options.fol_form) == ("label", "exact")
        if is_usable and self._last_seen:
            return Suite.of(found, self.labels, *self._last_seen)
        return found


def _observation(chains: Chains, logits: Array, odds: Array, gap: Array) -> Observation:
    return Observation(loss.fol(odds, gap), predictions(logits) != chains.aims[0])


def log_objective(
    classifier: Classifier,
    options: FolFuzz,
    threat: Ball,
    points: Tensor,
    seeds: Tensor,
    classes: Tensor,
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """Return log(1 + Eq. 8), with the logits, log-odds and first-order gap behind it.

    Every term of 1 + Eq. 8 has the factor 1 - P(c1). The logarithm splits it off, so the gradient
    has Eq. 8's direction even where that factor underflows. The log-odds form has the log-odds in
    place of that logarithm, and no term for the k rivals.
    """
    odds, gradient, logits = loss.log_odds_gradient(classifier, points, classes)
    gap = loss.first_order_gap(gradient, points, seeds, threat, options.fol_form)
    if options.objective == "log-odds":
        return odds + ops.log1p(options.fol_weight * gap), (logits, odds, gap)
    rest = ops.ones_like(odds)
    if rivals := min(options.k, logits.shape[1]) - 1:
        shares = ops.softmax(loss.other_logits(logits, classes), axis=1)
        rest = rest + ops.sum(ops.top_k(shares, rivals)[0], axis=1)
    if options.fol_weight:
        rest = rest + options.fol_weight * gap
    return ops.log(rest) - ops.softplus(-odds), (logits, odds, gap)


def _step(
    classifier: Classifier,
    options: FolFuzz,
    threat: Ball,
    points: Tensor,
    seeds: Tensor,
    classes: Tensor,
    sizes: Tensor,
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    if options.objective == "log-odds" and not options.fol_weight:
        # One gradient gives both the step and the FOL.
        odds, gradient, logits = loss.log_odds_gradient(classifier, points, classes)
        seen = logits, odds, loss.first_order_gap(gradient, points, seeds, threat, options.fol_form)
    else:
        value, gradient, seen = engine.input_gradient(
            lambda at: log_objective(classifier, options, threat, at, seeds, classes),
            points,
            required=options.fol_weight > 0,
        )
        if options.step_rule != "steepest" and options.objective == "eq8":
            gradient = gradient * per_image(ops.exp(value))
    if options.paced:
        gap, span = loss.gap_and_range(gradient, points, seeds, threat)
        sizes = sizes * loss.pace(gap, span, options.paced == "squared")
    return options.move(threat, points, seeds, options.heading(threat, gradient), sizes), seen
