"""`robot evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Radii = Annotated[
    Text, flag("Goal", "RADIUS,...", "On pixels in 0..1, as 0.3 or 8/255. Several give a curve.")
]
Attack = Annotated[
    Text, flag("Goal", "NAME", "standard (FGSM+PGD), strong, or an attack from 'robot list'.")
]
Require = Annotated[Text, flag("Goal", "SHARE", "Exit with status 3 below this robustness.")]
Split = Annotated[Text, flag("Data", "NAME", "train, validation or test. Default: test.")]
Samples = Annotated[int | None, flag("Data", "N", "Use a fixed random sample of the split.")]
Out = Annotated[Path | None, flag("Run", "DIR", "Write the result and report.html here.")]


def evaluate(
    context: typer.Context,
    eps: Radii = None,
    norm: o.Norm = None,
    attack: Attack = None,
    require: Require = None,
    model: o.Model = None,
    weights: o.Weights = None,
    imports: o.Imports = None,
    trust_model: o.TrustModel = False,
    input_range: o.InputRange = None,
    mean: o.Mean = None,
    std: o.Std = None,
    preprocess: o.Preprocess = None,
    channel_order: o.ChannelOrder = None,
    data: o.Data = None,
    validation_data: o.ValidationData = None,
    test_data: o.TestData = None,
    classes: o.Classes = None,
    data_range: o.DataRange = None,
    image_size: o.ImageSize = None,
    label_column: o.LabelColumn = None,
    split: Split = None,
    samples: Samples = None,
    out: Out = None,
    seed: o.Seed = None,
    config: o.ConfigFile = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> int:
    """Measure a model's robustness."""
    from robot.config import layers

    settings = layers.resolve(layers.user_values(config, o.settings_of(context), sets or ()))

    from robot.events import Notice
    from robot.reporting.closing import print_evaluation
    from robot.workflows import evaluate as workflow
    from robot.workflows.inputs import Inputs

    with working() as emit:
        if config and not model and (hardened := Path(config).with_name("model.keras")).exists():
            emit(Notice(f"This measures {settings.model}. For the result, pass --model {hardened}"))
        result = workflow.evaluate(Inputs(settings, emit, trust_model=trust_model), out)
    return conclude(result, print_evaluation, as_json)
