"""What `evaluate` and `certify` share: their sample, their output files, and rival guesses."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from robot.base.errors import RobotError, flag_of
from robot.base.files import write_file
from robot.base.records import Array
from robot.commands.call import Call
from robot.commands.repeating import as_command
from robot.data.splits import lacking_classes
from robot.evaluation.gate import Gate
from robot.evaluation.measure import Measured
from robot.evaluation.outcomes import outcomes_of
from robot.models.loading import is_deployed
from robot.report import image_files, outputs
from robot.report.formats import ON_REQUEST
from robot.results import Certification, Evaluation, Measurement
from robot.results.events import Event, Notice, Understood
from robot.results.release import Requirement
from robot.runs import ownership, rundir
from robot.settings.files import dump
from robot.subject.inputs import Inputs
from robot.subject.subject import Subject
from robot.workers import Placement

_IN_THE_FOLDER = (
    rundir.CONFIG, rundir.SUMMARY, rundir.EVIDENCE, rundir.REPORT, "summary.md", "changed.csv",
    rundir.IMAGES,
)  # fmt: skip

_Verdict = TypeVar("_Verdict", Evaluation, Certification)


def _reports(call: Call) -> dict[str, Path]:
    return {name: path for name in ON_REQUEST if (path := call.path(name))}


def _check_report(name: str, path: Path) -> None:
    ownership.check_report(path, flag_of(name), is_own=bool(outputs.format_of(path)))


@contextmanager
def open_outputs(call: Call) -> Iterator[rundir.RunFolder | None]:
    """Check that every output can be written, and claim the folder if there is one."""
    out, config = call.path("out"), call.path("config")
    if images := call.path("export_images"):
        ownership.check_new_folder(images, "--export-images")
    taken = [out, *(out / name for name in _IN_THE_FOLDER)] if out else []
    for name, path in (_reports(call) | ({"export_images": images} if images else {})).items():
        if out and path.resolve().is_relative_to((out / rundir.FAILURES).resolve()):
            raise RobotError(f"{flag_of(name)} {path} is taken by the failures. Name another.")
    for name, path in _reports(call).items():
        _check_report(name, path)
        if os.path.realpath(path) in map(os.path.realpath, taken):
            raise RobotError(f"{flag_of(name)} {path} is taken by another output. Name a new file.")
        taken.append(path)
    # A run's stored settings name the model that it began with.
    model = call.settings.model.model
    name = "model.onnx" if is_deployed(model) else "model.keras"
    hardened = config.parent / name if config and "model" not in call.typed else None
    if hardened and hardened.exists():
        call.emit(Notice(f"This measures {model}. For the result, pass --model {hardened}"))
    with rundir.new_run(out) if out else nullcontext() as folder:
        yield folder


def verdict_fields(
    subject: Subject, figures: Measurement, gate: Gate, listed: Sequence[Requirement]
) -> dict[str, Any]:
    """Return the fields that an `Evaluation` and a `Certification` have in common."""
    status = "met" if all(one.passed for one in listed) else "not_met"
    return {
        **dict(figures),
        **subject.threat.result_keys(),
        **subject.closing_briefing().as_fields(),
        "status": status if listed else "measured",
        "require": gate.require,
        "requirements": listed,
        "split": subject.scored_name,
    }


def draw_sample(subject: Subject, inputs: Inputs, usual: int | None = None) -> None:
    """Cut the scored images down to `--samples`, or else to the `usual` number."""
    asked, available = inputs.data.samples, len(subject.scored)
    subject.scored = split = subject.scored.sample(asked or usual)
    if asked and asked > len(split):
        subject.briefing.warn(f"--samples asks for {asked:,} images, but there are {len(split):,}.")
    if not inputs.seed_suite:
        name = f"sampled {subject.scored_name}" if len(split) < available else subject.scored_name
        subject.briefing.warn(*lacking_classes({name: split}, subject.class_names))


def under_every_guess(
    call: Call, subject: Subject, result: _Verdict, run: Callable[[Call], _Verdict]
) -> _Verdict:
    """Let a pass stand only if the command also passes under each convention that is in doubt."""
    doubts = subject.briefing.doubts
    rivals = [rival for doubt in doubts for rival in doubt.rivals]
    if result.status != "met" or not rivals:
        return result

    def emit(event: Event) -> None:
        if not isinstance(event, Understood | Notice):
            call.emit(event)

    quiet = replace(call, emit=emit, placement=Placement(), options={"trust_model": call.trusted})
    for flags, settings in rivals:
        call.emit(Notice(f"Checking the requirements under {flags}.", is_warning=False))
        if run(quiet.but(metrics=(), corruptions=False, **settings)).status != "met":
            raise RobotError(
                f"The requirements are met as robot guessed the input convention, but not under "
                f"{flags}, which fits the images about as well. {' '.join(doubts)}"
            )
    return result.but(verdict=f"{result.verdict} The requirements hold under each rival guess.")


def deliver(
    call: Call,
    folder: rundir.RunFolder | None,
    subject: Subject,
    result: _Verdict,
    measured: Measured,
    charted: Mapping[str, Array],
) -> _Verdict:
    """Write the folder and the reports that the call asks for."""
    files = {"images": call.path("export_images"), **_reports(call)}
    result = result.but(
        paths={role: str(path) for role, path in files.items() if path},
        repeat=as_command(call.command, call.settings, call.trusted),
    )
    if folder:
        write_file(folder / rundir.CONFIG, dump(call.settings, call.command))
        found = outcomes_of(subject.scored, measured)
        if isinstance(result, Certification):
            found.outcome = [one.outcome for one in result.images]
        paths = image_files.save(folder, found, subject.class_names, charted)
        result = outputs.publish(folder, result.but(paths=result.paths | paths))
    for name, path in _reports(call).items():
        _check_report(name, path)
        write_file(path, outputs.render(name, result))
    return result
