"""The door of the package, on the runs that an earlier release stored."""

import csv
import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from robot import RobotError
from robot.commands import flags
from robot.report import csv_files, outputs
from robot.report.document import View
from robot.report.drawing import Chart
from robot.report.formats import ON_REQUEST
from robot.runs.rundir import RunFolder
from tests.report.records import STORED, evaluation, on_console, stored


@pytest.fixture
def _undrawn(monkeypatch):
    monkeypatch.setattr(Chart, "svg", b"")
    monkeypatch.setattr(Chart, "files", lambda _: {"svg": b""})


def publish(name, **changes):
    Path(name).mkdir()
    for file in STORED[name].glob("*"):
        if file.name in ("config.yaml", "evidence.npz"):
            shutil.copy(file, name)
    return outputs.publish(RunFolder(Path(name)), stored(name).but(paths={}, **changes))


def rows_of(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


@pytest.mark.usefixtures("_undrawn")
@pytest.mark.parametrize(
    ("name", "roles", "unlisted"),
    [
        ("harden", {}, ()),
        ("evaluate", {"changed": "changed.csv"}, ["summary.md"]),
        ("certify", {}, ["summary.md"]),
        ("study", {"observations": "observations.csv", "correlations": "correlations.csv"}, ()),
        (
            "compare",
            {"rows": "rows.csv", "cells": "cells.csv", "figures": "figures"}
            | {"markdown": "tables.md", "latex": "tables.tex"},
            (),
        ),
    ],
)
def test_a_run_gets_its_files_and_its_summary_names_them(name, roles, unlisted):
    result = publish(name)
    roles = roles | {"report": "report.html"}
    board = {} if "summary.md" in unlisted else {"tensorboard": "tensorboard"}
    named = {role: f"{name}/{file}" for role, file in (roles | board).items()}
    assert result.paths == {"run": name} | named
    written = {path.name for path in Path(name).iterdir()} - {"config.yaml", "evidence.npz"}
    assert written == {*roles.values(), *unlisted, "summary.json"}
    assert json.loads(Path(name, "summary.json").read_text())["paths"] == result.paths
    assert result.verdict in on_console(result)


@pytest.mark.usefixtures("_undrawn")
@pytest.mark.parametrize("name", ["evaluate", "compare", "study"])
def test_csv_files_keep_the_columns_and_values_that_were_stored(name):
    publish(name)
    for path in STORED[name].glob("*.csv"):
        for old, new in zip(rows_of(path), rows_of(Path(name, path.name)), strict=True):
            assert [(key, value) for key, value in new.items() if key in old] == list(old.items())


def test_a_spreadsheet_runs_no_name():
    text = csv_files.as_csv(["image"], [[" =1+1", "@a\x1b", -1.5]])
    assert text.splitlines()[1] == r"' =1+1,'@a\x1b,-1.5"


def test_a_report_stands_alone_and_is_rebuilt_the_same_wherever_its_folder_goes():
    result = publish("harden-proof")
    page = Path("harden-proof/report.html").read_text()
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    for shown in (result.verdict, result.provenance["weights_sha256"], "eps: 0.1", "Path over"):
        assert shown in page
    Path("harden-proof").rename("moved")
    Path("moved/report.html").unlink()
    assert outputs.rebuild(Path("moved")).read_text() == page


def test_a_chart_of_a_comparison_is_saved_as_vectors_in_both_formats():
    [figure] = [
        n for n in outputs.document_of(stored("compare")).body if n[0] == "FOL of PGD tests"
    ]
    files = figure.chart.files()
    assert files["pdf"].startswith(b"%PDF")
    assert b"<svg" in files["svg"]
    assert b"<image" not in files["svg"]


def test_rebuilding_names_what_is_wrong_with_the_folder(tmp_path):
    for file, text, cause in (
        ("other", "", "it is not a run folder"),
        ("config.yaml", "", "its run has not finished"),
        ("summary.json", '{"format_version": 1}', "summary.json is damaged"),
        ("summary.json", '{"format_version": 99}', "Upgrade robot"),
    ):
        Path(file).write_text(text)
        with pytest.raises(RobotError, match=cause):
            outputs.rebuild(tmp_path)


@pytest.mark.usefixtures("_undrawn")
@pytest.mark.parametrize("name", ["harden", "certify", "compare"])
def test_a_new_format_is_one_function_and_one_line(name, monkeypatch):
    def as_text(document):
        tables = document.seen_in(View.SUMMARY).tables()
        rows = ("\t".join(map(str, row)) for table in tables for row in table.rows)
        return "\n".join([str(document.verdict), *rows])

    new = outputs.RunFile("report.txt", as_text, "text")
    monkeypatch.setattr(outputs, "RUN_FILES", [*outputs.RUN_FILES, new])
    result = publish(name)
    verdict, *rows = Path(result.paths["text"]).read_text().splitlines()
    assert verdict == result.verdict
    assert f"Text      {name}/report.txt" in on_console(result)
    assert any(row.startswith(("Clean accuracy\t100.0%", "no retraining\t")) for row in rows)


def test_a_format_on_request_is_one_module_and_one_line(monkeypatch):
    module = SimpleNamespace(OPENING=b"robot: ", render=lambda page: f"robot: {page.verdict}")
    monkeypatch.setitem(sys.modules, "robot.report.formats.text", module)
    monkeypatch.setitem(ON_REQUEST, "text", "Write the verdict.")
    commands = runpy.run_path(flags.__file__)["COMMANDS"]
    assert [name for name in commands if "text" in commands[name].flags] == ["evaluate", "certify"]
    Path("verdict").write_text(outputs.render("text", evaluation(status="met")))
    outputs.mark_failed({"text": "verdict"}, "No data.")
    assert Path("verdict").read_text() == "robot: The run gave no verdict. No data."


def test_a_failed_run_marks_only_the_reports_that_robot_wrote():
    paths = [Path(name) for name in ("junit", "markdown", "foreign", "absent")]
    for name in ON_REQUEST:
        Path(name).write_text(outputs.render(name, evaluation(status="met")))
    Path("foreign").write_text("## Notes")
    for path in paths:
        outputs.mark_failed({"junit": path}, "No <data>.")
    assert list(map(outputs.format_of, paths)) == ["junit", "markdown", None, None]
    assert Path("markdown").read_text() == (
        "## Robustness: FAILED\n\nThe run gave no verdict. No \\<data\\>.\n"
    )
    suite = ElementTree.parse("junit").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("1", "1")
    assert suite.find("testcase/error").get("message") == "The run gave no verdict. No <data>."
    assert (Path("foreign").read_text(), Path("absent").exists()) == ("## Notes", False)
