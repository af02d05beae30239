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
from robot.base.records import Array, Arrays, Rng, Tensor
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
from robot.models.adapter import Classifier
from robot.threats.balls import Threat, per_image, predictions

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
    feedback: Literal["rising", "rank", "update"] = "rising"
    """What keeps a seed in the corpus. `rising`: its highest FOL yet, or one below `xi`, as
    published. `rank`: a FOL above the lowest share of its cycle, which is `corpus.retire`, or below
    `xi`. `update`: the FOL that the update's own backward pass finds; see `hardening.steering`."""
    fol_form: loss.FolForm = "exact"
    leave: Literal["label", "prediction", "seed"] = "label"
    """The class c1: the true label, the popped item's prediction (as published), or the seed's."""
    least_fol: NonNegativeFloat = 0.0
    """Pass over seeds with a lower FOL, which a raw step would hardly move."""
    paced: bool | Literal["squared"] = False
    """Scale each step by the share of the loss's range that FOL says is left to gain, or by
    its square: see `loss.pace`."""

    @property
    def retires_by_fol(self) -> bool:
        return self.feedback == "rank"

    @property
    def deepened(self) -> Callable[[int], "FolFuzz"] | None:
        if self.feedback != "update" or not self.is_one_chain or self.leaves_ball:
            return None
        return lambda steps: self.but(iterations=self.iterations + steps)

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle = super().idle_options(in_corpus)
        if not self.follows_feedback(in_corpus):
            idle["xi"] = NEEDS_FEEDBACK
        elif self.deepened and in_corpus:
            idle["xi"] = "the feedback rising or rank"
        if not in_corpus:
            idle["feedback"] = "a corpus with feedback"
        if self.objective != "eq8":
            idle["k"] = "the objective eq8"
        if not self.fol_weight or (self.fol_steps or 0) > self.iterations:
            idle["fol_steps"] = "a fol_weight above 0, and more iterations than fol_steps"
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
        guide, rows = FolGuide(self, classifier, seeds, labels, threat), np.arange(len(seeds))
        promising = np.zeros(len(seeds), bool)
        if self.least_fol:
            rows = rows[guide.observe(seeds, rows, labels).feedback > self.least_fol]
            guide = FolGuide(self, classifier, seeds[rows], labels[rows], threat)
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
        return Candidates(found.images, rows[found.seed_indices]), guide.last_seen, promising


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
    ) -> None:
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
        try:
            moved, seen = self.classifier.run(
                _step, options, self.threat, points, self.seeds[rows], classes, sizes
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


def _step(
    classifier: Classifier,
    options: FolFuzz,
    threat: Threat,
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
