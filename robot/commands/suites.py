"""What the commands that read or write a test suite share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from robot.base.errors import MisfitError, RobotError
from robot.commands.call import Call
from robot.data.named import SAMPLE
from robot.evaluation.suites import replay, suite_images
from robot.evaluation.suites.suite_file import Origin, SuiteFile, read_suite
from robot.methods.suite import Suite
from robot.models.loading import BUNDLED_MODEL
from robot.runs.ownership import check_new_file, check_new_folder
from robot.subject.inputs import Inputs, SeedSuite
from robot.subject.opening import open_subject
from robot.subject.split_choice import Use
from robot.subject.subject import Subject


def open_suite(call: Call) -> tuple[Call, SuiteFile]:
    """Read the suite. The call that comes back has the suite's radius, unless the user gave one."""
    data, attacker = call.inputs.data, call.settings.attacker
    if data.suite is None:
        raise RobotError("Name a suite with --suite. robot fuzz writes one.")
    is_a_file = isinstance(data.suite, str)
    stored = read_suite(Path(data.suite), data.suite_range) if is_a_file else _held(data.suite)
    norm, eps = stored.origin.norm, stored.origin.eps
    if attacker.eps is None and eps and (attacker.norm == norm or not call.settings.states("norm")):
        call = call.but(norm=norm, eps=eps)
    return call, stored


def _held(given: object) -> SuiteFile:
    """From Python, a suite is the result of `fuzz` or `select`, or a bare `Suite`."""
    stored = getattr(given, "stored", None)
    stored = SuiteFile(given, None, Origin()) if isinstance(given, Suite) else stored
    if not isinstance(stored, SuiteFile):
        raise RobotError("A suite is a path, a Suite, or the result of robot.fuzz or robot.select.")
    if not len(stored.suite):
        raise RobotError("The suite holds no tests.")
    return stored


def lacks_its_data(call: Call, stored: SuiteFile) -> bool:
    """Say whether the suite is from other images than the bundled ones, and --data is missing."""
    return stored.is_from_other_data and not call.settings.states("data")


def inputs_for(call: Call, stored: SuiteFile | None) -> Inputs:
    """Let a suite that lacks its data bring its own seeds."""
    inputs = call.inputs
    if not stored or not lacks_its_data(call, stored):
        return inputs
    if call.settings.model.model == BUNDLED_MODEL:
        name = call.settings.data.suite
        raise RobotError(f"{name} was not made from the bundled data. Pass --model.")
    data = inputs.data.but(data=stored.labelled_seeds(), data_range=None, classes=())
    origin = SeedSuite(stored.origin.weights_sha256, stored.origin.convention)
    return replace(inputs, data=data, seed_suite=origin)


def subject_for(call: Call, stored: SuiteFile | None, use: Use, **others: Any) -> Subject:
    """Open the subject, and check that the suite, if there is one, fits it."""
    try:
        subject = open_subject(inputs_for(call, stored), call.settings.attacker, use, others)
    except MisfitError as error:
        if stored and call.settings.data.data == SAMPLE and not lacks_its_data(call, stored):
            raise RobotError(
                "The model does not fit the bundled MNIST sample. Name its images with --data."
            ) from error
        raise
    if stored:
        replay.check_fits(subject, stored)
    if call.path("export_images"):
        suite_images.check_exportable(subject)
    return subject


def check_outputs(call: Call, usual: str) -> Path | None:
    """Check that the suite and its images can be written, and return the suite's path."""
    if out := call.path("out", usual):
        check_new_file(out, ".npz")
    if images := call.path("export_images"):
        check_new_folder(images, "--export-images")
    return out


def write_suite(
    call: Call, subject: Subject | None, stored: SuiteFile, out: Path | None
) -> dict[str, Any]:
    """Write the suite and its images, and return the fields that describe it in a result."""
    paths, unrounded, images = {}, None, call.path("export_images")
    if subject and images and len(stored.suite):
        unrounded, paths["images"] = int(stored.suite.failing.sum()), str(images)
        stored = suite_images.export(subject, stored, images, call.settings.attacker.fol_form)
    if out and len(stored.suite):
        stored.save(out)
        paths["suite"] = str(out)
    return {
        "tests": len(stored.suite),
        "failures": int(stored.suite.failing.sum()),
        "failures_before_rounding": unrounded,
        "seeds_broken": stored.seeds_broken,
        "paths": paths,
        "stored": stored,
    }
