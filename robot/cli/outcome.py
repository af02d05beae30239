"""How a command ends: its output, its exit status, and signals."""

import json
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer
from rich.console import Console

from robot.base.errors import RobotError
from robot.report.text import plain

if TYPE_CHECKING:
    from robot.base.records import Record
    from robot.results.events import Event
    from robot.settings.schema import Config
    from robot.workflows.inputs import Inputs

DONE, INTERNAL_ERROR, BAD_INPUT, NOT_MET, INTERRUPTED = 0, 1, 2, 3, 130

_Result = TypeVar("_Result", bound="Record")


class _StoppedError(Exception):
    """Carries an interrupt past Typer, which would swallow its message."""


def exit_status(
    command: Callable[[], int | None], as_json: bool, on_failure: Callable[[str], None]
) -> int:
    details: dict[str, str] = {}
    try:
        if (status := command() or DONE) != INTERRUPTED:
            return status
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
    on_failure(message)
    if as_json:
        kind = "interrupted" if status == INTERRUPTED else "error"
        print(json.dumps({"status": kind, "error": message, **details}))
    return status


@contextmanager
def working(context: typer.Context, settings: "Config") -> Iterator["Inputs"]:
    """Show progress, keep standard output for the result, and treat SIGTERM like Ctrl-C."""
    from robot.report.console import ConsoleProgress
    from robot.results.events import Advanced, Passes
    from robot.workers import Placement
    from robot.workflows.inputs import Inputs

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
            trusted = context.params.get("trust_model", False)
            placement = Placement(context.params.get("jobs"), context.params.get("scheduler"))
            yield Inputs(settings, listen, trust_model=trusted, placement=placement)
    except (KeyboardInterrupt, Exception) as error:
        if isinstance(error, KeyboardInterrupt):
            raise _StoppedError(error) from None
        if signalled and "Cannot write" not in str(error):  # A library wrapped the interrupt.
            raise _StoppedError(KeyboardInterrupt()) from None
        raise
    finally:
        for kind, handler in earlier.items():
            signal.signal(kind, handler)


def point_to_hardened_model(context: typer.Context, inputs: "Inputs") -> None:
    """A run's stored settings name the model that it began with."""
    from robot.results.events import Notice

    config = context.params["config"]
    hardened = Path(config or "preset").with_name("model.keras")
    if config and not context.params["model"] and hardened.exists():
        advice = f"This measures {inputs.config.model}. For the result, pass --model {hardened}"
        inputs.emit(Notice(advice))


def conclude(
    context: typer.Context, result: _Result, show: Callable[[Console, _Result], None]
) -> int:
    as_json = context.params["as_json"]
    show(Console(stderr=as_json, highlight=False), result)
    if as_json:
        print(result.to_json(), end="")
    return {"not_met": NOT_MET, "incomplete": INTERNAL_ERROR}.get(
        getattr(result, "status", ""), DONE
    )
