"""`evaluate --metrics`: which are asked for, and their values with what they rest on."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt

from robot import metrics
from robot.base.errors import RobotError, suggest
from robot.base.fields import Names, Text
from robot.base.records import Record
from robot.evaluation import scorecard
from robot.evaluation.scorecard import CleverSummary, Tests
from robot.evaluation.suites.fuzzing import FixedModelFuzzer
from robot.evaluation.suites.suite_file import SuiteFile
from robot.methods.attacks.gradient import PGD
from robot.metrics.clever_score import NORMS, CleverOptions
from robot.models.adapter import Classifier
from robot.models.loading import check_model_source, is_deployed
from robot.results.metrics import GROUPS, LABELS, Changes, Values
from robot.subject.companions import load_companion
from robot.subject.inputs import Inputs
from robot.subject.opening import seen_images
from robot.subject.subject import Subject

_SHORTHANDS = {
    **{group: tuple(names) for group, names in GROUPS.items()},
    "ald": ("ald_l0", "ald_l2", "ald_linf"),
}


def _all_or_none(value: Any) -> Any:
    return {True: "all", False: ()}[value] if isinstance(value, bool) else value


class CleverSettings(CleverOptions):
    images: PositiveInt = 10


class MetricSettings(Record):
    metrics: Annotated[Names, BeforeValidator(_all_or_none)] = ()
    metric_samples: PositiveInt = 2000
    """At most so many images are attacked for the metrics of a suite."""
    original: Text | None = None
    """The model before retraining."""
    corruptions: bool = False
    clever: CleverSettings = CleverSettings()


class Metrics:
    """Create it before the engine starts, and `attach` it before the attacks: both may refuse."""

    def __init__(self, inputs: Inputs, settings: MetricSettings, seed: int) -> None:
        self._inputs, self._settings, self._seed = inputs, settings, seed
        if is_deployed(inputs.model.model) and (settings.metrics or settings.original):
            raise RobotError(
                "--metrics and --original are for Keras models. Compare with --baseline."
            )
        words = [word.lower().replace("-", "_") for word in settings.metrics]
        for word in words:
            if word not in (known := ["all", *_SHORTHANDS, *LABELS]):
                raise RobotError(f"Unknown metric '{word}'. {suggest(word, set(known))}")
        self._named = {name for word in words for name in _SHORTHANDS.get(word, (word,))}
        original, of_retraining = settings.original, GROUPS["retraining"].keys()
        if original is None and self._named & of_retraining:
            raise RobotError("The retraining metrics compare two models. Pass --original MODEL.")
        self._wanted = self._named | (LABELS.keys() if "all" in words else set())
        if original is None:
            self._wanted -= of_retraining
        else:
            check_model_source(original, None, inputs.trusted)
            self._wanted |= set() if self._wanted & of_retraining else of_retraining
        self._values: Values = {}
        self._original: Classifier | None = None
        self.notes: dict[str, str] = {}
        self.changes: Changes | None = None

    def attach(self, subject: Subject) -> None:
        if (source := self._settings.original) is not None:
            sample = seen_images(subject.dataset, subject.splits, subject.scored).sample(256)
            task = subject.dataset, sample, subject.class_names
            original = load_companion(self._inputs, source, "--original", *task)
            subject.briefing.lines["original"], self._original = original.name, original.classifier
            subject.briefing.warn(*original.warnings)
        if "lipschitz" in self._wanted:
            try:
                bound = metrics.lipschitz(subject.classifier, subject.scored.images(slice(1)))
                note = "No logit changes by more than this times the largest change of a pixel."
                self._values["lipschitz"], self.notes["lipschitz"] = bound, note
            except RobotError as error:
                if self._named == {"lipschitz"}:
                    raise
                self._values["lipschitz"], self.notes["lipschitz"] = None, str(error)

    def measure(self, subject: Subject, stored: SuiteFile | None, attack: Any, name: str) -> Values:
        """Without a stored suite, the tests come from the named `attack`, or else from PGD."""
        split = subject.scored
        for norm in NORMS:
            if (key := f"clever_{norm}") in self._wanted:
                options = self._settings.clever
                found = scorecard.of_clever(
                    subject.classifier,
                    split,
                    norm,
                    options.images,
                    options,
                    self._seed,
                    subject.emit,
                )
                self._values[key], self.notes[key] = found.mean, _clever_note(found)
        if self._wanted & GROUPS["suite"].keys():
            tests, source = self._tests(subject, stored, attack, name)
            self._values |= scorecard.of_tests(subject.classifier, tests)
            self.notes["suite"] = _suite_note(self._values, tests, source)
        if self._original:
            both = (scorecard.probabilities(c, split) for c in (self._original, subject.classifier))
            self.changes = scorecard.of_retraining(next(both), next(both), split.labels)
            self._values |= {key: getattr(self.changes, key) for key in GROUPS["retraining"]}
        return {key: self._values[key] for key in LABELS if key in self._wanted}

    def _tests(
        self, subject: Subject, stored: SuiteFile | None, attack: Any, name: str
    ) -> tuple[Tests, str]:
        if stored:
            suite, seeds = stored.suite, stored.seed_of_each()
            return Tests(suite.tests, suite.labels, seeds, stored.origin.seconds_each), "the suite"
        maker = FixedModelFuzzer(replace(subject.view, peers=()), subject.ball, None, subject.emit)
        split = subject.scored.sample(self._settings.metric_samples)
        tests = maker.against_correct(PGD() if attack is None else attack, split, self._seed)
        return tests, f"{'pgd' if attack is None else name} on the correct images"


def _clever_note(found: CleverSummary) -> str:
    if not found.images:
        return "The model gets none of the images right."
    parts = [f"Mean over correct images: {found.images - found.undefined}"]
    for count, text in (
        (found.poor_fits, "poor fits, where the score may be too high"),
        (found.capped, f"at the sampled radius of {found.radius:.3g}"),
        (found.undefined, "left out for want of a gradient"),
    ):
        parts += [f"{text}: {count}"] * bool(count)
    return "; ".join(parts) + "."


def _suite_note(values: Values, tests: Tests, source: str) -> str:
    count = len(tests.labels)
    failures = round((values["mr"] or 0) * count)
    parts = [f"Tests of {source}: {count:,}, with {failures:,} misclassified."]
    if not failures:
        parts.append("All but MR and CC average over those, and so are undefined.")
    elif tests.seeds is None:
        parts.append("ALD, ASS and PSD need the seeds, which the suite lacks.")
    elif values["ass"] is None:
        parts.append("ASS needs images of 7x7 or more.")
    if count and tests.seconds_each is None:
        parts.append("The suite does not record its cost.")
    return " ".join(parts)
