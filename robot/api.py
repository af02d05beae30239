"""The Python API. Any setting of a configuration file is also a keyword argument."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from rich.console import Console

from robot.config import layers
from robot.config.schema import IN_MEMORY, Config, Grid
from robot.config.study import StudyPlan
from robot.errors import RobotError
from robot.events import ignore
from robot.metrics.criteria import CoverageOptions
from robot.records import as_items
from robot.reporting import closing, steps
from robot.reporting.console import ConsoleProgress
from robot.results import (
    Comparison,
    Coverage,
    Evaluation,
    Fuzzing,
    Hardening,
    Retraining,
    Selection,
    Study,
    Training,
)
from robot.workers import Placement
from robot.workflows import compare as comparing
from robot.workflows import coverage as covering
from robot.workflows import evaluate as evaluating
from robot.workflows import fuzz as fuzzing
from robot.workflows import harden as hardening
from robot.workflows import retrain as retraining
from robot.workflows import select as selecting
from robot.workflows import study as studying
from robot.workflows import train as training
from robot.workflows.inputs import Inputs

_MAY_BE_OBJECTS = (
    "model", "preprocess", "data", "validation_data", "test_data",
    "generator", "selector", "attack", "suite", "original",
)  # fmt: skip
_PLACES = ("jobs", "scheduler", "executor")

_Result = TypeVar("_Result")
_Place: TypeAlias = str | Path | None


def harden(
    model: Any = None,
    data: Any = None,
    target: float | str | None = None,
    *,
    out: _Place = None,
    resume: bool = False,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Hardening:
    """Retrain a copy of `model` until it is robust enough, and write a run folder.

    `model` is a Keras model, a path, or a function that builds one. `data` is a name, a path,
    `(images, labels)`, a `tf.data.Dataset`, a `PyDataset`, or a tuple or dict of those by split.
    Bad input raises `RobotError`. A missed target does not raise: read `status`.
    """
    call = _Call(config, {"model": model, "data": data, "target": target, **settings})

    def work(inputs: Inputs) -> Hardening:
        if resume:
            return hardening.resume(inputs, call.values, _path(out))
        return hardening.harden(inputs, _path(out))

    resolved = Config() if resume else layers.resolve_for("harden", call.values)
    return call.run(resolved, work, closing.print_hardening, trust_model, verbose)


def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    out: _Place = None,
    export_images: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Evaluation:
    """Measure the robustness of `model`. It takes what `harden` takes, and writes only to `out`."""
    call = _Call(config, {"model": model, "data": data, **settings}, spreads=True)
    work = partial(evaluating.evaluate, out=_path(out), images=_path(export_images))
    return call.run(
        layers.resolve(call.values), work, closing.print_evaluation, trust_model, verbose
    )


def compare(
    model: Any = None,
    data: Any = None,
    generators: str | Sequence[Any] | Mapping[str, Any] | None = None,
    selectors: str | Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    out: _Place = None,
    resume: bool = False,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Comparison:
    """Retrain `model` by every generator and selector at an equal budget, and write a run folder.

    Each is a list of names and objects, or a dict from a name to its options or its object.
    The keys of the section `compare`, such as `seeds` and `seconds`, are keywords too.
    """
    settings = {f"compare.{k}" if k in Grid.model_fields else k: v for k, v in settings.items()}
    own: dict[str, dict[str, Any]] = {"generators": {}, "selectors": {}}
    for kind, methods in (("generators", generators), ("selectors", selectors)):
        if isinstance(methods, list | tuple) and not all(map(_is_text, methods)):
            methods = _by_name(methods)
        settings[f"compare.{kind}"] = list(methods) if isinstance(methods, Mapping) else methods
        for name, method in methods.items() if isinstance(methods, Mapping) else []:
            options = isinstance(method, Mapping)
            (settings.setdefault(kind, {}) if options else own[kind])[name] = method
    call = _Call(config, {"model": model, "data": data, **settings}, spreads=True)
    call.objects |= own

    def work(inputs: Inputs) -> Comparison:
        if resume:
            return comparing.resume(inputs, call.values, _path(out))
        return comparing.compare(inputs, _path(out))

    resolved = Config() if resume else layers.resolve_for("compare", call.values)
    return call.run(resolved, work, steps.print_comparison, trust_model, verbose)


def study(
    models: Any = None,
    data: Any = None,
    *,
    out: _Place = None,
    resume: bool = False,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Study:
    """Test whether coverage, or FOL, predicts the robustness of `models`, and write a run folder.

    They are a list of architectures, paths and Keras models, or a dict from names to models.
    `seeds`, `designs` and the other keys of the section `study` are keywords too.
    """
    settings = {f"study.{k}" if k in StudyPlan.model_fields else k: v for k, v in settings.items()}
    named = models if isinstance(models, Mapping) else _models_by_name(as_items(models))
    call = _Call(
        config, {"data": data, "study.models": list(named) or None, **settings}, spreads=True
    )
    call.objects["models"] = {name: model for name, model in named.items() if model is not None}

    def work(inputs: Inputs) -> Study:
        if resume:
            return studying.resume(inputs, call.values, _path(out))
        return studying.study(inputs, _path(out))

    resolved = Config() if resume else layers.resolve_for("study", call.values)
    return call.run(resolved, work, steps.print_study, trust_model, verbose)


def fuzz(
    model: Any = None,
    data: Any = None,
    *,
    seconds: float | None = None,
    out: _Place = None,
    export_images: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Fuzzing:
    """Make tests, as `result.suite`, and store them if `out` names an `.npz` file."""
    call = _Call(config, {"model": model, "data": data, **settings}, spreads=True)
    work = partial(fuzzing.fuzz, out=_path(out), images=_path(export_images), seconds=seconds)
    return call.run(layers.resolve(call.values), work, steps.print_fuzzing, trust_model, verbose)


def select(
    suite: Any,
    selector: Any = None,
    *,
    count: int | None = None,
    out: _Place = None,
    export_images: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Selection:
    """Keep `count` tests of a stored suite, or the share `keep`."""
    if count is not None and settings.get("keep") is not None:
        raise RobotError("Give keep or count, not both.")
    call = _Call(config, {"suite": suite, "selector": selector, **settings})
    work = partial(selecting.select, out=_path(out), images=_path(export_images), count=count)
    resolved = layers.resolve(call.values, selecting.USUAL)
    return call.run(resolved, work, steps.print_selection, trust_model, verbose)


def retrain(
    model: Any = None,
    data: Any = None,
    suite: Any = None,
    *,
    out: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Retraining:
    """Train a copy of `model` on its data and a stored suite, and save it if `out` names a file."""
    call = _Call(config, {"model": model, "data": data, "suite": suite, **settings})
    resolved, work = (
        layers.resolve(call.values, retraining.USUAL),
        partial(retraining.retrain, out=_path(out)),
    )
    return call.run(resolved, work, steps.print_retraining, trust_model, verbose)


def coverage(
    model: Any = None,
    data: Any = None,
    suite: Any = None,
    *,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Coverage:
    """Measure the neuron coverage and surprise of the data's test split, or of a stored suite."""
    settings = {
        f"coverage.{k}" if k in CoverageOptions.model_fields else k: v for k, v in settings.items()
    }
    call = _Call(config, {"model": model, "data": data, "suite": suite, **settings})
    resolved = layers.resolve(call.values)
    return call.run(resolved, covering.coverage, steps.print_coverage, trust_model, verbose)


def train(
    data: Any = None,
    architecture: str | None = None,
    *,
    epochs: int | None = None,
    width: float | None = None,
    out: _Place = None,
    config: _Place = None,
    verbose: bool = True,
    **settings: Any,
) -> Training:
    """Train an ordinary model, and save it if `out` names a `.keras` file."""
    recipe = {"train.architecture": architecture, "train.epochs": epochs, "train.width": width}
    call = _Call(config, {"data": data, **settings, **recipe})
    work = partial(training.train, out=_path(out))
    return call.run(layers.resolve(call.values), work, None, False, verbose)


class _Call:
    """Keyword arguments, sorted into settings and the objects that stand in for some of them."""

    def __init__(self, file: _Place, settings: Mapping[str, Any], spreads: bool = False) -> None:
        places = {key: settings[key] for key in _PLACES if spreads and key in settings}
        settings = {key: value for key, value in settings.items() if key not in places}
        self._file, self._placement = file, Placement(**places)
        self.objects = {
            key: value
            for key, value in settings.items()
            if key in _MAY_BE_OBJECTS and not _is_text(value)
        }
        stand_ins: dict[str, Any] = dict.fromkeys(self.objects, IN_MEMORY)
        if not all(map(_is_text, peers := as_items(settings.get("peer_models")))):
            self.objects["peer_models"], stand_ins["peer_models"] = peers, [IN_MEMORY] * len(peers)
        self.values = layers.user_values(file, {**settings, **stand_ins})

    def run(
        self,
        config: Config,
        work: Callable[[Inputs], _Result],
        show: Callable[[Console, _Result], None] | None,
        trust_model: bool,
        verbose: bool,
    ) -> _Result:
        with ConsoleProgress() as progress:
            emit = progress if verbose else ignore
            inputs = Inputs(config, emit, self.objects, trust_model, placement=self._placement)
            inputs.announce_code(self._file)
            result = work(inputs)
        if verbose and show:
            show(progress.console, result)
        return result


def _by_name(methods: Sequence[Any]) -> dict[str, Any]:
    named: dict[str, Any] = {
        one if isinstance(one, str) else getattr(one, "__name__", type(one).__name__): (
            {} if isinstance(one, str) else one
        )
        for one in methods
    }
    if len(named) < len(methods):
        raise RobotError("Two methods have the same name. Pass a dict from names to methods.")
    return named


def _models_by_name(models: Sequence[Any]) -> dict[str, Any]:
    """A name or a path stands for itself, and an object is named after its place."""
    return dict(
        (str(model), None) if _is_text(model) else (f"model {at}", model)
        for at, model in enumerate(models, start=1)
    )


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | None)


def _path(out: _Place) -> Path | None:
    return None if out is None else Path(out).expanduser()
