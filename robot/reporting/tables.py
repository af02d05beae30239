"""Tables, for a terminal or a page, and as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from robot.reporting.text import plain


class Table(NamedTuple):
    title: str
    heads: Sequence[str]
    rows: Sequence[Sequence[str]]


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
