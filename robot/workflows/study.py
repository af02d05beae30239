"""`study`: set up the grid, run the cells that are missing, and correlate what they observed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from robot.base.errors import Interrupted, RobotError, amount, list_names, missing
from robot.base.files import write_file
from robot.base.guesses import concerning
from robot.data.splits import lacking_classes, three_splits
from robot.evaluation.levels import CASCADE, STANDARD
from robot.experiments import grid
from robot.experiments.study import analyses, findings, plan
from robot.models.architectures import ARCHITECTURES
from robot.models.loading import BUNDLED_MODELS
from robot.models.shapes import InputShape, input_shape
from robot.report import study as tables
from robot.report.study_page import write_study_report
from robot.report.tensorboard import log_study_cell
from robot.results.core import DataUse
from robot.results.events import Notice, Stage, Understood
from robot.results.study import COEFFICIENTS, Study, StudyCell, StudyCellResult
from robot.runs import rundir
from robot.settings import layers
from robot.settings.resuming import resume_study
from robot.workers import Placement, Workers
from robot.workflows import data_use
from robot.workflows.conclusion import resume_command
from robot.workflows.inputs import OF_A_TRAINED_MODEL, Inputs, describe_device
from robot.workflows.job import (
    describe_threat,
    describe_workers,
    versions,
)
from robot.workflows.methods import check_threat, settle
from robot.workflows.runs import open_run
from robot.workflows.study_cells import Ready, StudyRunner, inputs_for, samples_of


def study(inputs: Inputs, out: Path | None, resume_with: layers.Values | None = None) -> Study:
    with open_run("study", inputs, out, resume_with, resume_study, _with_methods) as (
        run,
        (_, runner),
    ):
        return _Run(runner, run).to_the_end(inputs.config.eps is None and resume_with is None)


def _own_models(inputs: Inputs) -> list[str]:
    config = inputs.config
    return [model for model in config.study.models if not plan.recipe_of(model, config)]


def _with_methods(inputs: Inputs) -> tuple[Inputs, StudyRunner]:
    config, own = inputs.config, _own_models(inputs)
    check_threat(config, "study")
    if config.rules.judges_by_frozen_set:
        raise RobotError("study measures by fresh attacks, so it takes no --protocol paper.")
    if config.level not in (STANDARD, CASCADE):
        raise RobotError(f"study takes --attack standard or cascade, not '{config.attack}'.")
    if config.split == "train":
        raise RobotError("study trains on the train split. Measure on validation or test.")
    for key in ("optimizer", "optimizer_options", "class_weight", "augmentation"):
        if getattr(config, key):
            raise RobotError(f"study trains every model in its own way, so it takes no {key}.")
    if config.model != type(config)().model:
        raise RobotError("study takes its models from --models, or the key study.models.")
    for key in () if own else OF_A_TRAINED_MODEL:
        if getattr(config, key):
            flag = key.replace("_", "-")
            raise RobotError(f"--{flag} describes a trained model, and --models names none.")
    plan.cells(config)
    inputs.check_sources(with_model=False)
    for model in own:
        known = model in (*BUNDLED_MODELS, *inputs.objects.get("models", ())) or ":" in model
        if not known and not Path(model).exists():
            raise missing("model", model, [*ARCHITECTURES, *BUNDLED_MODELS])
        inputs_for(inputs, model).check_sources()
    config, generators = settle(inputs, "generator", plan.generators_in_use(config))
    config, selectors = settle(replace(inputs, config=config), "selector", [config.selector])
    settled = replace(inputs, config=config.but(eps=config.ball.eps))
    return settled, StudyRunner({}, settled, generators, selectors[config.selector])


class _Run:
    def __init__(self, runner: StudyRunner, run: rundir.RunFolder) -> None:
        self._runner, self._config, self._run = runner, runner.inputs.config, run
        self._cells, self._emit = plan.cells(self._config), runner.inputs.emit
        self._resume = resume_command(run.path, runner.inputs.needs_trust, "study")
        self._understood: dict[str, str] = {}
        self._warnings: list[str] = []
        self._samples = 0
        self._data_use: DataUse | None = None

    def to_the_end(self, eps_is_default: bool) -> Study:
        try:
            with self._runner.inputs.placement.workers(self._emit) as workers:
                hashes = self._read_inputs(eps_is_default, workers)
                self._run.check_claim(hashes)
                self._run.replace_config(layers.dump(self._config, "study"))
                self._run.claim(hashes, self._config)
                cells = self._work(workers)
            return self._conclude(cells, hashes)
        except KeyboardInterrupt:
            raise Interrupted(self._run.path, self._resume) from None

    def _read_inputs(self, eps_is_default: bool, workers: Workers | None) -> dict[str, str]:
        """The data is read once, and every trained model is tried on it before the long work."""
        inputs, config = self._runner.inputs, self._config
        own = _own_models(inputs)
        shape = input_shape(inputs_for(inputs, own[0]).read_model().model) if own else InputShape()
        dataset = inputs.read_data(shape)
        splits = three_splits(dataset)
        splits.require("train", "validation", "test")
        splits.parts["train"] = splits["train"].sample(config.study.train_samples)
        self._warnings = [*dataset.notes, *splits.notes[len(dataset.given) == 1 and not own :]]
        self._warnings += lacking_classes(splits.parts, dataset.class_names)
        reported = config.split or "test"
        self._data_use = data_use.account(
            dataset, splits.parts, splits.sources, reported, splits.left_out
        )
        dataset = replace(
            dataset,
            given=dict(splits.parts.items()),
            sources=dict(splits.sources.items()),
            notes=[],
        )
        held = config.but(validation_data=None, test_data=None)  # They are part of the data now.
        inputs = replace(inputs, config=held, objects={**inputs.objects, "data": dataset})
        kept = {key: inputs.objects[key] for key in inputs.objects.keys() & {"data", "peer_models"}}
        self._runner.inputs = replace(inputs, objects=kept, placement=Placement())
        hashes = {"data": dataset.fingerprint()}
        for model in own:
            try:
                job, _ = self._runner.own_models[model] = Ready.of(inputs, model)
            except RobotError as error:
                raise RobotError(
                    str(error) if model in str(error) else f"{model}: {error}"
                ) from None
            hashes[f"model {model}"] = job.provenance["weights_sha256"]
            self._warnings += [concerning(model, warning) for warning in job.warnings]
        self._samples = min(samples_of(config), len(splits[config.split or "test"]))
        self._understood = {
            "models": list_names(list(tables.short_names(config.study.models).values())),
            **data_use.opening_lines(config, self._data_use, splits.origin),
            "classes": f"{len(dataset.class_names)}: {list_names(dataset.class_names)}",
            "threat": describe_threat(config, eps_is_default),
            "measure": f"{config.level.title} on {self._samples:,} {config.split or 'test'} images",
            "device": describe_device(inputs.config.mixed_precision),
            "grid": tables.describe_grid(config.study, self._cells),
            **describe_workers(workers),
            "folder": str(self._run.path),
        }
        self._emit(Understood(self._understood))
        for warning in self._warnings:
            self._emit(Notice(warning))
        return hashes

    def _work(self, workers: Workers | None) -> list[StudyCellResult]:
        folder, cells, models = self._run / rundir.CELLS, self._cells, self._config.study.models
        done = {c: found for c in cells if (found := grid.finished(folder, c, StudyCellResult))}
        if done:
            self._emit(Notice(f"Resuming after {len(done)} finished cells.", is_warning=False))

        runner = grid.Grid(folder, self._runner, StudyCellResult, workers)
        for first in (True, False):
            stage = [c for c in cells if c not in done and (c.design == "original") == first]
            original = None if first else StudyCell.original
            self._emit(Stage(amount(len(stage), "cell")))
            for result in runner.results(stage, builds_on=original):
                done[result.cell] = result
                log_study_cell(self._run / "tensorboard" / grid.cell_name(result.cell), result)
                line = f"Cell {len(done)}/{len(cells)}  {tables.cell_line(result, models)}"
                self._emit(Notice(line, bool(result.error)))
        return [done[cell] for cell in cells]

    def _conclude(self, cells: list[StudyCellResult], hashes: Mapping[str, str]) -> Study:
        config, run = self._config, self._run
        by_method = {method: analyses.analyse(cells, method) for method in COEFFICIENTS}
        found, rows = by_method[config.study.correlation], analyses.rows_of(cells)
        names = tables.short_names(config.study.models)
        advice = findings.doubts([row._replace(model=names[row.model]) for row in rows])
        advice += (failed := grid.about_failures(cells, self._resume))
        notes = [f"{names[cell.cell.model]}: {note}" for cell in cells for note in cell.notes]
        files = {
            "report": rundir.REPORT,
            "observations": "observations.csv",
            "correlations": "correlations.csv",
            "tensorboard": "tensorboard",
        }
        result = Study(
            status="incomplete" if failed else "done",
            verdict=findings.verdict(found, len(set(analyses.independent_runs(cells, rows)))),
            advice=tuple(advice),
            attack=config.level.label,
            correlation=config.study.correlation,
            split=config.split or "test",
            samples=self._samples,
            norm=config.norm,
            eps=config.ball.eps,
            analyses=found,
            cells=tuple(cells),
            warnings=tuple(dict.fromkeys([*self._warnings, *notes])),
            data=self._data_use,
            understood=self._understood,
            provenance=versions() | {f"{name}_sha256": value for name, value in hashes.items()},
            paths={"run": str(run.path)} | {key: str(run / name) for key, name in files.items()},
        )
        write_file(run / files["observations"], tables.observations_csv(rows))
        write_file(run / files["correlations"], tables.correlations_csv(by_method))
        write_study_report(run, result)
        write_file(run / rundir.SUMMARY, result.to_json())
        return result
