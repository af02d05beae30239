"""A result for a CI system: JUnit XML, a Markdown summary, and lists of images."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from robot.base.errors import RobotError
from robot.base.files import write_file
from robot.base.sharing import shareable
from robot.report import closing, release_tables
from robot.report.tables import Table, as_csv, as_markdown, markdown_text
from robot.report.text import plain
from robot.results import Certification, Evaluation
from robot.results.proofs import ImageOutcome
from robot.results.release import Paired
from robot.runs.ownership import is_own_report

_TITLE = "## Robustness: "


def mark_failed(paths: Iterable[Path], message: str) -> None:
    """Make each earlier report of robot's say that the latest run gave no verdict."""
    text = f"The run gave no verdict. {shareable(message)}"
    root = ElementTree.Element("testsuites")
    suite = _add(root, "testsuite", name="robot run", tests=1, errors=1, failures=0, skipped=0)
    _add(_add(suite, "testcase", classname="robot", name="robustness"), "error", message=text)
    for path in filter(is_own_report, paths):
        with suppress(RobotError):  # The first failure is the one to tell.
            is_xml = path.read_bytes().startswith(b"<")
            write_file(path, _xml(root) if is_xml else f"{_TITLE}FAILED\n\n{markdown_text(text)}\n")


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    texts = {name: _xml_text(value) for name, value in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)


def _xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def junit(result: Evaluation | Certification) -> str:
    """A test case for each requirement. Without any, there is one that is skipped."""
    root, listed = ElementTree.Element("testsuites"), result.requirements
    suite = _add(
        root, "testsuite", name=f"robot {result.command}", tests=len(listed) or 1, errors=0,
        failures=sum(not one.passed for one in listed), skipped=int(not listed),
        time=round(sum(step.seconds for step in result.steps), 2),
    )  # fmt: skip
    properties = _add(suite, "properties")
    for name, value in result.provenance.items():
        _add(properties, "property", name=name, value=value)
    for one in listed:
        case = _add(suite, "testcase", classname="robot", name=one.name)
        text = f"{one.demand}: {one.found}"
        if not one.passed:
            _add(case, "failure", message=text, type="not_met").text = _xml_text(result.verdict)
        _add(case, "system-out").text = _xml_text(text)
    if not listed:
        case = _add(suite, "testcase", classname="robot", name="robustness")
        _add(case, "skipped", message=f"No requirement was set. {result.verdict}")
    _add(suite, "system-out").text = "\n".join(map(_xml_text, (result.verdict, *result.warnings)))
    return _xml(root)


def _xml_text(value: object) -> str:
    """XML 1.0 also forbids these two characters."""
    return plain(value).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def markdown(result: Evaluation | Certification) -> str:
    title = {"met": "passed", "not_met": "FAILED", "measured": "measured"}[result.status]
    notes = [*(f"Warning: {text}" for text in result.warnings), *result.advice]
    notes += [f"Check: {check.message}" for check in result.checks if not check.passed]
    rows = [(name.strip(), value) for name, value in closing.evaluation_rows(result)]
    heads = f"{result.samples:,} {result.split} images", "Share (95% interval)"
    tables = [release_tables.requirements(result), Table("Figures", heads, rows)]
    parts = [f"{_TITLE}{title}\n", f"{markdown_text(result.verdict)}\n"]
    parts += ["".join(f"- {markdown_text(note)}\n" for note in notes)] * bool(notes)
    parts += [as_markdown(t) for t in (*tables, *release_tables.beside_others(result)) if t.rows]
    if result.repeat:
        parts.append(f"To repeat this:\n\n    {plain(result.repeat)}\n")
    return "\n".join(parts)


def changed(paired: Paired) -> str:
    rows = [
        {"image": one.place, "class": one.label, "baseline": one.other, "model": one.model}
        for one in paired.changed
    ]
    return as_csv(rows) if rows else "image,class,baseline,model\r\n"


def outcomes(images: Sequence[ImageOutcome]) -> str:
    return as_csv([{"image": i.place, "class": i.label, "outcome": i.outcome} for i in images])
