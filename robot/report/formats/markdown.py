"""A document's summary as Markdown, in which the user's text makes no markup, link or mention."""

import re
from collections.abc import Iterable

from robot.report.document import Document, Sentence, Table, View
from robot.report.text import plain

OPENING = rb"## Robustness: (passed|FAILED|measured)\r?\n"


def render(document: Document) -> str:
    document = document.seen_in(View.SUMMARY)
    remarks = [f"{warning.label}: {warning}" for warning in document.warnings]
    remarks += map(str, document.advice)
    parts = [
        f"## {_escaped(document.headline or document.title)}\n",
        f"{_escaped(document.verdict or '')}\n",
        "".join(f"- {_escaped(remark)}\n" for remark in remarks),
        tables(document),
        *(_sentence(node) for node in document.body if isinstance(node, Sentence)),
    ]
    return "\n".join(filter(None, parts))


def tables(document: Document) -> str:
    """Render the summary's tables alone."""
    return "\n".join(map(_table, document.seen_in(View.SUMMARY).tables()))


def _sentence(sentence: Sentence) -> str:
    command = f"\n    {plain(sentence.command)}\n" if sentence.command else ""
    return f"{_escaped(sentence.text)}\n{command}"


def _table(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = [":---", *["---:"] * (len(table.heads) - 1)]
    head, *rows = (line(map(_escaped, cells)) for cells in (table.heads, *table.rows))
    grid = "\n".join([head, line(rule), *rows])
    return "\n\n".join([f"**{_escaped(table.title)}**", grid, *map(_escaped, table.notes)]) + "\n"


def _escaped(text: object) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", plain(text))
    return re.sub(r"(?<!\w)@|:(?=//)|(?<=www)\.", "\\g<0>\N{WORD JOINER}", escaped)
