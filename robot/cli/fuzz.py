"""`robot fuzz`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Split = Annotated[Text, flag("Data", "NAME", "Where seeds come from. Default: train.")]
Samples = Annotated[int | None, flag("Data", "N", "How many seeds. Default: 1,000.")]
Seconds = Annotated[float | None, flag("Run", "T", "Start no new batch of seeds after this long.")]
Out = Annotated[Path, flag("Run", "FILE", "A new .npz file. Default: suite.npz.")]


@o.with_groups
def fuzz(
    context: typer.Context,
    generator: o.Generator = None,
    protocol: o.Protocol = None,
    peer_models: o.Peers = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    split: Split = None,
    samples: Samples = None,
    seconds: Seconds = None,
    out: Out = Path("suite.npz"),
    export_images: o.ExportImages = None,
    workers: o.WorkerFlags = None,
    run: o.RunFlags = None,
) -> int:
    """Make a suite of tests."""
    from robot.settings import layers

    settings = layers.resolve_for("fuzz", o.user_values(context, skip=["seconds"]))

    from robot.report.steps import print_fuzzing
    from robot.workflows import fuzz as workflow

    with working(context, settings) as inputs:
        result = workflow.fuzz(inputs, out, export_images, seconds)
    return conclude(context, result, print_fuzzing)
