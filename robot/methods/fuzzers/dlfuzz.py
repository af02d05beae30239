"""DLFuzz (Guo et al., ESEC/FSE 2018), and the form of it that the RobOT paper ran."""

from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from robot.base.records import Array, Rng, as_items
from robot.methods.fuzzers.neuron_search import NeuronSearch
from robot.methods.fuzzers.search import NEEDS_FEEDBACK
from robot.methods.fuzzers.strategy import Strategy, Tally, any_of, highest, places
from robot.models.neurons import Neurons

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
    ranking: Literal["chain", "step"] = "chain"
    """When the rival logits are ranked: by a pass before each chain, as published, or in each
    step's own pass. For a chain of one step that is the same ranking."""
    least_gain: float = Field(0.01, ge=0, lt=1)
    """The share of the neurons that a test must be the first to cover, divided by the number of
    its seed. With the scope `lineage` every seed is the first, as it has a coverage of its own."""

    @property
    def ranks_logits(self) -> bool:
        return self.form == "original"

    @property
    def ranks_as_it_steps(self) -> bool:
        return self.ranks_logits and self.ranking == "step"

    def gain_needed(self, numbers: Array) -> Array:
        """It asks less of each later seed, as new coverage gets scarce."""
        return self.least_gain / numbers if self.ranks_logits else super().gain_needed(numbers)

    @property
    def chooses_by_coverage(self) -> bool:
        return self.strategies != ("weight",)

    def idle_options(self, in_corpus: bool) -> dict[str, str]:
        idle = super().idle_options(in_corpus)
        if not self.neuron_weight:
            idle["strategies"] = idle["neurons"]
        if not self.follows_feedback(in_corpus):
            idle["least_gain"] = NEEDS_FEEDBACK
        if not self.ranks_logits:
            idle |= dict.fromkeys(("least_gain", "ranking"), "the form original")
        return idle

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        return FixedRules(self, neurons, tally)


class FixedRules(Strategy):
    memory = (("turn", np.int64),)

    def __init__(self, options: DLFuzz, neurons: Neurons, tally: Tally) -> None:
        super().__init__(neurons, tally, options.neurons)
        self._options, self.reads_levels = options, "threshold" in options.strategies
        is_dense = neurons.per_neuron(["Dense" in type(o.layer).__name__ for o in neurons.layers])
        self._may_be_near = ~is_dense | is_dense.all()

    def begin(self, memory: Array) -> None:
        weights, is_new = self.neurons.mean_weights(), memory["visits"] == 0
        self._heavy = (places(weights) < max(len(weights) // 10, 1)) & (weights > 0)
        self._turns = memory["turn"]
        self._turns[is_new] = np.flatnonzero(is_new)

    def choose(self, rows: Array, levels: Array | None, rng: Rng) -> Array:
        rules, counts = self._options.strategies, self.tally.counts[self.tally.lines(rows)]
        if self._options.form == "adapt":
            by_rule = np.stack([self._by(rule, self.count, counts, levels, rng) for rule in rules])
            return np.asarray(by_rule[self._turns[rows] % len(rules), np.arange(len(rows))])
        quotas = map(len, np.array_split(np.arange(self.count), len(rules)))
        by_quota = zip(rules, quotas, strict=True)
        chosen = [self._by(rule, quota, counts, levels, rng) for rule, quota in by_quota]
        return np.asarray(np.sum(chosen, axis=0))

    def end_episodes(self, memory: Array, rows: Array) -> None:
        memory["turn"][rows] += 1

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
