import numpy as np
import pytest

from robot.engine import keras
from robot.evaluation.checks import misleading_gradients
from robot.evaluation.levels import CASCADE, LEVELS, run_standard
from robot.evaluation.measure import Evaluator
from robot.evaluation.sequences import run_autoattack
from robot.methods.attacks.apgd import APGD
from robot.methods.attacks.cascade import Cascade
from robot.threats.balls import Ball
from tests.evaluation.models import classifier_of, held_out, measured
from tests.helpers import (
    ROOT,
    SHAPE,
    linear,
    linear_model,
    mnist,
    rng,
    split_of,
    wrap,
)


def attacked(classifier, split, threat, level="cascade"):
    trial = Evaluator(classifier, threat).trial(split)
    run_standard(trial)
    LEVELS[level].run(trial)
    return trial


@pytest.mark.parametrize(
    ("classes", "norm"),
    [(2, "linf"), (12, "linf"), (2, "l2")]
    + [pytest.param(3, norm, marks=pytest.mark.core) for norm in ("linf", "l2")],
)
def test_it_breaks_exactly_the_images_within_reach_of_a_linear_model(classes, norm):
    problem = linear(classes)
    nearest = problem.distances(norm)
    threat = Ball(norm, float(np.sort(nearest)[44:46].mean()))
    found = Cascade().generate(problem.classifier, problem.images, problem.labels, threat, rng())
    assert not threat.excludes(found.images, problem.images).any()
    broken = problem.classifier.predict(found.images) != problem.labels
    np.testing.assert_array_equal(broken, nearest < threat.eps)


def test_the_scale_of_the_logits_does_not_matter():
    problem = linear(10)
    nearest = problem.distances("linf")
    threat = Ball("linf", float(np.sort(nearest)[44:46].mean()))
    scaled = wrap(linear_model(problem.weights, problem.bias))
    for scale in (1e-4, 1e3):
        scaled.model.set_weights([scale * problem.weights, scale * problem.bias])
        trial = attacked(scaled, split_of(problem.images, problem.labels), threat)
        np.testing.assert_array_equal(trial.robust, nearest > threat.eps)


@pytest.mark.parametrize("threat", [Ball("linf", 0.03), Ball("l2", 0.15)])
def test_an_image_ends_at_the_same_point_whatever_else_is_attacked(threat):
    classifier, images = classifier_of("smooth"), linear(3).images
    labels = classifier.predict(images)

    def margins(rows):
        found = Cascade().generate(classifier, images[rows], labels[rows], threat, rng()).images
        logits = np.sort(classifier.predict_logits(found) * 1.0, axis=1)
        return classifier.predict(found) == labels[rows], logits[:, -1] - logits[:, -2]

    classifier.runner.passes = 0
    whole = margins(np.arange(64))
    passes, classifier.runner.passes = classifier.passes, 0
    parts = [margins(rows) for rows in np.split(np.arange(64)[::-1], [1, 20])]
    robust, gaps = (np.concatenate(column)[::-1] for column in zip(*parts, strict=True))
    assert 0 < robust.sum() < 64
    np.testing.assert_array_equal(robust, whole[0])
    np.testing.assert_allclose(gaps, whole[1], atol=1e-4)
    assert classifier.passes == pytest.approx(passes, rel=0.02)


def test_it_leaves_nothing_to_autoattack_and_takes_under_a_tenth_of_its_passes():
    classifier, images = classifier_of("smooth"), linear(3).images[:24]
    split, threat = split_of(images, classifier.predict(images)), Ball("linf", 0.03)
    classifier.runner.passes = 0
    trial = attacked(classifier, split, threat)
    left = trial.robust
    # For an image that holds: four runs of APGD, three of FAB, and Square.
    assert 0 < 10 * classifier.passes < left.sum() * (4 * 202 + 3 * 300 + 5000)
    run_autoattack(trial, short=True)
    np.testing.assert_array_equal(trial.robust, left)


def test_it_breaks_digits_of_a_hardened_network_that_apgd_leaves():
    classifier = wrap(keras.saving.load_model(ROOT / "models/mnist-strided.keras"), "softmax")
    trial = attacked(classifier, split_of(*mnist(32)), Ball("linf", 0.34), "standard")
    trial.apply("apgd", APGD())
    left = trial.robust.sum()
    CASCADE.run(trial)
    assert trial.robust.sum() < left


def test_it_stops_early_once_too_many_have_fallen():
    problem, passes = linear(3), []
    threat = Ball("linf", float(np.median(problem.distances("linf"))))
    for attack in (Cascade(most_broken=10), Cascade(most_broken=32), Cascade()):
        earlier = problem.classifier.passes
        attack.generate(problem.classifier, problem.images, problem.labels, threat, rng())
        passes.append(problem.classifier.passes - earlier)
    assert 3 * passes[0] < passes[1] == passes[2]


@pytest.mark.parametrize(
    "kind", ["honest", "rippled", "mostly cut off", "missing", "zero", "nan", "reversed"]
)
def test_a_gradient_that_mispredicts_the_margin_is_noticed(kind):
    trial = Evaluator(classifier_of(kind), Ball("linf", 0.035)).trial(held_out(120))
    assert misleading_gradients(trial).mean() == pytest.approx(int(kind != "honest"), abs=0.05)


@pytest.mark.parametrize("kind", ["rippled", "mostly cut off"])
@pytest.mark.usefixtures("_short_square")
def test_hiding_the_gradient_does_not_raise_the_figure(kind):
    honest = attacked(classifier_of("honest"), held_out(30), Ball("linf", 0.035), "standard")
    assert 0.3 < honest.robustness < 0.95
    hidden = attacked(classifier_of(kind), held_out(30), Ball("linf", 0.035))
    assert hidden.robustness == pytest.approx(honest.robustness, abs=0.04)


def test_a_failure_counts_only_in_the_precision_that_is_deployed():
    problem = linear(3)
    dense = keras.layers.Dense(3, dtype="mixed_bfloat16")
    model = keras.Sequential([keras.Input(SHAPE), keras.layers.Flatten(), dense])
    dense.set_weights([problem.weights, problem.bias])
    nearest = problem.distances("linf")
    threat = Ball("linf", float(np.median(nearest)))
    classifier = wrap(model)
    found = Cascade().generate(classifier, problem.images, problem.labels, threat, rng()).images
    assert (classifier.predict(found) != problem.labels)[nearest < 0.9 * threat.eps].all()


def test_evaluate_counts_the_passes_of_all_images(toy, command):
    status, result, _ = command("evaluate", *toy)
    assert (status, result["attack"], result["robustness"]) == (0, "cascade", 0)
    assert "under the cascade" in result["verdict"]
    # The clean answer; FGSM and PGD with their verdicts; and the checks of gradients and chance.
    assert 120 * (1 + 3 + 21 + 2) + 2 * 5 * 32 <= result["passes"] <= 120 * 28 + 2 * 5 * 32


@pytest.mark.usefixtures("_short_square")
def test_the_passes_of_averaged_gradients_count_too():
    earlier = classifier_of("random").passes
    measured("random", 1e-4, "cascade", 2)
    assert classifier_of("random").passes - earlier > 2 * (2 * 101 * 2 * 20 + 400)


@pytest.mark.usefixtures("_short_square")
def test_rounded_scores_give_no_reliable_figure():
    assert measured("honest", 0.3, samples=30, norm="l2").robustness == 0
    result = measured("rounded", 0.3, "cascade", 30, "l2")
    assert (result.robustness > 0, result.reliable) == (True, False)


@pytest.mark.parametrize("name", ["evaluate", "harden"])
def test_a_level_takes_no_options(toy, command, name):
    flags = ["--attack", "cascade", "--set", "attacks.cascade.most_broken=1"]
    status, result, _ = command(name, *toy, *flags)
    assert (status, "has fixed settings" in result["error"]) == (2, True)
