"""`retrain`: the paper's retraining, on the training images and a stored suite."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError, amount
from robot.base.randomness import image_keys, stream
from robot.evaluation import scorecard
from robot.hardening.retraining import Retrainer, check_losses
from robot.models.notes import remember
from robot.report import verdicts
from robot.results import Retraining
from robot.runs.ownership import check_new_file
from robot.runs.suitefile import SuiteFile
from robot.workflows import suites
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job
from robot.workflows.methods import check_threat
from robot.workflows.set_up import set_up_for


def retrain(inputs: Inputs, out: Path | None) -> Retraining:
    inputs.check_sources()
    if out:
        check_new_file(out, ".keras")
    inputs, stored = suites.opened(inputs)
    config = inputs.config
    check_threat(config, "retrain")
    if stored.is_from_other_data and "data" not in config.model_fields_set:
        raise RobotError(f"{config.suite} is not from the bundled data. Pass --model and --data.")
    job = suites.prepared(inputs, "validation", reported="test")
    job.splits.require("train", "test")
    suites.check_fits(job, stored)
    stored = _without_test_seeds(job, stored)
    set_up = set_up_for(inputs, job, knows_seeds=False)
    job.brief(
        method=f"{amount(config.epochs, 'epoch')} on the training images and "
        + amount(len(stored.suite), "test")
    )
    seeds = [] if stored.seeds is None else [image_keys(stored.seeds)[stored.suite.seed_indices]]
    writer, classifier = job.ready_to_retrain(config.unfreeze, *seeds), job.classifier
    for path in writer.paths(out.parent, out.stem).values() if out else []:
        check_new_file(path, path.suffix)

    test = job.splits["test"].sample(config.samples)
    evaluator = replace(job.evaluator, title="testing the original")
    before, suite_before = evaluator.measure(test, freeze=True), suites.replay(job, stored)
    assert before.frozen
    frozen_before = before.frozen.accuracy(classifier)
    answers_before = scorecard.probabilities(classifier, test)
    retrainer, began = (
        Retrainer(classifier, job.splits["train"], config, job.emit, set_up),
        time.perf_counter(),
    )
    rate, rng = retrainer.first_rate(), stream(config.seed, "retraining")
    classifier.reseed(rng)
    check_losses(retrainer.with_everything((stored.suite.tests, stored.suite.labels), rate, rng))
    classifier.set_state(retrainer.trainer.result())
    seconds, paths = time.perf_counter() - began, {}
    if out:
        paths = writer.write(out.parent, out.stem)
    after = replace(job.evaluator, title="testing the result").measure(test).figures
    remember(classifier)
    return Retraining(
        verdict=f"After retraining, {verdicts.figure(after, config.ball, 'test')}.",
        norm=config.norm,
        eps=config.ball.eps,
        epochs=config.epochs,
        seconds=seconds,
        before=before.figures.but(frozen_accuracy=frozen_before),
        after=after.but(frozen_accuracy=before.frozen.accuracy(classifier)),
        suite_before=suite_before,
        changes=scorecard.of_retraining(
            answers_before, scorecard.probabilities(classifier, test), test.labels
        ),
        suite_after=suites.replay(job, stored),
        warnings=tuple(job.warnings),
        data=job.data_use,
        understood=job.understood,
        provenance=job.provenance,
        paths={key: str(path) for key, path in paths.items()},
        model=classifier.model,
    )


def _without_test_seeds(job: Job, stored: SuiteFile) -> SuiteFile:
    """Training on those would spoil the test figures."""
    if stored.seeds is None:
        return stored
    keys = image_keys(stored.seeds)[stored.suite.seed_indices]
    held_out = np.isin(keys, job.splits["test"].keys) & ~np.isin(keys, job.splits["train"].keys)
    if held_out.all():
        raise RobotError(
            "All of the suite's seeds are test images, so training on it would spoil the test "
            "figures. Make it with robot fuzz --split train."
        )
    if held_out.any():
        job.warnings.append(f"Tests made from test images are left out: {held_out.sum():,}.")
    return stored.holding(stored.suite.take(~held_out))
