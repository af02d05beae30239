"""`report.html`: one self-contained page, built from a run folder alone."""

import json
from pathlib import Path
from typing import Any, TypeAlias

from robot.base.errors import RobotError, blame
from robot.base.files import write_file
from robot.base.records import Array, check_format
from robot.report import charts, closing, pictures, plain_words, release_tables
from robot.report.comparison_page import write_comparison_report
from robot.report.page import data_uri, render
from robot.report.study_page import write_study_report
from robot.report.verdicts import changes_in_words
from robot.results import Certification, Comparison, Evaluation, Hardening, Study
from robot.results.metrics import GROUPS
from robot.runs import rundir

_WEAKEST = 10
_Reported: TypeAlias = Hardening | Evaluation | Certification | Comparison | Study


def read_result(folder: Path) -> _Reported:
    path = folder / rundir.SUMMARY
    if not path.is_file():
        unfinished = (folder / rundir.CONFIG).is_file()
        raise RobotError(
            f"{folder} has no {rundir.SUMMARY}: "
            + ("its run has not finished." if unfinished else "it is not a run folder.")
        )
    with blame(f"{path} is damaged"):
        stored = json.loads(path.read_bytes())
        check_format(stored.get("format_version"), path)
        if stored["command"] == "study":
            return Study.model_validate(stored)
        if stored["command"] == "compare":
            return Comparison.model_validate(stored)
        if stored["command"] == "harden":
            return Hardening.model_validate(stored)
        if stored["command"] == "certify":
            return Certification.model_validate(stored)
        return Evaluation.model_validate(stored)


def write_report(run: rundir.RunFolder, result: _Reported) -> Path:
    if isinstance(result, Study):
        return write_study_report(run, result)
    if isinstance(result, Comparison):
        return write_comparison_report(run, result)
    class_names, evidence = run.load_evidence()
    hardening = result if isinstance(result, Hardening) else None
    measured = result.after if isinstance(result, Hardening) else result
    stages = {"Before": hardening.before, "After": measured} if hardening else {"Model": measured}
    curves = {label: one.curve for label, one in stages.items() if one.curve}
    fol = {label: evidence[key] for label in stages if (key := f"fol_{label.lower()}") in evidence}
    brackets = [measured.proof] if measured.proof else []
    if isinstance(result, Certification):  # Its brackets show the curve.
        brackets, curves = list(result.brackets), {}
    audit = hardening.audit if hardening else None
    page = render(
        "report",
        run,
        result=result,
        hardening=hardening,
        measured=measured,
        tone=_tone(result, measured.reliable or bool(measured.proof)),
        rows=closing.comparison_rows(result)
        if isinstance(result, Hardening)
        else closing.evaluation_rows(result),
        audit=audit if audit and audit.steps else None,
        rounds_chart=hardening and data_uri("svg+xml", charts.rounds(hardening)),
        curve_chart=curves and data_uri("svg+xml", charts.radius_curves(curves, result.eps)),
        bracket_chart=brackets and data_uri("svg+xml", charts.brackets(brackets)),
        fol_chart=fol and data_uri("svg+xml", charts.fol_distributions(fol)),
        fol_samples=max(map(len, fol.values()), default=0),
        summary=plain_words.summary(result),
        requirements=release_tables.requirements(result),
        beside_others=list(release_tables.beside_others(result)),
        weakest=sorted(measured.classes, key=lambda one: one.robustness)[:_WEAKEST],
        gallery=_gallery(evidence, class_names),
        metrics=_metrics(result),
    )
    write_file(run / rundir.REPORT, page)
    return run / rundir.REPORT


def _metrics(result: Hardening | Evaluation | Certification) -> dict[str, Any] | None:
    if isinstance(result, Evaluation):
        title, values, notes = "Metrics", result.metrics, closing.metric_notes(result)
    elif isinstance(result, Hardening) and (changes := result.changes):
        title, notes = "What changed on clean images", [changes_in_words(changes)]
        values = {name: getattr(changes, name) for name in GROUPS["retraining"]}
    else:
        return None
    return {"title": title, "rows": closing.metric_rows(values), "notes": notes} if values else None


def _tone(result: Hardening | Evaluation | Certification, reliable: bool) -> str:
    if result.status == "not_met" or not reliable:
        return "bad"
    if result.calls_for_caution:
        return "doubt"
    return "good" if result.status == "met" else "neutral"


def _gallery(evidence: dict[str, Array], class_names: list[str]) -> list[dict[str, Any]]:
    def name(index: int) -> str:
        return class_names[index] if 0 <= index < len(class_names) else "no class"

    columns = (evidence[key] for key in ("seeds", "tests", "labels", "predictions"))
    return [
        {
            "images": [
                data_uri("png", pictures.png(i))
                for i in (seed, test, pictures.difference(seed, test))
            ],
            "is_unchanged": bool((seed == test).all()),
            "label": name(label),
            "prediction": name(prediction),
        }
        for seed, test, label, prediction in zip(*columns, strict=True)
    ]
