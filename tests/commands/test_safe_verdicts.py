"""With no flags, a pass is safe to act on."""

import shlex
from pathlib import Path

import numpy as np
import pytest

import robot
from robot.engine import keras, ops
from robot.settings import layers
from robot.threats.balls import Ball
from tests.helpers import SHAPE, blobs, fragile_model, harden, linear, linear_model, rng

QUIET = {"verbose": False, "input_range": (0, 1)}
STANDARD = QUIET | {"attack": "standard"}


def known(count=400, broken=0.5):
    """A linear model, its images, and the radius at which this share of them can be broken."""
    case = linear(4, count)
    eps = float(np.quantile(case.distances("linf"), broken))
    return case.classifier.model, (case.images, case.labels), eps


@pytest.mark.usefixtures("_weak_standard_attacks")
def test_the_figure_and_the_gate_rest_on_the_cascade_unless_another_attack_is_named():
    model, data, eps = known()
    usual = robot.evaluate(model, data, eps=eps, require=0.55, **QUIET)
    assert (usual.attack, usual.status) == ("cascade", "not_met")
    assert usual.robustness == pytest.approx(0.5, abs=0.01)
    weak = robot.evaluate(model, data, eps=eps, require=0.55, attack="standard", **QUIET)
    assert (weak.status, weak.robustness) == ("met", usual.standard_robustness)


@pytest.mark.usefixtures("met")
def test_the_settings_of_a_hardening_run_do_not_weaken_a_verdict(command):
    _, result, shown = command("evaluate", "--config", "run/config.yaml")
    assert result["attack"] == "cascade"
    assert "--no-confirm" not in result["repeat"]
    assert "For the result, pass --model run/model.keras" in " ".join(shown.split())


def test_a_large_set_is_sampled_and_the_sample_is_the_same_as_a_fixed_one():
    model, data, eps = known(2000)
    found = robot.evaluate(model, data, eps=[eps / 2, eps], **QUIET)
    assert (found.samples, found.available) == (1000, 2000)
    assert "of 1,000 given images, drawn at random from 2,000, stay" in found.verdict
    fixed = robot.evaluate(model, data, eps=[eps / 2, eps], samples=1000, **QUIET)
    for key in ("robustness", "standard_robustness", "classes", "curve"):
        assert getattr(found, key) == getattr(fixed, key)
    assert [step.removed for step in found.steps] == [step.removed for step in fixed.steps]
    clear, close = (robot.evaluate(model, data, eps=eps, require=r, **QUIET) for r in (0.3, 0.5))
    assert [(one.samples, one.status) for one in (clear, close)] == [
        (500, "met"),
        (2000, "not_met"),
    ]


@pytest.mark.parametrize("work", [robot.evaluate, robot.certify])
@pytest.mark.parametrize(
    ("samples", "broken", "cause"),
    [(20, 0, "fewer than 50 images confirm nothing"), (400, 0.5, "show only that it is at least")],
)
def test_too_few_images_confirm_no_requirement(work, samples, broken, cause):
    model, data, eps = known(broken=broken)
    settings = {"eps": 0.99 * eps, "samples": samples, "require": 0.48, **QUIET}
    result = work(model, data, **settings)
    assert (result.status, cause in result.verdict) == ("not_met", True)
    assert work(model, data, confirm=False, **settings).status == "met"


def test_too_few_images_pass_no_baseline_gate():
    model, data, eps = known()
    few, many = (
        robot.evaluate(model, data, eps=eps, baseline=model, samples=n, **STANDARD)
        for n in (20, 100)
    )
    assert (few.status, many.status) == ("not_met", "met")
    assert "too few images to compare" in few.verdict


def test_too_few_validation_images_confirm_no_target():
    settings = {"eps": 0.01, "out": "run", **QUIET, "audit": False}
    result = robot.harden(fragile_model(), blobs((20, 10, 20)), **settings)
    assert (result.status, result.stop_reason, result.confirmed) == ("not_met", "few_images", False)
    again = robot.harden(
        fragile_model(), blobs((20, 10, 20)), resume=True, confirm=False, **settings
    )
    assert again.status == "met"


def test_test_images_that_refute_a_confirmed_target_fail_the_run():
    data = blobs()
    faint = data["x_test"].reshape(120, 36).copy()
    faint[:, 3:] = 115 + (faint[:, 3:].astype(int) - 115) // 10
    data["x_test"] = faint.reshape(120, 6, 6)
    result = robot.harden(fragile_model(), data, eps=0.01, **QUIET)
    assert result.history[0].cascade.passed
    assert (result.status, result.stop_reason, result.confirmed) == ("not_met", "refuted", False)
    assert [one.name for one in result.requirements if not one.passed] == [
        "the model on test images"
    ]


def brightest_pixel(bias):
    return linear_model(np.eye(36, 3) * 10, np.array(bias, np.float32))


def test_a_lost_class_fails_the_baseline_gate_and_is_named_first():
    labels = np.r_[np.zeros(300), np.ones(300), np.full(25, 2)].astype(int)
    images = rng().uniform(0.3, 0.4, (625, 36))
    images[np.arange(625), labels] = rng(1).uniform(0.5, 1, 625)
    data = images.reshape(-1, 6, 6), labels
    new, old = brightest_pixel([0, 0, -20]), brightest_pixel([0, -3, 0])
    result = robot.evaluate(
        new, data, eps=0.01, baseline=old, baseline_input_range=(0, 1), **STANDARD
    )
    assert result.baseline.robustness.difference > 0
    assert (result.status, result.baseline.lost_classes) == ("not_met", ("2",))
    assert result.verdict.startswith("Failed. It is worse than the baseline in class '2'.")
    hardened = robot.harden(new, blobs(), 0.5, eps=0.01, **QUIET)
    assert hardened.status == "met"
    assert hardened.verdict.endswith("Robustness is far lower in the class '2' (0%).")


@pytest.fixture
def in_doubt():
    """Black-and-white images, clipped at 1, fit 0..1 and 0..255 alike."""
    parts = [keras.layers.ReLU(1), keras.layers.Flatten(), keras.layers.Dense(3)]
    model = keras.Sequential([keras.Input(SHAPE), *parts])
    model.set_weights([np.eye(36, 3) * 5, np.zeros(3)])
    model.save("m.keras")
    data = {key: 255 * (a > 128).astype("uint8") if a.ndim > 1 else a for key, a in blobs().items()}
    for name in ("train", "val", "test"):
        images = data[f"x_{name}"]
        images[:, 1:] = 255 * rng(len(name)).integers(2, size=images[:, 1:].shape)
    np.savez("d.npz", **data)
    return "--model", "m.keras", "--data", "d.npz"


@pytest.mark.parametrize(
    "gate",
    [
        ("evaluate", "--require", 0.5, "--attack", "standard"),
        ("certify", "--require", 0.5, "--attack", "standard", "--proof-seconds", 1e-9),
        ("harden", "--no-confirm", "--no-audit"),
    ],
)
def test_a_guess_in_doubt_decides_no_gate(command, in_doubt, gate):
    status, result, _ = command(*gate, *in_doubt, "--eps", 0.01)
    assert (status, "--input-range 0 255" in result["error"]) == (2, True)
    assert command(*gate, *in_doubt, "--eps", 0.01, "--input-range", 0, 1)[0] == 0


def test_a_gate_that_holds_under_every_rival_guess_passes():
    result = robot.evaluate(fragile_model(), blobs(), eps=0.01, require=0.5, attack="standard")
    assert (result.status, result.rests_on_a_guess) == ("met", True)
    assert result.verdict.endswith("hold under each rival guess.")


def test_a_stated_range_holds_for_the_baseline_too():
    """These models have no bias, so a trial sees no difference between ranges."""
    model, other = brightest_pixel([0, 0, 0]), brightest_pixel([0, 0, 0])
    settings = STANDARD | {"eps": 0.01, "input_range": (0, 255)}
    result = robot.evaluate(model, blobs(), baseline=other, **settings)
    assert result.understood["baseline"].endswith("range 0..255 (as stated)")
    assert (result.status, result.rests_on_a_guess) == ("met", False)


class Shifted(keras.Sequential):
    def predict_step(self, data):
        return super().predict_step(data) + ops.array([9.0, 0, 0])


class Rounded(keras.Sequential):
    def predict(self, images, **options):
        return super().predict(np.rint(255 * images) / 255, **options)


@pytest.mark.in_full
@pytest.mark.parametrize("kind", [Shifted, Rounded])
@pytest.mark.parametrize("work", [robot.evaluate, robot.harden, robot.fuzz])
def test_a_model_whose_predict_does_more_than_call_it_is_refused(kind, work):
    def build():
        model = kind([keras.Input(SHAPE), keras.layers.Flatten(), keras.layers.Dense(3)])
        model.set_weights([np.eye(36, 3) * 10, np.zeros(3)])
        return model

    with pytest.raises(robot.RobotError, match="predict gives other answers than calling"):
        work(build, blobs(), eps=0.01, **QUIET)


class Inverts(keras.layers.Layer):
    def call(self, images, training=True):
        return 1 - images if training else images


class WithoutMode(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.rest = Inverts(), linear_model(np.eye(36, 3) * -10, np.zeros(3))

    def call(self, images):
        return self.rest(self.first(images))


@pytest.mark.in_full
def test_a_layer_keeps_its_own_default_mode_where_predict_leaves_it_that():
    images, labels = blobs()["x_test"][..., None] / np.float32(255), blobs()["y_test"]
    assert (WithoutMode().predict(images, verbose=0).argmax(axis=1) == labels).all()
    assert (
        robot.evaluate(lambda: WithoutMode(), (images, labels), eps=0.01, **STANDARD).clean_accuracy
        == 1
    )


def test_a_hardened_model_is_measured_at_its_own_threat(command, parsed, briefed):
    result = harden(eps=0.5, norm="l2", max_rounds=1, out="run")
    np.savez("d.npz", **blobs())
    flags = "evaluate", "--model", "run/model.keras", "--data", "d.npz", "--attack", "standard"
    found = command(*flags)[1]
    assert (found["norm"], found["eps"]) == ("l2", 0.5)
    assert found["understood"]["threat"].endswith("at which it was hardened")
    assert parsed(*flags, "--norm", "linf").settings.attacker.threat == Ball("linf", 8 / 255)
    in_python = briefed(robot.evaluate, result.model, blobs())
    assert in_python.lines["threat"] == found["understood"]["threat"]
    assert parsed(*shlex.split(found["repeat"])[1:]).settings.attacker.threat == Ball("l2", 0.5)
    assert "default_eps" not in found["repeat"]
    natural = harden(eps=None, threat="brightness=0.1", max_rounds=0, out="natural")
    assert robot.evaluate("natural/model.keras", blobs(), verbose=False).threat == natural.threat


def test_a_proof_takes_the_ball_of_the_union_that_a_model_was_hardened_against(briefed):
    harden(eps=None, threat=["l2=0.7", "brightness=0.1"], max_rounds=0, out="run")
    briefing = briefed(robot.certify, "run/model.keras", blobs())
    assert briefing.lines["threat"] == "L2 radius 0.7 (178.5/255), at which it was hardened"
    assert not [warning for warning in briefing.warnings if "hardened against" in warning]


def test_no_gate_passes_at_a_default_radius_that_a_model_was_not_hardened_at():
    result = harden(out="large")
    harden(eps=0.001, out="small")
    result.model.save("saved-again.keras")
    assert robot.evaluate(fragile_model(), blobs(), baseline=result.model, **STANDARD).eps == 0.1
    for models in (
        {"model": "small/model.keras", "baseline": "large/model.keras"},
        {"model": "saved-again.keras"},
    ):
        with pytest.raises(robot.RobotError, match=r"hardened against L-infinity radius 0\.1 "):
            robot.evaluate(data=blobs(), require=0.5, **models, **QUIET)


def test_the_default_for_a_file_alone_does_not_return_with_its_stored_settings():
    Path("m.tflite").touch()
    Path("s.yaml").write_text("command: evaluate\nmodel: m.tflite\nattack: standard\n")
    alone, steered = (layers.user_values("s.yaml", {"source": one}) for one in (None, "m.keras"))
    attacks = [
        layers.resolve_for("evaluate", values).attacker.attack for values in (alone, steered)
    ]
    assert attacks == ["cascade", "cascade"]


@pytest.mark.usefixtures("_weak_standard_attacks")
def test_a_class_that_only_the_cascade_breaks_is_named():
    model, data = brightest_pixel([0, 0, -7.5]), blobs()
    result = robot.harden(model, data, 0.5, eps=0.1, **QUIET)
    assert result.after.classes[2].robustness > 0.5
    assert result.verdict.endswith("far lower in the class '2' (0%).")


def test_a_model_remembers_that_its_files_were_turned_upright_and_that_it_needs_a_preprocess():
    harden(upright=True, preprocess=lambda images: images + 0.0, max_rounds=0, out="run")
    assert layers.resolve_for("evaluate", {"model": "run/model.keras"}).data.upright
    with pytest.raises(robot.RobotError, match="was trained with --preprocess"):
        robot.evaluate("run/model.keras", blobs(), verbose=False)


def test_a_method_that_was_set_on_the_object_is_not_lost_in_silence():
    model = fragile_model()
    model.predict_step = lambda data: 1 - model(data)
    with pytest.raises(robot.RobotError, match="has a predict_step that was set on the object"):
        robot.certify(model, blobs(), eps=0.01, **QUIET)
