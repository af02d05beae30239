"""Put a stored suite to a model: check that it fits, score it, and count its failures."""

from dataclasses import replace

import numpy as np

from robot.base.errors import RobotError
from robot.evaluation.suites.suite_file import SuiteFile
from robot.methods.suite import Candidates, Suite
from robot.metrics.loss import FolForm
from robot.results import Replay
from robot.results.events import Stage
from robot.subject.subject import Subject


def check_fits(subject: Subject, stored: SuiteFile) -> None:
    shapes = ["x".join(map(str, s)) for s in (stored.suite.tests.shape[1:], subject.scored.shape)]
    if shapes[0] != shapes[1]:
        raise RobotError(
            f"The suite's images are {shapes[0]}, but the model takes {shapes[1]}. Check --model "
            "and --data."
        )
    highest, classes = int(stored.suite.labels.max()), len(subject.class_names)
    if highest >= classes:
        raise RobotError(f"The suite has the label {highest}, but the model has {classes} classes.")
    subject.briefing.warn(*stored.notes)


def scored(subject: Subject, stored: SuiteFile, fol_form: FolForm) -> SuiteFile:
    """Give the suite this model's predictions and scores. A FOL without seeds is kept."""
    subject.emit(Stage("scoring the tests"))
    old, threat, rows = stored.suite, subject.ball, np.arange(len(stored.suite))
    seeds = old.tests if (own := stored.seed_of_each()) is None else own
    in_ball = stored.seeds is not None and not threat.excludes(old.tests, seeds).any()
    suite = Suite.score(
        subject.classifier, Candidates(old.tests, rows), seeds, old.labels, threat,
        fol_form if in_ball else "norm", project=False,
    ).from_seeds(old.seed_indices)  # fmt: skip
    suite = judged(subject, suite)
    if not stored.is_scored and np.isfinite(old.fol).all():
        suite = replace(suite, fol=old.fol)
    origin = stored.origin.but(
        weights_sha256=subject.weights_sha256,
        convention=subject.classifier.inputs.as_stored(),
    )
    return replace(stored, suite=suite, origin=origin)


def judged(subject: Subject, suite: Suite) -> Suite:
    """Take the predictions from the model as deployed, since scores are of its float32 form."""
    return (
        replace(suite, predictions=subject.classifier.predict(suite.tests)) if len(suite) else suite
    )


def replay(subject: Subject, stored: SuiteFile) -> Replay:
    subject.emit(Stage("replaying the suite"))
    suite, seeds, threat = judged(subject, stored.suite), stored.seed_of_each(), subject.ball
    outside = None if seeds is None else threat.excludes(suite.tests, seeds)
    return Replay(
        tests=len(suite),
        accuracy=float(np.mean(~suite.failing)),
        failures=int(suite.failing.sum()),
        seeds_broken=None if seeds is None else suite.seeds_broken,
        outside_ball=None if outside is None else float(outside.mean()),
    )
