"""`robot coverage`: how much of a model's neurons a set of images exercises."""

from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.commands import suites
from robot.commands.call import Call, Place, from_python
from robot.evaluation.suites.suite_file import SuiteFile
from robot.metrics import criteria
from robot.metrics.criteria import CoverageOptions
from robot.results import Coverage
from robot.results.events import Stage
from robot.results.steps import Surprise
from robot.subject.split_choice import Use
from robot.subject.subject import Subject


def coverage(
    model: Any = None,
    data: Any = None,
    suite: Any = None,
    *,
    config: Place = None,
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
    return from_python("coverage", run, locals())


def run(call: Call) -> Coverage:
    call.inputs.check()
    call, stored = suites.open_suite(call) if call.settings.data.suite else (call, None)
    data = call.settings.data
    if stored and suites.lacks_its_data(call, stored):
        raise RobotError("Coverage compares with the training images. Pass --model and --data.")
    subject = suites.subject_for(call, stored, Use(data.split))
    subject.scored, briefing = subject.scored.sample(data.samples), subject.briefing
    del briefing.lines["threat"]
    if stored:
        rows = stream(0, "suite sample").permutation(len(stored.suite))[: data.samples]
        stored = stored.holding(stored.suite.take(rows))
    elif subject.scored_name == "train":
        briefing.warn("These images set the ranges and the reference, so NBC, SNAC and DSA are 0.")
    elif subject.scored_name == "given" or "train" not in subject.splits.parts:
        briefing.warn(
            "The data has no separate training split, so ranges and surprise come from the "
            "measured images themselves. Pass those as --test-data, and the training set as --data."
        )
    briefing.tell()
    return _measure(subject, stored, call.settings.coverage)


def _measure(subject: Subject, stored: SuiteFile | None, options: CoverageOptions) -> Coverage:
    classifier, briefing, emit = subject.classifier, subject.briefing, subject.emit
    images = stored.suite.tests if stored else subject.scored
    emit(Stage("profiling the training images", len(subject.train), counts_passes=True))
    profile = criteria.Profile.of(classifier, subject.train, options)
    emit(Stage("measuring coverage", len(images), counts_passes=True))
    figures, surprises = criteria.measure(classifier, profile, images)
    of_seeds = None
    if stored and stored.seeds is not None:
        emit(Stage("measuring the seeds' coverage", len(stored.seeds), counts_passes=True))
        of_seeds = criteria.measure(classifier, profile, stored.seeds)[0]
    lsa, dsa = (_summary(surprises[name], *options.span(name)) for name in ("lsa", "dsa"))
    for name, found, keys in (("LSC", lsa, "lsa_floor and lsa_bound"), ("DSC", dsa, "dsa_bound")):
        if 2 * found.out_of_range > len(images):
            briefing.warn(f"Most images lie outside the buckets of {name}. Set coverage.{keys}.")
    return Coverage(
        source="tests" if stored else f"{subject.scored_name} images",
        samples=len(images),
        neurons=len(profile.neurons),
        layers={layer.name: layer.width for layer in profile.neurons.layers},
        surprise_layer=profile.layer,
        options=options.model_dump(),
        coverage=figures,
        seed_coverage=of_seeds,
        lsa=lsa,
        dsa=dsa,
        warnings=tuple(subject.closing_briefing().warnings),
        data=briefing.data,
    )


def _summary(surprise: Array, floor: float, bound: float) -> Surprise:
    defined = surprise[~np.isnan(surprise)]
    median = float(np.median(defined)) if len(defined) else np.inf
    return Surprise(
        median=median if np.isfinite(median) else None,
        undefined=len(surprise) - len(defined),
        out_of_range=int(((defined < floor) | (defined >= bound)).sum()),
    )
