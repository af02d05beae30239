"""`evaluate`: measure a model's robustness."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from robot.base.errors import RobotError
from robot.base.files import check_writable, write_file
from robot.classifier.adapter import Classifier
from robot.config.command_line import as_command
from robot.config.layers import dump
from robot.config.schema import Config
from robot.data.splits import lacking_classes
from robot.evaluation.corrupted import under_corruptions
from robot.evaluation.levels import GRADIENTS, LEVELS, Level
from robot.evaluation.measure import Evaluator, Measured
from robot.evaluation.shards import Shards
from robot.evaluation.trial import Failure
from robot.methods import registry
from robot.reporting import for_ci, requirements
from robot.reporting.html import write_report
from robot.results import Certification, Evaluation, Replay
from robot.results.release import Corruptions
from robot.store import rundir
from robot.store.suitefile import SuiteFile
from robot.workflows import export, suites
from robot.workflows.inputs import Inputs
from robot.workflows.job import REPORT_SAMPLES, Job, describe_workers, gallery, threat_keys
from robot.workflows.metrics import Metrics
from robot.workflows.release import Release, check_release


class Files(NamedTuple):
    """Where the results go. With none, nothing is written."""

    out: Path | None = None
    images: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None

    def check(self) -> None:
        if self.images:
            export.check_export(self.images)
        for flag, path in (("--junit", self.junit), ("--markdown", self.markdown)):
            if path and (path.is_dir() or path == self.out or not for_ci.may_replace(path)):
                raise RobotError(f"{flag} {path} would overwrite something else. Name a new file.")
            if path:
                check_writable(path)
        if self.junit and self.junit == self.markdown:
            raise RobotError("--junit and --markdown name the same file.")

    def named(self) -> dict[str, str]:
        return {key: str(path) for key, path in self._asdict().items() if path and key != "out"}

    def write_for_ci(self, result: Evaluation | Certification) -> None:
        for path, text in ((self.junit, for_ci.junit), (self.markdown, for_ci.markdown)):
            if path:
                write_file(path, text(result))


def evaluate(inputs: Inputs, files: Files) -> Evaluation:
    inputs.check_sources(may_be_deployed=True)
    files.check()
    stored, notes = None, list[str]()
    if inputs.config.suite or files.images:
        inputs, stored = suites.opened(inputs)
    settings = inputs.config
    if stored:
        inputs, notes = suites.with_data(inputs, stored)
    config, name, single = _with_attack(inputs, settings)
    metrics = Metrics(inputs)
    check_release(inputs, single)
    with (
        rundir.new_run(files.out) if files.out else nullcontext() as run,
        inputs.placement.workers(inputs.emit) as workers,
    ):
        job = suites.prepared(inputs, config.split)
        if stored:
            suites.check_fits(job, stored)
        job = sampled(inputs, job)
        metrics.attach(job)
        release = Release(inputs, job)
        job.brief(notes, **describe_workers(workers))
        replay = _replay(job, stored, files.images) if stored else None
        level = release.level(name)

        def measure(evaluator: Evaluator) -> Measured:
            spread = Shards(workers, evaluator.classifier, job.scored) if workers else None
            task = job.scored, level, single, config.radii[:-1]
            return replace(evaluator, spread=spread).measure(*task)

        evaluator, earlier_passes = (
            release.evaluator(release.model.attacked()),
            job.classifier.passes,
        )
        measured = release.checked(release.model, measure(evaluator))
        found: dict[str, Any] = {"passes": job.classifier.passes - earlier_passes, "suite": replay}
        found["conversion"] = release.conversion(measured, level, single)
        if old := release.baseline:
            baseline = measure(release.evaluator(old.attacked(), "testing the baseline"))
            found["baseline"] = release.against_baseline(measured, release.checked(old, baseline))
            measured = _showing_new_failures(measured, baseline)
        if config.corruptions:
            found["corruptions"] = _corruptions(job, old.classifier if old else None, config.seed)
        found["metrics"] = metrics.measure(job, stored, single, name)
        found["metric_notes"] = metrics.notes
        found["repeat"] = as_command("evaluate", config, inputs.trust_model)
        result = _result(job, measured, level, config, found).but(paths=files.named())
        if run:
            write_file(run / rundir.CONFIG, dump(config, "evaluate"))
            result = _store(run, job, evaluator, measured, result)
        files.write_for_ci(result)
        return result


def _with_attack(inputs: Inputs, config: Config) -> tuple[Config, str, Any]:
    """The settings with every default written out; the attack's name; and it, if it is no level."""
    config, single = config.with_radius(), None
    if config.proves:
        raise RobotError("evaluate proves nothing. Use robot certify, or pass --attack cascade.")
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
    if inputs.placement and single:
        raise RobotError(f"Workers take --attack standard, cascade or strong, not '{name}'.")
    return config, name, single


def sampled(inputs: Inputs, job: Job) -> Job:
    split = job.scored.sample(asked := inputs.config.samples)
    if asked and asked > len(split):
        job.warnings.append(f"--samples asks for {asked:,} images, but there are {len(split):,}.")
    if not inputs.seed_suite:
        job.warnings += lacking_classes({job.scored_name: split}, job.class_names)
    return replace(job, scored=split)


def _corruptions(job: Job, baseline: Classifier | None, seed: int) -> Corruptions:
    found = under_corruptions(job.classifier, job.scored, seed, job.emit)
    old = baseline and under_corruptions(baseline, job.scored, seed, job.emit)
    return found.but(baseline_mean=old.mean if old else None)


def _showing_new_failures(model: Measured, baseline: Measured) -> Measured:
    """Clean images that only the baseline gets right lead the gallery, as tests of no change."""
    trial, split = model.trial, model.trial.split
    rows = (baseline.trial.clean & ~trial.clean).nonzero()[0][:4]
    if not len(rows):
        return model
    images = split.images(rows)
    new = map(Failure, images, images, split.labels[rows], trial.classifier.predict(images))
    return model._replace(failures=[*new, *model.failures][:12])


def _replay(job: Job, stored: SuiteFile, images: Path | None) -> Replay:
    exact = suites.replay(job, stored)
    if not images:
        return exact
    export.check_exportable(job)
    rounded = suites.replay(job, export.export(job, stored, images))
    return rounded.but(failures_before_rounding=exact.failures)


def _result(
    job: Job, measured: Measured, level: Level, config: Config, found: dict[str, Any]
) -> Evaluation:
    figures, single, deployed = measured.figures, measured.single, job.loaded.deployed
    baseline = found.get("baseline")
    listed = requirements.of_evaluation(figures, config, baseline, job.class_names)
    advice = ["For a figure that holds, pass --attack strong"] * (
        not figures.reliable and not level.steps and level.opening is GRADIENTS
    )
    if measured.trial.by_queries and deployed and not found["conversion"]:
        advice.append("For a stronger test, pass the file's Keras model: --source MODEL.keras")
    verdict = requirements.verdict(figures, job.threat, job.scored_name, config, listed, baseline)
    return Evaluation(
        **dict(figures),
        **found,
        **threat_keys(job.threat),
        status="not_met"
        if any(not one.passed for one in listed)
        else "met"
        if listed
        else "measured",
        require=config.require,
        require_class=config.require_class,
        requirements=listed,
        verdict=verdict,
        advice=tuple(advice),
        deployed=deployed.describe() if deployed else None,
        split=job.scored_name,
        single=single,
        success_rate=single.success_rate if single else None,
        median_distance=single.median_distance if single else None,
        warnings=(*job.warnings, *job.classifier.notes),
        data=job.data_use,
        understood=job.understood,
        provenance=job.provenance,
    )


def _store(
    run: rundir.RunFolder, job: Job, evaluator: Evaluator, measured: Measured, result: Evaluation
) -> Evaluation:
    few, evidence = job.scored.sample(REPORT_SAMPLES), gallery(measured.failures)
    paths = {"run": run.path, "report": run / rundir.REPORT}
    if not evaluator.by_queries:  # A curve by queries would cost more than the figure itself.
        result = result.but(curve=result.curve or evaluator.curve(few, job.report_radii()))
    if not job.loaded.deployed:
        evidence["fol_model"] = evaluator.fol_of_attacks(few)
    if result.baseline:
        write_file(
            paths.setdefault("changed", run / "changed.csv"), for_ci.changed(result.baseline)
        )
    result = result.but(paths=result.paths | {key: str(path) for key, path in paths.items()})
    run.save_evidence(job.class_names, evidence)
    write_report(run, result)
    write_file(run / "summary.md", for_ci.markdown(result))
    write_file(run / rundir.SUMMARY, result.to_json())
    return result
