"""What ADAPT, DLFuzz and DeepXplore share: climb some chosen neurons while leaving a class.

They differ in their `Strategy`, which chooses the neurons for each chain.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.classifier.adapter import Classifier
from robot.classifier.neurons import Neurons, logits_and_neurons, neurons_of
from robot.engine import ops
from robot.methods.fuzzers.search import Observation, SearchOptions, search
from robot.methods.fuzzers.strategy import Strategy, Tally, highest
from robot.methods.subject import Subject
from robot.methods.suite import Candidates
from robot.metrics.coverage import scaled
from robot.metrics.loss import log_odds
from robot.threats.balls import Threat, predictions

_SEEDS_AT_ONCE = 256


class NeuronSearch(SearchOptions):
    paper_seeds: ClassVar[int] = 1000
    """Seeds in a round under `paper`, where each takes hundreds of steps."""

    neurons: PositiveInt = 10
    """Chosen for each chain."""
    neuron_weight: NonNegativeFloat = 0.5
    threshold: float = Field(0.5, ge=0, lt=1)
    """Above which a neuron, scaled within its layer, is covered."""
    leave: Literal["label", "prediction"] = "label"
    """The class to leave: the seed's true label, or as published its prediction."""
    scope: Literal["run", "seed"] = "run"
    """How long coverage and anything learned lasts."""

    @property
    def ranks_logits(self) -> bool:
        """The class term is DLFuzz's sum of logits, instead of minus half the probability."""
        return False

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        return Strategy(neurons, tally, self.neurons)

    def bind(self, subject: Subject) -> "NeuronFuzzer":
        return NeuronFuzzer(self, neurons_of(subject.classifier, subject.train.images(slice(1))))


class NeuronFuzzer:
    """One of the three fuzzers, with what it has learned in a run."""

    takes_resident = True

    def __init__(self, options: NeuronSearch, neurons: Neurons) -> None:
        self.options, self.neurons, self.leaves_ball = options, neurons, options.leaves_ball
        self.seeds_done, self.random_start = 0, options.random_start
        self._forget(1)

    def _forget(self, lines: int) -> None:
        self.tally = Tally(lines, len(self.neurons))
        self.strategy = self.options.strategy(self.neurons, self.tally)

    def generate(
        self, classifier: Classifier, seeds: Array, labels: Array, threat: Threat, rng: Rng
    ) -> Candidates:
        return self.generate_from(None, classifier, seeds, labels, threat, rng)

    def generate_from(
        self,
        starts: Array | None,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> Candidates:
        found = []
        for start in range(0, len(seeds), _SEEDS_AT_ONCE):
            some, own = (array[start : start + _SEEDS_AT_ONCE] for array in (seeds, labels))
            if self.options.scope == "seed":
                self._forget(len(some))
            self.strategy.begin(len(some), rng)
            guide = NeuronGuide(self, classifier, some, own, threat, rng)
            points = None if starts is None else starts[start : start + _SEEDS_AT_ONCE]
            images, rows = search(guide, self.options, some, threat, rng, points)
            found.append(Candidates(images, rows + start))
            self.seeds_done += len(some)
        return Candidates.joined(found)

    def get_state(self) -> list[Array]:
        if self.options.scope == "seed":
            return []
        tally = self.tally
        return [np.array(self.seeds_done), tally.counts, tally.by_flips, *self.strategy.get_state()]

    def set_state(self, state: Sequence[Array]) -> None:
        self.seeds_done, self.tally.counts, self.tally.by_flips = int(state[0]), *state[1:3]
        self.strategy.set_state(state[3:])


class NeuronGuide:
    """The objective and the feedback rule of one search: queue what covers a new neuron."""

    learns = True

    def __init__(
        self,
        fuzzer: NeuronFuzzer,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> None:
        self.fuzzer, self.options, self.classifier = fuzzer, fuzzer.options, classifier
        self.seeds, self.classes, self.threat, self.rng = seeds, labels, threat, rng
        if self.options.leave == "prediction":
            self.classes = classifier.predict(seeds).astype(labels.dtype)
        self.episodes = np.zeros((len(seeds), len(fuzzer.neurons)), bool)
        self.chosen = np.zeros(self.episodes.shape, np.float32)
        self.logit_weights = np.zeros((len(seeds), 1), np.float32)

    def start(self, points: Array, rows: Array) -> Array:
        options, strategy, levels = self.options, self.fuzzer.strategy, None
        if options.ranks_logits or strategy.reads_levels:
            logits, values = self.classifier.run(logits_and_neurons, points)
            levels = scaled(values, self.fuzzer.neurons.widths)
            first = self.classes[rows] if options.leave == "label" else logits.argmax(axis=1)
            self.logit_weights = np.zeros((len(self.seeds), logits.shape[1]), np.float32)
            self.logit_weights[rows] = ranked_weights(logits, first)
        self.chosen[rows] = strategy.choose(rows, levels, self.rng)
        return np.asarray(self.classes[rows])

    def step(
        self, points: Array, rows: Array, classes: Array, sizes: Array
    ) -> tuple[Array, Observation]:
        aims = classes, self.logit_weights[rows], self.chosen[rows]
        moved, seen = self.classifier.run(
            _step, self.options, self.threat, points, self.seeds[rows], aims, sizes
        )
        return moved, Observation(seen[1], predictions(seen[0]))

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation:
        logits, values = self.classifier.run(logits_and_neurons, points)
        return Observation(values, predictions(logits))

    def worth_queueing(self, rows: Array, feedback: Array, flipped: Array) -> Array:
        fuzzer = self.fuzzer
        covered = scaled(feedback, fuzzer.neurons.widths) > self.options.threshold
        self.episodes[rows] |= covered
        gain = fuzzer.tally.add(rows, covered, flipped) / len(fuzzer.neurons)
        # DLFuzz asks less of each later seed, as new coverage gets scarce.
        least = 0.01 / (fuzzer.seeds_done + rows + 1) if self.options.ranks_logits else 0
        return np.asarray(gain > least)

    def end_episodes(self, rows: Array) -> None:
        self.fuzzer.strategy.end_episodes(rows, self.episodes[rows], self.rng)
        self.episodes[rows] = False


def ranked_weights(logits: Array, first: Array) -> Array:
    """DLFuzz's weights on the logits: -1 on the class `first`, and 0.5 on its four best rivals."""
    is_first = np.arange(logits.shape[1]) == first[:, None]
    return np.asarray(0.5 * highest(np.where(is_first, -np.inf, logits), 4) - is_first)


def objective(
    classifier: Classifier, options: NeuronSearch, points: Tensor, aims: tuple[Tensor, ...]
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The class term plus the weighted sum of the chosen neurons; and the logits and neurons."""
    classes, logit_weights, chosen = aims
    logits, values = logits_and_neurons(classifier, points)
    if options.ranks_logits:
        away = ops.sum(logit_weights * logits, axis=1)
    else:
        # -0.5 * P(class), less a constant. This form keeps its gradient on a confident model.
        away = 0.5 * ops.sigmoid(log_odds(logits, classes))
    return away + options.neuron_weight * ops.sum(chosen * values, axis=1), (logits, values)


def _step(
    classifier: Classifier,
    options: NeuronSearch,
    threat: Threat,
    points: Tensor,
    seeds: Tensor,
    aims: tuple[Tensor, ...],
    sizes: Tensor,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    _, gradient, seen = engine.input_gradient(
        lambda at: objective(classifier, options, at, aims), points
    )
    return options.move(threat, points, seeds, options.heading(threat, gradient), sizes), seen
