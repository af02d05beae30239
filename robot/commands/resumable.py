"""Open the folder of a command that can be resumed: a new one, or a stored one."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from robot import migrate
from robot.base.errors import Interrupted, RobotError
from robot.base.files import write_file
from robot.base.records import merged
from robot.commands.call import Call
from robot.runs import rundir
from robot.settings.files import dump, read_config
from robot.settings.methods import Methods
from robot.settings.named_code import refuse_unasked
from robot.settings.resuming import resumed
from robot.settings.schema import Settings

_MAY_MOVE = ("model", "weights", "imports", "peer_models", "data", "validation_data", "test_data")
"""These settings are paths. What they lead to is checked by its hash instead."""


@contextmanager
def open_run(
    call: Call, check: Callable[[Call], tuple[Call, Methods]]
) -> Iterator[tuple[Call, Methods, rundir.RunFolder]]:
    """`check` refuses bad settings and finds the methods, before a new folder is made."""
    with ExitStack() as stack:
        if call.options.get("resume"):
            path = call.path("out") or rundir.latest_run(call.command)
            folder = stack.enter_context(rundir.existing_run(path, call.command))
            call, methods = check(_with_stored_settings(call, folder))
        else:
            call, methods = check(call)
            folder = stack.enter_context(rundir.new_run(call.path("out")))
            write_file(folder / rundir.CONFIG, dump(call.settings, call.command))
        try:
            yield call, methods, folder
        except KeyboardInterrupt:
            command = resume_command(call, folder)
            raise Interrupted(folder.path, command, folder.has_progress) from None


def resume_command(call: Call, folder: rundir.RunFolder) -> str:
    return f"robot {call.command} --resume --out {shlex.quote(str(folder.path))}{call.trust_flag}"


def _with_stored_settings(call: Call, folder: rundir.RunFolder) -> Call:
    """An edit of `config.yaml` must keep the same rules as a flag."""
    path = folder / rundir.CONFIG
    stored = Settings.parse(read_config(path)).as_stored()
    known = migrate.without_retired(folder.made_under() or migrate.settings_of_a_run(folder.path))
    known = migrate.with_its_bound_share(known)
    known = {key: value for key, value in known.items() if key not in _MAY_MOVE}
    try:
        resumed(call.command, merged(stored, known), stored)
    except RobotError as error:
        cause = str(error).split(". ")[0]
        raise RobotError(
            f"{path} differs from what the run was made under. {cause}. Restore the setting, or "
            "start a new run."
        ) from None
    settings = resumed(call.command, merged(known, stored), call.asked)
    if not call.trusted:
        refuse_unasked(settings.as_stored(), call.asked, path)
    return replace(call, settings=settings)
