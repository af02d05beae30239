"""`robot evaluate`: measure a model's robustness, and judge it against any requirements."""

from dataclasses import replace
from typing import Any

from robot.base.errors import RobotError
from robot.commands import judging, suites
from robot.commands.call import Call, Place, from_python
from robot.commands.repeating import as_command
from robot.evaluation.before_after import REPORT_SAMPLES, gallery
from robot.evaluation.gate import Gate, looks
from robot.evaluation.levels import CASCADE, GRADIENTS, LEVELS, QUERIES, Level
from robot.evaluation.measure import Measured, measure_until
from robot.evaluation.metrics import Metrics
from robot.evaluation.release import Release, check_release, showing_new_failures
from robot.evaluation.scorecard import under_corruptions
from robot.evaluation.suites import replay, suite_images
from robot.evaluation.suites.suite_file import SuiteFile
from robot.methods import registry
from robot.models.deployed import Deployed
from robot.models.loading import is_deployed
from robot.models.model import Trainable
from robot.report import requirements, verdicts
from robot.results import Evaluation, Replay
from robot.subject.split_choice import Use
from robot.subject.subject import Subject
from robot.threats.settings import curve_radii


def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    out: Place = None,
    export_images: Place = None,
    junit: Place = None,
    markdown: Place = None,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Evaluation:
    """Measure the robustness of `model`, under the cascade unless `attack` names another.

    Args:
        model: As for `harden`, or the path of a TFLite or an ONNX file.
        data, config, trust_model, verbose: As for `harden`.
        out: A new folder for the result and its report. Without one, nothing is written.
        export_images: A new folder for the tests of the setting `suite`, as PNG files.
        junit, markdown: Files for a CI system: the requirements as tests, and a summary.
        **settings: Such as `eps` or `threat`, `attack`, `samples`, `require` and `jobs`; the
            Keras `source` of a deployed file; and a `baseline` that it must not be worse than.

    Returns:
        `robustness` with its `interval`, `clean_accuracy`, the self-checks, and the
        `requirements`. A missed one is no error: read `status`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.evaluate("my.keras", "test.npz", eps=0.1).robustness
    """
    return from_python("evaluate", run, locals())


def run(call: Call) -> Evaluation:
    call.inputs.check(may_be_deployed=True)
    stored = None
    if call.settings.data.suite or call.path("export_images"):
        call, stored = suites.open_suite(call)
    call, name, single = _with_attack(call)
    settings, attacker, inputs = (
        call.settings,
        call.settings.attacker,
        suites.inputs_for(call, stored),
    )
    demands = call.filled(settings.release)
    metrics = Metrics(inputs, call.filled(settings.metrics), attacker.seed)
    check_release(inputs, demands, attacker, single)
    if call.placement and any(map(is_deployed, (inputs.model.model, demands.baseline))):
        raise RobotError("Workers take Keras models. For a deployed file, leave out --jobs.")
    with judging.open_outputs(call) as folder, call.placement.workers(call.emit) as workers:
        subject = suites.subject_for(call, stored, Use(inputs.data.split), **demands.models)
        judging.draw_sample(subject, inputs)
        metrics.attach(subject)
        release = Release(inputs, subject, demands, attacker)
        if demands.has_gate:
            subject.briefing.refuse_doubts(tries_rivals=True)
        if inputs.seed_suite:
            subject.briefing.warn(
                "The suite's seeds stand in for the data. For figures on unseen images, pass "
                "--data."
            )
        subject.briefing.tell(workers=workers.describe() if workers else None)

        found: dict[str, Any] = {"suite": _replay(call, subject, stored) if stored else None}
        level, images, radii = release.level(name), subject.scored, attacker.radii[:-1]
        sides = [replace(side, workers=workers) for side in release.evaluators()]
        is_sampled = name in (CASCADE.name, QUERIES.name) and not inputs.data.samples
        sizes = looks(len(images)) if is_sampled else [len(images)]
        gate = demands.gate(attacker.confirm, len(subject.class_names), len(sizes) - 1)
        earlier_passes = subject.classifier.passes
        if single:
            both = [side.measure(images, level, single, radii) for side in sides]
        else:
            both = measure_until(gate.is_settled, sizes, sides, images, level, radii)
        found["passes"] = subject.classifier.passes - earlier_passes
        measured, *old = map(release.checked, release.sides, both)
        found["conversion"] = release.conversion(measured, level, single)
        if old:
            found["baseline"] = release.against_baseline(measured, old[0])
            measured = showing_new_failures(measured, old[0])
        if settings.metrics.corruptions:
            own, *other = (
                under_corruptions(side.classifier, images, attacker.seed, call.emit)
                for side in release.sides
            )
            found["corruptions"] = own.but(baseline_mean=other[0].mean if other else None)
        found["metrics"] = metrics.measure(subject, stored, single, name)
        found["metric_notes"] = metrics.notes
        if metrics.changes:
            words = verdicts.changes_in_words(metrics.changes, subject.scored_name)
            found["metric_notes"]["retraining"] = words
        found["repeat"] = as_command("evaluate", settings, call.trusted)
        result = _result(subject, measured, level, gate, found)
        result = judging.under_every_guess(call, subject, result, run)

        evidence, few = gallery(measured.failures), images.sample(REPORT_SAMPLES)
        evaluator = replace(sides[0], workers=None)
        # A curve by queries would cost more than the figure itself.
        if folder and not result.curve and not evaluator.by_queries:
            result = result.but(curve=evaluator.curve(few, curve_radii(subject.threat)))
        if folder and isinstance(subject.loaded, Trainable):
            evidence["fol_model"] = evaluator.fol_of_attacks(few)
        return judging.deliver(call, folder, subject, result, evidence)


def _with_attack(call: Call) -> tuple[Call, str, Any]:
    """Return the attack's name, and the attack itself if it is a single one and no level."""
    name, given, single = call.settings.attacker.attack, call.settings.methods.attacks, None
    if call.settings.attacker.proves:
        raise RobotError("evaluate proves nothing. Use robot certify, or pass --attack cascade.")
    for other, options in given.items():
        registry.resolve("attack", other, options)
        if other != name:
            raise registry.unused_options("attack", other)
    if "attack" in call.objects:
        single = registry.checked("attack", "given", call.objects["attack"])
        name = type(single).__name__
    elif name not in (levels := [*LEVELS, QUERIES.name]):
        single, options = registry.resolve("attack", name, given.get(name, {}), levels)
        call = call.but(attacks={name: options})
    if call.placement and single:
        raise RobotError(f"Workers take --attack standard, cascade or strong, not '{name}'.")
    return call, name, single


def _replay(call: Call, subject: Subject, stored: SuiteFile) -> Replay:
    exact = replay.replay(subject, stored)
    if not (images := call.path("export_images")):
        return exact
    rounded = suite_images.export(subject, stored, images, call.settings.attacker.fol_form)
    return replay.replay(subject, rounded).but(failures_before_rounding=exact.failures)


def _result(
    subject: Subject, measured: Measured, level: Level, gate: Gate, found: dict[str, Any]
) -> Evaluation:
    figures, single = measured.figures, measured.single
    deployed = subject.loaded.describe() if isinstance(subject.loaded, Deployed) else None
    baseline, advice = found.get("baseline"), []
    listed = requirements.of_evaluation(figures, gate, baseline, subject.class_names)
    if not figures.reliable and not level.steps and level.opening is GRADIENTS:
        advice.append("For a figure that holds, pass --attack cascade")
    if measured.trial.conditions.by_queries and deployed and not found["conversion"]:
        advice.append("For a stronger test, pass the file's Keras model: --source MODEL.keras")
    stated = verdicts.figure(figures, subject.threat, subject.scored_name, len(subject.scored))
    return Evaluation(
        **dict(figures),
        **found,
        **subject.threat.result_keys(),
        **subject.closing_briefing().as_fields(),
        status=judging.status_of(listed),
        require=gate.require,
        require_class=gate.require_class,
        requirements=listed,
        verdict=requirements.verdict(figures, stated, gate, listed, baseline),
        advice=tuple(advice),
        deployed=deployed,
        split=subject.scored_name,
        available=len(subject.scored),
        single=single,
        success_rate=single.success_rate if single else None,
        median_distance=single.median_distance if single else None,
    )
