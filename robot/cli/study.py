"""`robot study`."""

from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Models = Annotated[
    Text,
    flag(
        "Grid",
        "A,B,...",
        "Architectures to train, as NAME or NAME@WIDTH, and files of trained models. "
        "Default: lenet1,lenet4,lenet5.",
    ),
]
Seeds = Annotated[int | None, flag("Grid", "N", "Runs of every model. Default: 1.")]
Designs = Annotated[
    Text, flag("Grid", "A,B,...", "Default: drtest,growth,contest,criteria,hardening.")
]
Correlation = Annotated[Text, flag("Grid", "NAME", "kendall (default), spearman or pearson.")]
Attack = Annotated[Text, flag("Goal", "LEVEL", "standard (FGSM+PGD, the default) or cascade.")]
Split = Annotated[Text, flag("Data", "NAME", "test or validation. Default: test.")]
Samples = Annotated[int | None, flag("Data", "N", "Images to measure on. Default: 1,000.")]


@o.with_groups
def study(
    context: typer.Context,
    models: Models = None,
    seeds: Seeds = None,
    designs: Designs = None,
    correlation: Correlation = None,
    eps: o.Eps = None,
    norm: o.Norm = None,
    attack: Attack = None,
    feeding: o.FeedingFlags = None,
    data: o.DataFlags = None,
    split: Split = None,
    samples: Samples = None,
    unfreeze: o.Unfreeze = None,
    mixed_precision: o.MixedPrecision = None,
    out: o.RunFolder = None,
    resume: o.Resume = False,
    workers: o.WorkerFlags = None,
    run: o.RunFlags = None,
) -> int:
    """Test whether coverage, or FOL, predicts the robustness of a set of models."""
    from robot.report.steps import print_study
    from robot.settings import layers
    from robot.workflows import study as workflow

    values = o.user_values(context, study=("models", "seeds", "designs", "correlation"))
    with working(context, layers.resolve_for("study", values, resume)) as inputs:
        result = workflow.study(inputs, out, values if resume else None)
    return conclude(context, result, print_study)
