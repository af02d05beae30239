"""`Bench`: the model that an experiment works on, with the methods that it may use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robot.base.randomness import stream
from robot.data.dataset import Split, SplitName
from robot.evaluation.suites.fuzzing import FixedModelFuzzer
from robot.hardening.recipe import Recipe
from robot.methods.binding import bound
from robot.methods.generators import make_suite
from robot.methods.suite import Suite
from robot.subject.subject import Subject


@dataclass
class Bench:
    """Create it while the classifier still holds the original weights."""

    subject: Subject
    recipe: Recipe
    generators: Mapping[str, Any]
    selectors: Mapping[str, Any]
    split: SplitName
    samples: int | None
    """Models are measured on so many images of that split, or on the experiment's usual number."""

    def __post_init__(self) -> None:
        self.classifier, self.emit = self.subject.classifier, self.subject.emit
        self.held_out = self.subject.splits[self.split]
        self.original = self.classifier.get_state()

    def reset(self) -> None:
        self.classifier.set_state(self.original)

    def generator(self, name: str) -> Any:
        """Return the generator, bound to the model and with nothing learned yet."""
        return bound(self.generators[name], self.subject.view)

    def selector(self, name: str) -> Any:
        return bound(self.selectors[name], self.subject.view)

    def fuzzer(self) -> FixedModelFuzzer:
        """Return a fuzzer of the current weights that keeps only the tests that fail."""
        ball, form = self.recipe.ball, self.recipe.fol_form
        return FixedModelFuzzer(self.subject.view, ball, form, self.emit, failures_only=True)

    def scored_tests(self, attack: Any, split: Split) -> Suite:
        """Attack each image, and score the tests by their FOL."""
        task = self.classifier, split.images(), split.labels, self.recipe.threat
        return make_suite(attack, *task, stream(self.recipe.seed, "fol"), self.recipe.fol_form)
