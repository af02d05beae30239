"""The ways in which a result leaves robot: on the console, and as files.

To add an output format, write a function from a `Document` to text in `formats/`, and give it a
line in `RUN_FILES`, or in `formats.ON_REQUEST` if it is written only on request.
"""

import importlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from rich.console import Console

from robot import results
from robot.base.errors import RobotError, blame
from robot.base.files import write_file
from robot.base.records import Record, check_format
from robot.base.sharing import shareable
from robot.report import comparison, csv_files, measurement, steps, study
from robot.report.document import Case, Document, Figure, Listing, Sentence, Table
from robot.report.formats import ON_REQUEST, html, latex, markdown, terminal
from robot.results import Certification, Comparison, Evaluation, Hardening, Study
from robot.runs import rundir

_Stored = Hardening | Evaluation | Certification | Comparison | Study
_Result = TypeVar("_Result", Hardening, Evaluation, Certification, Comparison, Study)
_KINDS: dict[str, type[_Stored]] = {
    "harden": Hardening,
    "evaluate": Evaluation,
    "certify": Certification,
    "compare": Comparison,
    "study": Study,
}
_FIGURES = "figures"


class RunFile(NamedTuple):
    """A file in the run folder of some `commands`. `role` is its key in the result's `paths`."""

    name: str
    render: Callable[[Document], str]
    role: str | None = None
    commands: Iterable[str] = tuple(_KINDS)


RUN_FILES = [
    RunFile(rundir.REPORT, html.page, "report"),
    RunFile("summary.md", markdown.render, commands=("evaluate", "certify")),
    RunFile("tables.md", markdown.tables, "markdown", ("compare",)),
    RunFile("tables.tex", latex.render, "latex", ("compare",)),
]


def document_of(result: Record, run: rundir.RunFolder | None = None) -> Document:
    """Build the document of any command's result. Its `run` folder adds the failing images."""
    match result:
        case Hardening() | Evaluation() | Certification():
            return measurement.document(result, run)
        case Comparison():
            return comparison.document(result)
        case Study():
            return study.document(result)
        case results.Retraining():
            return measurement.of_retraining(result)
        case results.Fuzzing() | results.Selection():
            return steps.of_suite(result)
        case results.Coverage():
            return steps.of_coverage(result)
        case results.Training():
            return steps.of_training(result)
    raise TypeError(f"{type(result).__name__} is not the result of a command.")


def show(console: Console, result: Record) -> None:
    """Print the closing tables and the verdict of any command."""
    terminal.render(console, document_of(result))


def for_notebook(result: Record) -> str:
    return html.notebook(document_of(result))


def publish(run: rundir.RunFolder, result: _Result) -> _Result:
    """Write the report and the tables, and then the summary, which marks the run as finished.

    The result that comes back also names those files in its `paths`.
    """
    names = _write_documents(run, result)
    for role, name, text in csv_files.of(result):
        write_file(run / name, text)
        names[role] = name
    if not isinstance(result, Evaluation | Certification):
        names["tensorboard"] = "tensorboard"
    paths = {role: str(run / name) for role, name in names.items()}
    result = result.but(paths={"run": str(run.path)} | result.paths | paths)
    write_file(run / rundir.SUMMARY, result.to_json())
    return result


def rebuild(folder: Path) -> Path:
    """Write a finished run's report again, from its folder alone, and return the report's path."""
    _write_documents(rundir.RunFolder(folder), read_result(folder))
    return folder / rundir.REPORT


def read_result(folder: Path) -> _Stored:
    path = folder / rundir.SUMMARY
    if not path.is_file():
        has_begun = (folder / rundir.CONFIG).is_file()
        reason = "its run has not finished" if has_begun else "it is not a run folder"
        raise RobotError(f"{folder} has no {rundir.SUMMARY}: {reason}.")
    with blame(f"{path} is damaged"):
        stored = json.loads(path.read_bytes())
        check_format(stored.get("format_version"), path)
        return _KINDS[stored["command"]].model_validate(stored)


def _write_documents(run: rundir.RunFolder, result: _Stored) -> dict[str, str]:
    """Write each file that renders the result's document, and return their names by role."""
    document, names = document_of(result, run), dict[str, str]()
    with blame(f"{run / rundir.CONFIG} cannot be read"):
        settings = shareable((run / rundir.CONFIG).read_text(encoding="utf-8").splitlines())
    body = [*document.body, Listing("All settings", settings)]
    body.sort(key=lambda node: isinstance(node, Table) and node.layout == "signature")
    document = document._replace(body=body)
    for file in RUN_FILES:
        if result.command in file.commands:
            write_file(run / file.name, file.render(document))
            names |= {file.role: file.name} if file.role else {}
    if isinstance(result, Comparison):
        names["figures"] = _FIGURES
        for figure in (node for node in document.body if isinstance(node, Figure)):
            stem = re.sub(r"\W+", "-", figure.title.lower())
            for suffix, content in figure.chart.files().items():
                write_file(run / _FIGURES / f"{stem}.{suffix}", content)
    return names


def render(name: str, result: Record) -> str:
    """Return the result in one of the formats `ON_REQUEST`."""
    return str(_module(name).render(document_of(result)))


def format_of(path: Path) -> str | None:
    """Return the format of a report that robot wrote on request, or `None` for any other path."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                opening = file.read(200)
            return next((n for n in ON_REQUEST if re.match(_module(n).OPENING, opening)), None)
    return None


def mark_failed(places: Mapping[str, Any], message: str) -> None:
    """Make each earlier report of robot's say that the latest run gave no verdict.

    `places` has the path of each format that was requested, under the format's name.
    """
    text = f"The run gave no verdict. {shareable(message)}"
    cases = [Case("robustness", text, "error")]
    document = Document(verdict=Sentence(text), headline="Robustness: FAILED", cases=cases)
    for place in filter(None, map(places.get, ON_REQUEST)):
        if name := format_of(path := Path(place).expanduser()):
            with suppress(RobotError):  # The first failure is the one to tell.
                write_file(path, _module(name).render(document))


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"robot.report.formats.{name}")
