"""A result in a notebook: its verdict, a short table, and its warnings."""

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str | float | None]]
"""The first is the head. A number is a share."""


def as_html(verdict: str, rows: Rows, notes: Sequence[str]) -> str:
    def cell(value: str | float | None, tag: str) -> str:
        text = f"{value:.1%}" if isinstance(value, int | float) else _inert(value or "")
        return f"<{tag}>{text}</{tag}>"

    lines = [
        f"<tr>{''.join(cell(value, 'td' if at else 'th') for value in row)}</tr>"
        for at, row in enumerate(rows)
    ]
    table = f"<table>{''.join(lines)}</table>" if lines else ""
    closing = "".join(f"<p>{_inert(note)}</p>" for note in notes)
    # The two classes keep MathJax from reading a name with dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{_inert(verdict)}</strong></p>{table}{closing}</div>"
    )


def _inert(text: str) -> str:
    return escape(text.encode(errors="backslashreplace").decode())
