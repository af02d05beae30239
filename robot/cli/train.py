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
Epochs = Annotated[int | None, flag("Recipe", "N", "Default: the data set's, else 10.")]
Rate = Annotated[float | None, flag("Recipe", "RATE", "Of Adam. Default: 0.001.")]
Out = Annotated[Path | None, flag("Run", "FILE", "A new .keras file. Default: ARCHITECTURE.keras.")]

_RECIPE = ("architecture", "epochs", "learning_rate")


def train(
    context: typer.Context,
    architecture: Architecture = None,
    epochs: Epochs = None,
    learning_rate: Rate = None,
    data: o.Data = None,
    validation_data: o.ValidationData = None,
    test_data: o.TestData = None,
    classes: o.Classes = None,
    data_range: o.DataRange = None,
    image_size: o.ImageSize = None,
    label_column: o.LabelColumn = None,
    out: Out = None,
    seed: o.Seed = None,
    config: o.ConfigFile = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> int:
    """Train an ordinary model, which takes pixels in 0..1."""
    from robot.config import layers
    from robot.reporting.closing import print_training
    from robot.workflows import train as workflow
    from robot.workflows.inputs import Inputs

    flags = {f"train.{k}" if k in _RECIPE else k: v for k, v in o.settings_of(context).items()}
    settings = layers.resolve(layers.user_values(config, flags, sets or ()))
    with working() as emit:
        path = out or Path(f"{settings.train.architecture}.keras")
        result = workflow.train(Inputs(settings, emit), path)
    return conclude(result, print_training, as_json)
