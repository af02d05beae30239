"""`robot fuzz`: make a suite of tests for a model."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.commands import suites
from robot.commands.call import Call, Place, from_python
from robot.data.named import SAMPLE
from robot.engine import spill
from robot.evaluation.suites.fuzzing import FixedModelFuzzer, FuzzedTests
from robot.evaluation.suites.replay import judged
from robot.evaluation.suites.suite_file import Origin, SuiteFile
from robot.methods.binding import bound
from robot.methods.budget import Budget
from robot.metrics import cc
from robot.results import Fuzzing
from robot.settings.methods import Methods
from robot.subject.split_choice import Use
from robot.subject.subject import Subject

_USUAL_SEEDS = 1000


def fuzz(
    model: Any = None,
    data: Any = None,
    *,
    seconds: float | None = None,
    out: Place = None,
    export_images: Place = None,
    config: Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Fuzzing:
    """Make a suite of tests for `model`.

    Args:
        model, data, config, trust_model, verbose: As for `harden`.
        seconds: Start no new batch of seeds after this long.
        out, export_images: A new `.npz` file for the suite; a new folder for its PNG files.
        **settings: Such as `generator`, `eps` and `samples`.

    Returns:
        The `suite`, and counts of its tests and failures.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.fuzz(generator="dlfuzz", samples=200).suite.fol.max()
    """
    return from_python("fuzz", run, locals())


def run(call: Call) -> Fuzzing:
    call, methods, out = _check(call)
    attacker, data = call.settings.attacker, call.settings.data
    seconds = call.options.get("seconds")
    [(name, generator)] = methods.generators.items()
    with call.placement.workers(call.emit) as workers:
        subject = suites.subject_for(call, None, Use(data.split, usual="train"))
        split, limit = subject.scored, "up to " if seconds else ""
        count = min(data.samples or (len(split) if seconds else _USUAL_SEEDS), len(split))
        bound(generator, subject.view)  # It may refuse the model, before the long work.
        subject.briefing.warn(*methods.idle_options(call.typed))
        subject.briefing.tell(
            method=f"{name} on {limit}{count:,} {subject.scored_name} images",
            workers=workers.describe() if workers else None,
        )
        fuzzer = FixedModelFuzzer(subject.view, subject.ball, attacker.fol_form, call.emit)
        pool = fuzzer.make(generator, split, count, Budget(seconds), attacker.seed, workers)
    return _deliver(call, subject, pool, out)


def _check(call: Call) -> tuple[Call, Methods, Path | None]:
    call.settings.attacker.check_trainable("fuzz")
    if (seconds := call.options.get("seconds")) is not None and not 0 < seconds < math.inf:
        raise RobotError(f"--seconds takes a positive number, not {seconds:g}.")
    call.inputs.check()
    call, methods = call.with_methods([call.settings.methods.generator])
    return call, methods, suites.check_outputs(call, "suite.npz")


def _deliver(call: Call, subject: Subject, pool: FuzzedTests, out: Path | None) -> Fuzzing:
    name, ball, briefing = call.settings.methods.generator, subject.ball, subject.briefing
    if pool.out_of_room:
        briefing.warn(
            f"The disk is nearly full, so fuzzing stopped after {len(pool.spent):,} seeds."
        )
    if not len(pool.suite):
        briefing.warn(
            "No test was found, so nothing is written. Try more --samples or a larger --eps."
        )
    spent_seconds, spent_passes = pool.spent[-1]
    origin = Origin(
        generator=name,
        norm=ball.norm,
        eps=ball.eps,
        split=subject.scored_name,
        weights_sha256=subject.weights_sha256,
        data_sha256=briefing.provenance["data_sha256"],
        from_sample=call.settings.data.data == SAMPLE,
        convention=subject.classifier.inputs.as_stored(),
        seconds_each=cc(float(spent_seconds), len(pool.suite)),
    )
    made = SuiteFile.of(judged(subject, pool.suite), subject.scored, origin)
    written = suites.write_suite(call, subject, made, out)
    return Fuzzing(
        **written,
        generator=name,
        norm=ball.norm,
        eps=ball.eps,
        seeds=len(pool.spent),
        seeds_already_wrong=_already_wrong(subject, written["stored"]),
        outside_ball=float(pool.outside.mean()) if len(pool.suite) else None,
        seconds=spent_seconds,
        passes=round(spent_passes),
        tests_per_second=len(pool.suite) / spent_seconds,
        warnings=tuple(subject.closing_briefing().warnings),
        data=briefing.data,
    )


def _already_wrong(subject: Subject, stored: SuiteFile) -> int:
    suite = stored.suite
    broken, first = np.unique(suite.seed_indices[suite.failing], return_index=True)
    if stored.seeds is None or not len(broken):
        return 0
    predicted = subject.classifier.predict(spill.take(stored.seeds, broken))
    return int((predicted != suite.labels[suite.failing][first]).sum())
