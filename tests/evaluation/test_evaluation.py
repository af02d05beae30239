import time

import numpy as np
import pytest

import robot
from robot.engine import keras, ops
from robot.evaluation import trial as trial_module
from robot.evaluation.audit import audit
from robot.evaluation.levels import STRONG, run_standard
from robot.evaluation.measure import Evaluator
from robot.evaluation.sequences import run_autoattack
from robot.threats.balls import Threat
from tests.helpers import SHAPE, blobs, fragile_model, linear, smooth_model, split_of, wrap


class Disguise(keras.layers.Layer):
    """Leaves the values all but alone, and spoils the gradient."""

    def __init__(self, kind, **options):
        super().__init__(**options)
        self.kind = kind

    def call(self, x):
        fixed = ops.stop_gradient(x)
        return {
            "missing": lambda: ops.round(x * 255) / 255,
            "zero": lambda: fixed + 0 * x,
            "nan": lambda: x + 1e-9 * ops.sqrt(x - fixed),
            "reversed": lambda: 2 * fixed - x,
            "random": lambda: x + keras.random.normal(ops.shape(x), 0, 0.02, seed=self.seeds),
        }[self.kind]()

    def build(self, shape):
        self.seeds = keras.random.SeedGenerator(0)


def disguised(kind):
    return keras.Sequential([keras.Input(SHAPE), Disguise(kind), fragile_model()])


def evaluate(model, **settings):
    usual = {"attack": "standard", "verbose": False, "input_range": (0, 1)}
    return robot.evaluate(model, blobs(), **usual | settings)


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
    weak = evaluate(disguised(kind), eps=0.06, require=0.5, samples=40)
    assert weak.robustness > 0.9
    on_jax = keras.backend.backend() == "jax"  # Where a cut-off gradient is zero.
    assert (check.replace("missing", "zero") if on_jax else check) in failed(weak)
    assert (weak.reliable, weak.status) == (False, "not_met")
    for level, samples in (("cascade", 40), ("strong", 8)):
        strong = evaluate(disguised(kind), eps=0.06, attack=level, samples=samples)
        assert (strong.robustness, strong.reliable) == (0, True)


def test_a_token_square_attack_does_not_make_a_masked_model_reliable():
    options = {"square": {"queries": 1}}
    assert not evaluate(disguised("zero"), eps=0.06, attack="square", attacks=options).reliable


@pytest.mark.usefixtures("_short_square")
@pytest.mark.parametrize("level", ["cascade", "strong"])
def test_hard_labels_are_not_robust_even_under_the_strong_suite(level):
    images = keras.Input(SHAPE)
    hard = keras.Model(images, ops.one_hot(ops.argmax(fragile_model()(images), axis=1), 3))
    result = evaluate(hard, eps=0.045, attack=level, samples=6, require=0.5)
    assert result.robustness > 0.5
    assert "flat_scores" in failed(result)
    assert (result.reliable, result.status) == (False, "not_met")


def test_scrambled_gradients_are_noticed():
    images = keras.Input(SHAPE)
    rippled = keras.Model(images, fragile_model()(images + 1e-4 * ops.sin(1e6 * images)))
    result = evaluate(rippled, eps=0.035, require=0.8)
    assert result.robustness > evaluate(fragile_model(), eps=0.035).robustness + 0.1
    assert (result.reliable, result.status) == (False, "not_met")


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


def test_an_honest_model_passes_every_check():
    result = evaluate(fragile_model(), eps=0.035, require=0.3)
    assert 0.3 < result.robustness < 0.95
    assert (failed(result), result.status) == (set(), "met")


def test_a_random_model_is_noticed_and_attacked_by_its_mean_gradient():
    weak = evaluate(disguised("random"), eps=0.02)
    assert "random_outputs" in failed(weak)
    assert not weak.reliable
    for level in ("cascade", "strong"):
        strong = evaluate(disguised("random"), eps=0.06, attack=level, samples=8)
        names = [step.attack for step in strong.steps][2:]
        assert (names, strong.robustness) == (["cascade", "apgd-ce", "apgd-dlr", "square"], 0)


def test_averaging_quietens_a_random_model():
    classifier, images = wrap(disguised("random"), "softmax"), linear(3).images
    spreads = [
        np.std(view.predict_logits(images) - view.predict_logits(images))
        for view in (classifier, classifier.averaged(25))
    ]
    assert spreads[0] / spreads[1] == pytest.approx(5, rel=0.25)


@pytest.mark.usefixtures("_short_square")
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_strong_suite_gives_a_linear_model_its_exact_robustness(norm):
    problem = linear(3)
    nearest = problem.distances(norm)
    eps = float(np.quantile(nearest, 0.7))
    evaluator = Evaluator(problem.classifier, Threat(norm, eps), class_names="abc")
    figures = evaluator.measure(split_of(problem.images, problem.labels), STRONG).figures
    assert figures.robustness == np.mean(nearest > eps)
    assert sum(step.removed for step in figures.steps) == np.sum(nearest <= eps)
    assert [step.attacked for step in figures.steps[1:]] == [
        step.attacked - step.removed for step in figures.steps[:-1]
    ]
    expected = [np.mean(nearest[problem.labels == label] > eps) for label in range(3)]
    assert [one.robustness for one in figures.classes] == expected


def test_robustness_needs_the_clean_answer_too():
    problem = linear(2)
    labels = np.where(np.arange(64) < 16, 1 - problem.labels, problem.labels)
    evaluator = Evaluator(problem.classifier, Threat("linf", 1e-7))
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
    evaluator = Evaluator(classifier, Threat("linf", 0.4))
    assert evaluator.curve(split, [0.4])[0].robustness == 1
    curve = evaluator.measure(split, smaller_radii=[0.01, 0.05]).figures.curve
    assert [point.robustness for point in curve] == [1, 0, 0]


def test_figures_do_not_depend_on_order_or_portions(monkeypatch):
    classifier, images = wrap(smooth_model()), linear(3).images
    split, evaluator = (
        split_of(images, classifier.predict(images)),
        Evaluator(classifier, Threat("linf", 0.03)),
    )

    def robust(rows):
        trial = evaluator.trial(split.take(rows))
        run_standard(trial)
        run_autoattack(trial, short=True)
        return trial.robust

    whole = robust(np.arange(64))
    monkeypatch.setattr(trial_module, "_VALUES_PER_CHUNK", 36 * 40)
    assert 0 < whole.sum() < 64
    np.testing.assert_array_equal(robust(np.arange(64)[::-1])[::-1], whole)


def test_the_audit_counts_only_images_that_it_finished(monkeypatch):
    problem, clock = linear(3), iter(np.arange(0, 1e4, 0.01))
    evaluator = Evaluator(problem.classifier, Threat("linf", 1e-5))
    split = split_of(problem.images, problem.labels)
    run_standard(trial := evaluator.trial(split))
    monkeypatch.setattr(time, "perf_counter", lambda: float(next(clock)))
    cut_off = audit(trial, 300, seconds=0.3)
    assert (cut_off.samples, cut_off.robustness) == (0, None)
    assert audit(trial, 300, seconds=100).samples == 64


def test_a_named_attack_reports_its_success_and_distance():
    options = {"cw-l2": {"iterations": 100, "search_steps": 5}}
    result = evaluate(fragile_model(), eps=0.01, attack="cw-l2", attacks=options, samples=20)
    # A lead of 11 * 0.08 over 22 pixels lies 0.88 / sqrt(22) away, less some noise.
    assert (result.success_rate, result.single.norm) == (1, "l2")
    assert result.median_distance == pytest.approx(0.175, abs=0.02)
    assert result.robustness == 1
