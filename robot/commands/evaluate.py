"""`robot evaluate`: measure a model's robustness, and judge it against any requirements."""

from typing import Any

from robot.base.errors import RobotError
from robot.base.records import Array
from robot.commands import judging, suites
from robot.commands.call import Call, Place, from_python
from robot.evaluation.attacker import NamedAttack
from robot.evaluation.before_after import REPORT_SAMPLES
from robot.evaluation.levels import CASCADE, GRADIENTS, STANDARD
from robot.evaluation.measure import Evaluator
from robot.evaluation.metrics import Metrics, Scores, check_metrics
from robot.evaluation.release import Attacked, Release, check_release
from robot.evaluation.suites import replay, suite_images
from robot.evaluation.suites.suite_file import SuiteFile
from robot.models.deployed import Deployed
from robot.models.loading import is_deployed
from robot.models.model import Trainable
from robot.report import requirements, verdicts
from robot.results import Evaluation, Replay
from robot.settings.methods import find_attack
from robot.subject.split_choice import Use
from robot.subject.subject import Subject
from robot.threats.settings import curve_radii
from robot.threats.spelling import ALL

_FIRST_LOOK = 200
"""`--threat all` takes so many images, unless it must decide a requirement."""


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
            Keras `source` of a deployed file, for what its conversion cost; and a `baseline`
            that it must not be worse than.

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
    call, stored, attack = _check(call)
    with judging.open_outputs(call) as folder, call.placement.workers(call.emit) as workers:
        subject, release, metrics = _open(call, stored, attack)
        if release.by_queries and attack.name == CASCADE.name and "attack" not in call.typed:
            attack = NamedAttack(STANDARD.name)  # The longer search by queries takes hours.
        subject.briefing.tell(workers=workers.describe() if workers else None)

        replayed = _replay(call, subject, stored) if stored else None
        attacked = release.attack(attack, not call.settings.data.samples, workers)
        corruptions = release.corruptions() if call.settings.metrics.corruptions else None
        scores = metrics.measure(stored, attack)
        result = _conclude(subject, attacked, scores).but(suite=replayed, corruptions=corruptions)
        result = judging.under_every_guess(call, subject, result, run)

        charted: dict[str, Array] = {}
        if folder:
            result, charted = _with_charts(subject, release.evaluator, result)
        return judging.deliver(call, folder, subject, result, attacked.measured, charted)


def _check(call: Call) -> tuple[Call, SuiteFile | None, NamedAttack]:
    """Read any suite, find the attack, and refuse what can be refused before the engine starts."""
    call.inputs.check(may_be_deployed=True)
    stored = None
    if call.settings.data.suite or call.path("export_images"):
        call, stored = suites.open_suite(call)
    settings, attacker = call.settings, call.settings.attacker
    if attacker.proves:
        raise RobotError("evaluate proves nothing. Use robot certify, or pass --attack cascade.")
    attack, options = find_attack(settings.methods, attacker.attack, call.objects.get("attack"))
    if call.placement and attack.single:
        raise RobotError(f"Workers take --attack standard, cascade or strong, not '{attack.name}'.")
    inputs, demands = suites.inputs_for(call, stored), call.filled(settings.release)
    check_metrics(inputs, call.filled(settings.metrics))
    check_release(inputs, demands)
    if call.placement and any(map(is_deployed, (inputs.model.model, demands.baseline))):
        raise RobotError("Workers take Keras models. For a deployed file, leave out --jobs.")
    return call.but(attacks=options), stored, attack


def _open(
    call: Call, stored: SuiteFile | None, attack: NamedAttack
) -> tuple[Subject, Release, Metrics]:
    """Open the subject, and the models that it is compared with."""
    inputs, attacker = suites.inputs_for(call, stored), call.settings.attacker
    demands = call.filled(call.settings.release)
    use = Use(inputs.data.split, runs_files=True)
    subject = suites.subject_for(call, stored, use, **demands.models)
    is_a_first_look = attacker.spelled_threat == ALL and not demands.has_gate
    judging.draw_sample(subject, inputs, _FIRST_LOOK if is_a_first_look else None)
    wanted = call.filled(call.settings.metrics)
    scored = subject.trainable() if wanted.metrics or wanted.original else subject
    metrics = Metrics(inputs, scored, wanted, attacker.seed)
    release = Release(inputs, subject, demands, attacker, attack.single)
    if demands.has_gate:
        subject.briefing.refuse_doubts(tries_rivals=True)
    if inputs.seed_suite:
        subject.briefing.warn(
            "The suite's seeds stand in for the data. For figures on unseen images, pass --data."
        )
    return subject, release, metrics


def _replay(call: Call, subject: Subject, stored: SuiteFile) -> Replay:
    exact = replay.replay(subject, stored)
    if not (images := call.path("export_images")):
        return exact
    rounded = suite_images.export(subject, stored, images, call.settings.attacker.fol_form)
    return replay.replay(subject, rounded).but(failures_before_rounding=exact.failures)


def _conclude(subject: Subject, attacked: Attacked, scores: Scores) -> Evaluation:
    measured, level, gate, passes, conversion, baseline = attacked
    figures, single, notes = measured.figures, measured.single, dict(scores.notes)
    if scores.changes:
        notes["retraining"] = verdicts.changes_in_words(scores.changes, subject.scored_name)
    deployed = subject.loaded.describe() if isinstance(subject.loaded, Deployed) else None
    advice = []
    if not figures.reliable and not level.steps and level.opening is GRADIENTS:
        advice.append("For a figure that holds, pass --attack cascade")
    listed = requirements.of_evaluation(figures, gate, baseline, subject.class_names)
    stated = verdicts.figure(figures, subject.threat, subject.scored_name, len(subject.scored))
    return Evaluation(
        **judging.verdict_fields(subject, figures, gate, listed),
        verdict=requirements.verdict(figures, stated, gate, listed, baseline),
        advice=tuple(advice),
        require_class=gate.require_class,
        available=len(subject.scored),
        passes=passes,
        single=single,
        success_rate=single.success_rate if single else None,
        median_distance=single.median_distance if single else None,
        deployed=deployed,
        conversion=conversion,
        baseline=baseline,
        metrics=scores.values,
        metric_notes=notes,
    )


def _with_charts(
    subject: Subject, evaluator: Evaluator, result: Evaluation
) -> tuple[Evaluation, dict[str, Array]]:
    """Add what only the report shows: a curve over radii, and the distribution of FOL."""
    few = subject.scored.sample(REPORT_SAMPLES)
    if not result.curve and not evaluator.by_queries:  # By queries it costs more than the figure.
        result = result.but(curve=evaluator.curve(few, curve_radii(subject.threat)))
    if isinstance(subject.loaded, Trainable):
        return result, {"fol_model": evaluator.fol_of_attacks(few)}
    return result, {}
