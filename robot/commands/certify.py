"""`robot certify`: attack a model, and prove what the attacks leave."""

from dataclasses import replace
from typing import Any

from robot.base.errors import RobotError, flag_of
from robot.commands import judging
from robot.commands.call import Call, Place, from_python
from robot.evaluation.gate import Gate
from robot.evaluation.measure import Measured
from robot.evaluation.proofs import Proofs
from robot.evaluation.proved_radius import largest_radius
from robot.report import proofs
from robot.results import Certification
from robot.results.proofs import ImageOutcome, Outcome, ProvedRadius
from robot.subject.opening import open_subject
from robot.subject.split_choice import Use
from robot.subject.subject import Subject

_OF_EVALUATE = ("baseline", "source", "require_class", "suite", "metrics", "corruptions")
_USUAL_SAMPLES = 1000
"""The images share the time for proofs, so more of them would mostly stay undecided."""


def certify(
    model: Any = None,
    data: Any = None,
    *,
    out: Place = None,
    junit: Place = None,
    markdown: Place = None,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Certification:
    """Prove on which images no attack within the radius can change the answer of `model`.

    Args:
        model, data, config, trust_model, verbose: As for `harden`.
        out, junit, markdown: As for `evaluate`.
        **settings: Such as `eps` (one radius or several), `norm`, `samples`, `proof_seconds`, and
            `require`, the share that must be proved.

    Returns:
        The shares `proved`, `broken` and `undecided`, and the outcome of each of the `images`.
        With `require`, also `status` and the `proved_radius`, the largest that meets it.

    Raises:
        RobotError: For bad input, or a layer that has no rule. The message names it.

    Example:
        >>> robot.certify("my.keras", "test.npz", eps=[0.01, 0.03], require=0.8).proved
    """
    return from_python("certify", run, locals())


def run(call: Call) -> Certification:
    _check(call)
    inputs, attacker, demands = call.inputs, call.settings.attacker, call.settings.release
    with judging.open_outputs(call) as folder:
        subject = open_subject(inputs, attacker, Use(inputs.data.split))
        judging.draw_sample(subject, inputs, _USUAL_SAMPLES)
        known = Proofs(subject.prover, subject.scored, subject.ball, call.emit)
        if demands.has_gate:
            subject.briefing.refuse_doubts(tries_rivals=True)
        subject.briefing.tell(
            method=f"{attacker.level.title}, then intervals, then CROWN, optimised slopes and "
            f"branching for up to {attacker.proof_seconds:g} s"
        )
        evaluator = replace(attacker.evaluator(subject), classifier=subject.as_shipped())
        measured = evaluator.measure(subject.scored, attacker.level, None, attacker.radii[:-1])
        gate = demands.gate(attacker.confirm, len(subject.class_names))
        seconds, radius = attacker.proof_seconds, None
        try:
            known.prove([*measured.at_smaller_radii, measured.trial], seconds)
            if needed := _share_needed(gate, len(subject.scored)):
                radius = largest_radius(known, needed, measured.trial.clean, seconds)
        except KeyboardInterrupt:  # The proofs so far are kept, but judge no requirement.
            subject.classifier.runner.on_batch = lambda images: None
            result = _result(subject, measured, known, Gate(), None, seconds)
            judging.deliver(call, folder, subject, result, measured, {})
            raise KeyboardInterrupt(result.verdict) from None
        result = _result(subject, measured, known, gate, radius, seconds)
        result = judging.under_every_guess(call, subject, result, run)
        return judging.deliver(call, folder, subject, result, measured, {})


def _check(call: Call) -> None:
    call.inputs.check()
    call.settings.attacker.check_level("certify", may_prove=True)
    values = call.settings.as_stored()
    for key in _OF_EVALUATE:
        if values[key] not in (None, False, []):
            raise RobotError(f"{flag_of(key)} is for robot evaluate.")


def _share_needed(gate: Gate, count: int) -> float | None:
    shares = (proved / count for proved in range(count + 1) if not gate.has_too_few(count))
    return next((one for one in shares if gate.least(one, count) >= (gate.require or 0)), None)


def _result(
    subject: Subject,
    measured: Measured,
    known: Proofs,
    gate: Gate,
    radius: ProvedRadius | None,
    seconds: float,
) -> Certification:
    trial, split, brackets = measured.trial, subject.scored, known.brackets()
    figures, last = known.added_to(measured.figures), brackets[-1]
    images = tuple(
        ImageOutcome(
            place=split.place(row),
            label=subject.class_names[label],
            outcome=_outcome(known.proved_at[row] >= last.eps, trial.robust[row]),
        )
        for row, label in enumerate(split.labels)
    )
    listed = proofs.requirements(last, gate)
    return Certification(
        **judging.verdict_fields(subject, figures, gate, listed),
        proved=last.proved,
        broken=last.broken,
        undecided=last.undecided,
        brackets=tuple(brackets),
        proved_radius=radius,
        images=images,
        verdict=proofs.verdict(figures, subject.threat, subject.scored_name, listed, gate, radius),
        advice=tuple(proofs.advice(brackets, radius, seconds, gate.require)),
    )


def _outcome(is_proved: bool, withstands: bool) -> Outcome:
    return "proved" if is_proved else "undecided" if withstands else "broken"
