"""`robot coverage`."""

from typing import Annotated

import typer

from robot.cli import options as o
from robot.cli.options import Text, flag
from robot.cli.outcome import conclude, working

Threshold = Annotated[float | None, flag("Criteria", "T", "Of NC. Default: 0.5.")]
Sections = Annotated[int | None, flag("Criteria", "K", "Of KMNC. Default: 1,000.")]
TopK = Annotated[int | None, flag("Criteria", "K", "Of TKNC and TKNP. Default: 2.")]
Layer = Annotated[Text, flag("Criteria", "NAME", "Of surprise. Default: the last hidden one.")]


@o.with_groups
def coverage(
    context: typer.Context,
    suite_file: o.SuiteArgument = None,
    suite: o.SuiteFlags = None,
    threshold: Threshold = None,
    sections: Sections = None,
    top_k: TopK = None,
    layer: Layer = None,
    model: o.ModelFlags = None,
    data: o.DataFlags = None,
    split: o.Split = None,
    samples: o.Samples = None,
    run: o.RunFlags = None,
) -> int:
    """Measure the neuron coverage and surprise of a data set or a suite."""
    from robot.report.steps import print_coverage
    from robot.settings import layers
    from robot.workflows import coverage as workflow

    values = o.user_values(context, coverage=["threshold", "sections", "top_k", "layer"])
    with working(context, layers.resolve_for("coverage", values)) as inputs:
        result = workflow.coverage(inputs)
    return conclude(context, result, print_coverage)
