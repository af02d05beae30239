"""`evaluate`: measure a model's robustness."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from robot.base.errors import RobotError
from robot.base.files import write_file
from robot.data.splits import lacking_classes
from robot.evaluation.corrupted import under_corruptions
from robot.evaluation.gate import Gate, looks
from robot.evaluation.levels import CASCADE, GRADIENTS, LEVELS, QUERIES, Level
from robot.evaluation.measure import Evaluator, Measured, measure_until
from robot.evaluation.trial import Failure
from robot.methods import registry
from robot.models.adapter import Classifier
from robot.report import for_ci, requirements, verdicts
from robot.report.html import write_report
from robot.results import Certification, Evaluation, Replay
from robot.results.events import Event, Notice, Understood
from robot.results.release import Corruptions
from robot.runs import ownership, rundir
from robot.runs.suitefile import SuiteFile
from robot.settings.command_line import as_command
from robot.settings.layers import dump
from robot.settings.schema import Config
from robot.workers import Placement
from robot.workflows import export, suites
from robot.workflows.inputs import Inputs
from robot.workflows.job import REPORT_SAMPLES, Job, describe_workers, gallery, threat_keys
from robot.workflows.metrics import Metrics
from robot.workflows.release import Release, check_release

_IN_THE_FOLDER = (
    rundir.CONFIG, rundir.SUMMARY, rundir.EVIDENCE, rundir.REPORT, "summary.md", "changed.csv",
    "images.csv",
)  # fmt: skip

_Verdict = TypeVar("_Verdict", Evaluation, Certification)


class Files(NamedTuple):
    """Where the results go. With none, nothing is written."""

    out: Path | None = None
    images: Path | None = None
    junit: Path | None = None
    markdown: Path | None = None

    def _reports(self) -> dict[str, Path]:
        given = {"--junit": self.junit, "--markdown": self.markdown}
        return {flag: path for flag, path in given.items() if path}

    def begin(self) -> None:
        """From now on, however the run ends, no earlier report passes for its verdict."""
        for_ci.mark_failed(self._reports().values(), "It failed, or was stopped.")

    def check(self) -> None:
        self.begin()
        if self.images:
            ownership.check_new_folder(self.images, "--export-images")
        taken = [self.out, *(self.out / name for name in _IN_THE_FOLDER)] if self.out else []
        for flag, path in self._reports().items():
            ownership.check_report(path, flag)
            if os.path.realpath(path) in map(os.path.realpath, taken):
                raise RobotError(f"{flag} {path} is taken by another output. Name a new file.")
            taken.append(path)

    def named(self) -> dict[str, str]:
        return {key: str(path) for key, path in self._asdict().items() if path and key != "out"}

    def write_for_ci(self, result: Evaluation | Certification) -> None:
        for flag, path in self._reports().items():
            ownership.check_report(path, flag)
            write_file(path, (for_ci.junit if flag == "--junit" else for_ci.markdown)(result))


def evaluate(inputs: Inputs, files: Files) -> Evaluation:
    files.check()
    inputs.check_sources(may_be_deployed=True)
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
        if config.has_gate:
            job.refuse_doubts(tries_rivals=True)
        job.brief(notes, **describe_workers(workers))
        replay = _replay(job, stored, files.images) if stored else None
        level = release.level(name)

        sides = [replace(release.evaluator(release.model.attacked()), workers=workers)]
        if old := release.baseline:
            testing = release.evaluator(old.attacked(), "testing the baseline")
            sides.append(replace(testing, workers=workers))
        is_sampled = name in (CASCADE.name, QUERIES.name) and not config.samples
        sizes = looks(len(job.scored)) if is_sampled else [len(job.scored)]
        gate = gate_for(config, len(job.class_names), len(sizes) - 1)
        earlier_passes, radii = job.classifier.passes, config.radii[:-1]
        if single:
            both = [side.measure(job.scored, level, single, radii) for side in sides]
        else:
            both = measure_until(gate.is_settled, sizes, sides, job.scored, level, radii)
        measured = release.checked(release.model, both[0])
        found: dict[str, Any] = {"passes": job.classifier.passes - earlier_passes, "suite": replay}
        found["conversion"] = release.conversion(measured, level, single)
        if old:
            found["baseline"] = release.against_baseline(measured, release.checked(old, both[1]))
            measured = _showing_new_failures(measured, both[1])
        if config.corruptions:
            found["corruptions"] = _corruptions(job, old.classifier if old else None, config.seed)
        found["metrics"] = metrics.measure(job, stored, single, name)
        found["metric_notes"] = metrics.notes
        found["repeat"] = as_command("evaluate", config, inputs.trust_model)
        result = _result(job, measured, level, config, gate, found).but(paths=files.named())
        result = under_every_guess(result, job, inputs, evaluate)
        if run:
            write_file(run / rundir.CONFIG, dump(config, "evaluate"))
            result = _store(run, job, replace(sides[0], workers=None), measured, result)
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
    elif config.attack not in (levels := [*LEVELS, QUERIES.name]):
        single, options = registry.resolve(
            "attack", config.attack, config.attacks.get(config.attack, {}), levels
        )
        config = config.but(attacks={config.attack: options})
    name = type(single).__name__ if "attack" in inputs.objects else config.attack
    if inputs.placement and single:
        raise RobotError(f"Workers take --attack standard, cascade or strong, not '{name}'.")
    return config, name, single


def under_every_guess(
    result: _Verdict, job: Job, inputs: Inputs, command: Callable[[Inputs, Files], _Verdict]
) -> _Verdict:
    """A pass stands only if the `command` also passes under each convention that is in doubt."""
    rivals = [rival for doubt in job.doubts for rival in doubt.rivals]
    if result.status != "met" or not rivals:
        return result

    def emit(event: Event) -> None:
        if not isinstance(event, Understood | Notice):
            inputs.emit(event)

    for flags, settings in rivals:
        job.emit(Notice(f"Checking the requirements under {flags}.", is_warning=False))
        config = inputs.config.but(metrics=(), corruptions=False, **settings)
        again = replace(inputs, config=config, emit=emit, placement=Placement())
        if command(again, Files()).status != "met":
            raise RobotError(
                f"The requirements are met as robot guessed the input convention, but not under "
                f"{flags}, which fits the images about as well. {' '.join(job.doubts)}"
            )
    return result.but(verdict=f"{result.verdict} The requirements hold under each rival guess.")


def gate_for(config: Config, classes: int, early_looks: int = 0) -> Gate:
    demands = config.require, config.require_class, config.tolerance
    return Gate(*demands, classes, config.confirm, early_looks)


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
    job: Job, measured: Measured, level: Level, config: Config, gate: Gate, found: dict[str, Any]
) -> Evaluation:
    figures, single, deployed = measured.figures, measured.single, job.loaded.deployed
    baseline = found.get("baseline")
    listed = requirements.of_evaluation(figures, gate, baseline, job.class_names)
    advice = ["For a figure that holds, pass --attack cascade"] * (
        not figures.reliable and not level.steps and level.opening is GRADIENTS
    )
    if measured.trial.by_queries and deployed and not found["conversion"]:
        advice.append("For a stronger test, pass the file's Keras model: --source MODEL.keras")
    stated = verdicts.figure(figures, job.threat, job.scored_name, len(job.scored))
    verdict = requirements.verdict(figures, stated, gate, listed, baseline)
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
        available=len(job.scored),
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
