"""What ADAPT, DLFuzz and DeepXplore share: climb some chosen neurons while leaving a class.

They differ in their `Strategy`, which chooses the neurons for each chain.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from robot import engine
from robot.base.records import Array, Rng, Tensor
from robot.engine import ops
from robot.methods.fuzzers.search import (
    NEEDS_FEEDBACK,
    Observation,
    SearchOptions,
    search,
    search_on,
)
from robot.methods.fuzzers.strategy import Strategy, Tally, highest
from robot.methods.subject import Subject
from robot.methods.suite import Candidates, Suite
from robot.metrics.coverage import scaled
from robot.metrics.loss import log_odds, logit_of, other_logits
from robot.models.adapter import Classifier
from robot.models.neurons import Neurons, logits_and_neurons, neurons_of
from robot.threats.balls import Threat, predictions

_SEEDS_AT_ONCE = 256
_RIVALS = 4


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
    scope: Literal["run", "lineage", "seed"] = "run"
    """Coverage, and anything learned, is the whole run's or each seed's own. With `lineage` the
    coverage is the seed's, while that is in the corpus, and the run shares the learning."""

    @property
    def ranks_logits(self) -> bool:
        """The class term is DLFuzz's sum of logits, instead of minus half the probability."""
        return False

    @property
    def ranks_as_it_steps(self) -> bool:
        """Each step ranks the logits in its own pass, and a chain needs none beforehand."""
        return False

    @property
    def chooses_by_coverage(self) -> bool:
        return True

    def gain_needed(self, numbers: Array) -> Array:
        """The feedback rule: a test must be the first to cover more than this share of neurons."""
        return np.zeros(len(numbers))

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle = super().idle_options(in_corpus)
        if not self.neuron_weight:
            idle["neurons"] = "a neuron_weight above 0"
        is_steered = self.neuron_weight and self.chooses_by_coverage
        if not is_steered and not self.follows_feedback(in_corpus):
            needs = f"neurons that are chosen by coverage, {NEEDS_FEEDBACK}"
            idle |= dict.fromkeys(("threshold", "scope"), needs)
        return idle

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        return Strategy(neurons, tally, self.neurons)

    def bind(self, subject: Subject) -> "NeuronFuzzer":
        return NeuronFuzzer(self, neurons_of(subject.classifier, subject.train.images(slice(1))))


class NeuronFuzzer:
    """One of the three fuzzers, with what it has learned in a run."""

    def __init__(self, options: NeuronSearch, neurons: Neurons) -> None:
        self.options, self.neurons, self.leaves_ball = options, neurons, options.leaves_ball
        self.seeds_done, self.random_start = 0, options.random_start
        self._forget(1)
        covered = ("episode", bool, len(neurons))
        self.memory = [("visits", np.int64), covered, *self.strategy.memory]
        if options.scope == "lineage":
            self.memory += [("counts", np.int32, len(neurons)), ("by_flips", bool, len(neurons))]
        # What is forgotten after each search cannot judge the next.
        self.revisit = None if options.scope == "seed" else self._revisit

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
            guide = self._guide(
                np.zeros(len(some), self.memory), classifier, some, own, threat, rng
            )
            points = None if starts is None else starts[start : start + _SEEDS_AT_ONCE]
            images, rows = search(guide, self.options, some, threat, rng, points)
            found.append(Candidates(images, rows + start))
            self.seeds_done += len(some)
        return Candidates.joined(found)

    def _revisit(
        self,
        memory: Array,
        starts: Array,
        classifier: Classifier,
        seeds: Array,
        labels: Array,
        threat: Threat,
        rng: Rng,
    ) -> tuple[Candidates | Suite, Array]:
        options, guide = self.options, self._guide(memory, classifier, seeds, labels, threat, rng)
        found, promising = search_on(guide, options, seeds, threat, rng, starts)
        self.seeds_done += int(np.count_nonzero(memory["visits"] == 0))
        memory["visits"] += 1
        if options.is_one_chain and options.leave == "label":
            return Suite.without_fol(found, labels, guide.last_logits), promising
        return found, promising

    def dismiss(self, memory: Array) -> None:
        """A seed's episode ends when it leaves the corpus."""
        self.strategy.end_episodes(memory, np.arange(len(memory)))

    def _guide(self, memory: Array, *task: Any) -> "NeuronGuide":
        if self.options.scope == "seed":
            self._forget(len(memory))
        elif self.options.scope == "lineage":
            self.tally.counts, self.tally.by_flips = memory["counts"], memory["by_flips"]
        self.strategy.begin(memory)
        return NeuronGuide(self, memory, *task)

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
        memory: Array,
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
        self.memory, self.episodes = memory, memory["episode"]
        self.last_logits = np.empty(0)
        """At the points that the latest step was taken from."""
        self.chosen = np.zeros(self.episodes.shape, np.float32)
        self.logit_weights = np.zeros((len(seeds), 1), np.float32)

    def start(self, points: Array, rows: Array) -> Array:
        options, strategy, levels = self.options, self.fuzzer.strategy, None
        if strategy.reads_levels or (options.ranks_logits and not options.ranks_as_it_steps):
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
        self.last_logits = seen[0]
        return moved, Observation(seen[1], predictions(seen[0]))

    def observe(self, points: Array, rows: Array, classes: Array) -> Observation:
        logits, values = self.classifier.run(logits_and_neurons, points)
        return Observation(values, predictions(logits))

    def worth_queueing(self, rows: Array, feedback: Array, flipped: Array) -> Array:
        fuzzer = self.fuzzer
        covered = scaled(feedback, fuzzer.neurons.widths) > self.options.threshold
        credited = covered
        if self.options.scope == "lineage":
            # Episodes of different seeds compete, so none is credited with what its start covers.
            known = self.memory["counts"][rows] > 0
            credited = covered & ~known & known.any(axis=1, keepdims=True)
        self.episodes[rows] |= credited
        gain = fuzzer.tally.add(rows, covered, flipped) / len(fuzzer.neurons)
        earlier = (fuzzer.seeds_done + rows) * (self.options.scope != "lineage")
        return np.asarray(gain > self.options.gain_needed(earlier + 1))

    def end_episodes(self, rows: Array) -> None:
        self.fuzzer.strategy.end_episodes(self.memory, rows)
        self.episodes[rows] = False


def ranked_weights(logits: Array, first: Array) -> Array:
    """DLFuzz's weights on the logits: -1 on the class `first`, and 0.5 on its four best rivals."""
    is_first = np.arange(logits.shape[1]) == first[:, None]
    return np.asarray(0.5 * highest(np.where(is_first, -np.inf, logits), _RIVALS) - is_first)


def objective(
    classifier: Classifier, options: NeuronSearch, points: Tensor, aims: tuple[Tensor, ...]
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """The class term plus the weighted sum of the chosen neurons; and the logits and neurons."""
    classes, logit_weights, chosen = aims
    logits, values = logits_and_neurons(classifier, points)
    if options.ranks_as_it_steps:
        first = classes if options.leave == "label" else ops.argmax(logits, axis=1)
        rivals = ops.top_k(other_logits(logits, first), min(_RIVALS, logits.shape[1] - 1))[0]
        away = 0.5 * ops.sum(rivals, axis=1) - logit_of(logits, first)
    elif options.ranks_logits:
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
