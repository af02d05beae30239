"""`robot evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, point_to_hardened_model, working

Radii = Annotated[
    Text, flag("Goal", "RADIUS,...", "On pixels in 0..1, as 0.3 or 8/255. Several give a curve.")
]
Attack = Annotated[
    Text,
    flag(
        "Goal",
        "NAME",
        "cascade (the default), standard (FGSM+PGD), strong, queries, or one from 'robot list'.",
    ),
]
Require = Annotated[
    Text, flag("Goal", "SHARE", "Exit with status 3 unless this robustness is shown.")
]
Confirm = Annotated[
    bool | None,
    flag(
        "Goal",
        None,
        "A requirement must hold with a margin for chance. Default: on.",
        "--confirm/--no-confirm",
    ),
]
Metrics = Annotated[
    Text,
    flag(
        "Metrics", "[A,B,...]", "clever, lipschitz, suite, retraining, or single names. Bare: all."
    ),
]
Original = Annotated[Text, flag("Metrics", "PATH", "The model before retraining, to compare with.")]
RequireClass = Annotated[Text, flag("Goal", "SHARE", "The same for every single class.")]
Corruptions = Annotated[
    bool | None,
    flag("Metrics", None, "Also average accuracy under common corruptions.", "--corruptions"),
]
Source = Annotated[
    Text, flag("Model", "PATH", "For a .tflite or .onnx --model: its Keras model, for gradients.")
]
BaselineFlags = Annotated[
    None,
    {
        name: Annotated[o.Pair if name.endswith("range") else Text, flag("Baseline", kind, text)]
        for name, kind, text in (
            ("baseline", "PATH", "Exit with status 3 if the model is surely worse than this one."),
            ("tolerance", "SHARE", "The loss against it that is accepted. Default: 0.01."),
            ("baseline_source", "PATH", "Its Keras model, if it is a deployed file."),
            ("baseline_input_range", "LOW HIGH", "Its own --input-range."),
            ("baseline_mean", "R,G,B", "Its own --mean."),
            ("baseline_std", "R,G,B", "Its own --std."),
            ("baseline_preprocess", "MODULE:F", "Its own --preprocess."),
            ("baseline_channel_order", "rgb|bgr", "Its own --channel-order."),
        )
    },
]
JUnit = Annotated[Path | None, flag("Run", "FILE", "Write the requirements as JUnit XML.")]
Markdown = Annotated[Path | None, flag("Run", "FILE", "Write a summary in Markdown.")]
Out = Annotated[Path | None, flag("Run", "DIR", "Write the result and report.html here.")]


@o.with_groups
def evaluate(
    context: typer.Context,
    eps: Radii = None,
    norm: o.Norm = None,
    threat: o.Threat = None,
    attack: Attack = None,
    require: Require = None,
    require_class: RequireClass = None,
    confirm: Confirm = None,
    baseline: BaselineFlags = None,
    corruptions: Corruptions = None,
    metrics: Metrics = None,
    original: Original = None,
    model: o.ModelFlags = None,
    source: Source = None,
    data: o.DataFlags = None,
    split: o.Split = None,
    samples: o.Samples = None,
    suite: o.SuiteFlags = None,
    out: Out = None,
    junit: JUnit = None,
    markdown: Markdown = None,
    export_images: o.ExportImages = None,
    workers: o.WorkerFlags = None,
    run: o.RunFlags = None,
) -> int:
    """Measure the robustness of a Keras, TFLite or ONNX model, alone or against a baseline."""
    from robot.settings import layers

    settings = layers.resolve_for("evaluate", o.user_values(context))

    from robot.report.closing import print_evaluation
    from robot.workflows import evaluate as workflow

    with working(context, settings) as inputs:
        point_to_hardened_model(context, inputs)
        result = workflow.evaluate(inputs, workflow.Files(out, export_images, junit, markdown))
    return conclude(context, result, print_evaluation)
