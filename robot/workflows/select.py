"""`select`: cut a suite down."""

import math
from dataclasses import replace
from pathlib import Path

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.methods import selectors
from robot.methods.generators import Traits
from robot.methods.subject import bound
from robot.models.loading import BUNDLED_MODEL
from robot.results import Selection
from robot.results.events import Notice, Stage
from robot.runs.ownership import check_new_file, check_new_folder
from robot.runs.suitefile import SuiteFile
from robot.workflows import export, suites
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job
from robot.workflows.methods import settle


def select(inputs: Inputs, out: Path | None, images: Path | None, count: int | None) -> Selection:
    if count is not None and count < 1:
        raise RobotError(f"--count takes a positive number, not {count}.")
    config, by_name = settle(inputs, "selector", [inputs.config.selector])
    selector, job = by_name[config.selector], None
    if out:
        check_new_file(out, ".npz")
    if images:
        check_new_folder(images, "--export-images")
    inputs, stored = suites.opened(inputs)
    needs_model = bool(Traits.of(selector).bind) or not stored.is_scored or images
    if needs_model or "model" in config.model_fields_set:
        job = _job(inputs, stored, needs_training_data=bool(Traits.of(selector).bind))
        if images:
            export.check_exportable(job)
        if stored.origin.weights_sha256 != job.provenance["weights_sha256"]:
            stored = suites.scored(job, stored)
        selector = bound(selector, job.subject())
    available, warnings = len(stored.suite), job.warnings if job else []
    if count and count > available:
        warnings.append(f"--count asks for {count:,} tests, but there are {available:,}.")
        inputs.emit(Notice(warnings[-1]))
    inputs.emit(Stage("selecting"))
    wanted = count or math.ceil(round(config.keep * available, 6))
    kept = selectors.select(selector, stored.suite, wanted, stream(config.seed, "select"))
    if not len(kept):
        raise RobotError(f"The selector {config.selector} kept no test.")
    origin = stored.origin.but(selectors=(*stored.origin.selectors, config.selector))
    stored, paths, unrounded = replace(stored, origin=origin).holding(kept), {}, None
    if job and images:
        unrounded, paths["images"] = int(kept.failing.sum()), str(images)
        stored = export.export(job, stored, images)
    if out:
        stored.save(out)
        paths["suite"] = str(out)
    return Selection(
        selector=config.selector,
        available=available,
        tests=len(stored.suite),
        failures=int(stored.suite.failing.sum()),
        failures_before_rounding=unrounded,
        seeds_broken=stored.seeds_broken,
        warnings=tuple(warnings),
        paths=paths,
        stored=stored,
    )


def _job(inputs: Inputs, stored: SuiteFile, needs_training_data: bool) -> Job:
    given, name = inputs.config.model_fields_set, inputs.config.suite
    if "model" not in given and not stored.is_scored:
        raise RobotError(
            f"{name} has no scores, so selecting needs the model: pass --model and --data "
            f"(or --model {BUNDLED_MODEL} for the bundled one)."
        )
    if needs_training_data and "data" not in given and stored.is_from_other_data:
        raise RobotError(f"--selector {inputs.config.selector} needs the --model and its --data.")
    inputs, _ = suites.with_data(inputs, stored)
    inputs.check_sources()
    job = suites.prepared(inputs, None, usual="train")
    suites.check_fits(job, stored)
    if "model" not in given and stored.origin.weights_sha256 != job.provenance["weights_sha256"]:
        raise RobotError(f"{name} was not made for the bundled model. Pass its model as --model.")
    job.brief()
    return job
