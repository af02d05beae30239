"""`robot train`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Architecture = Annotated[
    Text, flag("Recipe", "NAME", "See 'robot list'. Default: lenet5.", "--architecture", "--arch")
]
Width = Annotated[float | None, flag("Recipe", "FACTOR", "Of all filters and units. Default: 1.")]
Epochs = Annotated[int | None, flag("Recipe", "N", "Default: the data set's, else 10.")]
Rate = Annotated[float | None, flag("Recipe", "RATE", "Of Adam. Default: 0.001.")]
Out = Annotated[Path | None, flag("Run", "FILE", "A new .keras file. Default: ARCHITECTURE.keras.")]

_RECIPE = ("architecture", "width", "epochs", "learning_rate")


@o.with_groups
def train(
    context: typer.Context,
    architecture: Architecture = None,
    width: Width = None,
    epochs: Epochs = None,
    learning_rate: Rate = None,
    data: o.DataFlags = None,
    out: Out = None,
    mixed_precision: o.MixedPrecision = None,
    run: o.RunFlags = None,
) -> int:
    """Train an ordinary model, which takes pixels in 0..1."""
    from robot.report.closing import print_training
    from robot.settings import layers
    from robot.workflows import train as workflow

    settings = layers.resolve_for("train", o.user_values(context, train=_RECIPE))
    with working(context, settings) as inputs:
        path = out or Path(f"{settings.train.architecture}.keras")
        result = workflow.train(inputs, path)
    return conclude(context, result, print_training)
