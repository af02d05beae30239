"""A document as JUnit XML, with a test case for each requirement."""

from collections import Counter
from xml.etree import ElementTree

from robot.report.document import Document, View
from robot.report.text import plain

OPENING = rb'<\?xml[^>]*>\s*<testsuites>\s*<testsuite name="robot '


def render(document: Document) -> str:
    root, counts = ElementTree.Element("testsuites"), Counter(c.outcome for c in document.cases)
    suite = _add(
        root,
        "testsuite",
        name=f"robot {document.command}",
        tests=len(document.cases),
        errors=counts["error"],
        failures=counts["failure"],
        skipped=counts["skipped"],
        time=round(document.seconds, 2),
    )
    properties = _add(suite, "properties")
    for name, value in document.properties.items():
        _add(properties, "property", name=name, value=value)
    for name, text, outcome in document.cases:
        case = _add(suite, "testcase", classname="robot", name=name)
        if outcome == "failure":
            _add(case, outcome, message=text, type="not_met").text = _text(document.verdict)
        if outcome in ("skipped", "error"):
            _add(case, outcome, message=text)
        else:
            _add(case, "system-out").text = _text(text)
    remarks = document.verdict, *document.seen_in(View.SUMMARY).warnings
    _add(suite, "system-out").text = "\n".join(map(_text, remarks))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {key: _text(v) for key, v in attributes.items()})


def _text(value: object) -> str:
    """Escape control characters, and the two others that XML 1.0 forbids."""
    return plain(value).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")
