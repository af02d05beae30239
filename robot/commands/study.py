"""`robot study`: test whether coverage, or FOL, predicts the robustness of a set of models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robot import migrate
from robot.base.errors import RobotError, flag_of, list_names, missing
from robot.base.records import as_items
from robot.commands.call import Call, Place, from_python, is_text
from robot.commands.resumable import open_run, resume_command
from robot.evaluation.levels import CASCADE, STANDARD
from robot.experiments.grid import Grid, cell_name, outcome_of
from robot.experiments.study import analyses, findings
from robot.experiments.study.cells import USUAL_SAMPLES, Observing
from robot.experiments.study.plan import StudyPlan
from robot.models.architectures import ARCHITECTURES
from robot.models.loading import BUNDLED_MODEL, BUNDLED_MODELS
from robot.report import outputs
from robot.report import study as tables
from robot.report.tensorboard import log_study_cell
from robot.results.study import Study, StudyCellResult
from robot.runs.rundir import RunFolder
from robot.settings.files import dump
from robot.settings.methods import Methods
from robot.settings.schema import Settings
from robot.subject.briefing import Briefing
from robot.subject.settings import OF_A_TRAINED_MODEL


def study(
    models: Any = None,
    data: Any = None,
    *,
    out: Place = None,
    resume: bool = False,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Study:
    """Test whether coverage, or FOL, predicts the robustness of `models`, and write a run folder.

    Args:
        models: Architectures, paths and Keras models, or a dict from names to models.
        data, out, resume, config, trust_model, verbose: As for `harden`.
        **settings: Also the keys of the section `study`, such as `seeds` and `designs`.

    Returns:
        What the `cells` observed, and the correlations in `analyses`.

    Raises:
        RobotError: For bad input. A cell that fails only makes `status` "incomplete".

    Example:
        >>> robot.study(["lenet1", "lenet5"], designs="drtest", seeds=3).verdict
    """
    arguments, named = dict(locals()), models
    if not isinstance(models, Mapping):  # A path stands for itself, and an object for its place.
        listed = enumerate(as_items(models), start=1)
        named = dict(
            (str(one), None) if is_text(one) else (f"model {at}", one) for at, one in listed
        )
    settings.setdefault("study.models", list(named) or None)
    objects = {name: model for name, model in named.items() if model is not None}
    return from_python("study", run, arguments, models=objects)


def _plan(settings: Settings) -> StudyPlan:
    """Its radius is written out, since a study states one radius for all its models."""
    recipe, clever = settings.recipe.but(eps=settings.recipe.ball.eps), settings.metrics.clever
    generator = settings.methods.generator
    return StudyPlan(settings.study, recipe, settings.train, settings.coverage, clever, generator)


def _sources(call: Call, plan: StudyPlan) -> dict[str, Any]:
    """Return the object, the path or the bundled name that each trained model stands for."""
    rename = migrate.former_model if call.settings.inherited.former_mnist_best else str
    objects = call.objects.get("models", {})
    return {model: objects.get(model, rename(model)) for model in plan.trained_models()}


def _check(call: Call) -> tuple[Call, Methods]:
    settings, recipe, plan = call.settings, call.settings.recipe, _plan(call.settings)
    recipe.check_trainable("study")
    if recipe.follows_paper:
        raise RobotError("study measures by fresh attacks, so it takes no --protocol paper.")
    if recipe.level not in (STANDARD, CASCADE):
        raise RobotError(f"study takes --attack standard or cascade, not '{recipe.attack}'.")
    if settings.data.split == "train":
        raise RobotError("study trains on the train split. Measure on validation or test.")
    for key, value in settings.set_up:
        if value:
            raise RobotError(f"study trains every model in its own way, so it takes no {key}.")
    if settings.model.model != BUNDLED_MODEL:
        raise RobotError("study takes its models from --models, or the key study.models.")
    for key in () if plan.trained_models() else OF_A_TRAINED_MODEL:
        if getattr(settings.model, key):
            raise RobotError(f"{flag_of(key)} describes a trained model, and --models names none.")
    plan.cells()
    call.inputs.check(with_model=False)
    for model, source in _sources(call, plan).items():
        is_known = model in (*BUNDLED_MODELS, *call.objects.get("models", ())) or ":" in model
        if not is_known and not Path(model).exists():
            raise missing("model", model, [*ARCHITECTURES, *BUNDLED_MODELS])
        call.inputs.with_model(model=source).check()
    return call.with_methods(plan.generators_in_use(), [settings.methods.selector])


def run(call: Call) -> Study:
    with (
        open_run(call, _check) as (call, methods, folder),
        call.placement.workers(call.emit) as workers,
    ):
        plan, briefing = _plan(call.settings), Briefing(call.emit)
        cells, models = plan.cells(), plan.study.models
        briefing.lines["models"] = list_names(list(tables.short_names(models).values()))
        titles = {cell: tables.describe_cell(cell, models) for cell in cells}
        observing = Observing(plan, call.inputs, *methods, titles)
        hashes = observing.prepare(_sources(call, plan), briefing)
        briefing.provenance |= {f"{name}_sha256": value for name, value in hashes.items()}
        split, samples = _measured_on(call, briefing)
        briefing.lines["threat"] = call.settings.attacker.describe()
        briefing.lines["measure"] = f"{plan.recipe.level.title} on {samples:,} {split} images"
        briefing.add_device(call.settings.model.mixed_precision)
        briefing.tell(
            grid=tables.describe_grid(plan.study, cells),
            workers=workers.describe() if workers else None,
            folder=str(folder.path),
        )
        folder.check_claim(hashes)
        folder.replace_config(dump(call.settings, "study"))
        folder.claim(hashes, call.settings.as_stored())

        def log(result: StudyCellResult) -> None:
            log_study_cell(folder / "tensorboard" / cell_name(result.cell), result)

        grid = Grid(observing, folder.path, workers, call.emit)
        results = grid.complete(cells, lambda result: tables.cell_line(result, models), log)
        return outputs.publish(folder, _conclude(call, briefing, results, folder))


def _measured_on(call: Call, briefing: Briefing) -> tuple[str, int]:
    assert briefing.data
    split, samples = briefing.data.scored, call.settings.data.samples or USUAL_SAMPLES
    return split, min(samples, briefing.data.splits[split].images)


def _conclude(
    call: Call, briefing: Briefing, results: tuple[StudyCellResult, ...], folder: RunFolder
) -> Study:
    plan, (split, samples) = _plan(call.settings), _measured_on(call, briefing)
    names = tables.short_names(plan.study.models)
    found, rows = analyses.analyse(results, plan.study.correlation), analyses.rows_of(results)
    advice = findings.doubts([row._replace(model=names[row.model]) for row in rows])
    briefing.warn(*(f"{names[one.cell.model]}: {note}" for one in results for note in one.notes))
    return Study(
        **briefing.as_fields(),
        **plan.recipe.threat.result_keys(),
        **outcome_of(results, advice, resume_command(call, folder)),
        verdict=findings.verdict(found, len(set(analyses.independent_runs(results, rows)))),
        attack=plan.recipe.level.label,
        correlation=plan.study.correlation,
        split=split,
        samples=samples,
        analyses=found,
        cells=results,
    )
