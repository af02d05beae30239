"""A result for a CI system: JUnit XML, a Markdown summary, and lists of images."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from robot.reporting import closing, release_tables
from robot.reporting.tables import Table, as_csv, as_markdown, markdown_text
from robot.reporting.text import plain
from robot.results import Certification, Evaluation
from robot.results.proofs import ImageOutcome
from robot.results.release import Paired

_TEXT_SUFFIXES = ("", ".xml", ".md", ".markdown", ".txt")


def may_replace(path: Path) -> bool:
    """An earlier report may be, but not a model or data whose name was typed by mistake."""
    return not path.exists() or (path.is_file() and path.suffix.lower() in _TEXT_SUFFIXES)


def junit(result: Evaluation | Certification) -> str:
    """A test case for each requirement. Without any, there is one that is skipped."""

    def add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
        texts = {name: _xml_text(value) for name, value in attributes.items()}
        return ElementTree.SubElement(parent, tag, texts)

    root, listed = ElementTree.Element("testsuites"), result.requirements
    suite = add(
        root, "testsuite", name=f"robot {result.command}", tests=len(listed) or 1, errors=0,
        failures=sum(not one.passed for one in listed), skipped=int(not listed),
        time=round(sum(step.seconds for step in result.steps), 2),
    )  # fmt: skip
    properties = add(suite, "properties")
    for name, value in result.provenance.items():
        add(properties, "property", name=name, value=value)
    for one in listed:
        case = add(suite, "testcase", classname="robot", name=one.name)
        text = f"{one.demand}: {one.found}"
        if not one.passed:
            add(case, "failure", message=text, type="not_met").text = _xml_text(result.verdict)
        add(case, "system-out").text = _xml_text(text)
    if not listed:
        case = add(suite, "testcase", classname="robot", name="robustness")
        add(case, "skipped", message=f"No requirement was set. {result.verdict}")
    add(suite, "system-out").text = "\n".join(map(_xml_text, (result.verdict, *result.warnings)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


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
    parts = [f"## Robustness: {title}\n", f"{markdown_text(result.verdict)}\n"]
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
