"""The Python API. Any setting of a configuration file is also a keyword argument."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

from rich.console import Console

from robot.base.errors import RobotError
from robot.base.records import as_items
from robot.metrics.criteria import CoverageOptions
from robot.report import closing, steps
from robot.report.console import ConsoleProgress
from robot.results import (
    Certification,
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
from robot.results.events import ignore
from robot.settings import layers
from robot.settings.schema import IN_MEMORY, Grid
from robot.settings.study import StudyPlan
from robot.workers import Placement
from robot.workflows import certify as certifying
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
    "generator", "selector", "attack", "suite", "original", "optimizer", "augmentation",
    "source", "baseline", "baseline_source", "baseline_preprocess",
)  # fmt: skip
_PLACES = ("jobs", "scheduler", "executor")
_TAKE_WORKERS = ("evaluate", "compare", "study", "fuzz")

_Result = TypeVar("_Result")
_Place: TypeAlias = str | Path | None


def harden(
    model: Any = None,
    data: Any = None,
    target: float | str | None = None,
    *,
    eps: float | str | None = None,
    norm: Literal["linf", "l2"] | None = None,
    attack: str | None = None,
    confirm: bool | None = None,
    max_accuracy_drop: float | str | None = None,
    max_rounds: int | None = None,
    max_minutes: float | None = None,
    input_range: tuple[float, float] | None = None,
    seed: int | None = None,
    optimizer: Any = None,
    class_weight: Mapping[Any, float] | str | None = None,
    augmentation: Any = None,
    callbacks: Sequence[Any] = (),
    out: _Place = None,
    resume: bool = False,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Hardening:
    """Retrain a copy of `model` until it is robust enough, and write a run folder.

    Args:
        model: A Keras model, a path, a KerasHub preset as "hf://OWNER/NAME", or a function
            that builds a model. Default: a bundled LeNet-5.
        data: A name, a path, `(images, labels)`, a `tf.data.Dataset`, a `PyDataset`, or a tuple
            or dict of those by split. Sample weights may follow the labels. Default: a bundled
            sample of MNIST.
        target: The robustness to reach on validation images, as 0.6 (the default) or "60%".
        eps: The radius on pixels in 0..1, as 0.3 or "8/255". Default: the one that the model was
            hardened at, else the data set's, else 8/255.
        norm: The norm of the radius. Default: "linf".
        attack: What the target must hold under: "standard" (the default), "cascade" or "strong";
            or "proof", which trains against bounds until that share is proved.
        confirm: Whether to go on until the cascade confirms the target. Default: yes.
        max_accuracy_drop: The clean accuracy that may be lost. Default: 0.05.
        max_rounds: The budget in rounds. Default: 30, or no limit with `max_minutes`.
        max_minutes: The budget in minutes, for the whole call. Default: none.
        input_range: The values of black and white for the model. Default: found by trial.
        seed: Of every random choice. Default: 0.
        optimizer: A Keras optimiser or its name. It is copied, without its state. Default: Muon.
        class_weight: From a class's number or name to its weight, or "balanced".
        augmentation: A Keras layer, a list of them, or a function on a batch. It gets pixels in
            the model's input range, before they are fuzzed.
        callbacks: Keras callbacks. Each round is an epoch to them, which logs `loss`,
            `val_robustness`, `val_accuracy` and `learning_rate`.
        out: The run folder. Default: a new one under `runs/`.
        resume: Go on with the run in `out`, or with the latest.
        config: A preset or a YAML file, which the other arguments override.
        trust_model: Let the model's file, as with Lambda layers, or the `config` file run code.
        verbose: Print the progress and the result.
        **settings: Any other setting by its key, such as `threat="rotate=30,shift=0.1"` or
            `export="tflite-int8"`.

    Returns:
        The figures `before` and `after`, and the hardened `model`. A missed target is no error:
        read `status` and `confirmed`.

    Raises:
        RobotError: For bad input. The message names the cause.

    Example:
        >>> robot.harden("my.keras", "images/", 0.5, eps="4/255").after.robustness
    """
    settings |= {"eps": eps, "norm": norm, "attack": attack, "confirm": confirm, "seed": seed}
    settings |= {"max_accuracy_drop": max_accuracy_drop, "input_range": input_range}
    settings |= {"max_rounds": max_rounds, "max_minutes": max_minutes, "target": target}
    settings |= {"optimizer": optimizer, "class_weight": class_weight, "augmentation": augmentation}
    call = _Call("harden", config, trust_model, verbose, model=model, data=data, **settings)
    call.objects["callbacks"] = callbacks or ()
    work = partial(hardening.harden, out=_path(out), resume_with=call.values if resume else None)
    return call.run(work, closing.print_hardening, resume)


def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    out: _Place = None,
    export_images: _Place = None,
    junit: _Place = None,
    markdown: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Evaluation:
    """Measure the robustness of `model`, under the cascade unless `attack` names another.

    Args:
        model: As for `harden`, or the path of a TFLite or an ONNX file.
        data, config, trust_model, verbose: As for `harden`.
        out: A new folder for the result and its report. Without one, nothing is written.
        export_images: A new folder for the tests of the setting `suite`, as PNG files.
        junit, markdown: Files for a CI system: the requirements as tests, and a summary.
        **settings: Such as `eps` or `threat`, `attack`, `samples`, `require` and `jobs`; the
            Keras `source` of a deployed file; and a `baseline` that it must not be worse than.

    Returns:
        `robustness` with its `interval`, `clean_accuracy`, the self-checks, and the
        `requirements`. A missed one is no error: read `status`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.evaluate("my.keras", "test.npz", eps=0.1).robustness
    """
    files = evaluating.Files(*map(_path, (out, export_images, junit, markdown)))
    files.begin()
    call = _Call("evaluate", config, trust_model, verbose, model=model, data=data, **settings)
    return call.run(partial(evaluating.evaluate, files=files), closing.print_evaluation)


def certify(
    model: Any = None,
    data: Any = None,
    *,
    out: _Place = None,
    junit: _Place = None,
    markdown: _Place = None,
    config: _Place = None,
    trust_model: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Certification:
    """Prove on which images no attack within the radius can change the answer of `model`.

    Args:
        model, data, config, trust_model, verbose: As for `harden`.
        out, junit, markdown: As for `evaluate`.
        **settings: Such as `eps` (one radius or several), `norm`, `samples`, `proof_seconds`, and
            `require`, the share that must be proved.

    Returns:
        The shares `proved`, `broken` and `undecided`, and the outcome of each of the `images`.
        With `require`, also `status` and the `proved_radius`, the largest that meets it.

    Raises:
        RobotError: For bad input, or a layer that has no rule. The message names it.

    Example:
        >>> robot.certify("my.keras", "test.npz", eps=[0.01, 0.03], require=0.8).proved
    """
    files = evaluating.Files(*map(_path, (out, None, junit, markdown)))
    files.begin()
    call = _Call("certify", config, trust_model, verbose, model=model, data=data, **settings)
    return call.run(partial(certifying.certify, files=files), closing.print_certification)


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

    Args:
        model, data, out, resume, config, trust_model, verbose: As for `harden`.
        generators, selectors: Names and objects, or a dict from a name to its options or object.
        **settings: Also the keys of the section `compare`, such as `seeds` and `passes`; and
            `methods`, which names single pairs: ["adapt/all", "pgd/deepgini"].

    Returns:
        `rows` by method, `cells` by method and seed, any `winner`, the leader's `contrasts` with
        the other rows, and under `testing` how the methods test a model that stands still.

    Raises:
        RobotError: For bad input. A cell that fails only makes `status` "incomplete".

    Example:
        >>> robot.compare(generators=["fol-fuzz", "adapt"], seeds=5, seconds=30).winner
    """
    settings = _in_section("compare", Grid, settings)
    own: dict[str, dict[str, Any]] = {"generators": {}, "selectors": {}}
    for kind, methods in (("generators", generators), ("selectors", selectors)):
        if isinstance(methods, list | tuple) and not all(map(_is_text, methods)):
            methods = _by_name(methods)
        settings[f"compare.{kind}"] = list(methods) if isinstance(methods, Mapping) else methods
        for name, method in methods.items() if isinstance(methods, Mapping) else []:
            options = isinstance(method, Mapping)
            (settings.setdefault(kind, {}) if options else own[kind])[name] = method
    call = _Call("compare", config, trust_model, verbose, model=model, data=data, **settings)
    call.objects |= own
    work = partial(comparing.compare, out=_path(out), resume_with=call.values if resume else None)
    return call.run(work, steps.print_comparison, resume)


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

    Args:
        models: Architectures, paths and Keras models, or a dict from names to models.
        data, out, resume, config, trust_model, verbose: As for `harden`.
        **settings: Also the keys of the section `study`, such as `seeds` and `designs`.

    Returns:
        What the `cells` observed, and the correlations in `analyses`.

    Raises:
        RobotError: For bad input. A cell that fails only makes `status` "incomplete".

    Example:
        >>> robot.study(["lenet1", "lenet5"], designs="drtest", seeds=3).verdict
    """
    named = models if isinstance(models, Mapping) else _models_by_name(as_items(models))
    settings = {"study.models": list(named) or None, **_in_section("study", StudyPlan, settings)}
    call = _Call("study", config, trust_model, verbose, data=data, **settings)
    call.objects["models"] = {name: model for name, model in named.items() if model is not None}
    work = partial(studying.study, out=_path(out), resume_with=call.values if resume else None)
    return call.run(work, steps.print_study, resume)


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
    call = _Call("fuzz", config, trust_model, verbose, model=model, data=data, **settings)
    work = partial(fuzzing.fuzz, out=_path(out), images=_path(export_images), seconds=seconds)
    return call.run(work, steps.print_fuzzing)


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
    if count is not None and settings.get("keep") is not None:
        raise RobotError("Give keep or count, not both.")
    call = _Call("select", config, trust_model, verbose, suite=suite, selector=selector, **settings)
    work = partial(selecting.select, out=_path(out), images=_path(export_images), count=count)
    return call.run(work, steps.print_selection)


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
    """Train a copy of `model` on its data and a suite, as the RobOT paper does.

    Args:
        model, data, config, trust_model, verbose: As for `harden`.
        suite: As for `select`.
        out: A new `.keras` file for the result.
        **settings: Such as `epochs` and `learning_rate`.

    Returns:
        The retrained `model`, and the figures `before` and `after`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.retrain(suite="selected.npz", epochs=2).after.robustness
    """
    settings |= {"model": model, "data": data, "suite": suite}
    call = _Call("retrain", config, trust_model, verbose, **settings)
    return call.run(partial(retraining.retrain, out=_path(out)), steps.print_retraining)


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
    """Measure the neuron coverage and surprise of the data's test split, or of a suite.

    Args:
        model, data, config, trust_model, verbose: As for `harden`.
        suite: As for `select`.
        **settings: Also the keys of the section `coverage`, such as `threshold` and `sections`.

    Returns:
        `coverage` by criterion, and the surprise in `lsa` and `dsa`.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.coverage(samples=500).coverage["kmnc"]
    """
    settings = _in_section("coverage", CoverageOptions, settings)
    settings |= {"model": model, "data": data, "suite": suite}
    call = _Call("coverage", config, trust_model, verbose, **settings)
    return call.run(covering.coverage, steps.print_coverage)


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
    """Train an ordinary model, which takes pixels in 0..1.

    Args:
        data, config, verbose, **settings: As for `harden`.
        architecture: A name from `robot list`. Default: "lenet5".
        epochs: Default: the data set's, else 10.
        width: Multiplies every number of filters and hidden units.
        out: A new `.keras` file for the result.

    Returns:
        The `model`, and its `clean_accuracy` on the test split.

    Raises:
        RobotError: For bad input.

    Example:
        >>> robot.train("images/", "lenet5", epochs=5, out="plain.keras").clean_accuracy
    """
    settings |= {"train.architecture": architecture, "train.epochs": epochs, "train.width": width}
    call = _Call("train", config, True, verbose, data=data, **settings)
    return call.run(partial(training.train, out=_path(out)), None)


class _Call:
    """Keyword arguments, sorted into settings and the objects that stand in for some of them."""

    def __init__(
        self, command: str, file: _Place, trusted: bool, verbose: bool, /, **settings: Any
    ) -> None:
        self._command, self._trusted, self._verbose = command, trusted, verbose
        places = settings.keys() & (_PLACES if command in _TAKE_WORKERS else ())
        self._placement = Placement(**{key: settings.pop(key) for key in places})
        self.objects = {
            key: value
            for key, value in settings.items()
            if key in _MAY_BE_OBJECTS and not _is_text(value)
        }
        stand_ins: dict[str, Any] = dict.fromkeys(self.objects, IN_MEMORY)
        if not all(map(_is_text, peers := as_items(settings.get("peer_models")))):
            self.objects["peer_models"], stand_ins["peer_models"] = peers, [IN_MEMORY] * len(peers)
        self.values = layers.user_values(file, settings | stand_ins, (), trusted, command)

    def run(
        self,
        work: Callable[[Inputs], _Result],
        show: Callable[[Console, _Result], None] | None,
        resume: bool = False,
    ) -> _Result:
        config = layers.resolve_for(self._command, self.values, resume, self.objects)
        with ConsoleProgress() as progress:
            emit = progress if self._verbose else ignore
            inputs = Inputs(config, emit, self.objects, self._trusted, placement=self._placement)
            result = work(inputs)
        if self._verbose and show:
            show(progress.console, result)
        return result


def _in_section(name: str, section: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name}.{k}" if k in section.model_fields else k: v for k, v in settings.items()}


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
