"""DeepXplore (Pei et al., SOSP 2017): on one model as RobOT ran it, or differential."""

from typing import Any

from robot.base.records import Array, Rng
from robot.methods.fuzzers.differential import Constraint, Differential, DifferentialFuzzer
from robot.methods.fuzzers.neuron_search import NeuronSearch
from robot.methods.fuzzers.search import SearchOptions
from robot.methods.fuzzers.strategy import Strategy, Tally, any_of
from robot.methods.subject import Subject
from robot.models.neurons import Neurons


class DeepXplore(NeuronSearch):
    """Climbs uncovered neurons; with --peer-model, until the models disagree."""

    constraint: Constraint = "none"
    differential: Differential = Differential()
    """The original form, which runs with peers or a constraint."""

    def strategy(self, neurons: Neurons, tally: Tally) -> Strategy:
        return Uncovered(neurons, tally, self.neurons)

    @property
    def _shares_steps(self) -> bool:
        """The differential form takes the other fuzzers' steps, in place of the published ones."""
        return self.constraint == "none" and not self.leaves_ball

    def idle_with(self, has_peers: bool, in_corpus: bool) -> dict[str, str]:
        """`idle_options`, for the form that runs with or without peers."""
        if not has_peers and self.constraint == "none":
            return self.idle_options(in_corpus) | {"differential": "--peer-model or a constraint"}
        shapes = {"occlusion", "blackout"} - {self.constraint}
        idle = {f"differential.{shape}": f"the constraint {shape}" for shape in shapes}
        unused = ["neurons", "leave", "scope", "order", "max_drift"]
        moved = ["neuron_weight", "threshold", *["iterations"] * (not self._shares_steps)]
        if self._shares_steps:
            idle |= dict.fromkeys(
                ("differential.iterations", "differential.step_size"),
                "a constraint, or other bounds",
            )
        else:
            unused += SearchOptions.model_fields.keys() - {"bounds", "output"}
        idle |= dict.fromkeys(unused, needs := "the form without peers or a constraint")
        return idle | {key: f"{needs} (this form takes differential.{key})" for key in moved}

    def bind(self, subject: Subject) -> Any:
        if not subject.peers and self.constraint == "none":
            return super().bind(subject)
        original = self.differential
        if self._shares_steps:
            steps = SearchOptions(**{key: getattr(self, key) for key in SearchOptions.model_fields})
        else:
            steps = original.published_steps("last" if self.output == "last" else "changes")
        return DifferentialFuzzer(original, self.constraint, steps, subject)


class Uncovered(Strategy):
    """Random neurons among those never covered, or among all once none is left."""

    def choose(self, rows: Array, levels: Array | None, rng: Rng) -> Array:
        uncovered = self.tally.counts[self.tally.lines(rows)] == 0
        return any_of(uncovered | ~uncovered.any(axis=1, keepdims=True), self.count, rng)
