"""`fuzz`: make a suite of tests for a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from robot.base.errors import RobotError
from robot.data.named import SAMPLE
from robot.engine import spill
from robot.hardening.budget import Budget
from robot.hardening.fixed_model import FixedModelFuzzer
from robot.metrics import cc
from robot.results import Fuzzing
from robot.runs.ownership import check_new_file, check_new_folder
from robot.runs.suitefile import Origin, SuiteFile
from robot.workflows import export, suites
from robot.workflows.idle_settings import MethodsInUse
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, describe_workers, prepare
from robot.workflows.methods import check_threat, settle

_USUAL_SEEDS = 1000


def fuzz(inputs: Inputs, out: Path | None, images: Path | None, seconds: float | None) -> Fuzzing:
    check_threat(inputs.config, "fuzz")
    if seconds is not None and not 0 < seconds < float("inf"):
        raise RobotError(f"--seconds takes a positive number, not {seconds:g}.")
    inputs.check_sources()
    config, generators = settle(inputs, "generator", [inputs.config.generator])
    if out:
        check_new_file(out, ".npz")
    if images:
        check_new_folder(images, "--export-images")
    with inputs.placement.workers(inputs.emit) as workers:
        job = prepare(replace(inputs, config=config), config.split, config.eps is None, "train")
        if images:
            export.check_exportable(job)
        split, threat = job.scored, config.ball
        count = min(config.samples or (len(split) if seconds else _USUAL_SEEDS), len(split))
        limit = f"up to {count:,}" if seconds else f"{count:,}"
        method = f"{config.generator} on {limit} {job.scored_name} images"
        idle = MethodsInUse("fuzz", config, job.subject(), generators, {}).warnings()
        job.brief(idle, method=method, **describe_workers(workers))
        maker = FixedModelFuzzer(job.subject(), threat, config.fol_form, job.emit)
        generator = generators[config.generator]
        pool = maker.make(generator, split, count, Budget(seconds), config.seed, workers)
    if pool.out_of_room:
        job.warn(f"The disk is nearly full, so fuzzing stopped after {len(pool.spent):,} seeds.")
    job.warn(*job.classifier.notes)
    origin = Origin(
        generator=config.generator,
        norm=threat.norm,
        eps=threat.eps,
        split=job.scored_name,
        weights_sha256=job.provenance["weights_sha256"],
        data_sha256=job.provenance["data_sha256"],
        from_sample=config.data == SAMPLE,
        convention=job.classifier.inputs.as_stored(),
        seconds_each=cc(float(pool.spent[-1][0]), len(pool.suite)),
    )
    stored = SuiteFile.of(suites.judged(job, pool.suite), split, origin)
    paths, unrounded = {}, None
    if not len(pool.suite):
        job.warn("No test was found, so nothing is written. Try more --samples or a larger --eps.")
    elif images:
        unrounded, paths["images"] = int(stored.suite.failing.sum()), str(images)
        stored = export.export(job, stored, images)
    if out and len(pool.suite):
        stored.save(out)
        paths["suite"] = str(out)
    spent_seconds, spent_passes = pool.spent[-1]
    return Fuzzing(
        generator=config.generator,
        norm=threat.norm,
        eps=threat.eps,
        seeds=len(pool.spent),
        seeds_already_wrong=_already_wrong(job, stored),
        tests=len(stored.suite),
        failures=int(stored.suite.failing.sum()),
        failures_before_rounding=unrounded,
        seeds_broken=stored.seeds_broken,
        outside_ball=float(pool.outside.mean()) if len(pool.suite) else None,
        seconds=spent_seconds,
        passes=round(spent_passes),
        tests_per_second=len(pool.suite) / spent_seconds,
        warnings=tuple(job.warnings),
        data=job.data_use,
        paths=paths,
        stored=stored,
    )


def _already_wrong(job: Job, stored: SuiteFile) -> int:
    suite = stored.suite
    broken, first = np.unique(suite.seed_indices[suite.failing], return_index=True)
    if stored.seeds is None or not len(broken):
        return 0
    predicted = job.classifier.predict(spill.take(stored.seeds, broken))
    return int((predicted != suite.labels[suite.failing][first]).sum())
