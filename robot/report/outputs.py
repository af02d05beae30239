"""The ways in which a result leaves robot: on the console, and as the files of a run folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console

from robot.base.files import write_file
from robot.base.records import Record
from robot.experiments.study import analyses
from robot.report import closing, comparison, for_ci, steps, study
from robot.report.comparison_page import EXPORTS
from robot.report.html import read_result, write_report
from robot.report.testing import testing_csv
from robot.results import Certification, Comparison, Evaluation, Hardening, Study
from robot.results.study import COEFFICIENTS
from robot.runs import rundir

_Stored = TypeVar("_Stored", Hardening, Evaluation, Certification, Comparison, Study)
_PRINTERS: dict[str, Callable[[Console, Any], None]] = {
    "Hardening": closing.print_hardening,
    "Evaluation": closing.print_evaluation,
    "Certification": closing.print_certification,
    "Training": closing.print_training,
    "Comparison": steps.print_comparison,
    "Study": steps.print_study,
    "Fuzzing": steps.print_fuzzing,
    "Selection": steps.print_selection,
    "Retraining": steps.print_retraining,
    "Coverage": steps.print_coverage,
}
FORMATS = {"junit": for_ci.junit, "markdown": for_ci.markdown}
"""The files that `evaluate` and `certify` write on request. Each has a flag of its name."""
mark_failed = for_ci.mark_failed


def show(console: Console, result: Record) -> None:
    """Print the closing tables and the verdict of any command."""
    _PRINTERS[type(result).__name__](console, result)


def publish(run: rundir.RunFolder, result: _Stored) -> _Stored:
    """Write the report and the tables, and then the summary, which marks the run as finished.

    The result that comes back also names those files in its `paths`.
    """
    files: dict[str, tuple[str, str]] = {}
    if isinstance(result, Evaluation) and result.baseline:
        files["changed"] = "changed.csv", for_ci.changed(result.baseline)
    if isinstance(result, Certification):
        files["outcomes"] = "images.csv", for_ci.outcomes(result.images)
    if isinstance(result, Comparison):
        files["rows"] = "rows.csv", comparison.rows_csv(result)
        files["cells"] = "cells.csv", comparison.cells_csv(result)
        if result.testing:
            files["testing"] = "testing.csv", testing_csv(result.testing)
    if isinstance(result, Study):
        rows = analyses.rows_of(result.cells)
        found = {method: analyses.analyse(result.cells, method) for method in COEFFICIENTS}
        files["observations"] = "observations.csv", study.observations_csv(rows)
        files["correlations"] = "correlations.csv", study.correlations_csv(found)
    names = {"report": rundir.REPORT} | {role: name for role, (name, _) in files.items()}
    names |= EXPORTS if isinstance(result, Comparison) else {}
    names |= (
        {"tensorboard": "tensorboard"} if not isinstance(result, Evaluation | Certification) else {}
    )
    paths = {role: str(run / name) for role, name in names.items()}
    result = result.but(paths={"run": str(run.path)} | result.paths | paths)
    for name, text in files.values():
        write_file(run / name, text)
    write_report(run, result)
    if isinstance(result, Evaluation | Certification):
        write_file(run / "summary.md", for_ci.markdown(result))
    write_file(run / rundir.SUMMARY, result.to_json())
    return result


def rebuild(folder: Path) -> Path:
    """Write a finished run's report again, from its folder alone, and return the report's path."""
    return write_report(rundir.RunFolder(folder), read_result(folder))
