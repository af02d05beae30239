"""The figures that stand beside robustness: metrics, and accuracy under corruptions."""

from typing import NamedTuple

import numpy as np

from robot import metrics
from robot.base.randomness import stream
from robot.base.records import Array
from robot.data.dataset import Split
from robot.evaluation.portions import correct, for_all
from robot.metrics.arguments import mean, softmax
from robot.metrics.clever_score import CleverNorm, CleverOptions
from robot.models.adapter import Classifier
from robot.results.events import Advanced, Listener, Stage
from robot.results.metrics import GROUPS, Changes, Values
from robot.results.release import Corruptions
from robot.threats.corruptions import CORRUPTIONS, SEVERITIES, corrupted


class Tests(NamedTuple):
    images: Array
    labels: Array
    seeds: Array | None
    """The seed of each test."""
    seconds_each: float | None


class CleverSummary(NamedTuple):
    mean: float | None
    images: int
    poor_fits: int
    capped: int
    undefined: int
    radius: float


def probabilities(classifier: Classifier, split: Split) -> Array:
    return softmax(for_all(split, lambda images, _: classifier.predict_logits(images)))


def of_tests(classifier: Classifier, tests: Tests) -> Values:
    values: Values = dict.fromkeys(GROUPS["suite"])
    if not len(tests.labels):
        return values
    found, labels = softmax(classifier.predict_logits(tests.images)), tests.labels
    for function in (metrics.mr, metrics.acac, metrics.actc, metrics.nte):
        values[function.__name__] = function(found, labels)
    failing = found.argmax(axis=1) != labels
    failures = tests.images[failing]
    values["rgb"] = metrics.rgb(classifier, failures, labels[failing])
    values["ric"] = metrics.ric(classifier, failures, labels[failing])
    values["cc"] = tests.seconds_each
    if tests.seeds is not None:
        pairs = failures, tests.seeds[failing]
        for norm in ("l0", "l2", "linf"):
            values[f"ald_{norm}"] = metrics.ald(*pairs, norm)
        values |= {"ass": metrics.ass(*pairs), "psd": metrics.psd(*pairs)}
    return values


def of_retraining(before: Array, after: Array, labels: Array) -> Changes:
    """Compare the `probabilities` of a model before and after retraining."""
    values = {name: getattr(metrics, name)(before, after, labels) for name in GROUPS["retraining"]}
    fixed, broken = (round(values[name] * len(labels)) for name in ("crr", "csr"))
    return Changes(samples=len(labels), fixed=fixed, broken=broken, **values)


def of_clever(
    classifier: Classifier,
    split: Split,
    norm: CleverNorm,
    count: int,
    options: CleverOptions,
    seed: int,
    emit: Listener,
) -> CleverSummary:
    """Summarise CLEVER over the first `count` images that the model gets right."""
    among = split.sample(20 * count)
    rows, found = np.flatnonzero(correct(classifier, among))[:count], []
    settings = {name: getattr(options, name) for name in CleverOptions.model_fields}
    emit(Stage(f"CLEVER, {norm}", len(rows)))
    for row in rows:
        image = among.images(slice(row, row + 1))
        found.append(metrics.clever(classifier, image, norm, seed=seed, **settings))
        emit(Advanced(len(found)))
    scores = np.array([one.scores[0] for one in found])
    radius = options.radius(norm, int(np.prod(split.shape)))
    poor, capped = sum(int(one.poor_fit[0]) for one in found), int((scores >= radius).sum())
    return CleverSummary(mean(scores), len(rows), poor, capped, int(np.isnan(scores).sum()), radius)


def under_corruptions(
    classifier: Classifier, split: Split, seed: int, emit: Listener
) -> Corruptions:
    emit(Stage("corrupting images", len(CORRUPTIONS) * len(SEVERITIES) * len(split), True))
    classifier.reseed(stream(seed, "layers"))

    def accuracy(name: str, severity: int) -> float:
        def predict(images: Array, _: Array) -> Array:
            return classifier.predict(corrupted(images, name, severity, stream(seed, name)))

        return float(np.mean(for_all(split, predict) == split.labels))

    found = {name: tuple(accuracy(name, one) for one in SEVERITIES) for name in CORRUPTIONS}
    return Corruptions(samples=len(split), accuracy=found, mean=float(np.mean([*found.values()])))
