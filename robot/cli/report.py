"""`robot report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o


def report(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run.")],
    as_json: o.Json = False,
) -> None:
    """Build a run's report.html again, from its folder alone."""
    from robot.report import html
    from robot.report.text import plain
    from robot.runs.rundir import RunFolder

    path = html.write_report(RunFolder(run), html.read_result(run))
    print(json.dumps({"report": str(path)}) if as_json else plain(path))
