"""Open a run folder: a new one, or a stored one that must still be what it was made under."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from robot import migrate
from robot.base.errors import RobotError, blame
from robot.base.files import write_file
from robot.base.records import merged
from robot.hardening.checkpoint import Progress, ramp
from robot.report.tensorboard import logged_configuration
from robot.runs import rundir
from robot.settings import layers
from robot.settings.named_code import refuse_unasked
from robot.settings.resuming import refusal
from robot.settings.schema import Config
from robot.settings.yaml_text import Values, parse_yaml
from robot.workflows.inputs import Inputs

_Methods = TypeVar("_Methods")
_MAY_MOVE = (
    "model", "weights", "imports", "peer_models", "data", "validation_data", "test_data",
)  # fmt: skip
"""Paths. What they lead to is checked by its hash instead."""


@contextmanager
def open_run(
    command: str,
    inputs: Inputs,
    out: Path | None,
    resume_with: Values | None,
    rule: Callable[[Values, Values], Config],
    settle: Callable[[Inputs], tuple[Inputs, _Methods]],
) -> Iterator[tuple[rundir.RunFolder, tuple[Inputs, _Methods]]]:
    """The folder, and what `settle` makes of the inputs: it checks them, and finds the methods."""
    if resume_with is None:
        settled = settle(inputs)
        with rundir.new_run(out) as run:
            write_file(run / rundir.CONFIG, layers.dump(settled[0].config, command))
            yield run, settled
    else:
        with rundir.existing_run(out or rundir.latest_run(command), command) as run:
            yield run, settle(_resumed_inputs(inputs, run, resume_with, rule))


def _resumed_inputs(
    inputs: Inputs, run: rundir.RunFolder, asked: Values, rule: Callable[[Values, Values], Config]
) -> Inputs:
    """`inputs` with the stored settings, and what is `asked` on top.

    `rule` refuses what may not change. It holds for an edit of `config.yaml` as for a flag.
    """
    path = run / rundir.CONFIG
    stored = Config.parse(layers.read_config(path)).model_dump(mode="json")
    record, progress = run.made_under()
    known = migrate.without_retired(record or _from_outputs(run))
    known = {key: value for key, value in known.items() if key not in _MAY_MOVE}
    try:
        rule(merged(stored, known), stored)
        if progress and not record:
            _check_history(progress, Config.parse(stored))
    except RobotError as error:
        cause = str(error).split(". ")[0]
        raise RobotError(
            f"{path} differs from what the run was made under. {cause}. Restore the setting, or "
            "start a new run."
        ) from None
    inputs = replace(inputs, config=rule(merged(known, stored), asked))
    if not inputs.trust_model:
        refuse_unasked(inputs.config.model_dump(), asked, path)
    return inputs


def _from_outputs(run: rundir.RunFolder) -> dict[str, Any]:
    """For a folder without a record: whatever its summary and TensorBoard's events still hold."""
    known: dict[str, Any] = {}
    for name in (f"earlier-{rundir.SUMMARY}", rundir.SUMMARY):
        with suppress(RobotError), blame(name):
            summary = json.loads((run / name).read_bytes())
            known |= {key: summary[key] for key in ("norm", "eps", "protocol") if key in summary}
    with suppress(RobotError), blame("The logged configuration is damaged"):
        logged = parse_yaml(logged_configuration(run / "tensorboard"), "TensorBoard")
        known |= migrate.as_it_ran({k: v for k, v in logged.items() if k in Config().model_dump()})
    return known


def _check_history(progress: Progress, config: Config) -> None:
    """Each round holds the radius and the learning rate that it trained at."""
    rounds = progress.history[1:]
    last_radius = progress.current.radius or (rounds[-1].radius if rounds else 0)
    if last_radius and progress.ramp_done:
        eps = (
            last_radius / ramp(progress.ramp_done - 1, progress.ramp_cycles) / config.radius_factor
        )
        if not math.isclose(eps, config.threat.eps, rel_tol=1e-6):
            raise refusal("eps", f"{eps:g}", f"{config.threat.eps:g}")
    rate = config.learning_rate
    if rounds and rate and not config.anneal_rounds and rounds[0].learning_rate != rate:
        raise refusal("learning_rate", rounds[0].learning_rate, rate)
