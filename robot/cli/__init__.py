"""The command line: one short file per command, which parses, calls and prints."""

import signal
import sys
from importlib import metadata
from typing import Annotated

import typer

from robot.cli import (
    certify,
    compare,
    coverage,
    evaluate,
    fuzz,
    harden,
    listing,
    report,
    retrain,
    select,
    study,
    train,
)
from robot.cli.outcome import exit_status

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(harden.harden)
app.command()(evaluate.evaluate)
app.command()(certify.certify)
app.command()(compare.compare)
app.command()(study.study)
app.command()(fuzz.fuzz)
app.command()(select.select)
app.command()(retrain.retrain)
app.command()(coverage.coverage)
app.command()(train.train)
app.command()(report.report)
app.command("list")(listing.list_names)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Make Keras image classifiers robust to adversarial inputs."""
    if version:
        print(f"robot {metadata.version('robot-dl')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        context.get_help()


def _with_bare_flags_filled(arguments: list[str]) -> list[str]:
    """Typer has no flag whose value may be left out."""
    bare = {"--metrics": "--metrics=all", "--export": "--export=true"}
    return [
        bare.get(word, word) if following.startswith("-") else word
        for word, following in zip(arguments, [*arguments[1:], "-"], strict=False)
    ]


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    return exit_status(
        lambda: app(_with_bare_flags_filled(arguments), "robot", standalone_mode=False),
        as_json="--json" in arguments,
    )


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
