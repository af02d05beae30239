"""`certify`, and `harden --attack proof`."""

import csv
import itertools
import json
import signal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import robot
from robot.bounds.prover import Prover
from robot.engine import keras
from robot.evaluation.levels import run_standard
from robot.evaluation.measure import Evaluator
from robot.evaluation.proofs import Proofs
from robot.evaluation.proved_share import proved_share
from robot.results.events import ignore
from robot.results.proofs import FROM_BRANCHES
from robot.threats.balls import Ball
from tests.bounds.test_soundness import random_model
from tests.helpers import QUICK, SHAPE, blobs, linear, rng, split_of, wrap

layers = keras.layers


@pytest.fixture
def plane(tmp_path):
    """Flags for a linear model, whose true robustness at every radius is known."""
    case = linear(4)
    case.classifier.model.save(tmp_path / "linear.keras")
    np.savez(tmp_path / "images.npz", x=case.images, y=case.labels)
    return ["--model", "linear.keras", "--data", "images.npz", "--input-range", 0, 1]


@pytest.mark.parametrize(("norm", "radii"), [("linf", (0.005, 0.02)), ("l2", (0.1,))])
def test_certifying_a_linear_model_closes_the_bracket(plane, command, norm, radii):
    distances, eps = linear(4).distances(norm), ",".join(map(str, radii))
    files = ["--out", "out", "--junit", "proof.xml"]
    status, result, _ = command(
        "certify", *plane, "--norm", norm, "--eps", eps, "--require", 0.75, *files
    )
    truth = [np.mean(distances > radius) for radius in radii]
    assert [one["proved"] for one in result["brackets"]] == truth
    assert (result["proved"], result["broken"], result["undecided"]) == (
        truth[-1],
        1 - truth[-1],
        0,
    )
    assert (status, result["status"], result["robustness"]) == (3, "not_met", truth[-1])
    exact = np.sort(distances)[-54]  # The fewest of 64 whose lower bound reaches 0.75.
    assert result["proved_radius"]["is_finished"]
    assert exact / 1.06 < result["proved_radius"]["eps"] < exact
    assert (
        f"proved up to {Ball(norm, result['proved_radius']['eps']).describe()}" in result["verdict"]
    )

    with Path("out/images.csv").open() as listed:
        outcomes = {int(row["image"].split()[-1]): row["outcome"] for row in csv.DictReader(listed)}
    assert outcomes == dict(enumerate(np.where(distances > radii[-1], "proved", "broken")))
    assert ElementTree.parse("proof.xml").find(".//testcase[@name='proved']/failure") is not None
    page = Path("out/report.html").read_text()
    assert "shares of proved, undecided and broken" in page
    assert "This is no proof" not in page
    assert command("report", "out")[0] == 0
    assert Path("out/report.html").read_text() == page


def test_the_requirement_is_judged_by_the_proved_share_and_not_by_the_attacks(monkeypatch):
    monkeypatch.setattr(Prover, "by_intervals", lambda _, images, *__: np.full(len(images), -1.0))
    case = linear(4)
    task = {"eps": 1e-4, "require": 0.5, "proof_seconds": 1e-9, "attack": "standard"}
    result = robot.certify(case.classifier.model, (case.images, case.labels), verbose=False, **task)
    assert (result.status, result.proved, result.undecided) == ("not_met", 0, result.robustness)
    assert result.robustness > 0.95
    assert f"time ran out on {round(64 * result.undecided)}" in result.verdict
    assert (result.proved_radius.eps, result.proved_radius.is_finished) == (None, False)
    assert "harden --attack proof" in result.advice[-1]


@pytest.mark.parametrize("method", ["by_intervals", "by_slopes"])
def test_an_image_that_is_proved_and_broken_is_an_internal_error(
    plane, command, monkeypatch, method
):
    monkeypatch.setattr(Prover, "by_intervals", lambda _, images, *__: np.full(len(images), -1.0))
    proves_all = {"by_intervals": lambda _, x, *__: np.ones(len(x)), "by_slopes": lambda *_: 1.0}
    monkeypatch.setattr(Prover, method, proves_all[method])
    status, result, _ = command("certify", *plane, "--eps", 0.02, "--attack", "standard")
    assert status == 1
    assert "proved and broken" in result["error"]


@pytest.fixture(scope="module")
def knotty():
    """A network and images that need every method."""

    def features(x):
        return layers.Dense(12, "relu")(layers.Dense(12, "relu")(layers.Flatten()(x)))

    classifier = wrap(random_model(features, SHAPE), "softmax")
    images = rng().random((50, *SHAPE), np.float32)
    return Prover(classifier, SHAPE), split_of(images, classifier.predict(images))


def proofs_of(knotty, radii=(0.15,), seconds=600, attack=run_standard):
    prover, split = knotty
    trials = [Evaluator(prover.classifier, Ball("linf", eps)).trial(split) for eps in radii]
    for trial in trials:
        attack(trial)
    (known := Proofs(prover, split, Ball("linf", radii[-1]), ignore)).prove(trials, seconds)
    return known, trials


def test_each_dearer_method_proves_images_that_the_cheaper_ones_leave(knotty):
    [found] = proofs_of(knotty)[0].brackets()
    assert min(found.proved_by[one] for one in ("crown", "slopes", "branching")) > 0, found
    assert (found.unfinished, found.undecided) == (0, 0)
    assert found.proved + found.broken == pytest.approx(1)


def share_of(knotty, monkeypatch, target, copies=20):
    """Return the proved share of many copies of the images, and how many of those CROWN took."""
    (prover, split), usual, calls = knotty, Proofs.try_without_branching, []
    monkeypatch.setattr(
        Proofs, "try_without_branching", lambda *task: calls.append(task[1]) or usual(*task)
    )
    many = split_of(np.tile(split.images(), (copies, 1, 1, 1)), np.tile(split.labels, copies))
    run_standard(trial := Evaluator(prover.classifier, Ball("linf", 0.15)).trial(many))
    return proved_share(prover, trial, target, 400, 600), len(calls)


def test_a_round_counts_crown_on_a_sample_that_grows_only_near_the_target(knotty, monkeypatch):
    [whole] = proofs_of(knotty)[0].brackets()
    truth = whole.proved - whole.proved_by["branching"] / whole.samples
    far, few = share_of(knotty, monkeypatch, 0.99)
    assert far.estimate == pytest.approx(truth, abs=0.05)
    assert whole.proved_by["intervals"] / whole.samples < far.lower_bound < truth
    target = (far.lower_bound + min(far.estimate, truth)) / 2
    near, more = share_of(knotty, monkeypatch, target)
    assert few <= 64 < more
    assert far.lower_bound < near.lower_bound < truth


def test_unproved_branches_lead_to_the_failures_that_no_attack_has_found(knotty):
    known, trials = proofs_of(knotty, (0.22, 0.25), attack=lambda trial: None)
    small, large = known.brackets()
    assert 0 < small.broken < large.broken
    assert small.undecided == large.undecided == 0
    figures = known.added_to(trials[-1].measurement("cascade").but(robustness=1.0))
    assert figures.robustness == pytest.approx(1 - large.broken)
    assert figures.steps[0].attack == FROM_BRANCHES
    for seed, test, label, _ in trials[-1].worst_failures(3):
        assert np.abs(test - seed).max() < 0.25001
        assert knotty[0].classifier.predict(test[None]) != label


def test_more_time_only_adds_to_the_proofs(knotty, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(Prover, "clock", lambda _: next(ticks))
    whole = proofs_of(knotty, seconds=1e6)[0].proved_at
    total = next(ticks)
    shorter = [proofs_of(knotty, seconds=share * total)[0].proved_at for share in (0.3, 0.9)]
    for fewer, more in itertools.pairwise([*shorter, whole]):
        assert (fewer <= more).all()
        assert (fewer < more).any()


def test_a_stopped_run_keeps_its_proofs_and_passes_no_gate(plane, command, monkeypatch):
    calls, usual = itertools.count(), Prover.by_crown

    def by_crown(*arguments):
        if next(calls) == 8:  # Three of these were controls.
            signal.raise_signal(signal.SIGINT)
        return usual(*arguments)

    monkeypatch.setattr(Prover, "by_intervals", lambda _, images, *__: np.full(len(images), -1.0))
    monkeypatch.setattr(Prover, "by_crown", by_crown)
    flags = "--eps", 0.02, "--attack", "standard", "--require", 0.01, "--no-confirm"
    status, result, _ = command("certify", *plane, *flags, "--out", "out")
    kept = json.loads(Path("out/summary.json").read_text())
    assert (status, kept["status"], kept["proved"]) == (130, "measured", 5 / 64)
    assert kept["verdict"] in result["error"]
    assert Path("out/images.csv").read_text().count("proved") == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["certify", "--model", "odd.keras"], "layer 'odd' (LayerNormalization): there is no rule"),
        (["harden", "--model", "odd.keras", "--attack", "proof"], "layer 'odd'"),
        (["certify", "--model", "file.tflite"], "since it is a TFLite file"),
        (["certify", "--set", "require_class=0.5"], "--require-class is for robot evaluate"),
        (["certify", "--set", "threat=rotate=5"], "takes no threat"),
        (["evaluate", "--attack", "proof"], "Use robot certify"),
        (["compare", "--attack", "proof"], "not 'proof'"),
        (["harden", "--attack", "proof", "--threat", "rotate=5"], "take no --threat"),
        (["harden", "--attack", "proof", "--protocol", "paper"], "without bounds"),
        (["harden", "--attack", "proof", "--set", "trades_weight=6"], "trades_weight=0"),
    ],
)
def test_what_cannot_be_proved_is_refused_and_leaves_nothing(toy, command, arguments, message):
    Path("file.tflite").touch()
    if "odd.keras" in arguments:
        model = keras.saving.load_model("fragile.keras")
        parts = [*model.layers[:3], layers.LayerNormalization(name="odd")]
        keras.Sequential([keras.Input(SHAPE), *parts]).save("odd.keras")
    status, result, _ = command(*arguments, "--data", "blobs.npz", "--out", "out")
    assert status == 2
    assert message in result["error"]
    assert not Path("out").exists()


def small_network():
    keras.utils.set_random_seed(0)
    hidden = [layers.Dense(16), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    model = keras.Sequential([keras.Input(SHAPE), layers.Flatten(), *hidden, layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(True))
    data = blobs()
    model.fit(data["x_train"][..., None] / 255, data["y_train"], epochs=2, verbose=0)
    return model


def test_hardening_goes_on_until_the_target_is_proved_and_resumes_as_if_unbroken(
    killed_after_round_1,
):
    model, settings = (
        small_network(),
        QUICK | {"attack": "proof", "eps": 0.2, "learning_rate": 0.01},
    )
    settings |= {"input_range": (0, 1), "round_seeds": 1024, "cycle_seeds": 256}
    settings |= {"averaging": 0.5, "strong_samples": 30}
    whole = robot.harden(model, blobs(), 0.9, out="whole", **settings)
    assert (whole.status, whole.judged_by, whole.confirmed) == ("met", "proof", True)
    *earlier, last = whole.history
    assert len(earlier) > 1
    assert max(one.lower_bound for one in earlier) < 0.9 <= last.lower_bound <= last.proved
    assert all(one.proved <= one.robustness for one in whole.history)
    assert whole.before.proof.proved < 0.5 < 0.9 < whole.after.proof.proved
    assert "are proved correct" in whole.verdict
    logged = b"".join(path.read_bytes() for path in Path("whole/tensorboard").glob("*.robot"))
    assert b"validation/proved" in logged
    assert b"test/proved" in logged

    again = {"out": killed_after_round_1, "resume": True, "verbose": False}
    with pytest.raises(robot.RobotError, match="cannot change attack"):
        robot.harden(model, blobs(), attack="strong", **again)
    resumed = robot.harden(model, blobs(), **again)
    for ours, theirs in zip(resumed.model.get_weights(), whole.model.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert json.loads(Path("killed/summary.json").read_text())["after"]["proof"]["proved"] > 0.9
