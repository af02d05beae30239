import time

import numpy as np
import pytest

import robot
from robot.engine import keras, ops
from robot.evaluation.audit import audit
from robot.evaluation.checks import self_check
from robot.evaluation.levels import STANDARD, STRONG, level_named, run_standard
from robot.evaluation.measure import Evaluator, measure_until
from robot.evaluation.sequences import run_autoattack
from robot.methods.attacks.carlini_wagner import CarliniWagnerL2
from robot.threats.balls import Ball
from tests.evaluation.models import classifier_of, disguised, held_out, measured
from tests.helpers import SHAPE, blobs, linear, split_of, wrap


def failed(result):
    return {check.name for check in result.checks if not check.passed}


@pytest.mark.parametrize(
    ("kind", "check"),
    [
        ("missing", "missing_gradients"),
        ("zero", "zero_gradients"),
        ("nan", "nan_gradients"),
        ("reversed", "square_beats_gradients"),
    ],
)
def test_a_masked_model_fools_fgsm_and_pgd_but_not_the_checks_or_the_strong_suite(kind, check):
    weak = measured(kind, 0.06)
    assert weak.robustness > 0.9
    on_jax = keras.backend.backend() == "jax"  # Where a cut-off gradient is zero.
    assert (check.replace("missing", "zero") if on_jax else check) in failed(weak)
    assert not weak.reliable
    for level, samples in (("cascade", 40), ("strong", 8)):
        strong = measured(kind, 0.06, level, samples)
        assert (strong.robustness, strong.reliable) == (0, True)


def test_an_unreliable_figure_meets_no_requirement_even_after_a_token_attack():
    settings = {"attack": "square", "attacks": {"square": {"queries": 1}}, "input_range": (0, 1)}
    result = robot.evaluate(disguised("zero"), blobs(), eps=0.06, require=0.5, **settings)
    assert (result.robustness > 0.9, result.reliable, result.status) == (True, False, "not_met")


@pytest.mark.usefixtures("_short_square")
@pytest.mark.parametrize("level", ["cascade", "strong"])
def test_hard_labels_are_not_robust_even_under_the_strong_suite(level):
    result = measured("hard", 0.045, level, 6)
    assert (result.robustness > 0.5, result.reliable) == (True, False)
    assert "flat_scores" in failed(result)


@pytest.mark.parametrize(("norm", "reliable"), [("linf", True), ("l2", False)])
def test_hard_labels_hinder_queries_only_under_l2(norm, reliable):
    trial = Evaluator(classifier_of("hard"), Ball(norm, 1e-3), by_queries=True).trial(held_out(6))
    assert self_check(trial, after_strong=False).reliable == reliable


def test_scrambled_gradients_are_noticed_and_an_honest_model_passes_every_check():
    honest, rippled = (measured(kind, 0.035, samples=120) for kind in ("honest", "rippled"))
    assert 0.3 < honest.robustness < rippled.robustness - 0.1
    assert (failed(honest), honest.reliable, rippled.reliable) == (set(), True, False)


def test_a_second_branch_behind_the_activation_is_not_dropped():
    first, second = (keras.layers.Dense(1, "sigmoid") for _ in range(2))
    images = keras.Input(SHAPE)
    pixels = keras.layers.Flatten()(images)
    model = keras.Model(images, keras.layers.Maximum()([first(pixels), second(pixels)]))
    first.set_weights([np.zeros((36, 1)), np.array([-3.0])])
    second.set_weights([np.ones((36, 1)), np.array([-36.0])])
    grey_and_white = np.float32([0.5, 1]).reshape(2, 1, 1, 1) * np.ones(SHAPE, np.float32)
    logits = wrap(model, "sigmoid").predict_logits(grey_and_white)
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], [-3, 0], atol=1e-4)


def test_a_random_model_is_noticed_and_attacked_by_its_mean_gradient():
    weak = measured("random", 0.02)
    assert "random_outputs" in failed(weak)
    assert not weak.reliable
    for level in ("cascade", "strong"):
        strong = measured("random", 0.06, level, 8)
        names = [step.attack for step in strong.steps][2:]
        assert (names, strong.robustness) == (["cascade", "apgd-ce", "apgd-dlr", "square"], 0)


def test_averaging_quietens_a_random_model():
    classifier, images = classifier_of("random"), linear(3).images
    spreads = [
        np.std(view.predict_logits(images) - view.predict_logits(images))
        for view in (classifier, classifier.averaged(25))
    ]
    assert spreads[0] / spreads[1] == pytest.approx(5, rel=0.25)


@pytest.mark.usefixtures("_short_square")
def test_the_strong_suite_gives_a_linear_model_its_exact_robustness():
    problem, norm = linear(3), "l2"
    nearest = problem.distances(norm)
    eps = float(np.quantile(nearest, 0.7))
    evaluator = Evaluator(problem.classifier, Ball(norm, eps), class_names="abc")
    figures = evaluator.measure(split_of(problem.images, problem.labels), STRONG).figures
    assert figures.robustness == np.mean(nearest > eps)
    assert sum(step.removed for step in figures.steps) == np.sum(nearest <= eps)
    assert figures.steps[0].robustness == figures.fgsm_accuracy < 1
    assert [step.attacked for step in figures.steps[1:]] == [
        step.attacked - step.removed for step in figures.steps[:-1]
    ]
    expected = [np.mean(nearest[problem.labels == label] > eps) for label in range(3)]
    assert [one.robustness for one in figures.classes] == expected


def test_robustness_needs_the_clean_answer_too():
    problem = linear(2)
    labels = np.where(np.arange(64) < 16, 1 - problem.labels, problem.labels)
    evaluator = Evaluator(problem.classifier, Ball("linf", 1e-7))
    figures = evaluator.measure(split_of(problem.images, labels)).figures
    assert (figures.clean_accuracy, figures.robustness) == (0.75, 0.75)


def test_the_curve_never_rises_even_where_the_attack_overshoots():
    class Band(keras.layers.Layer):
        """Wrong only in a thin band of brightness, which a long step leaps over."""

        def call(self, x):
            mean = ops.mean(x, axis=(1, 2, 3))
            return ops.stack([ops.abs(mean - 0.55) - 1e-5, 0 * mean], axis=1)

    classifier = wrap(keras.Sequential([keras.Input(SHAPE), Band()]))
    split = split_of(np.full((4, *SHAPE), 0.5, np.float32), np.zeros(4, int))
    evaluator = Evaluator(classifier, Ball("linf", 0.4))
    assert evaluator.curve(split, [0.4])[0].robustness == 1
    curve = evaluator.measure(split, smaller_radii=[0.01, 0.05]).figures.curve
    assert [point.robustness for point in curve] == [1, 0, 0]


def test_figures_do_not_depend_on_order_or_portions(monkeypatch):
    classifier, images = classifier_of("smooth"), linear(3).images
    split, evaluator = (
        split_of(images, classifier.predict(images)),
        Evaluator(classifier, Ball("linf", 0.03)),
    )

    def robust(rows):
        trial = evaluator.trial(split.take(rows))
        run_standard(trial)
        run_autoattack(trial, short=True)
        return trial.robust

    whole = robust(np.arange(64))
    monkeypatch.setattr("robot.evaluation.portions._VALUES_PER_CHUNK", 36 * 40)
    assert 0 < whole.sum() < 64
    np.testing.assert_array_equal(robust(np.arange(64)[::-1])[::-1], whole)


def test_the_audit_counts_only_images_that_it_finished(monkeypatch):
    problem, clock = linear(3), iter(np.arange(0, 1e4, 0.01))
    evaluator = Evaluator(problem.classifier, Ball("linf", 1e-5))
    split = split_of(problem.images, problem.labels)
    run_standard(trial := evaluator.trial(split))
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(clock)))
    cut_off, _ = audit(trial, 300, seconds=0.3)
    assert (cut_off.samples, cut_off.robustness) == (0, None)
    assert audit(trial, 300, seconds=100)[0].samples == 64


def test_a_named_attack_reports_its_success_and_distance():
    attack, level = CarliniWagnerL2(iterations=100, search_steps=5), level_named("cw-l2")
    evaluator = Evaluator(classifier_of("honest"), Ball("linf", 0.01))
    found = evaluator.measure(held_out(20), level, attack, probe=False)
    # A lead of 11 * 0.08 over 22 pixels lies 0.88 / sqrt(22) away, less some noise.
    assert (found.single.success_rate, found.single.norm) == (1, "l2")
    assert found.single.median_distance == pytest.approx(0.175, abs=0.02)
    assert found.figures.robustness == 1


def test_a_sample_that_grew_gives_the_figures_of_the_whole():
    evaluator, split = Evaluator(classifier_of("honest"), Ball("linf", 0.035)), held_out(60)
    [grown] = measure_until(lambda trials: False, [25, 60], [evaluator], split, STANDARD, [0.03])
    whole = evaluator.measure(split, smaller_radii=[0.03])
    assert 0 < whole.figures.robustness < 1
    for found in (grown, whole):
        assert [step.attack for step in found.figures.steps] == ["smaller radii", "fgsm", "pgd"]
    assert grown.figures.but(steps=()) == whole.figures.but(steps=())
    np.testing.assert_array_equal(grown.trial.broken_by, whole.trial.broken_by)
