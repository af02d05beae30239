"""`robot harden`."""

from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Target = Annotated[
    Text, flag("Goal", "SHARE", "The robustness to reach: 0.6 or 60%. Default: 0.6.")
]
Drop = Annotated[Text, flag("Goal", "SHARE", "The clean accuracy that may be lost. Default: 0.05.")]
ClassDrop = Annotated[Text, flag("Goal", "SHARE", "The same for any one class. Default: no limit.")]
Attack = Annotated[
    Text,
    flag(
        "Goal",
        "LEVEL",
        "What the target must hold under: standard (FGSM+PGD, the default), cascade or strong; "
        "or proof, which trains against bounds until that share is proved.",
    ),
]
Confirm = Annotated[
    bool | None,
    flag(
        "Goal",
        None,
        "Go on until the cascade confirms the target. Default: on.",
        "--confirm/--no-confirm",
    ),
]
Rounds = Annotated[
    int | None, flag("Run", "N", "The most rounds. Default: 30, unless --max-minutes.")
]
Minutes = Annotated[float | None, flag("Run", "T", "The most minutes for the whole command.")]
Audit = Annotated[
    bool | None,
    flag("Run", None, "Test the result with the cascade. Default: on.", "--audit/--no-audit"),
]
Export = Annotated[
    Text,
    flag("Run", "[KIND,...]", "Write and measure tflite, tflite-int8 or onnx. Bare: a SavedModel."),
]
Optimizer = Annotated[
    Text,
    flag("Method", "NAME", "A Keras optimiser. Its options: --set optimizer_options.KEY=VALUE."),
]
ClassWeight = Annotated[Text, flag("Method", "A=W,...", "Weights for classes, or balanced.")]


@o.with_groups
def harden(
    context: typer.Context,
    target: Target = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    threat: o.Threat = None,
    max_accuracy_drop: Drop = None,
    max_class_drop: ClassDrop = None,
    attack: Attack = None,
    confirm: Confirm = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    generator: o.Generator = None,
    selector: o.Selector = None,
    protocol: o.Protocol = None,
    peer_models: o.Peers = None,
    learning_rate: o.Rate = None,
    optimizer: Optimizer = None,
    class_weight: ClassWeight = None,
    unfreeze: o.Unfreeze = None,
    mixed_precision: o.MixedPrecision = None,
    max_rounds: Rounds = None,
    max_minutes: Minutes = None,
    audit: Audit = None,
    export: Export = None,
    out: o.RunFolder = None,
    resume: o.Resume = False,
    run: o.RunFlags = None,
) -> int:
    """Fuzz, select and retrain until the model is robust enough."""
    from robot.settings import layers

    values = o.user_values(context)
    settings = layers.resolve_for("harden", values, resume)

    from robot.report.closing import print_hardening
    from robot.workflows import harden as workflow

    with working(context, settings) as inputs:
        result = workflow.harden(inputs, out, values if resume else None)
    return conclude(context, result, print_hardening)
