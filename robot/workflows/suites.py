"""A stored suite put to a model: the checks and the scores."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.data.dataset import SplitName
from robot.data.named import SAMPLE
from robot.methods.suite import Candidates, Suite
from robot.models.loading import BUNDLED_MODEL
from robot.results import Replay
from robot.results.events import Stage
from robot.runs.suitefile import Origin, SuiteFile, read_suite
from robot.settings.schema import Config
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, prepare


def opened(inputs: Inputs) -> tuple[Inputs, SuiteFile]:
    """The suite, and inputs that take its radius unless the user gave one."""
    config = inputs.config
    if not config.suite:
        raise RobotError("Name a suite with --suite. robot fuzz writes one.")
    given = inputs.source("suite")
    stored = read_suite(Path(given), config.suite_range) if isinstance(given, str) else _held(given)
    norm, eps = stored.origin.norm, stored.origin.eps
    if config.eps is None and eps and (config.norm == norm or not _given(config, "norm")):
        config = config.but(norm=norm, eps=eps)
    return replace(inputs, config=config), stored


def _held(given: object) -> SuiteFile:
    """From Python: the result of `fuzz` or `select`, or a bare `Suite`."""
    stored = getattr(given, "stored", None)
    stored = SuiteFile(given, None, Origin()) if isinstance(given, Suite) else stored
    if not isinstance(stored, SuiteFile):
        raise RobotError("A suite is a path, a Suite, or the result of robot.fuzz or robot.select.")
    if not len(stored.suite):
        raise RobotError("The suite holds no tests.")
    return stored


def prepared(
    inputs: Inputs,
    split: SplitName | None,
    usual: SplitName = "test",
    reported: SplitName | None = None,
) -> Job:
    """`prepare`, which says so if the bundled data stood in for a --data that was left out."""
    try:
        return prepare(inputs, split, inputs.config.eps is None, usual, reported)
    except RobotError as error:
        is_about_data = "sample" in str(error) or "Clean accuracy" in str(error)
        if inputs.config.suite and inputs.config.data == SAMPLE and is_about_data:
            raise RobotError(
                "The model does not fit the bundled MNIST sample. Name its images with --data."
            ) from error
        raise


def with_data(inputs: Inputs, stored: SuiteFile) -> tuple[Inputs, list[str]]:
    """Without --data, a suite from other images than the bundled ones brings its own seeds."""
    if _given(inputs.config, "data") or not stored.is_from_other_data:
        return inputs, []
    if inputs.config.model == BUNDLED_MODEL:
        raise RobotError(f"{inputs.config.suite} was not made from the bundled data. Pass --model.")
    config = inputs.config.but(data="the suite's seeds", data_range=None, classes=())
    objects = {**inputs.objects, "data": stored.labelled_seeds()}
    note = "The suite's seeds stand in for the data. For figures on unseen images, pass --data."
    return replace(inputs, config=config, objects=objects, seed_suite=stored.origin), [note]


def _given(config: Config, key: str) -> bool:
    return key in config.model_fields_set


def check_fits(job: Job, stored: SuiteFile) -> None:
    shapes = ["x".join(map(str, s)) for s in (stored.suite.tests.shape[1:], job.scored.shape)]
    if shapes[0] != shapes[1]:
        raise RobotError(
            f"The suite's images are {shapes[0]}, but the model takes {shapes[1]}. Check --model "
            "and --data."
        )
    if (highest := int(stored.suite.labels.max())) >= len(job.class_names):
        raise RobotError(
            f"The suite has the label {highest}, but the model has {len(job.class_names)} classes."
        )
    job.warnings.extend(stored.notes)


def scored(job: Job, stored: SuiteFile) -> SuiteFile:
    """With this model's predictions and scores. A FOL that came without seeds is kept."""
    job.emit(Stage("scoring the tests"))
    old, threat, rows = stored.suite, job.ball, np.arange(len(stored.suite))
    seeds = old.tests if (own := stored.seed_of_each()) is None else own
    in_ball = stored.seeds is not None and not threat.excludes(old.tests, seeds).any()
    suite = Suite.score(
        job.classifier, Candidates(old.tests, rows), seeds, old.labels, threat,
        job.fol_form if in_ball else "norm", project=False,
    ).from_seeds(old.seed_indices)  # fmt: skip
    suite = judged(job, suite)
    if not stored.is_scored and np.isfinite(old.fol).all():
        suite = replace(suite, fol=old.fol)
    origin = stored.origin.but(
        weights_sha256=job.provenance["weights_sha256"],
        convention=job.classifier.inputs.as_stored(),
    )
    return replace(stored, suite=suite, origin=origin)


def judged(job: Job, suite: Suite) -> Suite:
    """With the predictions of the model as deployed: scores come from its float32 form."""
    return replace(suite, predictions=job.classifier.predict(suite.tests)) if len(suite) else suite


def replay(job: Job, stored: SuiteFile) -> Replay:
    job.emit(Stage("replaying the suite"))
    suite, seeds, threat = judged(job, stored.suite), stored.seed_of_each(), job.ball
    outside = None if seeds is None else threat.excludes(suite.tests, seeds)
    return Replay(
        tests=len(suite),
        accuracy=float(np.mean(~suite.failing)),
        failures=int(suite.failing.sum()),
        seeds_broken=None if seeds is None else suite.seeds_broken,
        outside_ball=None if outside is None else float(outside.mean()),
    )
