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
    Text,
    flag("Goal", "NAME", "standard (FGSM+PGD), cascade, strong, or an attack from 'robot list'."),
]
Require = Annotated[Text, flag("Goal", "SHARE", "Exit with status 3 below this robustness.")]
Metrics = Annotated[
    Text,
    flag(
        "Metrics", "[A,B,...]", "clever, lipschitz, suite, retraining, or single names. Bare: all."
    ),
]
Original = Annotated[Text, flag("Metrics", "PATH", "The model before retraining, to compare with.")]
Out = Annotated[Path | None, flag("Run", "DIR", "Write the result and report.html here.")]


@o.with_groups
def evaluate(
    context: typer.Context,
    eps: Radii = None,
    norm: o.Norm = None,
    attack: Attack = None,
    require: Require = None,
    metrics: Metrics = None,
    original: Original = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    split: o.Split = None,
    samples: o.Samples = None,
    suite: o.SuiteFlags = None,
    out: Out = None,
    export_images: o.ExportImages = None,
    workers: o.WorkerFlags = None,
    run: o.RunFlags = None,
) -> int:
    """Measure a model's robustness, and with --suite its accuracy on stored tests."""
    from robot.config import layers

    settings = layers.resolve_for("evaluate", o.user_values(context))

    from robot.reporting.closing import print_evaluation
    from robot.results.events import Notice
    from robot.workflows import evaluate as workflow

    config = context.params["config"]
    with working(context, settings) as inputs:
        hardened = Path(config or "preset").with_name("model.keras")
        if config and not context.params["model"] and hardened.exists():
            advice = f"This measures {settings.model}. For the result, pass --model {hardened}"
            inputs.emit(Notice(advice))
        result = workflow.evaluate(inputs, out, export_images)
    return conclude(context, result, print_evaluation)
