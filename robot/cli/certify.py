"""`robot certify`."""

from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.evaluate import Confirm, JUnit, Markdown, Out, Radii
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, point_to_hardened_model, working

Require = Annotated[Text, flag("Goal", "SHARE", "Exit with status 3 if less than this is proved.")]
Attack = Annotated[
    Text, flag("Goal", "LEVEL", "What breaks images: standard, cascade (the default) or strong.")
]
Seconds = Annotated[
    float | None,
    flag("Run", "T", "For CROWN and its slopes, and again for the largest radius. Default: 300."),
]


@o.with_groups
def certify(
    context: typer.Context,
    eps: Radii = None,
    norm: o.Norm = None,
    require: Require = None,
    confirm: Confirm = None,
    attack: Attack = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    split: o.Split = None,
    samples: o.Samples = None,
    proof_seconds: Seconds = None,
    out: Out = None,
    junit: JUnit = None,
    markdown: Markdown = None,
    run: o.RunFlags = None,
) -> int:
    """Prove on which images no attack within the radius can succeed."""
    from robot.settings import layers

    settings = layers.resolve_for("certify", o.user_values(context))

    from robot.report.closing import print_certification
    from robot.workflows import certify as workflow
    from robot.workflows.evaluate import Files

    with working(context, settings) as inputs:
        point_to_hardened_model(context, inputs)
        result = workflow.certify(inputs, Files(out, None, junit, markdown))
    return conclude(context, result, print_certification)
