"""The command line: one short file per command, which parses, calls and prints."""

import argparse
import signal
import sys
from importlib import metadata
from pathlib import Path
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


def _mark_reports(arguments: list[str], message: str) -> None:
    """The flags are read again, since the failure may be that they could not all be parsed."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--junit", "--markdown"):
        parser.add_argument(flag, type=Path, nargs="?")
    if paths := list(filter(None, vars(parser.parse_known_args(arguments)[0]).values())):
        from robot.report.for_ci import mark_failed

        mark_failed(paths, message)


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    return exit_status(
        lambda: app(_with_bare_flags_filled(arguments), "robot", standalone_mode=False),
        as_json="--json" in arguments,
        on_failure=lambda message: _mark_reports(arguments, message),
    )


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
