"""`evaluate` on a release: a deployed file with its source, and the baseline that it replaces."""

from dataclasses import replace
from typing import Any, NamedTuple

from robot.base.errors import RobotError, flag_of, list_names
from robot.evaluation.levels import QUERIES, Level, level_named
from robot.evaluation.measure import Evaluator, Measured
from robot.evaluation.side_by_side import Likeness, as_baseline, likeness, paired
from robot.methods.attacks.rays import RayS
from robot.methods.attacks.square import Square
from robot.models import loading
from robot.models.adapter import Classifier
from robot.models.deployed import Steered
from robot.results import Check
from robot.results.release import Baseline, Conversion
from robot.settings.schema import CONVENTION
from robot.workflows.beside import load_beside
from robot.workflows.held_out import seen_by_saved_again
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job
from robot.workflows.peers import Companion

_COMPARED = 2000
"""The most images on which a file is held against its source, before the attacks."""


class Side(NamedTuple):
    """A model, and if it is a deployed file, perhaps its source."""

    name: str
    classifier: Classifier
    is_deployed: bool
    source: Companion | None = None

    @property
    def has_gradients(self) -> bool:
        return not self.is_deployed or self.source is not None

    def attacked(self) -> Classifier:
        return Steered(self.classifier, self.source.classifier) if self.source else self.classifier


def check_release(inputs: Inputs, single: Any) -> None:
    """Whatever can be refused before the engine starts."""
    config, is_blind = inputs.config, False
    for key, its_source in (("model", "source"), ("baseline", "baseline_source")):
        model, source, flag = inputs.source(key), inputs.source(its_source), flag_of(its_source)
        for name, given in ((key, model), (its_source, source)) if key == "baseline" else ():
            if isinstance(given, int | float | list | tuple | dict):
                raise RobotError(f"{name} takes a model or its path, not {given!r:.40}.")
        if key == "baseline" and model is not None:
            loading.check_model_source(model, None, inputs.trust_model, may_be_deployed=True)
        if source is not None and not loading.is_deployed(model):
            raise RobotError(f"{flag} is for a {flag_of(key)} that is a TFLite or an ONNX file.")
        if loading.is_deployed(source):
            raise RobotError(f"{flag} takes the Keras model that {model} was converted from.")
        if source is not None:
            loading.check_model_source(source, None, inputs.trust_model)
        is_blind |= loading.is_deployed(model) and source is None
    if inputs.source("baseline") is None:
        for key in ("tolerance", *(f"baseline_{key}" for key in CONVENTION)):
            if getattr(config, key) != type(config).model_fields[key].default:
                raise RobotError(f"{flag_of(key)} has no effect without --baseline.")
    if is_blind and single and not isinstance(single, Square | RayS):
        raise RobotError(
            f"--attack {config.attack} needs gradients, which a deployed file lacks. Pass its "
            "Keras model with --source, or use --attack square or rays."
        )
    is_asked = single or config.attack == QUERIES.name or config.natural_changes
    if is_blind and config.has_gate and not is_asked:
        raise RobotError(
            "A deployed file without its source can only be sent queries, which miss many "
            "failures, so their figure passes no gate. Pass its Keras model with --source (for a "
            "baseline, --baseline-source), or accept the weaker test with --attack queries."
        )
    if loading.is_deployed(inputs.source("model")) and (config.metrics or config.original):
        raise RobotError("--metrics and --original are for Keras models. Compare with --baseline.")
    if inputs.placement and any(
        loading.is_deployed(inputs.source(k)) for k in ("model", "baseline")
    ):
        raise RobotError("Workers take Keras models. For a deployed file, leave out --jobs.")


class Release:
    """Create it before the job's briefing, to which it adds."""

    def __init__(self, inputs: Inputs, job: Job) -> None:
        self._inputs, self._job = inputs, job
        is_deployed, self.baseline = job.loaded.deployed is not None, None
        self.model = Side(job.loaded.name, job.classifier, is_deployed, self._load("source"))
        if old := self._load("baseline"):
            is_deployed = old.loaded.deployed is not None
            source = self._load("baseline_source")
            self.baseline = Side(old.loaded.name, old.classifier, is_deployed, source)
        self._sides = [side for side in (self.model, self.baseline) if side]
        is_blind = not all(side.has_gradients for side in self._sides)
        is_asked = inputs.config.attack == QUERIES.name
        self.by_queries = not inputs.config.natural_changes and (is_blind or is_asked)
        if self.by_queries and not is_asked and any(side.has_gradients for side in self._sides):
            job.warnings.append(
                "One of the two models has no gradients, so both get the same weaker test, by "
                "queries. For a stronger one, pass --source or --baseline-source."
            )
        self._likeness: dict[str, Likeness] = {}

    def _load(self, key: str) -> Companion | None:
        if self._inputs.source(key) is None:
            return None
        job, found = self._job, load_beside(self._inputs, self._job, key)
        job.understood[key.replace("_source", " source")] = found.describe()
        job.provenance |= loading.hashes(found.loaded, f"{key}_")
        if self._inputs.config.split in (None, "test"):
            weights = job.provenance[f"{key}_weights_sha256"]
            job.warnings += seen_by_saved_again(flag_of(key), weights, job.scored)
        return found

    def level(self, name: str) -> Level:
        """One for all sides, so that no difference between them is one between attacks."""
        job, level = self._job, level_named(name, self._job.threat, self.by_queries)
        for side in self._sides:
            if side.source:
                task = (
                    side.source.classifier,
                    job.scored.sample(_COMPARED),
                    job.threat,
                    self._inputs.config.seed,
                )
                self._likeness[side.name] = likeness(side.classifier, *task)
        unlike = [name for name, found in self._likeness.items() if not found.is_close]
        if not unlike or self._inputs.config.natural_changes or self.by_queries:
            return level
        job.warn(
            f"{list_names(unlike)} answers somewhat unlike its source, so queries follow the "
            "gradient attacks."
        )
        return level.then_queries()

    def checked(self, side: Side, measured: Measured) -> Measured:
        """With the self-check of its source, whose failure makes the figure unreliable."""
        if not (found := self._likeness.get(side.name)):
            return measured
        message = (
            f"{side.name} and its source agree on {found.agreement:.1%} of the images and "
            f"{found.agreement_under_attack:.1%} of the tests, and their probabilities differ by "
            f"{found.score_gap:.2g}"
        )
        if not found.is_related:
            message += (
                ": it was converted coarsely, or from another model. Pass the right source, or "
                "leave it out to attack by queries"
            )
        check = Check(
            name="source_matches", passed=found.is_related, share=found.agreement,
            message=f"{message}.",
        )  # fmt: skip
        figures = measured.figures
        figures = figures.but(
            checks=(*figures.checks, check), reliable=figures.reliable and check.passed
        )
        return measured._replace(figures=figures)

    def evaluator(self, classifier: Classifier, title: str = "testing") -> Evaluator:
        changes: dict[str, Any] = {"by_queries": self.by_queries, "title": title}
        return replace(self._job.evaluator, classifier=classifier, **changes)

    def conversion(self, file: Measured, level: Level, single: Any) -> Conversion | None:
        if not (source := self.model.source):
            return None
        evaluator = self.evaluator(source.classifier, "testing the source")
        measured = evaluator.measure(file.trial.split, level, single)
        beside = paired(file, measured, source.loaded.name, self._job.class_names)
        return self._likeness[self.model.name].beside(beside)

    def against_baseline(self, model: Measured, old: Measured) -> Baseline:
        assert self.baseline
        job, tolerance = self._job, self._inputs.config.tolerance
        result = as_baseline(paired(model, old, self.baseline.name, job.class_names), tolerance)
        if not result.reliable:
            faults = " ".join(check.message for check in old.figures.checks if not check.passed)
            job.warn(f"The baseline's figure fails its self-checks, and may be too high. {faults}")
        return result
