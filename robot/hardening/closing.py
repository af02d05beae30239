"""The closing measurements of a hardening run. They are the only use of the test split."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from robot.base.records import Array
from robot.evaluation.audit import audit
from robot.evaluation.before_after import before_and_after
from robot.evaluation.levels import Level
from robot.evaluation.measure import Measured
from robot.evaluation.outcomes import Outcomes, outcomes_of
from robot.evaluation.proofs import Proofs
from robot.evaluation.trial import Trial
from robot.hardening.closing_plan import SHARE_FOR_ORIGINAL, ClosingPlan
from robot.hardening.hardener import LoopResult
from robot.results import Audit, Measurement
from robot.results.metrics import Changes
from robot.results.release import Export
from robot.subject.subject import Subject
from robot.threats.settings import curve_radii

_SPARE_SURVIVORS = 0.1
"""The test images may be this much more robust than the validation images."""
_BRANCHING_SHARE = 0.1
"""Branching could use any amount of time, which is for `certify` to spend."""


class Findings(NamedTuple):
    before: Measurement
    after: Measurement
    changes: Changes | None
    exports: tuple[Export, ...]
    audit: Audit | None
    evidence: dict[str, Array]
    """The arrays from which the report draws its distributions of FOL."""
    outcomes: Outcomes


def measure_result(
    subject: Subject,
    plan: ClosingPlan,
    outcome: LoopResult,
    deadline: float,
    export: Callable[[int, Level], tuple[Export, ...]],
) -> Findings:
    """Measure the result, which the classifier holds, and end by the `deadline`.

    `export(images, level)` writes the files that ship, and attacks each on so many images.
    """
    shares = [report.robustness for report in outcome.history]
    # The original and the result are both attacked, so their survivors add up.
    plan = replace(plan, surviving=min(shares[0] + max(shares) + _SPARE_SURVIVORS, 1.0))
    sizes, recipe = plan.sizes(deadline - time.perf_counter()), plan.recipe
    test = compared = subject.splits["test"]
    if sizes.tested < plan.usual_images:
        subject.briefing.warn(
            f"There was time to attack {sizes.tested:,} of the {len(test):,} test images."
        )
        compared = test.sample(4 * sizes.tested)
    few, fol, trials = test.sample(sizes.charted), list[Array](), list[Trial]()
    has_changed = bool(outcome.saved or outcome.blend)

    def measure(title: str, freeze: bool) -> Measured:
        evaluator = replace(recipe.evaluator(subject, title), probe_images=sizes.probed)
        evaluator = replace(evaluator, classifier=subject.as_shipped())
        measured = evaluator.measure(test.sample(sizes.tested), recipe.level, freeze=freeze)
        figures = measured.figures
        if recipe.proves:
            task = subject.prover, measured.trial.split, subject.ball, subject.emit
            proofs = Proofs(*task, branching_seconds=_BRANCHING_SHARE * sizes.proof_seconds)
            is_original = has_changed and not trials
            share = SHARE_FOR_ORIGINAL if is_original else 1
            proofs.prove([measured.trial], share * sizes.proof_seconds)
            figures = proofs.added_to(figures)
        figures = figures.but(curve=evaluator.curve(few, curve_radii(subject.threat)))
        trials.append(measured.trial)
        fol.append(evaluator.fol_of_attacks(few))
        return measured._replace(figures=figures)

    before, after, changes = before_and_after(
        subject, outcome.original, compared, measure, has_changed=has_changed
    )
    exports, audited, sample = export(sizes.exported, sizes.level_for_exports), None, None
    if plan.has_audit:
        seconds = plan.audit_seconds(deadline - time.perf_counter())
        audited, sample = audit(after.trial, plan.settings.audit_samples, seconds)
    evidence = {"fol_before": fol[0], "fol_after": fol[-1]}
    outcomes = outcomes_of(test, after, trials[0], sample)
    return Findings(before, after.figures, changes, exports, audited, evidence, outcomes)
