"""The command line: it parses the flags, runs the command, prints, and gives the exit status."""

import argparse
import importlib
import inspect
import json
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from robot.base.errors import RobotError, flag_of
from robot.commands.flags import COMMANDS, Flag
from robot.report.formats import ON_REQUEST
from robot.report.text import plain

if TYPE_CHECKING:
    from robot.results.events import Event, Listener

DONE, INTERNAL_ERROR, BAD_INPUT, NOT_MET, INTERRUPTED = 0, 1, 2, 3, 130
_TYPES: dict[str | None, Any] = {
    None: bool,
    "N": int,
    "LOW HIGH": tuple[float, float],
    **dict.fromkeys(("T", "RATE", "FACTOR"), float),
    **dict.fromkeys(("MODULE...", "PATH...", "KEY=VALUE..."), list[str]),
    **dict.fromkeys(("KIND=SIZE...", "[KIND=]SHARE..."), list[str]),
}
"""The type of a flag's value, by what the help calls it. Any other value is text."""
_ARGUMENTS = {
    **dict.fromkeys(("select", "retrain", "coverage"), ("suite", "[SUITE]")),
    "export": ("model", "RUN|MODEL"),
}
"""These commands also take one flag's value without the flag. The help gives it a name."""
_Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _StoppedError(Exception):
    """This carries an interrupt past Typer, which would swallow its message."""


def _parameter(name: str, kind: Any, info: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, info]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _option(name: str, panel: str, flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        flag.spelling or flag_of(name),
        metavar=flag.value,
        help=flag.help,
        rich_help_panel=panel,
        show_default=False,
    )
    return _parameter(name, _TYPES.get(flag.value, str), option)


def _command(name: str) -> Callable[..., int]:
    """Build the function from whose signature Typer reads the command's flags."""
    key, shown = _ARGUMENTS.get(name, ("", ""))

    def command(as_json: bool, sets: list[str], argument: str | None = None, **flags: Any) -> int:
        from robot.commands.call import Call
        from robot.report import outputs

        if argument and flags[key]:
            raise RobotError(f"Name the {key} once: as the argument, or with {flag_of(key)}.")
        given = {one: value for one, value in flags.items() if value not in (None, (), [])}
        given |= {key: argument} if argument else {}
        with _working() as emit:
            call = Call.of(name, given, emit, sets or (), from_command_line=True)
            # For `robot harden`, this calls `run` in commands/harden.py.
            result = importlib.import_module(f"robot.commands.{name}").run(call)
        outputs.show(Console(stderr=bool(as_json), highlight=False), result)
        if as_json:
            print(result.to_json(), end="")
        status = getattr(result, "status", "")
        return {"not_met": NOT_MET, "incomplete": INTERNAL_ERROR}.get(status, DONE)

    parameters = [_option(one, *entry) for one, entry in COMMANDS[name].flags.items()]
    if key:
        bare = typer.Argument(
            metavar=shown, help=f"The same as {flag_of(key)}.", show_default=False
        )
        parameters.append(_parameter("argument", str, bare))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


for _name, _described in COMMANDS.items():
    app.command(_name, help=_described.summary)(_command(_name))


@app.command()
def report(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run.")],
    as_json: _Json = False,
) -> None:
    """Build a run's report.html again, from its folder alone."""
    from robot.report import outputs

    path = outputs.rebuild(run)
    print(json.dumps({"report": str(path)}) if as_json else plain(path))


@app.command("list")
def list_names(as_json: _Json = False) -> None:
    """List the generators, selectors, attacks, data sets, architectures and presets."""
    from robot.commands.listing import print_names

    print_names(as_json)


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


@contextmanager
def _working() -> Iterator["Listener"]:
    """Show progress, keep standard output for the result, and treat SIGTERM like Ctrl-C."""
    from robot.report.console import ConsoleProgress
    from robot.results.events import Advanced, Passes

    signalled = False

    def interrupt(*_: object) -> None:
        nonlocal signalled
        if not signalled:  # A second signal must not cut short the saving that the first began.
            signalled = True
            raise KeyboardInterrupt

    def listen(event: "Event") -> None:
        # Python drops an exception that a signal raises inside a destructor, so raise it again.
        if signalled and isinstance(event, Advanced | Passes):
            raise KeyboardInterrupt
        progress(event)

    earlier = {kind: signal.signal(kind, interrupt) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        with ConsoleProgress() as progress, redirect_stdout(sys.stderr):
            yield listen
    except KeyboardInterrupt as error:
        raise _StoppedError(error) from None
    except Exception as error:
        if signalled and "Cannot write" not in str(error):  # A library wrapped the interrupt.
            raise _StoppedError(KeyboardInterrupt()) from None
        raise
    finally:
        for kind, handler in earlier.items():
            signal.signal(kind, handler)


def _with_bare_flags_filled(arguments: list[str]) -> list[str]:
    """Typer has no flag whose value may be left out."""
    bare = {"--metrics": "--metrics=all", "--export": "--export=true"}
    return [
        bare.get(word, word) if following.startswith("-") else word
        for word, following in zip(arguments, [*arguments[1:], "-"], strict=False)
    ]


def _mark_reports(arguments: list[str], message: str) -> None:
    """The flags are read again, since the failure may be that they could not all be parsed."""
    from robot.report import outputs

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ON_REQUEST:
        parser.add_argument(flag_of(name), nargs="?")
    outputs.mark_failed(vars(parser.parse_known_args(arguments)[0]), message)


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit status."""
    details: dict[str, str] = {}
    try:
        status = app(_with_bare_flags_filled(arguments), "robot", standalone_mode=False) or DONE
        if status != INTERRUPTED:
            return int(status)
        message = "Interrupted before any work."
    except RobotError as error:
        status, message = BAD_INPUT, str(error)
    except typer.TyperException as error:
        status, message = BAD_INPUT, getattr(error, "format_message", error.__str__)()
    except _StoppedError as error:
        status, message = INTERRUPTED, f"Interrupted. {error}".strip()
        details = {"run": str(folder)} if (folder := getattr(error.args[0], "folder", "")) else {}
    except Exception as error:
        traceback.print_exc()
        status, message = INTERNAL_ERROR, f"The command failed unexpectedly: {error!r}"
    print(plain(message if status == INTERRUPTED else f"Error: {message}"), file=sys.stderr)
    _mark_reports(arguments, message)
    if "--json" in arguments:
        kind = "interrupted" if status == INTERRUPTED else "error"
        print(json.dumps({"status": kind, "error": message, **details}))
    return int(status)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
