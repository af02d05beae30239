"""Each renderer: its layout, and that the user's text stays text."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from rich.console import Console

from robot.report import outputs
from robot.report.document import (
    Case,
    Cell,
    Document,
    Exhibit,
    Gallery,
    Listing,
    Sentence,
    Table,
    View,
)
from robot.report.drawing import literal
from robot.report.formats import html, junit, latex, markdown, terminal
from tests.report.records import evaluation, on_console, requirement

NASTY = "<script>[/bold]{{7*7}}\x1b[2J$\\frac$ @all |\u202e\udcff\uffff"
HOSTILE = Document(
    NASTY,
    opening=[Sentence(NASTY, label=NASTY)],
    verdict=Sentence(NASTY, "bad"),
    warnings=[Sentence(NASTY, "warning", "Warning")],
    advice=[Sentence(NASTY, command=NASTY)],
    body=[
        Table(NASTY, [NASTY, NASTY], [[NASTY, Cell(NASTY, "part", 0.5)]], [NASTY], View.ALL),
        Gallery(NASTY, NASTY, [Exhibit({NASTY: np.zeros((2, 2, 1))}, {NASTY: NASTY}, NASTY)]),
        Listing(NASTY, [NASTY]),
    ],
    closing=[Sentence(NASTY, label="Model")],
    cases=[Case(NASTY, NASTY, "failure")],
    properties={NASTY: NASTY},
)
GATE = evaluation(
    status="not_met",
    requirements=(requirement("robustness", False), requirement("class a", True)),
    warnings=("Few images.",),
    advice=("To go on: robot harden --resume --out " + "long/" * 30,),
    repeat="robot evaluate --eps 0.1",
    paths={"report": "/home/me/report.html"},
)


def printed(document):
    terminal.render(Console(file=(text := io.StringIO()), width=200), document)
    return text.getvalue()


@pytest.mark.parametrize(
    ("render", "escaped", "raw"),
    [
        (html.page, "&lt;script&gt;[/bold]{{7*7}}", ["<script"]),
        (html.notebook, "&lt;script&gt;[/bold]{{7*7}}", ["<script"]),
        (markdown.render, r"\<script\>\[/bold\]{{7\*7}}", ["<script>", "@all", " |\\u"]),
        (latex.render, r"\textless{}script\textgreater{}{[}/bold{]}\{\{7{*}7", ["$\\frac", "<"]),
        (junit.render, "&lt;script&gt;[/bold]{{7*7}}", ["<script", "\uffff"]),
        (printed, "<script>[/bold]{{7*7}}", []),
    ],
)
def test_users_text_stays_text(render, escaped, raw):
    text = render(HOSTILE)
    assert escaped in text
    assert [part for part in ("\x1b", "\u202e", "\udcff", *raw) if part in text] == []


def test_a_name_in_a_chart_is_no_formula_and_is_not_hidden():
    assert literal("_$x$\x1b") == r" _\$x\$\x1b"


def test_the_console_ends_with_the_verdict_its_advice_and_the_paths():
    lines = on_console(GATE).splitlines()
    assert lines[-6:] == [
        "Checks    No sign of hidden gradients or random outputs.",
        "Warning   Few images.",
        "The verdict.",
        GATE.advice[0],
        "",
        "Report    /home/me/report.html",
    ]
    assert lines.index("Weakest classes") < lines.index("Requirements") < lines.index("Figures")
    assert lines[-8].startswith("  under PGD alone")


def test_a_command_has_a_line_of_its_own_on_a_terminal_and_on_a_page():
    command = GATE.advice[0].removeprefix("To go on: ")
    assert f"To go on:\n  {command}\n" in on_console(GATE, is_terminal=True)
    assert f"<code>{command}</code>" in html.page(outputs.document_of(GATE))


def test_no_file_names_the_local_paths():
    document = outputs.document_of(GATE)
    for render in (html.page, markdown.render, latex.render, junit.render):
        assert "/home/me" not in render(document)


def test_markdown_gives_the_verdict_the_tables_and_the_command():
    assert outputs.render("markdown", GATE.but(advice=("Try again.",))) == (
        "## Robustness: FAILED\n\n"
        "The verdict.\n\n"
        "- Warning: Few images.\n"
        "- Try again.\n\n"
        "**Requirements**\n\n"
        "| Requirement | Found | Result |\n"
        "| :--- | ---: | ---: |\n"
        "| Demand of robustness | Found | NOT MET |\n"
        "| Demand of class a | Found | met |\n\n"
        "**Figures**\n\n"
        "| 1,000 test images | Share (95% interval) |\n"
        "| :--- | ---: |\n"
        "| Clean accuracy | 90.0% (87.0 to 93.0) |\n"
        "| Robustness, the cascade | 70.0% (67.0 to 73.0) |\n"
        "| under FGSM+PGD alone | 75.0% |\n"
        "| under FGSM alone | 80.0% |\n"
        "| under PGD alone | 76.0% |\n\n"
        "To repeat this:\n\n"
        "    robot evaluate --eps 0.1\n"
    )


def test_latex_gives_a_float_for_each_table_of_the_summary():
    table = Table("Results", ["Method", "Clean %"], [["a", "1.0±0.5"]], ["Means."], View.SUMMARY)
    text = latex.render(Document(body=[table, table._replace(views=View.PAGE)]))
    assert text.count(r"\begin{table}") == 1
    assert "\\caption{Results. Means.}\n\\begin{tabular}{lr}" in text
    assert "Method & Clean \\% \\\\\n\\midrule\na & 1.0\\,$\\pm$\\,0.5 \\\\\n" in text


def test_junit_has_a_case_for_each_requirement_or_one_that_is_skipped():
    suite = ElementTree.fromstring(outputs.render("junit", GATE)).find("testsuite")
    counts = {"tests": "2", "errors": "0", "failures": "1", "skipped": "0", "time": "0"}
    assert suite.attrib == {"name": "robot evaluate", **counts}
    cases = {case.get("name"): [part.tag for part in case] for case in suite.iter("testcase")}
    assert cases == {"robustness": ["failure", "system-out"], "class a": ["system-out"]}
    assert suite.find("testcase/failure").get("message") == "Demand of robustness: Found"
    assert suite.find("system-out").text == "The verdict.\nFew images."
    assert {one.get("name"): one.get("value") for one in suite.iter("property")} == GATE.provenance

    suite = ElementTree.fromstring(outputs.render("junit", evaluation())).find("testsuite")
    assert (suite.get("tests"), suite.get("skipped")) == ("1", "1")
    assert suite.find("testcase/skipped").get("message") == "No requirement was set. The verdict."


def test_a_notebook_shows_the_verdict_the_main_tables_and_the_warnings():
    page = GATE._repr_html_()
    for shown in ("<strong>The verdict.</strong>", "<td>70.0% (", "Few images.", "mathjax_ignore"):
        assert shown in page
    assert "<h4>Figures</h4>" in page
    assert "Self-checks" not in page
    assert "<style" not in page
