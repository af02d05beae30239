"""`robot harden`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Target = Annotated[
    Text, flag("Goal", "SHARE", "The robustness to reach: 0.6 or 60%. Default: 0.6.")
]
Drop = Annotated[Text, flag("Goal", "SHARE", "The clean accuracy that may be lost. Default: 0.05.")]
Attack = Annotated[
    Text, flag("Goal", "standard|strong", "What the target must hold under. Default: FGSM+PGD.")
]
Generator = Annotated[Text, flag("Method", "NAME", "What makes the tests. Default: fol-fuzz.")]
Selector = Annotated[Text, flag("Method", "NAME", "What chooses among them. Default: be-st.")]
Protocol = Annotated[Text, flag("Method", "fresh|paper", "Attack anew, or use a frozen set.")]
Rate = Annotated[float | None, flag("Method", "RATE", "Default: the highest that proves safe.")]
Unfreeze = Annotated[bool | None, flag("Method", None, "Train frozen layers too.", "--unfreeze")]
Rounds = Annotated[int | None, flag("Run", "N", "The most rounds. Default: 30.")]
Minutes = Annotated[float | None, flag("Run", "T", "The most minutes, before the closing test.")]
Audit = Annotated[
    bool | None, flag("Run", None, "End with stronger attacks. Default: on.", "--audit/--no-audit")
]
Export = Annotated[bool | None, flag("Run", None, "Also write a SavedModel.", "--export")]
Out = Annotated[Path | None, flag("Run", "DIR", "The run folder. Default: a new one under runs/.")]
Resume = Annotated[bool, flag("Run", None, "Go on with --out, or the latest run.", "--resume")]


def harden(
    context: typer.Context,
    target: Target = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    max_accuracy_drop: Drop = None,
    attack: Attack = None,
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
    generator: Generator = None,
    selector: Selector = None,
    protocol: Protocol = None,
    learning_rate: Rate = None,
    unfreeze: Unfreeze = None,
    max_rounds: Rounds = None,
    max_minutes: Minutes = None,
    audit: Audit = None,
    export: Export = None,
    out: Out = None,
    resume: Resume = False,
    seed: o.Seed = None,
    config: o.ConfigFile = None,
    sets: o.Sets = None,
    as_json: o.Json = False,
) -> int:
    """Fuzz, select and retrain until the model is robust enough."""
    from robot.config import layers
    from robot.config.schema import Config

    values = layers.user_values(config, o.settings_of(context), sets or ())
    settings = Config() if resume else layers.resolve(values)

    from robot.reporting.closing import print_hardening
    from robot.workflows import harden as workflow
    from robot.workflows.inputs import Inputs

    with working() as emit:
        inputs = Inputs(settings, emit, trust_model=trust_model)
        result = workflow.resume(inputs, values, out) if resume else workflow.harden(inputs, out)
    return conclude(result, print_hardening, as_json)
