"""`evaluate`: measure a model's robustness."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from robot.base.errors import RobotError
from robot.base.files import write_file
from robot.config.layers import dump
from robot.data.splits import lacking_classes
from robot.evaluation.measure import Measured
from robot.evaluation.sequences import LEVELS, level_named
from robot.evaluation.shards import Shards
from robot.methods import registry
from robot.reporting import verdicts
from robot.reporting.html import write_report
from robot.results import Evaluation, Replay
from robot.store import rundir
from robot.store.suitefile import SuiteFile
from robot.workflows import export, suites
from robot.workflows.inputs import Inputs
from robot.workflows.job import REPORT_SAMPLES, Job, describe_workers, gallery
from robot.workflows.metrics import Metrics


def evaluate(inputs: Inputs, out: Path | None = None, images: Path | None = None) -> Evaluation:
    inputs.check_sources()
    stored, notes = None, list[str]()
    if images:
        export.check_export(images)
    if inputs.config.suite or images:
        inputs, stored = suites.opened(inputs)
    config, single = inputs.config, None
    if stored:
        inputs, notes = suites.with_data(inputs, stored)
    for name, options in config.attacks.items():
        registry.resolve("attack", name, options)
        if name != config.attack:
            raise registry.unused_options("attack", name)
    if "attack" in inputs.objects:
        single = registry.checked("attack", "given", inputs.objects["attack"])
    elif config.attack not in LEVELS:
        single, options = registry.resolve(
            "attack", config.attack, config.attacks.get(config.attack, {}), LEVELS
        )
        config = config.but(attacks={config.attack: options})
    name = type(single).__name__ if "attack" in inputs.objects else config.attack
    level, metrics = level_named(name), Metrics(inputs)
    if inputs.placement and single:
        raise RobotError(f"Workers take --attack standard, cascade or strong, not '{name}'.")
    with (
        rundir.new_run(out) if out else nullcontext() as run,
        inputs.placement.workers(inputs.emit) as workers,
    ):
        job = suites.prepared(inputs, config.split)
        if stored:
            suites.check_fits(job, stored)
        metrics.attach(job)
        job.brief(notes, **describe_workers(workers))
        replay = _replay(job, stored, images) if stored else None
        split = job.scored.sample(config.samples)
        if config.samples and config.samples > len(split):
            job.warn(f"--samples asks for {config.samples:,} images, but there are {len(split):,}.")
        if not inputs.seed_suite:
            job.warn(*lacking_classes({job.scored_name: split}, job.class_names))
        job = replace(job, scored=split)
        spread = Shards(workers, job.classifier, split) if workers else None
        earlier_passes = job.classifier.passes
        measured = replace(job.evaluator, spread=spread).measure(
            split, level, single, config.radii[:-1]
        )
        passes = job.classifier.passes - earlier_passes
        values = metrics.measure(job, stored, single, name)
        result = _result(job, measured, config.require)
        result = result.but(passes=passes, metrics=values, metric_notes=metrics.notes)
        result = result.but(suite=replay, paths={"images": str(images)} if images else {})
        if run:
            write_file(
                run / rundir.CONFIG,
                dump(config.but(eps=config.eps or config.threat.eps), "evaluate"),
            )
            result = _store(run, job, measured, result)
        return result


def _replay(job: Job, stored: SuiteFile, images: Path | None) -> Replay:
    exact = suites.replay(job, stored)
    if not images:
        return exact
    export.check_exportable(job)
    rounded = suites.replay(job, export.export(job, stored, images))
    return rounded.but(failures_before_rounding=exact.failures)


def _result(job: Job, measured: Measured, require: float | None) -> Evaluation:
    figures, single, threat = measured.figures, measured.single, job.threat
    met = figures.reliable and figures.robustness >= (require or 0)
    is_the_best_there_is = figures.reliable or level_named(figures.attack).steps
    advice = () if is_the_best_there_is else ("For a figure that holds, pass --attack strong",)
    return Evaluation(
        **dict(figures),
        status="measured" if require is None else "met" if met else "not_met",
        require=require,
        verdict=verdicts.of_evaluation(figures, threat, job.scored_name, require),
        advice=advice,
        norm=threat.norm,
        eps=threat.eps,
        split=job.scored_name,
        single=single,
        success_rate=single.success_rate if single else None,
        median_distance=single.median_distance if single else None,
        warnings=(*job.warnings, *job.classifier.notes),
        data=job.data_use,
        understood=job.understood,
        provenance=job.provenance,
    )


def _store(run: rundir.RunFolder, job: Job, measured: Measured, result: Evaluation) -> Evaluation:
    few = job.scored.sample(REPORT_SAMPLES)
    result = result.but(
        curve=result.curve or job.evaluator.curve(few, job.report_radii()),
        paths=result.paths | {"run": str(run.path), "report": str(run / rundir.REPORT)},
    )
    evidence = {**gallery(measured.failures), "fol_model": job.evaluator.fol_of_attacks(few)}
    run.save_evidence(job.class_names, evidence)
    write_report(run, result)
    write_file(run / rundir.SUMMARY, result.to_json())
    return result
