"""The closing measurements of a hardening run. They are the only use of the test split."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robot.base.records import Array
from robot.evaluation import exports
from robot.evaluation.audit import audit
from robot.evaluation.before_after import BeforeAndAfter, before_and_after, gallery
from robot.evaluation.measure import Measured
from robot.evaluation.proofs import Proofs
from robot.hardening.closing_plan import ClosingPlan
from robot.results import Audit
from robot.results.release import Export
from robot.subject.subject import Subject
from robot.threats.settings import curve_radii


class Closing:
    """Create it once the classifier holds the result. It ends its work by the `deadline`."""

    def __init__(self, subject: Subject, plan: ClosingPlan, deadline: float) -> None:
        self._subject, self._plan, self._deadline = subject, plan, deadline
        self._sizes = plan.sizes(deadline - time.perf_counter())
        self._fol: list[Array] = []

    def compare_with(self, original: Sequence[Array], has_changed: bool) -> BeforeAndAfter:
        test, tested = self._subject.splits["test"], self._sizes.tested
        if tested < self._plan.usual_images:
            self._subject.briefing.warn(
                f"There was time to attack {tested:,} of the {len(test):,} test images."
            )
            test = test.sample(4 * tested)
        return before_and_after(self._subject, original, test, self._measure, has_changed)

    def _measure(self, title: str, freeze: bool) -> Measured:
        subject, recipe, sizes = self._subject, self._plan.recipe, self._sizes
        evaluator = replace(recipe.evaluator(subject, title), probe_images=sizes.probed)
        test = subject.splits["test"]
        few = test.sample(sizes.charted)
        measured = evaluator.measure(test.sample(sizes.tested), recipe.level, freeze=freeze)
        figures = measured.figures.but(curve=evaluator.curve(few, curve_radii(subject.threat)))
        if recipe.proves:
            proofs = Proofs(subject.prover, measured.trial.split, subject.ball, subject.emit)
            figures = figures.but(proof=proofs.brackets([measured.trial], sizes.proof_seconds)[0])
        self._fol.append(evaluator.fol_of_attacks(few))
        return measured._replace(figures=figures)

    def export(self, folder: Path) -> tuple[Export, ...]:
        plan, sizes = self._plan, self._sizes
        task = plan.recipe, plan.settings, folder, sizes.exported, sizes.level_for_exports
        return exports.export(self._subject, *task)

    def audit(self, after: Measured) -> Audit | None:
        """Test the result with the cascade, unless its figures come from that or from stronger."""
        plan = self._plan
        if not plan.has_audit:
            return None
        seconds = plan.audit_seconds(self._deadline - time.perf_counter())
        return audit(after.trial, plan.settings.audit_samples, seconds)

    def evidence(self, after: Measured) -> dict[str, Array]:
        return gallery(after.failures) | {"fol_before": self._fol[0], "fol_after": self._fol[-1]}
