"""The tables of a document's summary as LaTeX floats, for the package booktabs."""

from robot.report.document import Document, Table, View
from robot.report.text import plain

_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After a row's end, LaTeX reads these as options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"\,$\pm$\,"}
)


def render(document: Document) -> str:
    tables = map(_table, document.seen_in(View.SUMMARY).tables())
    return "\n".join([r"% Needs \usepackage{booktabs}.", *tables])


def _table(table: Table) -> str:
    caption = " ".join([f"{table.title}.", *table.notes])
    head, *rows = (" & ".join(map(_escaped, row)) + r" \\" for row in (table.heads, *table.rows))
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_escaped(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.heads) - 1)}}}",
        *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escaped(text: object) -> str:
    return plain(text).translate(_ESCAPES)
