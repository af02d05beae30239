"""`report.html`: one self-contained page, built from a run folder alone."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2

from robot import rundir, verdicts
from robot.errors import RobotError, blame
from robot.files import write_file
from robot.records import Array, check_format
from robot.reporting import charts, closing, pictures
from robot.reporting.text import percent, plain
from robot.results import Evaluation, Hardening

_WEAKEST = 10


def read_result(folder: Path) -> Hardening | Evaluation:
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
        if stored["command"] == "harden":
            return Hardening.model_validate(stored)
        return Evaluation.model_validate(stored)


def write_report(run: rundir.RunFolder, result: Hardening | Evaluation) -> Path:
    class_names, evidence = run.load_evidence()
    with blame(f"{run / rundir.CONFIG} cannot be read"):
        settings = (run / rundir.CONFIG).read_text(encoding="utf-8")
    hardening = result if isinstance(result, Hardening) else None
    measured = result.after if isinstance(result, Hardening) else result
    stages = {"Before": hardening.before, "After": measured} if hardening else {"Model": measured}
    curves = {label: one.curve for label, one in stages.items() if one.curve}
    fol = {label: evidence[f"fol_{label.lower()}"] for label in stages}
    audit = hardening.audit if hardening else None
    page = _template().render(
        result=result,
        hardening=hardening,
        measured=measured,
        tone=_tone(result, measured.reliable, bool(audit and audit.below_target)),
        rows=closing.comparison_rows(hardening) if hardening else closing.figure_rows(measured),
        audit=audit if audit and audit.samples else None,
        rounds_chart=hardening and _uri("svg+xml", charts.rounds(hardening)),
        curve_chart=curves and _uri("svg+xml", charts.radius_curves(curves, result.eps)),
        fol_chart=_uri("svg+xml", charts.fol_distributions(fol)),
        fol_samples=len(next(iter(fol.values()))),
        weakest=sorted(measured.classes, key=lambda one: one.robustness)[:_WEAKEST],
        gallery=_gallery(evidence, class_names),
        settings=settings.splitlines(),
    )
    write_file(run / rundir.REPORT, page)
    return run / rundir.REPORT


def _tone(result: Hardening | Evaluation, reliable: bool, audit_falls_short: bool) -> str:
    if result.status == "not_met" or not reliable:
        return "bad"
    if audit_falls_short or (isinstance(result, Hardening) and result.judged_by == "frozen-set"):
        return "doubt"
    return "good" if result.status == "met" else "neutral"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robot.reporting", "."),
        autoescape=True,
        finalize=lambda value: value if hasattr(value, "__html__") else plain(value),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "span": lambda interval: verdicts.span(interval).replace(" ", "\N{NO-BREAK SPACE}"),
        "attack": verdicts.attack_name,
    }
    return environment.get_template("report.html.jinja")


def _uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _gallery(evidence: dict[str, Array], class_names: list[str]) -> list[dict[str, Any]]:
    def name(index: int) -> str:
        return class_names[index] if 0 <= index < len(class_names) else "no class"

    columns = (evidence[key] for key in ("seeds", "tests", "labels", "predictions"))
    return [
        {
            "images": [
                _uri("png", pictures.png(i)) for i in (seed, test, pictures.difference(seed, test))
            ],
            "label": name(label),
            "prediction": name(prediction),
        }
        for seed, test, label, prediction in zip(*columns, strict=True)
    ]
