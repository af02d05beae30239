"""`robot compare`: retrain a model by several methods at an equal budget, and rank them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from robot.base.errors import RobotError, amount
from robot.commands.call import Call, Place, from_python, is_text
from robot.commands.resumable import open_run, resume_command
from robot.experiments.bench import Bench
from robot.experiments.compare import summary
from robot.experiments.compare.cells import Retraining, feedback_warnings
from robot.experiments.compare.findings import Measure, findings, of_race
from robot.experiments.compare.plan import Plan
from robot.experiments.compare.race import Race
from robot.experiments.compare.scoring import Scorer
from robot.experiments.compare.standings import standings, still_running
from robot.experiments.compare.testing import Testers
from robot.experiments.grid import Grid, outcome_of
from robot.hardening.preparation import describe_training, make_choices, set_up_for
from robot.hardening.set_up import SetUp
from robot.report import comparison as tables
from robot.report import outputs
from robot.report.comparison_board import ComparisonBoard
from robot.report.text import tensorboard_command
from robot.results import CellResult, Comparison
from robot.results.events import Notice, Stage
from robot.results.testing import Testing
from robot.runs.rundir import CELLS, RunFolder
from robot.settings.files import dump
from robot.settings.methods import Methods
from robot.settings.schema import Settings
from robot.subject.opening import open_subject
from robot.subject.split_choice import Use
from robot.subject.subject import Subject
from robot.workers import Workers

_SECONDS_FOR_THE_REPORT = 10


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
            `methods`, which names single pairs: ["adapt/all", "pgd/deepgini"]. With `max_minutes`,
            seeds are added until the ranking is settled, and `standings` gives every pair.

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


def run(call: Call) -> Comparison:
    with (
        open_run(call, _check) as (call, methods, folder),
        call.placement.workers(call.emit, share_cores=True) as workers,
    ):
        call, subject, set_up = _open(call)
        settings, plan = call.settings, _plan(call.settings)
        data, home = settings.data, folder / CELLS
        folder.check_claim(identity := subject.identity() | set_up.identity())
        bench = Bench(subject, plan.recipe, *methods, data.split or "test", data.samples)
        subject.briefing.warn(*methods.idle_options(call.typed))
        _brief(call, bench, folder, workers)
        writer = subject.ready_to_retrain(settings.model.unfreeze)
        folder.replace_config(dump(settings, "compare"))

        retraining = Retraining(bench, plan, set_up, writer, home)
        scorer = retraining.scorer
        opening = plan.recipe.level.opening.title
        board = ComparisonBoard(folder / "tensorboard", plan.methods(), scorer.start, opening)
        retraining.on_point = board.add_point
        folder.claim(identity, settings.as_stored())
        grid, minutes = Grid(retraining, folder.path, workers, call.emit), plan.grid.max_minutes
        describe = functools.partial(tables.cell_line, among=plan.methods())
        first = plan.cells()[: len(plan.methods())] if minutes else plan.cells()
        cells = grid.complete(first, describe, board.add_cell)
        testing = None
        if retraining.reference:
            testers = Testers(bench, plan, settings.coverage)
            testers.add_hardened(retraining.reference, home)
            count = amount(len(testers.cells()), "short cell")
            call.emit(Notice(f"Testing: {count}.", is_warning=False))
            short = Grid(testers, folder.path, workers, call.emit)
            testing = testers.summary(short.complete(testers.cells(), tables.testing_line))
        if minutes:
            deadline = call.started + 60 * minutes - _SECONDS_FOR_THE_REPORT
            cells = Race(grid, plan, describe, board.add_cell).run(cells, deadline)

        training = describe_training(subject, plan.recipe, set_up, retraining.rate)
        subject.briefing.lines["training"] = f"{training}, in batches of {plan.recipe.batch_size}"
        subject.briefing.lines |= tables.describe_control(plan, settings.methods.generators)
        board.finish(result := _conclude(call, folder, scorer, cells, testing))
        call.emit(Stage("drawing the figures"))
        return outputs.publish(folder, result)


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
    if plan.grid.max_minutes and recipe.follows_paper:
        raise RobotError(
            "--max-minutes ranks by new attacks. Under --protocol paper, give --seeds."
        )
    if plan.grid.max_minutes and not plan.methods()[1:]:
        raise RobotError("--max-minutes races methods against each other. Name at least two.")
    if "margin" in call.typed.get("compare", ()) and not plan.grid.max_minutes:
        raise RobotError("--margin has no effect without --max-minutes.")
    call.inputs.check()
    return call.but(compare=plan.grid).with_methods(**plan.names_in_use())


def _open(call: Call) -> tuple[Call, Subject, SetUp]:
    """The call that comes back holds the choices that were made for this model and machine."""
    inputs, recipe, split = call.inputs, call.settings.recipe, call.settings.data.split or "test"
    subject = open_subject(inputs, recipe, Use("validation", reported=split))
    subject.splits.require("train", split)
    given, knows_seeds = call.filled(call.settings.set_up), not recipe.follows_paper
    set_up, recipe = set_up_for(subject, recipe, given, inputs.model, knows_seeds)
    choices = make_choices(subject, recipe, set_up, inputs.model.mixed_precision)
    return call.but(**choices), subject, set_up


def _brief(call: Call, bench: Bench, folder: RunFolder, workers: Workers | None) -> None:
    plan, corpus, briefing = _plan(call.settings), bench.recipe.corpus, bench.subject.briefing
    selectors = dict.fromkeys(method.selector for method in plan.methods())
    for name in bench.generators:  # A method may refuse the model, and should before the long work.
        bench.generator(name)
    for name in selectors:
        bench.selector(name)
    if "keep" in call.typed.get("compare", ()) and list(selectors) == ["all"]:
        briefing.warn("No effect without a selector other than all: --keep.")
    rule = "its own feedback rule, if it has one" if corpus.feedback else "FOL"
    kept = f"{corpus.seeds:,} seeds for each generator that can resume, kept by {rule}"
    briefing.tell(
        grid=tables.describe_grid(plan),
        corpus=kept if corpus.seeds and corpus.visits > 1 else "none, so every search starts anew",
        workers=workers.describe() if workers else None,
        folder=str(folder.path),
        curves=tensorboard_command(folder / "tensorboard"),
    )


def _conclude(
    call: Call,
    folder: RunFolder,
    scorer: Scorer,
    cells: tuple[CellResult, ...],
    testing: Testing | None,
) -> Comparison:
    subject, recipe, groups = scorer.bench.subject, scorer.plan.recipe, summary.by_method(cells)
    briefing = subject.closing_briefing()
    briefing.warn(*(note for cell in cells for note in cell.notes))
    briefing.warn(*feedback_warnings(recipe, cells, len(subject.train)))
    measure = Measure.of(scorer.plan, scorer.before)
    grid, raced = scorer.plan.grid, dict[str, Any]()
    if grid.max_minutes:
        pairs = standings(groups, grid.margin)
        found = of_race(groups, pairs, grid.margin, measure)
        raced = {"standings": tuple(pairs), "margin": grid.margin}
        if still_running(list(groups), pairs):
            again = resume_command(call, folder)
            found = found._replace(advice=(f"Part of the ranking is open. To go on: {again}",))
    else:
        found = findings(groups, scorer.before, measure)
    every = [*cells, *(testing.cells if testing else ())]
    return Comparison(
        **briefing.as_fields(),
        **recipe.threat.result_keys(),
        **found._asdict() | outcome_of(every, found.advice, resume_command(call, folder)),
        **raced,
        protocol=recipe.protocol,
        attack=recipe.level.label,
        split=scorer.bench.split,
        decided_by=measure.key,
        before=scorer.before,
        strongest_before=scorer.strongest_before,
        start=scorer.start,
        rows=tuple(summary.row_of(method, own) for method, own in groups.items()),
        cells=cells,
        testing=testing,
    )
