"""`robot compare`."""

from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Methods = Annotated[
    Text,
    flag(
        "Grid",
        "G/S,...",
        "Pairs of generator and selector. Default: harden's own, each fuzzer, DeepGini and PGD.",
    ),
]
Generators = Annotated[
    Text, flag("Grid", "A,B,...", "Each is paired with each of --selectors, or else with be-st.")
]
Selectors = Annotated[
    Text, flag("Grid", "A,B,...", "Without --generators, for fol-fuzz, adapt and dlfuzz.")
]
Seeds = Annotated[int | None, flag("Grid", "N", "Repeats of every method. Default: 3.")]
Seconds = Annotated[Text, flag("Grid", "T,...", "A budget in seconds, in place of --passes.")]
Passes = Annotated[Text, flag("Grid", "N,...", "Model passes for each cell. Default: 100,000.")]
Keep = Annotated[Text, flag("Grid", "SHARE,...", "What the selectors keep. Default: 80%.")]
Controls = Annotated[
    bool | None,
    flag(
        "Grid",
        None,
        "Add random selection and PGD training. Default: on.",
        "--controls/--no-controls",
    ),
]
Attack = Annotated[
    Text,
    flag("Goal", "LEVEL", "standard (FGSM+PGD, and the cascade beside it), cascade or strong."),
]
Split = Annotated[Text, flag("Data", "NAME", "test, or validation for tuning. Default: test.")]
Samples = Annotated[int | None, flag("Data", "N", "Images to measure on. Default: 2,000.")]


@o.with_groups
def compare(
    context: typer.Context,
    methods: Methods = None,
    generators: Generators = None,
    selectors: Selectors = None,
    seeds: Seeds = None,
    seconds: Seconds = None,
    passes: Passes = None,
    keep: Keep = None,
    controls: Controls = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    threat: o.Threat = None,
    attack: Attack = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    split: Split = None,
    samples: Samples = None,
    protocol: o.Protocol = None,
    peer_models: o.Peers = None,
    learning_rate: o.Rate = None,
    unfreeze: o.Unfreeze = None,
    mixed_precision: o.MixedPrecision = None,
    out: o.RunFolder = None,
    resume: o.Resume = False,
    workers: o.WorkerFlags = None,
    run: o.RunFlags = None,
) -> int:
    """Compare generators and selectors at an equal budget."""
    from robot.report.steps import print_comparison
    from robot.settings import layers
    from robot.settings.schema import Grid
    from robot.workflows import compare as workflow

    values = o.user_values(context, compare=Grid.model_fields)
    with working(context, layers.resolve_for("compare", values, resume)) as inputs:
        result = workflow.compare(inputs, out, values if resume else None)
    return conclude(context, result, print_comparison)
