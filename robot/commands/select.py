"""`robot select`: cut a suite down to its most useful tests."""

import math
from dataclasses import replace
from typing import Any

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.commands import suites
from robot.commands.call import Call, Place, from_python
from robot.evaluation.suites import replay
from robot.evaluation.suites.suite_file import SuiteFile
from robot.methods import selectors
from robot.methods.binding import bound
from robot.methods.generators import Traits
from robot.models.loading import BUNDLED_MODEL
from robot.results import Selection
from robot.results.events import Notice, Stage
from robot.subject.split_choice import Use
from robot.subject.subject import Subject


def select(
    suite: Any,
    selector: Any = None,
    *,
    count: int | None = None,
    out: Place = None,
    export_images: Place = None,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Selection:
    """Keep the most useful tests of a suite.

    Args:
        suite: A path, a `Suite`, or the result of `fuzz` or `select`.
        selector: A name, or a function of `(suite, n, rng)`. Default: "be-st".
        count: How many to keep. Without it, the share `keep` is kept: by default a tenth.
        out, export_images, config, trust_model, verbose, **settings: As for `fuzz`.

    Returns:
        The smaller `suite`, and counts of its tests and failures.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.select("suite.npz", "km-st", count=100, out="selected.npz")
    """
    return from_python("select", run, locals())


def run(call: Call) -> Selection:
    count, name = call.options.get("count"), call.settings.methods.selector
    if count is not None and count < 1:
        raise RobotError(f"--count takes a positive number, not {count}.")
    if count is not None and "keep" in call.typed:
        raise RobotError("Give --keep or --count, not both.")
    call, methods = call.with_methods(selectors=[name])
    out = suites.check_outputs(call, "selected.npz")
    call, stored = suites.open_suite(call)
    selector, subject, warnings = methods.selectors[name], None, []
    needs_data = bool(Traits.of(selector).bind)
    needs_model = needs_data or not stored.is_scored or call.path("export_images")
    if needs_model or call.settings.states("model"):
        subject = _open(call, stored, needs_data)
        if stored.origin.weights_sha256 != subject.weights_sha256:
            stored = replay.scored(subject, stored, call.settings.attacker.fol_form)
        selector, warnings = bound(selector, subject.view), subject.briefing.warnings
    available, recipe = len(stored.suite), call.settings.recipe
    if count and count > available:
        warnings.append(f"--count asks for {count:,} tests, but there are {available:,}.")
        call.emit(Notice(warnings[-1]))
    call.emit(Stage("selecting"))
    wanted = count or math.ceil(round(recipe.keep * available, 6))
    kept = selectors.select(selector, stored.suite, wanted, stream(recipe.seed, "select"))
    if not len(kept):
        raise RobotError(f"The selector {name} kept no test.")
    origin = stored.origin.but(selectors=(*stored.origin.selectors, name))
    written = suites.write_suite(call, subject, replace(stored, origin=origin).holding(kept), out)
    return Selection(**written, selector=name, available=available, warnings=tuple(warnings))


def _open(call: Call, stored: SuiteFile, needs_data: bool) -> Subject:
    settings, has_model = call.settings, call.settings.states("model")
    if not has_model and not stored.is_scored:
        raise RobotError(
            f"{settings.data.suite} has no scores, so selecting needs the model: pass --model and "
            f"--data (or --model {BUNDLED_MODEL} for the bundled one)."
        )
    if needs_data and suites.lacks_its_data(call, stored):
        raise RobotError(
            f"--selector {settings.methods.selector} needs the --model and its --data."
        )
    call.inputs.check()
    subject = suites.subject_for(call, stored, Use(usual="train"))
    if not has_model and stored.origin.weights_sha256 != subject.weights_sha256:
        raise RobotError(
            f"{settings.data.suite} was not made for the bundled model. Pass its model as --model."
        )
    subject.briefing.tell()
    return subject
