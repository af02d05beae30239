"""DLFuzz (Guo et al., ESEC/FSE 2018), and the form of it that the RobOT paper ran."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from robot.base.records import Array, Rng, as_items
from robot.classifier.neurons import Neurons
from robot.methods.fuzzers.neuron_search import NeuronSearch
from robot.methods.fuzzers.strategy import Strategy, Tally, any_of, highest, places

Rule: TypeAlias = Literal["often", "rarely", "weight", "threshold"]


class DLFuzz(NeuronSearch):
    """Raises four rival logits and some neurons, chosen by one of four rules."""

    neurons: PositiveInt = 5
    neuron_weight: NonNegativeFloat = 0.05
    """Published: 0.5."""
    strategies: Annotated[tuple[Rule, ...], BeforeValidator(as_items), Field(min_length=1)] = (
        "weight",
    )
    """Several share the neurons of each chain."""
    form: Literal["original", "adapt"] = "original"
    """`adapt`: ADAPT's objective, one strategy for each episode in turn, and no sampling."""

    @property
    def ranks_logits(self) -> bool:
        return self.form == "original"

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        return FixedRules(self, neurons, tally)


class FixedRules(Strategy):
    def __init__(self, options: DLFuzz, neurons: Neurons, tally: Tally) -> None:
        super().__init__(neurons, tally, options.neurons)
        self._options, self.reads_levels = options, "threshold" in options.strategies
        is_dense = neurons.per_neuron(["Dense" in type(o.layer).__name__ for o in neurons.layers])
        self._may_be_near = ~is_dense | is_dense.all()

    def begin(self, seeds: int, rng: Rng) -> None:
        weights = self.neurons.mean_weights()
        self._heavy = (places(weights) < max(len(weights) // 10, 1)) & (weights > 0)
        self._turns = np.arange(seeds)

    def choose(self, rows: Array, levels: Array | None, rng: Rng) -> Array:
        rules, counts = self._options.strategies, self.tally.counts[self.tally.lines(rows)]
        if self._options.form == "adapt":
            by_rule = np.stack([self._by(rule, self.count, counts, levels, rng) for rule in rules])
            return np.asarray(by_rule[self._turns[rows] % len(rules), np.arange(len(rows))])
        quotas = map(len, np.array_split(np.arange(self.count), len(rules)))
        by_quota = zip(rules, quotas, strict=True)
        chosen = [self._by(rule, quota, counts, levels, rng) for rule, quota in by_quota]
        return np.asarray(np.sum(chosen, axis=0))

    def end_episodes(self, rows: Array, covered: Array, rng: Rng) -> None:
        self._turns[rows] += 1

    def _by(self, rule: Rule, quota: int, counts: Array, levels: Array | None, rng: Rng) -> Array:
        if rule == "weight":
            return any_of(np.broadcast_to(self._heavy, counts.shape), quota, rng)
        if rule == "threshold":
            assert levels is not None
            above = np.where(self._may_be_near, levels - self._options.threshold, np.inf)
            raised = any_of((above > 0) & (above < 0.25), quota - quota // 2, rng)
            return np.asarray(raised - any_of((above < 0) & (above > -0.2), quota // 2, rng))
        odds = counts if rule == "often" else counts.max(axis=1, keepdims=True) - counts
        if self._options.form == "adapt":
            return highest(odds + rng.random(odds.shape), quota)
        # Gumbel noise turns the top few into a draw without replacement, in proportion to odds.
        return highest(np.log(odds + 1e-12) + rng.gumbel(size=odds.shape), quota)
