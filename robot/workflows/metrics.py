"""`evaluate --metrics`: which are asked for, and their values with what they rest on."""

from dataclasses import replace
from typing import Any

from robot import metrics
from robot.base.errors import RobotError, suggest
from robot.evaluation import scorecard
from robot.evaluation.scorecard import CleverSummary, Tests
from robot.hardening.fixed_model import FixedModelFuzzer
from robot.methods.attacks.gradient import PGD
from robot.metrics.clever_score import NORMS
from robot.models.adapter import Classifier
from robot.models.loading import check_model_source
from robot.report.verdicts import changes_in_words
from robot.results.metrics import GROUPS, LABELS, Values
from robot.runs.suitefile import SuiteFile
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job
from robot.workflows.peers import load_companion

_SHORTHANDS = {
    **{group: tuple(names) for group, names in GROUPS.items()},
    "ald": ("ald_l0", "ald_l2", "ald_linf"),
}


class Metrics:
    """Create it before the engine starts, and `attach` it before the attacks: both may refuse."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._config = inputs, inputs.config
        words = [word.lower().replace("-", "_") for word in inputs.config.metrics]
        for word in words:
            if word not in (known := ["all", *_SHORTHANDS, *LABELS]):
                raise RobotError(f"Unknown metric '{word}'. {suggest(word, set(known))}")
        self._named = {name for word in words for name in _SHORTHANDS.get(word, (word,))}
        original, of_retraining = inputs.source("original"), GROUPS["retraining"].keys()
        if original is None and self._named & of_retraining:
            raise RobotError("The retraining metrics compare two models. Pass --original MODEL.")
        self._wanted = self._named | (LABELS.keys() if "all" in words else set())
        if original is None:
            self._wanted -= of_retraining
        else:
            check_model_source(original, None, inputs.trust_model)
            self._wanted |= set() if self._wanted & of_retraining else of_retraining
        self._values: Values = {}
        self._original: Classifier | None = None
        self.notes: dict[str, str] = {}

    def attach(self, job: Job) -> None:
        if (source := self._inputs.source("original")) is not None:
            task = job.dataset, job.seen.sample(256), job.class_names
            original = load_companion(self._inputs, source, "--original", *task)
            job.understood["original"], self._original = original.loaded.name, original.classifier
            job.warnings += original.notes
        if "lipschitz" in self._wanted:
            try:
                bound = metrics.lipschitz(job.classifier, job.scored.images(slice(1)))
                note = "No logit changes by more than this times the largest change of a pixel."
                self._values["lipschitz"], self.notes["lipschitz"] = bound, note
            except RobotError as error:
                if self._named == {"lipschitz"}:
                    raise
                self._values["lipschitz"], self.notes["lipschitz"] = None, str(error)

    def measure(self, job: Job, stored: SuiteFile | None, attack: Any, name: str) -> Values:
        """Without a stored suite, that of the named `attack`, or else of PGD."""
        config, split = self._config, job.scored
        for norm in NORMS:
            if (key := f"clever_{norm}") in self._wanted:
                options = config.clever
                found = scorecard.of_clever(
                    job.classifier, split, norm, options.images, options, config.seed, job.emit
                )
                self._values[key], self.notes[key] = found.mean, _clever_note(found)
        if self._wanted & GROUPS["suite"].keys():
            tests, source = self._tests(job, stored, attack, name)
            self._values |= scorecard.of_tests(job.classifier, tests)
            self.notes["suite"] = _suite_note(self._values, tests, source)
        if self._original:
            both = (scorecard.probabilities(c, split) for c in (self._original, job.classifier))
            changes = scorecard.of_retraining(next(both), next(both), split.labels)
            self._values |= {key: getattr(changes, key) for key in GROUPS["retraining"]}
            self.notes["retraining"] = changes_in_words(changes, job.scored_name)
        return {key: self._values[key] for key in LABELS if key in self._wanted}

    def _tests(
        self, job: Job, stored: SuiteFile | None, attack: Any, name: str
    ) -> tuple[Tests, str]:
        if stored:
            suite, seeds = stored.suite, stored.seed_of_each()
            return Tests(suite.tests, suite.labels, seeds, stored.origin.seconds_each), "the suite"
        subject = replace(job.subject(), peers=())
        maker = FixedModelFuzzer(subject, job.ball, None, job.emit)
        split = job.scored.sample(self._config.metric_samples)
        tests = maker.against_correct(PGD() if attack is None else attack, split, self._config.seed)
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
