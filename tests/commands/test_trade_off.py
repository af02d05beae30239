"""The preview, `--eps auto`, the front and `export`, checked by closed forms and plain runtimes."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import robot
from robot.engine import keras
from tests.commands.conftest import _copied, _made_once
from tests.conftest import ON_JAX
from tests.helpers import SHAPE, copy_stored, harden, linear_model, rng, weights

WEAK = 0.05


def costly_data():
    """One pixel tells the class for four images in five, and 35 faint ones tell it for all."""
    random, data = rng(3), {}
    for name, count in (("train", 400), ("val", 300), ("test", 300)):
        signs = random.choice([-1, 1], count)
        images = 0.5 + WEAK * signs[:, None] + random.normal(0, 0.05, (count, 36))
        images[:, 0] = 0.5 + 0.45 * signs * random.choice([1, -1], count, p=[0.8, 0.2])
        data[f"x_{name}"] = np.float32(images.clip(0, 1).reshape(-1, *SHAPE))
        data[f"y_{name}"] = (signs > 0).astype(int)
    return data


def accurate_model():
    kernel = np.float32(np.r_[0, np.ones(35)][:, None] * [-0.1, 0.1])
    model = linear_model(kernel, np.zeros(2))
    centred = [keras.Input(SHAPE), keras.layers.Rescaling(1, -0.5), *model.layers]
    return keras.Sequential(centred)


def exact(path, split, eps):
    """Return a linear model's clean accuracy and robustness, by its worst corner in plain Keras."""
    model, data = keras.saving.load_model(path), costly_data()
    images, labels = data[f"x_{split}"], data[f"y_{split}"]
    slope = np.sign(np.diff(model.get_weights()[0], axis=1)).reshape(SHAPE)
    worst = (images - eps * slope * (2 * labels - 1).reshape(-1, 1, 1, 1)).clip(0, 1)
    clean, attacked = (np.argmax(model(one), axis=1) == labels for one in (images, worst))
    return clean.mean(), (clean & attacked).mean()


@pytest.fixture(scope="session")
def costly_folder(tmp_path_factory):
    made = {"model": accurate_model, "data": costly_data}
    return _made_once(tmp_path_factory, "costly", made, target=0.7, max_rounds=3, audit=True)


@pytest.fixture
def costly(costly_folder, tmp_path):
    """A run whose robustness cost far more accuracy than it was allowed."""
    return _copied(costly_folder, tmp_path)


def test_the_preview_comes_before_training_and_shows_changes_of_each_size(command, toy):
    said = command("harden", *toy, "--max-rounds", 0, "--no-audit", "--out", "run")[2]
    preview = " ".join(said[said.index("Preview") : said.index("Round 0")].split())
    assert "100% at 0.0125, 98% at 0.025, 2% at 0.05, 0% at 0.1, 0% at 0.2" in preview
    sheet = np.asarray(Image.open("run/radius.png"), float)[50:206, 8:, 0] / 255
    tiles = [sheet[:, 164 * at :][:, :156] for at in range(6)]
    changes = [np.abs(tile - tiles[0]).max() for tile in tiles[1:]]
    assert changes == pytest.approx([0.0125, 0.025, 0.05, 0.1, 0.2], abs=1 / 255)


def test_a_missed_target_keeps_its_front_and_offers_it(costly):
    assert costly.status == "not_met"
    assert (costly.front[0].name, costly.front[0].accuracy_drop) == ("round 0", 0)
    assert costly.front[-1].accuracy_drop > 0.1
    assert any(point.blend and point.robustness for point in costly.front)
    kept = {path.stem.replace("-", " ") for path in Path("run/front").iterdir()}
    assert kept == {point.name for point in costly.front}
    assert "under the cascade, the run can offer a robustness of" in " ".join(costly.advice)
    assert "The trade-off" in Path("run/report.html").read_text()


def test_each_point_is_exported_with_the_figures_that_the_front_gave_it(costly):
    for at, point in enumerate([costly.front[1], costly.front[-1]]):
        wish = {"blend": point.blend} if point.blend else {"round": point.round}
        result = robot.export("run", f"{at}.keras", **wish, verbose=False)
        assert (result.point, result.accuracy_drop) == (point, point.accuracy_drop)
        clean, robust = exact(f"{at}.keras", "val", 0.1)
        assert (clean, robust) == (point.clean_accuracy, pytest.approx(point.robustness, abs=0.05))
        assert (result.clean_accuracy, result.robustness) == exact(f"{at}.keras", "test", 0.1)
        assert ("below the run's target of 70%" in result.verdict) == (result.interval[1] < 0.7)
    assert not list(Path().glob(".partial*"))


@pytest.mark.skipif(ON_JAX, reason="The converter is TensorFlow's.")
def test_an_int8_file_keeps_the_limit_in_its_own_runtime(costly, command):
    from ai_edge_litert.interpreter import Interpreter

    status, result, _ = command("export", "run", "--format", "int8", "--max-accuracy-drop", "15%")
    within = [point.robustness for point in costly.front if point.accuracy_drop <= 0.15]
    assert (status, result["point"]["robustness"]) == (0, max(within))
    runner = Interpreter("model-int8.tflite").get_signature_runner()
    scale, zero = runner.get_input_details()["images"]["quantization"]
    data = costly_data()
    levels = np.int8(np.clip(np.rint(data["x_val"] / scale) + zero, -128, 127))
    answers = [next(iter(runner(images=one[None]).values())).argmax() for one in levels]
    lost = costly.history[0].clean_accuracy - np.mean(answers == data["y_val"])
    assert result["accuracy_drop"] == pytest.approx(lost)
    assert lost <= 0.15
    assert result["conversion"]["samples"] == result["samples"] == 300


def test_a_file_that_breaks_the_limit_gives_way_to_the_next_point(costly, monkeypatch):
    drops = iter([0.9, 0.2])
    monkeypatch.setattr("robot.runs.finished.FinishedRun.accuracy_drop", lambda *_: next(drops, 1))
    options = {"max_accuracy_drop": 0.5, "attack": "standard", "verbose": False}
    ranked = sorted(costly.front, key=lambda one: (-one.robustness, one.accuracy_drop))
    assert robot.export(costly.but(paths={"run": "run"}), "a.keras", **options).point == ranked[1]
    with pytest.raises(robot.RobotError, match="every point loses more"):
        robot.export("run", "b.keras", **options)
    assert not Path("b.keras").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "Name a run folder or a model"),
        ("run --round 99", "no such point. It has --round 0 (at 100.0% clean)"),
        ("run --round 0 --blend 0.2", "Choose by one of"),
        ("run/model.keras --round 1", "Name its folder"),
        ("run --format int9", "knows no format 'int9'"),
        ("run --out run/model.keras", "never overwritten"),
        ("run --out a.onnx --format keras", "takes the name of a .keras file"),
        ("run --eps auto", "Only robot harden"),
    ],
)
def test_bad_input_to_export_is_named(costly, command, arguments, cause):
    status, result, _ = command("export", *arguments.split())
    assert (status, cause in result["error"]) == (2, True), result


def test_export_refuses_another_model_in_the_folder_and_a_limit_on_other_data(costly, command):
    np.savez("other.npz", **costly_data() | {"y_test": 1 - costly_data()["y_test"]})
    error = command("export", "run", "--data", "other.npz", "--max-accuracy-drop", 0.1)[1]["error"]
    assert "The data is not what" in error
    shutil.copy("run/front/round-0.npz", f"run/front/round-{costly.front[-1].round}.npz")
    error = command("export", "run", "--round", costly.front[-1].round)[1]["error"]
    assert "is not the one that the run wrote" in error
    shutil.copy("run/most-robust.keras", "run/model.keras")
    assert "not the model that this run wrote" in command("export", "run")[1]["error"]


def test_a_plain_model_and_a_run_of_release_2_are_exported(command, toy):
    quick = "--attack", "standard"
    status, result, _ = command("export", *toy, *quick, "--out", "plain.keras")
    assert (status, result["point"], result["robustness"]) == (0, None, 0)
    folder = copy_stored("release-2/harden")
    status, result, _ = command("export", folder, *quick, "--held-out")
    old, new = (keras.saving.load_model(one / "model.keras") for one in (folder, Path()))
    assert status == 0, result
    assert all(map(np.array_equal, old.get_weights(), new.get_weights()))


def test_the_front_stays_within_its_budget():
    settings = {"target": 0.7, "max_rounds": 3, "out": "run", "front_megabytes": 0.004}
    result = harden(accurate_model(), costly_data(), **settings)
    assert 0 < sum(path.stat().st_size for path in Path("run/front").iterdir()) <= 4000
    assert 2 == len(list(Path("run/front").iterdir())) >= len(result.front) - 1


def test_a_blend_is_saved_where_every_round_breaks_the_accuracy_limit():
    settings = {"target": 0.9, "max_rounds": 2, "round_seeds": 1024, "max_accuracy_drop": 0.1}
    result = harden(accurate_model(), costly_data(), out="run", eps=0.06, **settings)
    assert min(1 - one.clean_accuracy for one in result.history[1:]) > 0.1
    assert (result.status, result.blend is None) == ("not_met", False)
    clean, robust = exact("run/model.keras", "val", 0.06)
    assert (clean >= 0.9, robust > 0.1) == (True, True)
    assert result.after.robustness == exact("run/model.keras", "test", 0.06)[1]
    exported = robot.export("run", "a.keras", data=costly_data(), attack="standard", verbose=False)
    assert (exported.point.blend, exported.robustness) == (result.blend, result.after.robustness)


def auto(**settings):
    usual = {"eps": "auto", "target": 0.6, "max_rounds": 3, "out": "run"}
    return harden(accurate_model(), costly_data(), **usual | settings)


@pytest.mark.usefixtures("_short_square")
def test_the_radius_that_is_found_holds_and_one_a_fifth_larger_would_not():
    result = auto(max_accuracy_drop=0.03, confirm=True)
    assert (result.status, result.confirmed) == ("met", True)
    clean, robust = exact("run/model.keras", "val", result.eps)
    assert (clean >= 0.97, robust > 0.62) == (True, True)
    assert exact("run/model.keras", "val", 1.2 * result.eps)[1] < 0.6
    assert result.after.robustness >= exact("run/model.keras", "test", result.eps)[1] > 0.55
    assert yaml.safe_load(Path("run/config.yaml").read_text())["eps"] == result.eps
    assert robot.export("run", "a.keras", data=costly_data(), verbose=False).eps == result.eps

    assert auto(max_accuracy_drop=0.03, confirm=True, resume=True).history == result.history
    for change in ({"eps": 0.1}, {"target": 0.7}):
        with pytest.raises(robot.RobotError, match="--resume cannot change"):
            auto(max_accuracy_drop=0.03, resume=True, **change)


def test_a_looser_limit_buys_a_larger_radius_also_after_a_kill(killed_after_round_1):
    result = auto(max_accuracy_drop=0.3, max_rounds=9)
    assert (result.status, result.eps > 1.5 * WEAK) == ("met", True)
    resumed = auto(max_accuracy_drop=0.3, max_rounds=9, out=killed_after_round_1, resume=True)
    assert resumed.eps == result.eps
    np.testing.assert_array_equal(weights(resumed), weights(result))


def test_no_radius_is_sought_where_none_can_be_found():
    with pytest.raises(robot.RobotError, match="takes no --threat"):
        auto(attack="proof")
    data = costly_data()
    data["y_val"][::4] ^= 1
    with pytest.raises(robot.RobotError, match="surely below the model's clean accuracy"):
        harden(accurate_model(), data, eps="auto", target=0.9, out="run")
    assert not Path("run").exists()
