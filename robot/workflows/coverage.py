"""`coverage`: how much of a model's neurons a set of images exercises."""

import numpy as np

from robot.base.errors import RobotError
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.metrics import criteria
from robot.results import Coverage
from robot.results.events import Stage
from robot.results.steps import Surprise
from robot.workflows import suites
from robot.workflows.inputs import Inputs


def coverage(inputs: Inputs) -> Coverage:
    inputs.check_sources()
    inputs, stored = suites.opened(inputs) if inputs.config.suite else (inputs, None)
    config, options = inputs.config, inputs.config.coverage
    if stored and stored.is_from_other_data and "data" not in config.model_fields_set:
        raise RobotError("Coverage compares with the training images. Pass --model and --data.")
    job = suites.prepared(inputs, config.split)
    classifier, train, notes = job.classifier, job.subject().train, []
    del job.understood["threat"]
    images: Split | Array = job.scored.sample(config.samples)
    source = f"{job.scored_name} images"
    if stored:
        suites.check_fits(job, stored)
        rows = stream(0, "suite sample").permutation(len(stored.suite))[: config.samples]
        stored = stored.holding(stored.suite.take(rows))
        images, source = stored.suite.tests, "tests"
    elif job.scored_name == "train":
        notes.append("These images set the ranges and the reference, so NBC, SNAC and DSA are 0.")
    elif job.scored_name == "given" or "train" not in job.splits.parts:
        notes.append(
            "The data has no separate training split, so ranges and surprise come from the "
            "measured images themselves. Pass those as --test-data, and the training set as --data."
        )
    job.brief(notes)
    job.emit(Stage("profiling the training images", len(train), counts_passes=True))
    profile = criteria.Profile.of(classifier, train, options)
    job.emit(Stage("measuring coverage", len(images), counts_passes=True))
    figures, surprises = criteria.measure(classifier, profile, images)
    of_seeds = None
    if stored and stored.seeds is not None:
        job.emit(Stage("measuring the seeds' coverage", len(stored.seeds), counts_passes=True))
        of_seeds = criteria.measure(classifier, profile, stored.seeds)[0]
    lsa, dsa = (_summary(surprises[name], *options.span(name)) for name in ("lsa", "dsa"))
    for name, found, keys in (("LSC", lsa, "lsa_floor and lsa_bound"), ("DSC", dsa, "dsa_bound")):
        if 2 * found.out_of_range > len(images):
            job.warn(f"Most images lie outside the buckets of {name}. Set coverage.{keys}.")
    job.warn(*classifier.notes)
    return Coverage(
        source=source,
        samples=len(images),
        neurons=len(profile.neurons),
        layers={layer.name: layer.width for layer in profile.neurons.layers},
        surprise_layer=profile.layer,
        options=options.model_dump(),
        coverage=figures,
        seed_coverage=of_seeds,
        lsa=lsa,
        dsa=dsa,
        warnings=tuple(job.warnings),
        data=job.data_use,
    )


def _summary(surprise: Array, floor: float, bound: float) -> Surprise:
    defined = surprise[~np.isnan(surprise)]
    median = float(np.median(defined)) if len(defined) else np.inf
    return Surprise(
        median=median if np.isfinite(median) else None,
        undefined=len(surprise) - len(defined),
        out_of_range=int(((defined < floor) | (defined >= bound)).sum()),
    )
