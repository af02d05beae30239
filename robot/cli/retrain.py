"""`robot retrain`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import flag
from robot.cli.outcome import conclude, working

Epochs = Annotated[int | None, flag("Method", "N", "Over the data and the suite. Default: 10.")]
Out = Annotated[Path, flag("Run", "FILE", "A new .keras file. Default: retrained.keras.")]


@o.with_groups
def retrain(
    context: typer.Context,
    suite_file: o.SuiteArgument = None,
    suite: o.SuiteFlags = None,
    epochs: Epochs = None,
    learning_rate: o.Rate = None,
    unfreeze: o.Unfreeze = None,
    mixed_precision: o.MixedPrecision = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    samples: o.Samples = None,
    out: Out = Path("retrained.keras"),
    run: o.RunFlags = None,
) -> int:
    """Train a model on its data and a suite, as the RobOT paper does."""
    from robot.report.steps import print_retraining
    from robot.settings import layers
    from robot.workflows import retrain as workflow

    with working(context, layers.resolve_for("retrain", o.user_values(context))) as inputs:
        result = workflow.retrain(inputs, out)
    return conclude(context, result, print_retraining)
