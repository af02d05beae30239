"""Tables, for a terminal or a page, and as CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from robot.report.text import plain
from robot.results import Interval

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end, LaTeX reads these as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"\,$\pm$\,"}
)


class Table(NamedTuple):
    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


def estimate(mean: float | None, span: Interval | None, scale: int, form: str) -> str:
    if mean is None:
        return "n/a"
    if span == (0, 1) and scale == 100:
        return f"{scale * mean:{form}} (0 to 100)"
    # An interval is cut at 0 and 100%, and the longer side shows what it was before that.
    half = f"±{scale * max(mean - span[0], span[1] - mean):{form}}" if span else ""
    return f"{scale * mean:{form}}{half}"


def markdown_text(text: str) -> str:
    """Without markup, links or mentions."""
    escaped = re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", plain(text))
    return re.sub(r"(?<!\w)@|:(?=//)|(?<=www)\.", "\\g<0>\N{WORD JOINER}", escaped)


def as_markdown(table: Table, notes: Sequence[str] = ()) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = [":---", *["---:"] * (len(table.heads) - 1)]
    head, *rows = (line(map(markdown_text, cells)) for cells in (table.heads, *table.rows))
    grid = "\n".join([head, line(rule), *rows])
    return (
        "\n\n".join([f"**{markdown_text(table.title)}**", grid, *map(markdown_text, notes)]) + "\n"
    )


def as_latex(table: Table, notes: Sequence[str] = ()) -> str:
    """A floating table, for the package booktabs."""

    def escaped(text: str) -> str:
        return plain(text).translate(_LATEX)

    head, *rows = (" & ".join(map(escaped, cells)) + r" \\" for cells in (table.heads, *table.rows))
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{escaped(' '.join([f'{table.title}.', *notes]))}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.heads) - 1)}}}",
        r"\toprule",
        head,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        if not isinstance(value, str):
            return value
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + plain(value)

    text = io.StringIO()
    heads = dict.fromkeys(
        key for record in sorted(records, key=len, reverse=True) for key in record
    )
    writer = csv.DictWriter(text, list(heads))
    writer.writeheader()
    writer.writerows({key: inert(value) for key, value in record.items()} for record in records)
    return text.getvalue()
