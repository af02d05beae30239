"""The Python API. Any setting of a configuration file is also a keyword argument."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robot.config import layers
from robot.config.schema import IN_MEMORY, Config
from robot.events import Listener, ignore
from robot.reporting import closing
from robot.reporting.console import ConsoleProgress
from robot.results import Evaluation, Hardening, Training
from robot.workflows import evaluate as evaluating
from robot.workflows import harden as hardening
from robot.workflows import train as training
from robot.workflows.inputs import Inputs

_MAY_BE_OBJECTS = (
    "model", "preprocess", "data", "validation_data", "test_data",
    "generator", "selector", "attack",
)  # fmt: skip


def harden(
    model: Any = None,
    data: Any = None,
    target: float | str | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    config: str | Path | None = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Hardening:
    """Retrain a copy of `model` until it is robust enough, and write a run folder.

    `model` is a Keras model, a path, or a function that builds one. `data` is a name, a path,
    `(images, labels)`, a `tf.data.Dataset`, a `PyDataset`, or a tuple or dict of those by split.
    Bad input raises `RobotError`. A missed target does not raise: read `status`.
    """
    values, objects = _values(config, {"model": model, "data": data, "target": target, **settings})
    with _progress(verbose) as emit:
        if resume:
            inputs = Inputs(Config(), emit, objects, trust_model)
            result = hardening.resume(inputs, values, _path(out))
        else:
            inputs = Inputs(layers.resolve(values), emit, objects, trust_model)
            result = hardening.harden(inputs, _path(out))
    if isinstance(emit, ConsoleProgress):
        closing.print_hardening(emit.console, result)
    return result


def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Evaluation:
    """Measure the robustness of `model`. It takes what `harden` takes, and writes only to `out`."""
    values, objects = _values(config, {"model": model, "data": data, **settings})
    with _progress(verbose) as emit:
        inputs = Inputs(layers.resolve(values), emit, objects, trust_model)
        result = evaluating.evaluate(inputs, _path(out))
    if isinstance(emit, ConsoleProgress):
        closing.print_evaluation(emit.console, result)
    return result


def train(
    data: Any = None,
    architecture: str | None = None,
    *,
    epochs: int | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Training:
    """Train an ordinary model, and save it if `out` names a `.keras` file."""
    recipe = {"train.architecture": architecture, "train.epochs": epochs}
    values, objects = _values(config, {"data": data, **settings, **recipe})
    with _progress(verbose) as emit:
        return training.train(Inputs(layers.resolve(values), emit, objects), _path(out))


def _values(
    file: str | Path | None, settings: Mapping[str, Any]
) -> tuple[layers.Values, dict[str, Any]]:
    objects = {
        key: value
        for key, value in settings.items()
        if key in _MAY_BE_OBJECTS and not isinstance(value, str | os.PathLike | None)
    }
    return layers.user_values(file, {**settings, **dict.fromkeys(objects, IN_MEMORY)}), objects


def _path(out: str | Path | None) -> Path | None:
    return None if out is None else Path(out).expanduser()


@contextmanager
def _progress(verbose: bool) -> Iterator[Listener]:
    with ConsoleProgress() as progress:
        yield progress if verbose else ignore
