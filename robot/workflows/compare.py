"""`compare`: set up the grid, run the cells that are missing, and write the tables."""

import shlex
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robot.base.errors import Interrupted, RobotError, amount, list_names
from robot.base.files import write_file
from robot.base.randomness import image_keys
from robot.data.archives import load_arrays, save_arrays
from robot.data.dataset import Split
from robot.experiments import grid, plan, summary
from robot.experiments.findings import Measure, findings
from robot.experiments.scoring import CellScorer, strongest_level
from robot.hardening.budget import Budget
from robot.hardening.fixed_model import FixedModelFuzzer
from robot.hardening.retraining import Retrainer
from robot.methods.subject import bound
from robot.report import comparison as tables
from robot.report.comparison_board import ComparisonBoard
from robot.report.comparison_page import EXPORTS, write_comparison_report
from robot.report.testing import testing_csv
from robot.results import Cell, CellResult, Comparison
from robot.results.comparison import Figures
from robot.results.events import Notice, Stage
from robot.results.testing import Testing, TestingCellResult
from robot.runs import rundir
from robot.settings import layers
from robot.settings.resuming import resume_compare
from robot.settings.schema import Config
from robot.workers import Workers
from robot.workflows.compare_cells import ComparisonRunner
from robot.workflows.compare_testing import reference_cell, run_testing
from robot.workflows.conclusion import resume_command
from robot.workflows.idle_settings import MethodsInUse
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, describe_workers, prepare, threat_keys
from robot.workflows.methods import check_level, check_threat, settle
from robot.workflows.runs import open_run
from robot.workflows.set_up import describe_training, set_up_for, with_choices_made

_BOARD = "tensorboard"


def compare(
    inputs: Inputs, out: Path | None, resume_with: layers.Values | None = None
) -> Comparison:
    opening = open_run("compare", inputs, out, resume_with, _merge_settings, _with_methods)
    with opening as (run, settled):
        return _Run(*settled, run).to_the_end(inputs.config.eps is None and resume_with is None)


def _merge_settings(stored: layers.Values, asked: layers.Values) -> Config:
    return resume_compare(stored, asked, plan.names_in_use(Config.parse(stored)))


def _with_methods(inputs: Inputs) -> tuple[Inputs, dict[str, Any]]:
    config = plan.with_defaults(inputs.config)
    check_threat(config, "compare")
    check_level(config, "compare")
    if config.split == "train":
        raise RobotError("compare trains on the train split. Measure on validation or test.")
    if config.compare.testing.share and not plan.budgets(config)[0].is_limited:
        raise RobotError("compare.testing.share is a share of --seconds or --passes. Give one.")
    inputs.check_sources()
    names = plan.names_in_use(config)
    config, generators = settle(replace(inputs, config=config), "generator", names["generators"])
    config, selectors = settle(replace(inputs, config=config), "selector", names["selectors"])
    settled = replace(inputs, config=config.with_radius())
    return settled, {"generators": generators, "selectors": selectors}


class _Run:
    def __init__(self, inputs: Inputs, methods: dict[str, Any], run: rundir.RunFolder) -> None:
        self._inputs, self._config, self._run = inputs, inputs.config, run
        self._methods, self._generators = methods, methods["generators"]
        self._cells = plan.cells(self._config)
        self._resume = resume_command(run.path, inputs.needs_trust, "compare")

    def to_the_end(self, eps_is_default: bool) -> Comparison:
        try:
            inputs = self._inputs
            with inputs.placement.workers(inputs.emit, share_cores=True) as workers:
                reported = self._config.split or "test"
                job = prepare(inputs, "validation", eps_is_default, reported=reported)
                return self._work(job, workers)
        except KeyboardInterrupt:
            raise Interrupted(self._run.path, self._resume) from None

    def _work(self, job: Job, workers: Workers | None) -> Comparison:
        config, split = self._config, self._config.split or "test"
        job.splits.require("train", split)
        set_up = set_up_for(self._inputs, job, not config.rules.keeps_all_tests)
        config = self._config = with_choices_made(config, job, set_up)
        self._run.check_claim(identity := job.identity() | set_up.identity())
        self._check_and_brief(job, workers)
        writer, original = job.ready_to_retrain(config.unfreeze), job.classifier.get_state()
        self._run.replace_config(layers.dump(config, "compare"))
        retrainer = Retrainer(job.classifier, job.subject().train, config, job.emit, set_up)
        rate, scored = retrainer.first_rate(), job.splits[split]
        replays = {name: self._replay_suite(job, name, scored) for name in config.compare.replay}
        scorer = CellScorer(job.evaluator, config, job.scored, scored, replays)
        opening = config.level.opening.title
        board = ComparisonBoard(self._run / _BOARD, plan.methods(config), scorer.start, opening)
        runner = ComparisonRunner(
            job, writer, config, self._generators, self._methods["selectors"], set_up, rate,
            reference_cell(config, self._run), scorer,
            *((None, None) if workers else (retrainer, board.add_point)),
        )  # fmt: skip
        self._run.claim(identity, config)
        cells, testing = self._retrain(job, runner, board, workers), None
        if config.compare.testing.share:
            testing = run_testing(job, config, self._run, self._methods, original, scored, workers)
        job.warn(*job.classifier.notes, *(note for cell in cells for note in cell.notes))
        job.warn(*_about_feedback(config, cells, len(job.subject().train)))
        job.understood["training"] = (
            f"{describe_training(config, set_up, job, rate)}, in batches of {config.batch_size}"
        )
        result = self._conclude(job, scorer, cells, testing)
        board.finish(result)
        self._store(job, result)
        return result

    def _check_and_brief(self, job: Job, workers: Workers | None) -> None:
        """What a method refuses, it refuses before the long work."""
        config, subject, selectors = self._config, job.subject(), self._methods["selectors"]
        in_use = MethodsInUse("compare", config, subject, self._generators, selectors)
        for name in {cell.selector for cell in self._cells}:
            bound(selectors[name], subject)
        job.brief(
            [*in_use.warnings(), *in_use.idle_in_grid()],
            grid=tables.describe_grid(config, len(self._cells)),
            corpus=in_use.describe_corpus(),
            **describe_workers(workers),
            folder=str(self._run.path),
            curves=f"tensorboard --logdir {shlex.quote(str(self._run / _BOARD))}",
        )

    def _retrain(
        self, job: Job, runner: ComparisonRunner, board: ComparisonBoard, workers: Workers | None
    ) -> list[CellResult]:
        cells, folder = self._cells, self._run / rundir.CELLS
        done = {c: found for c in cells if (found := grid.finished(folder, c, CellResult))}
        if done:
            job.emit(Notice(f"Resuming after {len(done)} finished cells.", is_warning=False))
        for result in done.values():
            board.add_cell(result)

        def sharing_a_pool(cell: Cell) -> Hashable:
            return (cell.generator, cell.seed) if self._config.rules.keeps_all_tests else cell

        missing = [cell for cell in cells if cell not in done]
        job.emit(Stage(amount(len(missing), "cell")))
        for result in grid.Grid(folder, runner, CellResult, workers).results(
            missing, sharing_a_pool
        ):
            board.add_cell(result)
            done[result.cell] = result
            line = tables.cell_line(result, cells)
            job.emit(Notice(f"Cell {len(done)}/{len(cells)}  {line}", bool(result.error)))
        return [done[cell] for cell in cells]

    def _replay_suite(self, job: Job, name: str, seeds: Split) -> Split:
        """Stored, so that every cell meets the same tests however often the run is resumed."""
        config, number = self._config, self._config.compare.replay.index(name)
        path = self._run / rundir.CELLS / f"replay-{number}.npz"
        if not path.exists():
            maker = FixedModelFuzzer(job.subject(), config.ball, config.fol_form, job.emit, True)
            count, generator = (
                min(config.compare.replay_seeds, len(seeds)),
                self._generators[name],
            )
            suite = maker.make(generator, seeds, count, Budget(), config.seed).suite
            save_arrays(path, {"generator": name}, {"tests": suite.tests, "labels": suite.labels})
        tests, labels = map(load_arrays(path)[1].__getitem__, ("tests", "labels"))
        if not len(tests):
            job.warn(f"{name} found no failure to replay.")
        return Split(tests, labels, image_keys(tests))

    def _conclude(
        self, job: Job, scorer: CellScorer, cells: list[CellResult], testing: Testing | None
    ) -> Comparison:
        config, run, groups = self._config, self._run, summary.by_method(cells)
        measure = _deciding_measure(config, scorer.before)
        found = findings(groups, scorer.before, measure)
        advice = list(found.advice)
        every: list[CellResult | TestingCellResult] = [*cells, *(testing.cells if testing else ())]
        advice += (failed := grid.about_failures(every, self._resume))
        files = {"report": rundir.REPORT, "rows": "rows.csv", "cells": "cells.csv"}
        files |= {"testing": "testing.csv"} if testing else {}
        files |= EXPORTS | {"tensorboard": _BOARD}
        return Comparison(
            status="incomplete" if failed else "done",
            verdict=found.verdict,
            advice=tuple(advice),
            winner=found.winner,
            protocol=config.protocol,
            attack=config.level.label,
            split=config.split or "test",
            **threat_keys(config.threat),
            decided_by=measure.key,
            contrasts=found.contrasts,
            seeds_needed=found.seeds_needed,
            before=scorer.before,
            strongest_before=scorer.strongest_before,
            start=scorer.start,
            rows=tuple(summary.row_of(method, own) for method, own in groups.items()),
            cells=tuple(cells),
            testing=testing,
            warnings=tuple(job.warnings),
            data=job.data_use,
            understood=job.understood | tables.describe_control(config),
            provenance=job.provenance,
            paths={"run": str(run.path)} | {key: str(run / name) for key, name in files.items()},
        )

    def _store(self, job: Job, result: Comparison) -> None:
        job.emit(Stage("drawing the figures"))
        write_file(Path(result.paths["rows"]), tables.rows_csv(result))
        write_file(Path(result.paths["cells"]), tables.cells_csv(result))
        if result.testing:
            write_file(Path(result.paths["testing"]), testing_csv(result.testing))
        write_comparison_report(self._run, result)
        write_file(self._run / rundir.SUMMARY, result.to_json())


def _deciding_measure(config: Config, before: Figures) -> Measure:
    if config.rules.judges_by_frozen_set and before.frozen_accuracy is not None:
        return Measure("frozen_accuracy", config.level)
    level = strongest_level(config)
    return Measure("robustness" if level is config.level else "cascade_robustness", level)


def _about_feedback(config: Config, cells: Sequence[CellResult], images: int) -> Iterator[str]:
    """The corpus must come round once before it can go on from any test."""
    turn = config.corpus.seeds // config.cycles(images)[1]
    judged = [cell for cell in cells if cell.work and cell.dropped_by_feedback is not None]
    if short := {c.cell.name: None for c in judged if c.work and (c.work.cycles or 0) <= turn}:
        yield (
            f"The budget ended before the corpus came round, so feedback decided nothing for "
            f"{list_names(list(short))}. Raise the budget, or lower corpus.seeds."
        )
