"""`robot harden`: retrain a model until it is robust enough, and measure the result."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from robot.base.errors import RobotError
from robot.base.files import sha256_of
from robot.base.sharing import shareable
from robot.commands.call import Call, Place, from_python
from robot.commands.repeating import as_command
from robot.commands.resumable import open_run
from robot.engine.keras_internals import all_layers
from robot.evaluation.exports import SAVED_MODEL_FOLDER, try_exports
from robot.hardening.closing import Closing
from robot.hardening.closing_plan import ClosingPlan
from robot.hardening.first_model import check_first_model, with_first_model
from robot.hardening.hardener import Hardener, check_provable
from robot.hardening.pacing import Clock
from robot.hardening.preparation import describe_training, make_choices, set_up_for
from robot.methods.binding import bound
from robot.methods.generators import Traits
from robot.models.converting import SAVED_MODEL, check_convertible
from robot.models.model import fingerprint
from robot.models.notes import remember
from robot.report import advice, outputs, verdicts
from robot.report.ending import Ending, NextSteps
from robot.report.tensorboard import TensorBoardLog
from robot.results import Hardening
from robot.results.events import Event, Notice, Stage
from robot.runs import rundir
from robot.runs.keeper import Keeper
from robot.settings.files import dump
from robot.settings.methods import Methods
from robot.subject.opening import open_subject
from robot.subject.split_choice import RETRAINING
from robot.subject.subject import Subject


def harden(
    model: Any = None,
    data: Any = None,
    target: float | str | None = None,
    *,
    eps: float | str | None = None,
    norm: Literal["linf", "l2"] | None = None,
    attack: str | None = None,
    confirm: bool | None = None,
    max_accuracy_drop: float | str | None = None,
    max_rounds: int | None = None,
    max_minutes: float | None = None,
    input_range: tuple[float, float] | None = None,
    seed: int | None = None,
    optimizer: Any = None,
    class_weight: Mapping[Any, float] | str | None = None,
    augmentation: Any = None,
    callbacks: Sequence[Any] = (),
    out: Place = None,
    resume: bool = False,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Hardening:
    """Retrain a copy of `model` until it is robust enough, and write a run folder.

    Args:
        model: A Keras model, a path, a KerasHub preset as "hf://OWNER/NAME", or a function
            that builds a model. Default: a bundled LeNet-5.
        data: A name, a path, `(images, labels)`, a `tf.data.Dataset`, a `PyDataset`, or a tuple
            or dict of those by split. Sample weights may follow the labels. Default: a bundled
            sample of MNIST.
        target: The robustness to reach on validation images, as 0.6 (the default) or "60%".
        eps: The radius on pixels in 0..1, as 0.3 or "8/255". Default: the one that the model was
            hardened at, else the data set's, else 8/255.
        norm: The norm of the radius. Default: "linf".
        attack: What the target must hold under: "standard" (the default), "cascade" or "strong";
            or "proof", which trains against bounds until that share is proved.
        confirm: Whether to go on until the cascade confirms the target. Default: yes.
        max_accuracy_drop: The clean accuracy that may be lost. Default: 0.05.
        max_rounds: The budget in rounds. Default: 30, or no limit with `max_minutes`.
        max_minutes: The budget in minutes, for the whole call. Default: none.
        input_range: The values of black and white for the model. Default: found by trial.
        seed: Of every random choice. Default: 0.
        optimizer: A Keras optimiser or its name. It is copied, without its state. Default: Muon.
        class_weight: From a class's number or name to its weight, or "balanced".
        augmentation: A Keras layer, a list of them, or a function on a batch. It gets pixels in
            the model's input range, before they are fuzzed.
        callbacks: Keras callbacks. Each round is an epoch to them, which logs `loss`,
            `val_robustness`, `val_accuracy` and `learning_rate`.
        out: The run folder. Default: a new one under `runs/`.
        resume: Go on with the run in `out`, or with the latest.
        config: A preset or a YAML file, which the other arguments override.
        trust_model: Let the model's file, as with Lambda layers, or the `config` file run code.
        verbose: Print the progress and the result.
        **settings: Any other setting by its key, such as `threat="rotate=30,shift=0.1"` or
            `export="tflite-int8"`.

    Returns:
        The figures `before` and `after`, and the hardened `model`. A missed target is no error:
        read `status` and `confirmed`.

    Raises:
        RobotError: For bad input. The message names the cause.

    Example:
        >>> robot.harden("my.keras", "images/", 0.5, eps="4/255").after.robustness
    """
    return from_python("harden", run, locals(), callbacks=callbacks or ())


def run(call: Call) -> Hardening:
    with open_run(call, _check) as (call, methods, folder):
        repeat = as_command("harden", call.settings, call.trusted)
        recipe, original = call.settings.recipe, folder / rundir.ORIGINAL
        inputs = with_first_model(call.inputs, call.settings.train, recipe, original)
        subject = open_subject(inputs, recipe, RETRAINING)
        call, hardener, identity = _prepare(call, methods, subject, folder)
        keeper, plan = _plan_the_end(call, hardener, identity, folder)
        text = dump(call.settings, "harden")
        board = TensorBoardLog(folder / "tensorboard", shareable(text), recipe.target)
        folder.replace_config(text)
        try:
            result = _harden(call, hardener, keeper, plan, board).but(repeat=repeat)
            result = outputs.publish(folder, result)
        except KeyboardInterrupt:
            keeper.on_interrupt()
            raise
        remember(subject.classifier)
        board.finish(result)
        return result


def _check(call: Call) -> tuple[Call, Methods]:
    recipe, named = call.settings.recipe, call.settings.methods
    recipe.check_trainable("harden")
    recipe.check_level("harden", may_prove=True)
    if recipe.level.steps and recipe.follows_paper:
        raise RobotError(
            f"--protocol paper judges by the frozen set; it cannot --attack {recipe.attack}."
        )
    if recipe.target == 1:
        raise RobotError("No validation set can prove a --target of 100%. Choose a lower one.")
    for kind in call.settings.closing.exported_as:
        check_convertible(kind)
    check_first_model(call.inputs)
    call, methods = call.with_methods([named.generator], [named.selector])
    if recipe.follows_paper and not recipe.round_seeds:
        call = call.but(round_seeds=Traits.of(methods.generators[named.generator]).paper_seeds)
    return call, methods


def _prepare(
    call: Call, methods: Methods, subject: Subject, folder: rundir.RunFolder
) -> tuple[Call, Hardener, dict[str, str]]:
    """Make the choices that the settings leave open, and tell the user what will happen."""
    settings, briefing = call.settings, subject.briefing
    recipe, named, given = settings.recipe, settings.methods, call.filled(settings.set_up)
    if given.optimizer is not None and recipe.fine_tuning.warmup is None:
        # The user's optimiser has the last word on the rate.
        recipe = recipe.but(fine_tuning=recipe.fine_tuning.but(warmup=0))
    subject.splits.require("train", "test")
    check_provable(recipe, len(subject.scored))
    knows_seeds = not recipe.follows_paper
    set_up, recipe = set_up_for(subject, recipe, given, call.inputs.model, knows_seeds)
    set_up = replace(set_up, may_restart_optimiser=settings.inherited.optimiser_may_differ)
    call = call.but(**make_choices(subject, recipe, set_up, settings.model.mixed_precision))
    recipe, identity = call.settings.recipe, subject.identity() | set_up.identity()
    if not (stored := folder.load_checkpoint(identity)):
        briefing.refuse_doubts()  # A stored run can no longer change how its model is fed.
    options = named.generators.get(named.generator, {})
    steps = options.get("steps") or options.get("iterations")
    hardener = Hardener(
        subject,
        recipe,
        set_up,
        generator=methods.generators[named.generator],
        steps=steps if isinstance(steps, int) else 1,
        selector=methods.selectors[named.selector],
        callbacks=call.objects.get("callbacks", ()),
        clock=Clock.of(recipe.max_minutes, started=call.started),
        stored=stored,
    )
    bound(hardener.generator, subject.view)  # It may refuse the model, before the long work.
    briefing.warn(*methods.idle_options(call.asked))
    briefing.warn(*hardener.warnings(), *subject.classifier.notes)
    size = recipe.threat.size_name
    wider = f" at {recipe.radius_factor:g} times the {size}" if recipe.radius_factor > 1 else ""
    briefing.tell(
        goal=verdicts.goal(recipe),
        method=f"{named.generator} and {named.selector}{wider}, in {folder.path}",
        training=describe_training(subject, recipe, set_up),
        pace=hardener.describe_pace(),
    )
    return call, hardener, identity


def _plan_the_end(
    call: Call, hardener: Hardener, identity: Mapping[str, str], folder: rundir.RunFolder
) -> tuple[Keeper, ClosingPlan]:
    """Check that the result can be saved and exported, and keep back the time for that."""
    subject, closing, began = hardener.subject, call.settings.closing, time.perf_counter()
    writer = subject.ready_to_retrain(call.settings.model.unfreeze, folder=folder.path)
    models = [path.name for path in writer.paths(Path(), "model").values()]
    folder.models.check([*models, *closing.file_names])
    try_exports(subject, closing)
    test_images, seconds = len(subject.splits["test"]), time.perf_counter() - began
    plan = ClosingPlan(hardener.recipe, closing, subject.speed, test_images, seconds)
    hardener.clock.reserve = plan.reserve()
    hardener.warn_if_too_slow(plan.least_seconds())
    stored = call.settings.as_stored()
    return Keeper(folder, subject.classifier, writer, identity, stored, hardener.stored), plan


def _harden(
    call: Call, hardener: Hardener, keeper: Keeper, plan: ClosingPlan, board: TensorBoardLog
) -> Hardening:
    """Run the loop, save its result, and measure that on the test split."""
    subject, recipe, folder = hardener.subject, hardener.recipe, keeper.run
    folder.write_events(rounds := hardener.stored.progress.history if hardener.stored else ())
    if rounds:
        call.emit(Notice(f"Resuming after round {rounds[-1].round}.", is_warning=False))
    if Traits.of(hardener.generator).leaves_ball:
        name = call.settings.methods.generator
        call.emit(Notice(f"{name} trains on tests outside the ball.", is_warning=False))

    def emit(event: Event) -> None:
        for listener in (call.emit, folder.log, board):
            listener(event)

    original = subject.classifier.get_state()
    reason, state, by_frozen_set = hardener.run(emit, keeper.on_checkpoint)
    subject.briefing.warn(*subject.classifier.notes)
    deadline, history = time.perf_counter() + hardener.clock.for_closing(), state.progress.history
    call.emit(Stage("saving the model"))
    saved, paths = keeper.save_result(reason, state, recipe)

    closing = Closing(subject, plan, deadline)
    before, after, changes = closing.compare_with(original, has_changed=bool(saved))
    subject.briefing.warn(*advice.sacrificed_classes(before, after.figures, recipe.max_class_drop))
    with folder.models.adding() as scratch:
        exports = closing.export(scratch)
    exports = tuple(one.but(path=str(folder / Path(one.path).name)) for one in exports)
    if SAVED_MODEL in plan.settings.exported_as:
        paths["saved_model"] = folder / SAVED_MODEL_FOLDER
    paths |= {one.kind: Path(one.path) for one in exports}
    subject.briefing.provenance |= {
        "hardened_file_sha256": sha256_of(paths["model"]),
        **{f"{one.kind}_file_sha256": one.sha256 for one in exports},
        "hardened_weights_sha256": fingerprint(subject.classifier.model),
    }
    ending = Ending(
        recipe=recipe,
        reason=reason,
        by_frozen_set=by_frozen_set,
        history=history,
        saved=saved,
        forecast=state.progress.forecast,
        after=after.figures,
        audit=closing.audit(after),
        exports=exports,
    )
    steps = NextSteps(
        folder=folder.path,
        trust_flag=call.trust_flag,
        is_from_python=bool(call.objects.keys() - {"callbacks"}),
        audit_seconds=plan.settings.audit_seconds,
        frozen_weights=_frozen_weights(subject.classifier.model),
        class_names=subject.class_names,
    )
    call.emit(Stage("writing the report"))
    folder.save_evidence(subject.class_names, closing.evidence(after))
    return Hardening(
        **ending.worded(steps),
        **subject.briefing.as_fields(),
        **recipe.threat.result_keys(),
        exports=exports,
        target=recipe.target,
        rounds=history[-1].round,
        best_round=saved,
        loop_seconds=sum(report.seconds for report in history),
        before=before,
        after=after.figures,
        changes=changes,
        history=history,
        paths={role: str(path) for role, path in paths.items()},
        model=subject.classifier.model,
    )


def _frozen_weights(model: Any) -> int:
    layers = (layer for layer in all_layers(model) if not layer.trainable)
    sizes = {id(weight): math.prod(weight.shape) for layer in layers for weight in layer.weights}
    return int(sum(sizes.values()))
