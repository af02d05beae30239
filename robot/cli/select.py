"""`robot select`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.base.errors import RobotError
from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Keep = Annotated[Text, flag("Method", "SHARE", "How much to keep: 0.1 or 10%. Default: 10%.")]
Count = Annotated[int | None, flag("Method", "N", "How many tests to keep.")]
Out = Annotated[Path, flag("Run", "FILE", "A new .npz file. Default: selected.npz.")]


@o.with_groups
def select(
    context: typer.Context,
    suite_file: o.SuiteArgument = None,
    suite: o.SuiteFlags = None,
    selector: o.Selector = None,
    keep: Keep = None,
    count: Count = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    out: Out = Path("selected.npz"),
    export_images: o.ExportImages = None,
    run: o.RunFlags = None,
) -> int:
    """Cut a suite down to its most useful tests."""
    from robot.report.steps import print_selection
    from robot.settings import layers
    from robot.workflows import select as workflow

    if keep and count:
        raise RobotError("Give --keep or --count, not both.")
    settings = layers.resolve_for("select", o.user_values(context, skip=["count"]))
    with working(context, settings) as inputs:
        result = workflow.select(inputs, out, export_images, count)
    return conclude(context, result, print_selection)
