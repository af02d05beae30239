"""FOL-Fuzz: Algorithm 3 of RobOT (Wang et al., ICSE 2021).

It climbs Eq. 8, P(c2) + ... + P(ck) - P(c1) + lambda * FOL, over the k likeliest classes, and
goes on from a test whose FOL is the highest yet or below xi. All seeds, of shape (n, H, W, C),
move at once. `harden`'s preset departs from this: it climbs the log-odds without the FOL term,
and uses FOL to size each step and to rank the seeds of the corpus.
"""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from robot import engine
from robot.base.records import Array, Arrays, Rng, Tensor
from robot.classifier.adapter import Classifier
from robot.engine import ops
from robot.methods.fuzzers.search import (
    NEEDS_FEEDBACK,
    Observation,
    SearchOptions,
    search,
    search_on,
)
from robot.methods.suite import Candidates, Suite
from robot.metrics import loss
from robot.threats.balls import Threat, per_image, predictions

_FASTEST_PACE = 3.0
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
    fol_weight: NonNegativeFloat = 0.1
    """Lambda. The paper uses 1, which hardens more slowly."""
    fol_steps: PositiveInt | None = None
    """The steps of each chain, from its first, that pay for the FOL term. By default all."""
    xi: NonNegativeFloat = 1e-18
    """A point with a FOL below this has converged, and is queued."""
    feedback: Literal["rising", "rank"] = "rising"
    """What keeps a seed in the corpus besides `xi`: its highest FOL yet, as published; or a FOL
    above the lowest share of its cycle, which is `corpus.retire`."""
    fol_form: loss.FolForm = "exact"
    leave: Literal["label", "prediction", "seed"] = "label"
    """The class c1: the true label, the popped item's prediction (as published), or the seed's."""
    least_fol: NonNegativeFloat = 0.0
    """Pass over seeds with a lower FOL, which a raw step would hardly move."""
    paced: bool = False
    """Scale each step by the share of the loss's range that FOL says is left to gain."""
    further: float = Field(0.0, ge=0, le=1)
    """After a single chain, this share of the seeds takes one more step: those of highest FOL."""
    steer_by: Literal["fol", "random"] = "fol"
    """`random` is the control for those two: the same steps, dealt out to the seeds by lot."""

    @property
    def retires_by_fol(self) -> bool:
        return self.feedback == "rank"

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle = super().idle_options(in_corpus)
        if not self.follows_feedback(in_corpus):
            idle["xi"] = NEEDS_FEEDBACK
        if not in_corpus:
            idle["feedback"] = "a corpus with feedback"
        if self.objective != "eq8":
            idle["k"] = "the objective eq8"
        if not self.fol_weight or (self.fol_steps or 0) > self.iterations:
            idle["fol_steps"] = "a fol_weight above 0, and more iterations than fol_steps"
        if not self.is_one_chain:
            idle["further"] = "one chain: queue_depth 1, output last and no stop_at_flip"
        if not self.paced and not (self.further and self.is_one_chain):
            idle["steer_by"] = "paced or further"
        return idle

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        return self._search(None, None, classifier, seeds, labels, threat, rng)[0]

    def generate_from(
        self,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> Candidates | Suite:
        return self.revisit(None, starts, classifier, seeds, labels, threat, rng)[0]

    def revisit(
        self,
        memory: Array | None,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> tuple[Candidates | Suite, Array]:
        found, seen, promising = self._search(
            memory, starts, classifier, seeds, labels, threat, rng
        )
        if self.is_one_chain and (self.leave, self.fol_form) == ("label", "exact") and seen:
            return Suite.of(found, labels, *seen), promising
        return found, promising

    def _search(
        self,
        memory: Array | None,
        starts: Array | None,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> tuple[Candidates, Arrays, Array]:
        """The tests, what the last step saw, and the seeds that are worth a further visit."""
        if self.leave == "seed":
            labels = classifier.predict(seeds).astype(labels.dtype)
        guide, rows = FolGuide(self, classifier, seeds, labels, threat, rng), np.arange(len(seeds))
        promising = np.zeros(len(seeds), bool)
        if self.least_fol:
            rows = rows[guide.observe(seeds, rows, labels).feedback > self.least_fol]
            guide = FolGuide(self, classifier, seeds[rows], labels[rows], threat, rng)
            starts = None if starts is None else starts[rows]
        if not len(rows):
            return Candidates(seeds[:0], rows), (), promising
        if memory is None or starts is None:
            found = search(guide, self, guide.seeds, threat, rng, starts)
        else:
            guide.highest_fol = memory["highest_fol"][rows]
            found, favoured = search_on(guide, self, guide.seeds, threat, rng, starts)
            promising[rows] = favoured & guide.converged if self.retires_by_fol else favoured
            memory["highest_fol"][rows] = guide.highest_fol
        tests = found.images
        if self.further and self.is_one_chain:
            tests = self._step_further(guide, tests, rng)
        return Candidates(tests, rows[found.seed_indices]), guide.last_seen, promising

    def _step_further(self, guide: "FolGuide", tests: Array, rng: Rng) -> Array:
        earlier, count = guide.last_seen, math.ceil(self.further * len(tests))
        scores = loss.fol(*earlier[1:]) if self.steer_by == "fol" else rng.random(len(tests))
        rows = np.argsort(-np.nan_to_num(scores), kind="stable")[:count]
        sizes = self.step_sizes(count, guide.threat, rng)
        moved, _ = guide.step(tests[rows], rows, guide.classes[rows], sizes)
        order = np.arange(len(tests))
        order[rows] = len(tests) + np.arange(count)
        pairs = zip(earlier, guide.last_seen, strict=True)
        guide.last_seen = tuple(np.concatenate(pair)[order] for pair in pairs)
        return np.concatenate([tests, moved])[order]


class FolGuide:
    """The objective and the feedback rule of one search."""

    learns = False

    def __init__(
        self,
        options: FolFuzz,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> None:
        self._rng = rng
        self.options, self.classifier, self.threat = options, classifier, threat
        self.seeds, self.labels = seeds, labels
        self.highest_fol, self.converged = np.zeros(len(seeds)), np.zeros(len(seeds), bool)
        self.classes = labels
        """Those that the latest chains try to leave."""
        self.last_seen: Arrays = ()
        """The logits, log-odds and gap at the points that the latest step was taken from."""
        self._steps_in_chain = 0

    def start(self, points: Array, rows: Array) -> Array:
        self._steps_in_chain = 0
        if self.options.leave == "prediction":
            self.classes = self.classifier.predict(points).astype(self.labels.dtype)
        else:
            self.classes = self.labels[rows]
        return self.classes

    def step(
        self, points: Array, rows: Array, classes: Array, sizes: Array
    ) -> tuple[Array, Observation]:
        options, has_fol_gradient = self.options, self.classifier.has_second_derivative
        if not has_fol_gradient or self._steps_in_chain >= (options.fol_steps or math.inf):
            options = options.but(fol_weight=0.0)
        lots = self._rng.random(len(rows), np.float32) if options.steer_by == "random" else sizes
        try:
            moved, seen = self.classifier.run(
                _step, options, self.threat, points, self.seeds[rows], classes, sizes, lots
            )
        except engine.NoGradientError:
            self.classifier.has_second_derivative = False
            self.classifier.warn(_FIRST_ORDER_ONLY)
            return self.step(points, rows, classes, sizes)
        self.last_seen, self._steps_in_chain = seen, self._steps_in_chain + 1
        return moved, _observation(*seen)

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation:
        _, seen = self.classifier.run(
            log_objective, self.options, self.threat, points, self.seeds[rows], classes
        )
        return _observation(*seen)

    def worth_queueing(self, rows: Array, feedback: Array, flipped: Array) -> Array:
        rising = feedback >= self.highest_fol[rows]
        self.highest_fol[rows[rising]] = feedback[rising]
        self.converged[rows] |= (converged := feedback < self.options.xi)
        return np.asarray(rising | converged)

    def end_episodes(self, rows: Array) -> None:
        """The highest FOL is the seed's, and outlasts an episode."""


def _observation(logits: Array, odds: Array, gap: Array) -> Observation:
    return Observation(loss.fol(odds, gap), predictions(logits))


def log_objective(
    classifier: Classifier,
    options: FolFuzz,
    threat: Threat,
    points: Tensor,
    seeds: Tensor,
    classes: Tensor,
) -> tuple[Tensor, tuple[Tensor, Tensor, Tensor]]:
    """log(1 + Eq. 8), with the logits, log-odds and first-order gap behind it.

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


def _pace(gradient: Tensor, points: Tensor, seeds: Tensor, threat: Threat) -> Tensor:
    """3 * FOL / (FOL + the FOL of the opposite gradient), for each point.

    The denominator is the whole range of the linearised loss over the ball. The factor is thus
    1.5 at a random start, and falls to 0 as a search converges, like a Frank-Wolfe step.
    """
    up, down = (
        ops.maximum(loss.first_order_gap(slope, points, seeds, threat, "exact"), 0.0)
        for slope in (gradient, -gradient)
    )
    return _FASTEST_PACE * up / ops.maximum(up + down, 1e-30)


def _step(
    classifier: Classifier,
    options: FolFuzz,
    threat: Threat,
    points: Tensor,
    seeds: Tensor,
    classes: Tensor,
    sizes: Tensor,
    lots: Tensor,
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
        paces = _pace(gradient, points, seeds, threat)
        sizes = sizes * (paces if options.steer_by == "fol" else ops.take(paces, ops.argsort(lots)))
    return options.move(threat, points, seeds, options.heading(threat, gradient), sizes), seen
