"""ADAPT (Lee et al., ISSTA 2020): neurons ranked by 29 features, with weights learned online."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from robot.base.records import Array, Rng
from robot.methods.fuzzers.neuron_search import NeuronSearch
from robot.methods.fuzzers.strategy import Strategy, Tally, highest, places
from robot.models.neurons import Neurons

FEATURES = 29
_LARGEST_WEIGHT = 5.0
_KINDS = (
    ("BatchNormalization",),
    ("Pooling",),
    ("Conv", "ZeroPadding"),
    ("Dense",),
    ("Activation", "ReLU", "ELU", "Softmax"),
    ("Add", "Concatenate", "Lambda"),
)


class Adapt(NeuronSearch):
    """Climbs the neurons that a learned ranking of their features favours."""

    neuron_weight: NonNegativeFloat = 0.005
    """Published: 0.5, which hardens more slowly."""
    selection: Literal["learned", "random"] = "learned"
    population: PositiveInt = 100
    history: PositiveInt = 300
    """The latest episodes, among which parents are chosen."""
    mutation: NonNegativeFloat = 1.0
    """The deviation of the noise on each child."""

    @property
    def chooses_by_coverage(self) -> bool:
        return self.selection == "learned"

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle, of_breeding = super().idle_options(in_corpus), ("history", "mutation")
        if not self.neuron_weight:
            return idle | dict.fromkeys(("selection", "population", *of_breeding), idle["neurons"])
        if self.selection == "random":
            return idle | dict.fromkeys(("population", *of_breeding), "the selection learned")
        if self.scope == "seed" and not (self.restart and self.queue_depth > self.population):
            needs = "a wider scope, or restart and a queue_depth above the population"
            return idle | dict.fromkeys(of_breeding, needs)
        return idle

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        if self.selection == "random":
            return Strategy(neurons, tally, self.neurons)
        return LearnedStrategy(self, neurons, tally)


def fixed_features(neurons: Neurons) -> Array:
    """Features 0 to 16, by neuron: quarter of the depth, rank of the mean weight, kind of layer."""
    count, layers = len(neurons), neurons.layers
    quarter = neurons.per_neuron(4 * np.arange(len(layers)) // len(layers))
    tenth = np.minimum(10 * places(neurons.mean_weights()) // count, 5)
    kind = neurons.per_neuron([_kind(one.layer) for one in layers])
    return np.concatenate([np.eye(4)[quarter], np.eye(6)[tenth], np.eye(7)[kind]], axis=1)


def _kind(layer: object) -> int:
    names = " ".join(base.__name__ for base in type(layer).__mro__)
    matches = (at for at, words in enumerate(_KINDS) if any(word in names for word in words))
    return next(matches, len(_KINDS))


def changing_features(counts: Array, by_flips: Array) -> Array:
    """Features 17 to 28, by line and neuron: covered by a flip, never covered, tenth by count."""
    covered = counts > 0
    total = covered.sum(axis=1, keepdims=True)
    tenth = 10 * places(counts) // np.maximum(total, 1)
    by_count = (tenth[..., None] == np.arange(10)) & covered[..., None]
    never = ~covered & (total > 0)  # All of these start at zero.
    return np.concatenate([by_flips[..., None], never[..., None], by_count], axis=2)


class Population:
    """Weight vectors, tried one per episode and then bred from those that covered the most."""

    def __init__(self, options: Adapt, neurons: int) -> None:
        self._options = options
        self.vectors: Array = np.empty((0, FEATURES))
        self.handed_out = self.reported = 0
        self._tried: list[Array] = []
        self._covered: list[Array] = []
        self._neurons = neurons

    def next_vector(self, rng: Rng) -> Array:
        size = self._options.population
        if not len(self.vectors):
            self.vectors = rng.uniform(-_LARGEST_WEIGHT, _LARGEST_WEIGHT, (size, FEATURES))
        elif self.reported >= size:
            self.vectors, self.handed_out, self.reported = self._children(rng), 0, 0
        # A batch may need more vectors than there are, before any episode has ended.
        self.handed_out += 1
        return np.asarray(self.vectors[(self.handed_out - 1) % size])

    def report(self, vector: Array, covered: Array) -> None:
        self.reported += 1
        self._tried.append(vector.copy())
        self._covered.append(covered.copy())
        del self._tried[: -self._options.history], self._covered[: -self._options.history]

    def parents(self) -> Array:
        """Half a population: greedily those that cover the most together, then the best alone."""
        covered, count = np.array(self._covered), (self._options.population + 1) // 2
        chosen: list[int] = []
        missing = covered
        while len(chosen) < count and missing.any():
            chosen.append(int(missing.sum(axis=1).argmax()))
            missing = missing[:, ~missing[chosen[-1]]]
        best = np.resize(np.argsort(-covered.sum(axis=1), kind="stable"), count)
        return np.asarray(np.array(self._tried)[[*chosen, *best][:count]])

    def _children(self, rng: Rng) -> Array:
        parents = self.parents()
        left, right = (np.tile(rng.permutation(parents), (2, 1)) for _ in range(2))
        mixed = np.where(rng.random(left.shape) < 0.5, left, right)[: self._options.population]
        noisy = mixed + rng.normal(0, self._options.mutation, mixed.shape)
        return np.asarray(noisy.clip(-_LARGEST_WEIGHT, _LARGEST_WEIGHT))

    def get_state(self) -> list[Array]:
        tried = np.reshape(self._tried, (-1, FEATURES))
        covered = np.reshape(self._covered, (-1, self._neurons)).astype(bool)
        return [self.vectors, np.array([self.handed_out, self.reported]), tried, covered]

    def set_state(self, state: Sequence[Array]) -> None:
        self.vectors, self._tried, self._covered = state[0], list(state[2]), list(state[3])
        self.handed_out, self.reported = map(int, state[1])


class LearnedStrategy(Strategy):
    """An episode tries one vector. In the corpus, that is a seed's whole stay."""

    memory = (("vector", np.float64, FEATURES), ("in_episode", bool))

    def __init__(self, options: Adapt, neurons: Neurons, tally: Tally) -> None:
        super().__init__(neurons, tally, options.neurons)
        count = len(tally.counts) if options.scope == "seed" else 1
        self.populations = [Population(options, len(neurons)) for _ in range(count)]

    def _population(self, row: int) -> Population:
        return self.populations[row % len(self.populations)]

    def begin(self, memory: Array) -> None:
        self._fixed = fixed_features(self.neurons)
        self._vectors, self._in_episode = memory["vector"], memory["in_episode"]

    def choose(self, rows: Array, levels: Array | None, rng: Rng) -> Array:
        for row in rows[~self._in_episode[rows]]:
            self._vectors[row] = self._population(row).next_vector(rng)
        self._in_episode[rows] = True
        for_fixed, for_changing = np.split(self._vectors[rows], [self._fixed.shape[1]], axis=1)
        lines = np.unique(self.tally.lines(rows))
        changing = changing_features(self.tally.counts[lines], self.tally.by_flips[lines])
        scores = for_fixed @ self._fixed.T + (changing @ for_changing[..., None])[..., 0]
        # Many neurons have the same features, and their order must not decide among them.
        return highest(scores + 1e-9 * rng.random(scores.shape), self.count)

    def end_episodes(self, memory: Array, rows: Array) -> None:
        for row in rows:
            self._population(row).report(memory["vector"][row], memory["episode"][row])
        memory["in_episode"][rows] = False

    def get_state(self) -> list[Array]:
        return self.populations[0].get_state()

    def set_state(self, state: Sequence[Array]) -> None:
        self.populations[0].set_state(state)
