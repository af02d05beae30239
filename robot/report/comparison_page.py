"""A comparison's `report.html`, and its tables and figures as files to publish."""

import re
from collections.abc import Sequence
from pathlib import Path

from robot.base.files import write_file
from robot.report import comparison as tables
from robot.report.comparison_charts import Figure, hardening_figures, testing_figures
from robot.report.page import data_uri, render
from robot.report.tables import Table, as_latex, as_markdown
from robot.report.testing import testing_legend, testing_tables
from robot.results import Comparison
from robot.runs import rundir

EXPORTS = {"markdown": "tables.md", "latex": "tables.tex", "figures": "figures"}


def write_comparison_report(run: rundir.RunFolder, result: Comparison) -> Path:
    tested, main, legend = result.testing, tables.main_table(result), tables.legend(result)
    hardening = hardening_figures(result)
    testing = list(testing_figures(tested)) if tested else []
    of_testing, notes = (testing_tables(tested), testing_legend(tested)) if tested else ([], [])
    captions = [(main, [*legend, result.verdict, *result.advice])]
    captions += [(table, notes if table is of_testing[0] else []) for table in of_testing]
    _export(run, captions, [*hardening, *testing])
    page = render(
        "comparison",
        run,
        result=result,
        tone="bad" if result.status == "incomplete" else "good" if result.winner else "neutral",
        main=main,
        legend=legend,
        charts=_embedded(hardening),
        testing=of_testing,
        testing_legend=notes,
        testing_charts=_embedded(testing),
        details=[tables.work_table(result), *tables.detail_tables(result)],
        failures=tables.failure_lines(result),
    )
    write_file(run / rundir.REPORT, page)
    return run / rundir.REPORT


def _embedded(figures: Sequence[Figure]) -> list[tuple[str, str, str]]:
    return [(title, note, data_uri("svg+xml", drawn.svg)) for title, note, drawn in figures]


def _export(
    run: rundir.RunFolder, captions: Sequence[tuple[Table, list[str]]], figures: Sequence[Figure]
) -> None:
    write_file(run / EXPORTS["markdown"], "\n".join(as_markdown(*one) for one in captions))
    latex = ["% Needs \\usepackage{booktabs}.", *(as_latex(*one) for one in captions)]
    write_file(run / EXPORTS["latex"], "\n".join(latex))
    for title, _, drawn in figures:
        name = re.sub(r"\W+", "-", title.lower())
        write_file(run / EXPORTS["figures"] / f"{name}.svg", drawn.svg)
        write_file(run / EXPORTS["figures"] / f"{name}.pdf", drawn.pdf)
