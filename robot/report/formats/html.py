"""A document as one HTML page that works offline, or as a fragment for a notebook."""

import base64
import re

import jinja2

from robot.report.document import Document, View
from robot.report.drawing import thumbnail
from robot.report.text import plain

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("robot.report.formats", "."),
    autoescape=True,
    finalize=lambda value: value if hasattr(value, "__html__") else plain(value),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_TEMPLATES.filters |= {
    "thumbnail": thumbnail,
    "base64": lambda content: base64.b64encode(content).decode(),
    "whole_intervals": lambda cell: re.sub(r"(?<=\d) to (?=[+-]?\d)", "\xa0to\xa0", str(cell)),
}


def page(document: Document) -> str:
    return _TEMPLATES.get_template("page.html.jinja").render(document.seen_in(View.PAGE)._asdict())


def notebook(document: Document) -> str:
    parts = document.seen_in(View.GLANCE)._asdict()
    return _TEMPLATES.get_template("notebook.html.jinja").render(parts)
