"""`compare`: set up the grid, run the cells that are missing, and write the tables."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robot import rundir, verdicts
from robot.archives import load_arrays, save_arrays
from robot.budget import Budget
from robot.config import layers
from robot.config.resuming import extended
from robot.config.schema import Config
from robot.data.dataset import Split
from robot.errors import Interrupted, RobotError, amount
from robot.evaluation.measure import attack_label
from robot.events import Notice, Stage
from robot.experiments import grid, plan, summary
from robot.experiments.findings import findings
from robot.experiments.scoring import Scorer
from robot.files import write_file
from robot.pool import PoolMaker
from robot.randomness import image_keys
from robot.reporting import comparison as tables
from robot.reporting.comparison_page import write_comparison_report
from robot.reporting.tensorboard import log_cell
from robot.results import Cell, CellResult, Comparison
from robot.retraining import Retrainer
from robot.subject import bound
from robot.workers import Workers
from robot.workflows.compare_cells import ComparisonRunner
from robot.workflows.conclusion import resume_command
from robot.workflows.inputs import Inputs
from robot.workflows.job import Job, describe_workers, prepare
from robot.workflows.methods import check_level, check_threat, settle
from robot.workflows.resuming import resumed_inputs


def compare(inputs: Inputs, out: Path | None) -> Comparison:
    settled = _settle(inputs)
    with rundir.new_run(out) as run:
        write_file(run / rundir.CONFIG, layers.dump(settled.inputs.config, "compare"))
        return _Run(settled, run).to_the_end(inputs.config.eps is None)


def resume(inputs: Inputs, asked: layers.Values, out: Path | None) -> Comparison:
    with rundir.existing_run(out or rundir.latest_run("compare"), "compare") as run:
        return _Run(_settle(resumed_inputs(inputs, run, asked, _extended)), run).to_the_end(False)


def _extended(stored: layers.Values, asked: layers.Values) -> Config:
    return extended(stored, asked, plan.names_in_use(Config.parse(stored)))


@dataclass(frozen=True)
class _Settled:
    inputs: Inputs
    generators: dict[str, Any]
    selectors: dict[str, Any]


def _settle(inputs: Inputs) -> _Settled:
    config = plan.with_defaults(inputs.config)
    check_threat(config, "compare")
    check_level(config, "compare")
    if config.split == "train":
        raise RobotError("compare trains on the train split. Measure on validation or test.")
    inputs.check_sources()
    names = plan.names_in_use(config)
    config, generators = settle(replace(inputs, config=config), "generator", names["generators"])
    config, selectors = settle(replace(inputs, config=config), "selector", names["selectors"])
    return _Settled(
        replace(inputs, config=config.but(eps=config.threat.eps)), generators, selectors
    )


class _Run:
    def __init__(self, settled: _Settled, run: rundir.RunFolder) -> None:
        self._settled, self._config, self._run = settled, settled.inputs.config, run
        self._cells = plan.cells(self._config)
        self._resume = resume_command(run.path, settled.inputs.trust_model, "compare")

    def to_the_end(self, eps_is_default: bool) -> Comparison:
        try:
            inputs = self._settled.inputs
            with inputs.placement.workers(inputs.emit) as workers:
                reported = self._config.split or "test"
                job = prepare(inputs, "validation", eps_is_default, reported=reported)
                return self._work(job, workers)
        except KeyboardInterrupt:
            raise Interrupted(self._run.path, self._resume) from None

    def _work(self, job: Job, workers: Workers | None) -> Comparison:
        config, settled, folder = self._config, self._settled, self._run / rundir.CELLS
        job.splits.require("train", config.split or "test")
        self._run.check_claim(job.identity())
        done = {
            cell: found
            for cell in self._cells
            if (found := grid.finished(folder, cell, CellResult))
        }
        job.brief(
            grid=tables.describe_grid(config, len(self._cells)),
            **describe_workers(workers),
            folder=str(self._run.path),
        )
        writer, subject = job.ready_to_retrain(config.unfreeze), job.subject()
        for method in (*settled.generators.values(), *settled.selectors.values()):
            bound(method, subject)  # What a method refuses, it refuses before the long work.
        self._run.replace_config(layers.dump(config, "compare"))
        if done:
            job.emit(Notice(f"Resuming after {len(done)} finished cells.", is_warning=False))
        retrainer = Retrainer(job.classifier, subject.train, config, job.emit)
        rate, scored = (
            config.learning_rate or retrainer.safe_rate(),
            job.splits[config.split or "test"],
        )
        replays = {name: self._replay_suite(job, name, scored) for name in config.compare.replay}
        scorer = Scorer(job.examiner, config, job.scored, scored, replays)
        runner = ComparisonRunner(
            job, writer, config, settled.generators, settled.selectors, rate, scorer,
            None if workers else retrainer,
        )  # fmt: skip
        self._run.claim(job.identity(), config)

        def sharing_a_pool(cell: Cell) -> Hashable:
            return (cell.generator, cell.seed) if config.protocol == "paper" else cell

        missing = [cell for cell in self._cells if cell not in done]
        job.emit(Stage(amount(len(missing), "cell")))
        for result in grid.Grid(folder, runner, CellResult, workers).results(
            missing, sharing_a_pool
        ):
            if not result.error:
                log_cell(
                    self._run / "tensorboard" / grid.cell_name(result.cell), result, scorer.start
                )
            done[result.cell] = result
            line = tables.cell_line(result, self._cells)
            job.emit(Notice(f"Cell {len(done)}/{len(self._cells)}  {line}", bool(result.error)))
        job.warn(*job.classifier.notes, *(note for cell in done.values() for note in cell.notes))
        job.understood["training"] = f"Adam at {rate:g}, in batches of {config.batch_size}"
        return self._conclude(job, scorer, [done[cell] for cell in self._cells])

    def _replay_suite(self, job: Job, name: str, seeds: Split) -> Split:
        """Stored, so that every cell meets the same tests however often the run is resumed."""
        config, number = self._config, self._config.compare.replay.index(name)
        path = self._run / rundir.CELLS / f"replay-{number}.npz"
        if not path.exists():
            maker = PoolMaker(job.subject(), config.threat, config.fol_form, job.emit, True)
            count, generator = (
                min(config.compare.replay_seeds, len(seeds)),
                self._settled.generators[name],
            )
            suite = maker.make(generator, seeds, count, Budget(), config.seed).suite
            save_arrays(path, {"generator": name}, {"tests": suite.tests, "labels": suite.labels})
        tests, labels = map(load_arrays(path)[1].__getitem__, ("tests", "labels"))
        if not len(tests):
            job.warn(f"{name} found no failure to replay.")
        return Split(tests, labels, image_keys(tests))

    def _conclude(self, job: Job, scorer: Scorer, cells: list[CellResult]) -> Comparison:
        config, run, groups = self._config, self._run, summary.by_method(cells)
        attack = attack_label(config.attack)
        found = findings(
            groups, scorer.before, config.protocol == "paper", verdicts.attack_name(attack)
        )
        advice = list(found.advice)
        advice += (failed := grid.about_failures(cells, self._resume))
        files = {
            "report": rundir.REPORT,
            "rows": "rows.csv",
            "cells": "cells.csv",
            "tensorboard": "tensorboard",
        }
        result = Comparison(
            status="incomplete" if failed else "done",
            verdict=found.verdict,
            advice=tuple(advice),
            winner=found.winner,
            protocol=config.protocol,
            attack=attack,
            split=config.split or "test",
            norm=config.norm,
            eps=config.threat.eps,
            before=scorer.before,
            start=scorer.start,
            rows=tuple(summary.row_of(method, own) for method, own in groups.items()),
            cells=tuple(cells),
            warnings=tuple(job.warnings),
            data=job.data_use,
            understood=job.understood | tables.describe_control(config),
            provenance=job.provenance,
            paths={"run": str(run.path)} | {key: str(run / name) for key, name in files.items()},
        )
        write_file(run / files["rows"], tables.rows_csv(result))
        write_file(run / files["cells"], tables.cells_csv(result))
        write_comparison_report(run, result)
        write_file(run / rundir.SUMMARY, result.to_json())
        return result
