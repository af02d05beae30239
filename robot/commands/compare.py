"""`robot compare`: retrain a model by several methods at an equal budget, and rank them."""

import shlex
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from robot.base.errors import RobotError, amount, list_names
from robot.base.randomness import image_keys
from robot.commands.call import Call, Place, from_python, is_text
from robot.commands.resumable import open_run, resume_command
from robot.data.archives import load_arrays, save_arrays
from robot.data.dataset import Split
from robot.experiments import grid, summary
from robot.experiments.cell_files import ComparisonRunner
from robot.experiments.findings import Measure, findings
from robot.experiments.plan import Plan
from robot.experiments.scoring import CellScorer, strongest_level
from robot.experiments.testing_grid import reference_cell, run_testing
from robot.hardening.budget import Budget
from robot.hardening.fixed_model import FixedModelFuzzer
from robot.hardening.preparation import describe_training, make_choices, set_up_for
from robot.hardening.retraining import Retrainer
from robot.methods.subject import bound
from robot.report import comparison as tables
from robot.report import outputs
from robot.report.comparison_board import ComparisonBoard
from robot.results import Cell, CellResult, Comparison
from robot.results.events import Notice, Stage
from robot.results.testing import Testing, TestingCellResult
from robot.runs import rundir
from robot.settings.files import dump
from robot.settings.methods import Methods
from robot.settings.schema import Settings
from robot.subject.opening import open_subject
from robot.subject.split_choice import Use
from robot.subject.subject import Subject
from robot.workers import Workers


def compare(
    model: Any = None,
    data: Any = None,
    generators: str | Sequence[Any] | Mapping[str, Any] | None = None,
    selectors: str | Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    out: Place = None,
    resume: bool = False,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Comparison:
    """Retrain `model` by every generator and selector at an equal budget, and write a run folder.

    Args:
        model, data, out, resume, config, trust_model, verbose: As for `harden`.
        generators, selectors: Names and objects, or a dict from a name to its options or object.
        **settings: Also the keys of the section `compare`, such as `seeds` and `passes`; and
            `methods`, which names single pairs: ["adapt/all", "pgd/deepgini"].

    Returns:
        `rows` by method, `cells` by method and seed, any `winner`, the leader's `contrasts` with
        the other rows, and under `testing` how the methods test a model that stands still.

    Raises:
        RobotError: For bad input. A cell that fails only makes `status` "incomplete".

    Example:
        >>> robot.compare(generators=["fol-fuzz", "adapt"], seeds=5, seconds=30).winner
    """
    arguments = dict(locals())
    objects: dict[str, Any] = {"generators": {}, "selectors": {}}
    for kind, methods in (("generators", generators), ("selectors", selectors)):
        if isinstance(methods, list | tuple) and not all(map(is_text, methods)):
            methods = _by_name(methods)
        settings[f"compare.{kind}"] = list(methods) if isinstance(methods, Mapping) else methods
        for name, method in methods.items() if isinstance(methods, Mapping) else []:
            if isinstance(method, Mapping):
                settings[f"{kind}.{name}"] = method
            else:
                objects[kind][name] = method
    return from_python("compare", run, arguments, **objects)


def _by_name(methods: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for one in methods:
        if isinstance(one, str):
            named[one] = {}
        else:
            named[getattr(one, "__name__", type(one).__name__)] = one
    if len(named) < len(methods):
        raise RobotError("Two methods have the same name. Pass a dict from names to methods.")
    return named


def _plan(settings: Settings) -> Plan:
    named = settings.methods
    return Plan.of(settings.compare, settings.recipe, named.generator, named.generators)


def _check(call: Call) -> tuple[Call, Methods]:
    plan, recipe = _plan(call.settings), call.settings.recipe
    recipe.check_trainable("compare")
    recipe.check_level("compare")
    if call.settings.data.split == "train":
        raise RobotError("compare trains on the train split. Measure on validation or test.")
    if plan.grid.testing.share and not plan.budgets()[0].is_limited:
        raise RobotError("compare.testing.share is a share of --seconds or --passes. Give one.")
    call.inputs.check()
    return call.but(compare=plan.grid).with_methods(**plan.names_in_use())


def run(call: Call) -> Comparison:
    with (
        open_run(call, _check) as (call, methods, folder),
        call.placement.workers(call.emit, share_cores=True) as workers,
    ):
        inputs, recipe, split = (
            call.inputs,
            call.settings.recipe,
            call.settings.data.split or "test",
        )
        subject = open_subject(inputs, recipe, Use("validation", reported=split))
        subject.splits.require("train", split)
        given, knows_seeds = call.filled(call.settings.set_up), not recipe.rules.keeps_all_tests
        set_up, recipe = set_up_for(subject, recipe, given, inputs.model, knows_seeds)
        call = call.but(**make_choices(subject, recipe, set_up, inputs.model.mixed_precision))
        settings, plan, recipe = call.settings, _plan(call.settings), call.settings.recipe
        folder.check_claim(identity := subject.identity() | set_up.identity())
        _brief(call, methods, subject, folder, workers)
        writer, original = (
            subject.ready_to_retrain(inputs.model.unfreeze),
            subject.classifier.get_state(),
        )
        folder.replace_config(dump(settings, "compare"))

        retrainer = Retrainer(subject.classifier, subject.train, recipe, call.emit, set_up)
        rate, scored = retrainer.first_rate(), subject.splits[split]
        replays = {
            name: _replay_suite(subject, plan, name, methods.generators[name], scored, folder)
            for name in plan.grid.replay
        }
        evaluator, samples = recipe.evaluator(subject), settings.data.samples
        scorer = CellScorer(evaluator, plan, samples, subject.scored, scored, replays)
        opening = recipe.level.opening.title
        board = ComparisonBoard(folder / "tensorboard", plan.methods(), scorer.start, opening)
        runner = ComparisonRunner(
            subject, writer, plan, *methods, set_up, rate, reference_cell(plan, folder), scorer,
            *((None, None) if workers else (retrainer, board.add_point)),
        )  # fmt: skip
        folder.claim(identity, settings.as_stored())
        cells, testing = _retrain(call, runner, folder, board, workers), None
        if plan.grid.testing.share:
            testing = run_testing(
                subject, plan, settings.coverage, folder, methods._asdict(), original, scored,
                workers, lambda failed: call.emit(Notice(tables.testing_line(failed))),
            )  # fmt: skip
        briefing = subject.closing_briefing()
        briefing.warn(*(note for cell in cells for note in cell.notes))
        briefing.warn(*_about_feedback(plan, cells, len(subject.train)))
        training = describe_training(subject, recipe, set_up, rate)
        briefing.lines["training"] = f"{training}, in batches of {recipe.batch_size}"
        briefing.lines |= tables.describe_control(plan, settings.methods.generators)
        result = _conclude(
            plan, subject, scorer, cells, testing, split, resume_command(call, folder)
        )
        board.finish(result)
        call.emit(Stage("drawing the figures"))
        return outputs.publish(folder, result)


def _brief(
    call: Call,
    methods: Methods,
    subject: Subject,
    folder: rundir.RunFolder,
    workers: Workers | None,
) -> None:
    plan, corpus = _plan(call.settings), call.settings.recipe.corpus
    in_cells = (methods.selectors[name] for name in {cell.selector for cell in plan.cells()})
    for method in (*methods.generators.values(), *in_cells):
        bound(method, subject.under_test)  # It may refuse the model, before the long work.
    subject.briefing.warn(*methods.idle_options(call.asked), *call.settings.inherited.warnings())
    if "compare.keep" in call.named and all(one.selector == "all" for one in plan.methods()):
        subject.briefing.warn("No effect without a selector other than all: --keep.")
    rule = "each generator's own feedback" if corpus.feedback else "FOL"
    has_corpus = corpus.seeds and corpus.visits > 1
    subject.briefing.tell(
        grid=tables.describe_grid(plan),
        corpus=f"{corpus.seeds:,} seeds, kept by {rule}"
        if has_corpus
        else "none, so every search starts anew",
        workers=workers.describe() if workers else None,
        folder=str(folder.path),
        curves=f"tensorboard --logdir {shlex.quote(str(folder / 'tensorboard'))}",
    )


def _retrain(
    call: Call,
    runner: ComparisonRunner,
    folder: rundir.RunFolder,
    board: ComparisonBoard,
    workers: Workers | None,
) -> list[CellResult]:
    cells, home = runner.plan.cells(), folder / rundir.CELLS
    done = {c: found for c in cells if (found := grid.finished(home, c, CellResult))}
    if done:
        call.emit(Notice(f"Resuming after {len(done)} finished cells.", is_warning=False))
    for result in done.values():
        board.add_cell(result)

    def sharing_a_pool(cell: Cell) -> Hashable:
        return (cell.generator, cell.seed) if runner.plan.recipe.rules.keeps_all_tests else cell

    missing = [cell for cell in cells if cell not in done]
    call.emit(Stage(amount(len(missing), "cell")))
    for result in grid.Grid(home, runner, CellResult, workers).results(missing, sharing_a_pool):
        board.add_cell(result)
        done[result.cell] = result
        line = tables.cell_line(result, cells)
        call.emit(Notice(f"Cell {len(done)}/{len(cells)}  {line}", bool(result.error)))
    return [done[cell] for cell in cells]


def _replay_suite(
    subject: Subject, plan: Plan, name: str, generator: Any, seeds: Split, folder: rundir.RunFolder
) -> Split:
    """The tests are stored, so that every cell meets the same ones, also after a resume."""
    path, recipe = folder / rundir.CELLS / f"replay-{plan.grid.replay.index(name)}.npz", plan.recipe
    if not path.exists():
        maker = FixedModelFuzzer(
            subject.under_test, recipe.ball, recipe.fol_form, subject.emit, True
        )
        count = min(plan.grid.replay_seeds, len(seeds))
        suite = maker.make(generator, seeds, count, Budget(), recipe.seed).suite
        save_arrays(path, {"generator": name}, {"tests": suite.tests, "labels": suite.labels})
    tests, labels = map(load_arrays(path)[1].__getitem__, ("tests", "labels"))
    if not len(tests):
        subject.briefing.warn(f"{name} found no failure to replay.")
    return Split(tests, labels, image_keys(tests))


def _conclude(
    plan: Plan,
    subject: Subject,
    scorer: CellScorer,
    cells: list[CellResult],
    testing: Testing | None,
    split: str,
    resume: str,
) -> Comparison:
    recipe, groups, level = plan.recipe, summary.by_method(cells), strongest_level(plan)
    measure = Measure("robustness" if level is recipe.level else "cascade_robustness", level)
    if recipe.rules.judges_by_frozen_set and scorer.before.frozen_accuracy is not None:
        measure = Measure("frozen_accuracy", recipe.level)
    found = findings(groups, scorer.before, measure)
    every: list[CellResult | TestingCellResult] = [*cells, *(testing.cells if testing else ())]
    failed = grid.about_failures(every, resume)
    return Comparison(
        **subject.briefing.as_fields(),
        **recipe.threat.result_keys(),
        status="incomplete" if failed else "done",
        verdict=found.verdict,
        advice=(*found.advice, *failed),
        winner=found.winner,
        protocol=recipe.protocol,
        attack=recipe.level.label,
        split=split,
        decided_by=measure.key,
        contrasts=found.contrasts,
        seeds_needed=found.seeds_needed,
        before=scorer.before,
        strongest_before=scorer.strongest_before,
        start=scorer.start,
        rows=tuple(summary.row_of(method, own) for method, own in groups.items()),
        cells=tuple(cells),
        testing=testing,
    )


def _about_feedback(plan: Plan, cells: Sequence[CellResult], images: int) -> Iterator[str]:
    """The corpus must come round once before it can go on from any test."""
    turn = plan.recipe.corpus.seeds // plan.recipe.cycles(images)[1]
    judged = [cell for cell in cells if cell.work and cell.dropped_by_feedback is not None]
    if short := {c.cell.name: None for c in judged if c.work and (c.work.cycles or 0) <= turn}:
        yield (
            f"The budget ended before the corpus came round, so feedback decided nothing for "
            f"{list_names(list(short))}. Raise the budget, or lower corpus.seeds."
        )
