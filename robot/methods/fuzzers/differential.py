"""DeepXplore's original form: make a model disagree with its peers, under an image constraint."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from robot import engine
from robot.base.errors import RobotError
from robot.base.records import Array, Record, Rng, Tensor
from robot.engine import ops
from robot.methods.fuzzers.search import Observation, SearchOptions, search, search_on
from robot.methods.fuzzers.strategy import any_of
from robot.methods.subject import Subject
from robot.methods.suite import Candidates
from robot.metrics.coverage import scaled
from robot.metrics.loss import logit_of
from robot.models.adapter import Classifier
from robot.models.neurons import logits_and_neurons, neurons_of
from robot.threats.balls import PIXEL_AXES, Threat, predictions

Constraint: TypeAlias = Literal["none", "light", "occlusion", "blackout"]

_DISAGREEMENT = -2


class Differential(Record):
    target_weight: NonNegativeFloat = 1.0
    """Lambda 1, on the logit of the model under test."""
    neuron_weight: NonNegativeFloat = 0.1
    """Lambda 2."""
    threshold: float = Field(0.0, ge=0, lt=1)
    iterations: PositiveInt = 50
    step_size: PositiveFloat = 10 / 255
    occlusion: tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt] = (0, 0, 10, 10)
    """Top, left, height and width."""
    blackout: PositiveInt = 6
    """The side of a patch."""

    def published_steps(self, output: Literal["last", "changes"]) -> SearchOptions:
        return SearchOptions(
            iterations=self.iterations,
            step_rule="rms",
            step_size=self.step_size,
            jitter=False,
            random_start=False,
            bounds="none",
            output=output,
            stop_at_flip=True,
        )


class DifferentialFuzzer:
    """Keeps one coverage for each model, which only a disagreement adds to."""

    def __init__(
        self, options: Differential, constraint: Constraint, steps: SearchOptions, subject: Subject
    ) -> None:
        self.options, self.constraint, self.steps = options, constraint, steps
        self.peers, self.leaves_ball = subject.peers, steps.leaves_ball
        image = subject.train.images(slice(1))
        top, left = options.occlusion[:2]
        if constraint == "occlusion" and not image[0, top:, left:].size:
            raise RobotError("generators.deepxplore.differential.occlusion misses the image.")
        layouts = [neurons_of(model, image) for model in (subject.classifier, *subject.peers)]
        self.widths = [width for layout in layouts for width in layout.widths]
        self.owners = np.repeat(np.arange(len(layouts)), [len(layout) for layout in layouts])
        self.covered = np.zeros(len(self.owners), bool)
        self.revisit = None if self.leaves_ball else self._revisit

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        guide = _Guide(self, classifier, seeds, labels, threat, rng)
        return search(guide, self.steps, seeds, threat, rng)

    def _revisit(
        self, memory: Array, starts: Array, classifier: Classifier, seeds: Array, *task: Any
    ) -> tuple[Candidates, Array]:
        """As published, a seed is searched until the models disagree."""
        guide = _Guide(self, classifier, seeds, *task)
        found, _ = search_on(guide, self.steps, seeds, guide.threat, guide.rng, starts)
        return found, ~guide.disagreed

    def get_state(self) -> list[Array]:
        return [self.covered]

    def set_state(self, state: Sequence[Array]) -> None:
        [self.covered] = state


class _Guide:
    learns = True

    def __init__(
        self,
        fuzzer: DifferentialFuzzer,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> None:
        self.fuzzer, self.classifier, self.threat, self.rng = fuzzer, classifier, threat, rng
        self.seeds, self.classes = seeds, labels
        if fuzzer.steps.output != "last":  # As published, labels play no part.
            self.classes = classifier.predict(seeds).astype(labels.dtype)
        self.disagreed = np.zeros(len(seeds), bool)
        self.chosen = np.zeros((len(seeds), len(fuzzer.owners)), np.float32)

    def start(self, points: Array, rows: Array) -> Array:
        fuzzer = self.fuzzer
        self.chosen[rows] = 0
        for owner in range(1 + len(fuzzer.peers)):
            own = fuzzer.owners == owner
            allowed = own if fuzzer.covered[own].all() else own & ~fuzzer.covered
            self.chosen[rows] += any_of(np.tile(allowed, (len(rows), 1)), 1, self.rng)
        return np.asarray(self.classes[rows])

    def step(
        self, points: Array, rows: Array, classes: Array, sizes: Array
    ) -> tuple[Array, Observation]:
        aims = classes, self.chosen[rows], self._windows(len(rows))
        rules = self.fuzzer.options, self.fuzzer.constraint, self.fuzzer.steps, self.fuzzer.peers
        moved, seen = self.classifier.run(
            _step, rules, self.threat, points, self.seeds[rows], aims, sizes
        )
        return moved, _observation(classes, *seen)

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation:
        return _observation(classes, *self.classifier.run(_all_models, self.fuzzer.peers, points))

    def worth_queueing(self, rows: Array, feedback: Array, flipped: Array) -> Array:
        fuzzer = self.fuzzer
        self.disagreed[rows] |= flipped
        levels = scaled(feedback[flipped], fuzzer.widths)
        fuzzer.covered |= (levels > fuzzer.options.threshold).any(axis=0)
        return np.zeros(len(rows), bool)

    def end_episodes(self, rows: Array) -> None:
        """Each seed has one chain."""

    def _windows(self, count: int) -> Array:
        """Where each step may act."""
        options, sides = self.fuzzer.options, self.seeds.shape[1:3]
        corners, sizes = np.tile(options.occlusion[:2], (count, 1)), options.occlusion[2:]
        if self.fuzzer.constraint == "blackout":
            sizes = options.blackout, options.blackout
            corners = self.rng.integers(
                np.maximum(np.subtract(sides, sizes), 0) + 1, size=(count, 2)
            )
        down, across = (np.arange(sides[axis]) - corners[:, [axis]] for axis in (0, 1))
        down, across = (down >= 0) & (down < sizes[0]), (across >= 0) & (across < sizes[1])
        return np.asarray(down[:, :, None, None] & across[:, None, :, None], np.float32)


def _observation(classes: Array, logits: Sequence[Array], values: Array) -> Observation:
    """Models that change their answer together still agree. Without peers, a change counts."""
    first, *others = map(predictions, logits)
    if not others:
        return Observation(values, first)
    agree = np.all([first == other for other in others], axis=0)
    return Observation(values, np.where(agree, classes, _DISAGREEMENT))


def _all_models(
    classifier: Classifier, peers: tuple[Classifier, ...], points: Tensor
) -> tuple[tuple[Tensor, ...], Tensor]:
    logits, values = zip(
        *(logits_and_neurons(m, points) for m in (classifier, *peers)), strict=True
    )
    return logits, ops.concatenate(values, axis=1)


def constrained(constraint: Constraint, heading: Tensor, window: Tensor) -> Tensor:
    if constraint == "light":
        return ops.ones_like(heading) * ops.mean(heading, axis=PIXEL_AXES, keepdims=True)
    if constraint == "blackout":
        darker = ops.sum(heading * window, axis=PIXEL_AXES, keepdims=True) < 0
        return ops.where(darker, -window, 0.0) * ops.ones_like(heading)
    return heading * window if constraint == "occlusion" else heading


def _step(
    classifier: Classifier,
    rules: tuple[Differential, Constraint, SearchOptions, tuple[Classifier, ...]],
    threat: Threat,
    points: Tensor,
    seeds: Tensor,
    aims: tuple[Tensor, Tensor, Tensor],
    sizes: Tensor,
) -> tuple[Tensor, tuple[tuple[Tensor, ...], Tensor]]:
    (options, constraint, steps, peers), (classes, chosen, window) = rules, aims

    def objective(at: Tensor) -> tuple[Tensor, tuple[tuple[Tensor, ...], Tensor]]:
        logits, values = _all_models(classifier, peers, at)
        own, *others = (logit_of(one, classes) for one in logits)
        neurons = options.neuron_weight * ops.sum(chosen * values, axis=1)
        return sum(others) - options.target_weight * own + neurons, (logits, values)

    _, gradient, seen = engine.input_gradient(objective, points)
    heading = constrained(constraint, steps.heading(threat, gradient), window)
    return steps.move(threat, points, seeds, heading, sizes), seen
