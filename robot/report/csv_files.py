"""The CSV files of a run folder. They hold a result's data in full, and so are no `Document`."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from robot.experiments.compare import summary
from robot.experiments.study import analyses
from robot.report.text import plain
from robot.results import Comparison, Evaluation, Interval, Result, Study
from robot.results.study import COEFFICIENTS
from robot.results.testing import STEPS, Testing

_Records = Iterator[dict[str, Any]]


def of(result: Result) -> Iterator[tuple[str, str, str]]:
    """Yield each file's key in the result's `paths`, its name and its text."""
    if isinstance(result, Evaluation) and result.baseline:
        heads: Sequence[str] = "image", "class", "baseline", "model"
        changed = ((one.place, one.label, one.other, one.model) for one in result.baseline.changed)
        yield "changed", "changed.csv", as_csv(heads, changed)
    if isinstance(result, Comparison):
        yield "rows", "rows.csv", _of_records(_rows(result))
        yield "cells", "cells.csv", _of_records(_cells(result))
        if result.testing:
            yield "testing", "testing.csv", _of_records(_testing(result.testing))
    if isinstance(result, Study):
        heads = "design", "model", "seed", "case", "step", "metric", "value"
        seen = [
            (row.design, row.model, row.seed, row.case, row.step, metric, value)
            for row in analyses.rows_of(result.cells)
            for metric, value in row.values.items()
        ]
        yield "observations", "observations.csv", as_csv(heads, seen)
        yield "correlations", "correlations.csv", _of_records(_correlations(result))


def as_csv(heads: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in (heads, *rows))
    return text.getvalue()


def _inert(value: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    return f"'{plain(value)}" if value.lstrip().startswith(("=", "+", "-", "@")) else plain(value)


def _of_records(records: _Records) -> str:
    """Write a line for each record. The fullest record decides the order of the columns."""
    rows = list(records)
    heads = list(dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row))
    return as_csv(heads, (map(row.get, heads) for row in rows))


def _rows(result: Comparison) -> _Records:
    for row in result.rows:
        record = row.model_dump(exclude={"intervals", "replay", "median_fol"})
        for key, interval in row.intervals.items():
            record |= _prefixed(key, _ends(interval))
        yield record | _prefixed("median_fol", row.median_fol) | _prefixed("replay", row.replay)


def _cells(result: Comparison) -> _Records:
    for cell in result.cells:
        record = cell.cell.model_dump()
        if cell.figures and cell.work:
            record |= cell.figures.model_dump(exclude={"fol", "replay"}) | cell.work.model_dump()
            record |= _prefixed("replay", cell.figures.replay)
            known = summary.figures_of(cell)
            record |= {key: known.get(key) for key in summary.SHARES if key not in record}
        yield record | {"model": cell.model, "error": cell.error}


def _testing(testing: Testing) -> _Records:
    """Yield each point of each cell's curves."""
    for cell in testing.cells:
        for at in range(STEPS + 1):
            record = cell.cell.model_dump(exclude={"made_by"}) | {"share": at / STEPS}
            record |= {key: curve[at] for key, curve in cell.curves.items()}
            if at == STEPS:
                record |= {"apfd": cell.figures.get("apfd"), "error": cell.error}
            yield record


def _correlations(result: Study) -> _Records:
    for method in COEFFICIENTS:
        for analysis in analyses.analyse(result.cells, method):
            place = {"analysis": analysis.name, "pooling": analysis.pooling, "method": method}
            for pair in analysis.correlations:
                figures = pair.model_dump(exclude={"interval", "note"}) | _ends(pair.interval)
                yield place | figures | {"note": pair.note}


def _ends(interval: Interval | None) -> dict[str, float | None]:
    return dict(zip(("low", "high"), interval or (None, None), strict=True))


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}_{name}": value for name, value in values.items()}
