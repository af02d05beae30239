"""No image that a model was trained on is scored as held out."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import robot
from robot.base.files import cache_folder
from robot.engine import keras
from tests import helpers
from tests.helpers import blobs, fragile_model, linear_model, rng

QUICK = helpers.QUICK | {"input_range": (0, 1)}
FAST = {"attack": "standard", "verbose": False, "input_range": (0, 1)}


def everything():
    """All 600 images of `blobs` as one split, in another order, and as floats."""
    data, order = blobs(), rng().permutation(600)
    x, y = (np.concatenate([data[f"{k}_{s}"] for s in ("train", "val", "test")]) for k in "xy")
    return x[order] / np.float32(255), y[order]


def left_out(result):
    return sum(entry.count for entry in result.data.left_out)


def held_out(briefing):
    return briefing.data.splits[briefing.data.scored].images


def test_seen_images_are_left_out_and_counted_whatever_the_saved_form(briefed):
    keras.saving.save_model(fragile_model(), "old.h5")
    result = helpers.harden("old.h5", export="tflite,onnx", out="run")
    result.model.save("saved-again.keras")
    forms = [{"model": form} for form in (result.model, "saved-again.keras", "run/model.h5")]
    forms += [{"model": "run/model.keras"}, {"model": fragile_model, "weights": "run/model.h5"}]
    forms += [{"model": f"run/model.{k}", "source": fragile_model()} for k in ("tflite", "onnx")]
    forms += [{"model": fragile_model(), "baseline": "run/model.keras"}]
    for form in forms:
        found = briefed(robot.evaluate, data=everything(), eps=0.001, **FAST, **form)
        assert (held_out(found), left_out(found)) == (120, 480), form
        assert "480 images" in found.lines["unused"]
    with pytest.raises(robot.RobotError, match="validated --baseline on 480 of these images"):
        robot.evaluate("old.h5", everything(), baseline="saved-again.keras", **FAST)
    assert held_out(briefed(robot.evaluate, "old.h5", everything(), **FAST)) == 600


@pytest.mark.usefixtures("met")
def test_only_seen_images_are_refused_unless_the_training_split_is_asked_for():
    model, data = "run/model.keras", blobs()
    with pytest.raises(robot.RobotError, match=r"None of the given images is held out.*360 images"):
        robot.evaluate(model, (data["x_train"], data["y_train"]), **FAST)
    assert robot.evaluate(model, data, split="train", **FAST).samples == 360


def test_the_images_of_the_user_s_own_fit_are_left_out_too(briefed):
    model, data = fragile_model(), blobs()
    model.compile("adam", "sparse_categorical_crossentropy")
    images = data["x_train"][..., None] / np.float32(255)
    robot.RobustModel(model, eps=0.1, input_range=(0, 1)).fit(images, data["y_train"], verbose=0)
    model.save("own.keras")
    assert held_out(briefed(robot.evaluate, "own.keras", everything(), eps=0.1, **FAST)) == 240


@pytest.mark.parametrize("other", ["val", "test"])
def test_the_half_that_chose_the_round_is_left_out_whatever_its_split_is_called(briefed, other):
    data = {key: values for key, values in blobs().items() if key[2:] in ("train", other)}
    model = robot.harden(fragile_model(), data, **QUICK | {"max_rounds": 1}).model
    found = briefed(robot.evaluate, model, data, **FAST)
    assert (held_out(found), left_out(found)) == (60, 60)


@pytest.mark.usefixtures("met")
def test_a_second_hardening_keeps_the_first_one_s_images_out():
    result = robot.harden("run/model.keras", everything(), 0.1, max_rounds=0, out="next", **QUICK)
    assert 0 < result.after.samples < 30 < left_out(result)
    data = blobs()["x_val"], blobs()["y_val"]
    with pytest.raises(robot.RobotError, match="None of the given images"):
        robot.evaluate("next/model.keras", data, **FAST)


def test_the_file_that_ships_names_the_record_and_holds_nothing_about_the_images(
    met, unfinished_folder
):
    [record] = Path("run").glob("seen-*.npz")
    with zipfile.ZipFile("run/model.keras") as archive:
        notes = "".join(archive.read(n).decode() for n in archive.namelist() if "robot" in n)
    assert record.name in notes
    assert len(notes) < 400
    assert met.provenance["data_sha256"] not in notes
    [other] = unfinished_folder.glob("run/seen-*.npz")
    assert other.name != record.name  # The name cannot be computed from the data.


@pytest.mark.usefixtures("met")
def test_a_copy_finds_the_record_in_the_cache_and_without_any_it_passes_no_gate(briefed):
    shutil.copy("run/model.keras", "shipped.keras")
    assert robot.evaluate("shipped.keras", everything(), **FAST).samples == 120
    shutil.rmtree(cache_folder())
    assert held_out(briefed(robot.evaluate, "run/model.keras", everything(), **FAST)) == 120
    with pytest.raises(robot.RobotError, match=r"seen-\w+\.npz, is missing.*--held-out"):
        robot.evaluate("shipped.keras", everything(), require=0, **FAST)
    assert (
        robot.evaluate("shipped.keras", blobs(), require=0, held_out=True, **FAST).status == "met"
    )


def test_an_image_in_two_splits_is_scored_in_neither_of_the_held_out_ones():
    data = blobs()
    data["x_test"][:30], data["y_test"][:30] = data["x_train"][:30], data["y_train"][:30]
    measured = robot.evaluate(fragile_model(), data, **FAST)
    retrained = robot.harden(fragile_model(), data, max_rounds=0, **QUICK)
    assert (measured.samples, retrained.after.samples, left_out(retrained)) == (90, 90, 30)


def test_one_folder_that_the_given_model_knows_by_heart_is_refused_before_any_work(briefed):
    images = gaussian_filter(rng().normal(size=(200, 16, 16)), (0, 1.2, 1.2)) + 0.5
    images, labels = np.rint(images.clip(0, 1) * 255) / 255, np.arange(200) % 4
    kernel = np.linalg.pinv(images.reshape(200, -1)) @ np.eye(4)[labels] * 8
    model = linear_model(kernel, np.zeros(4), (16, 16, 1))
    settings = QUICK | {"target": 0.3, "max_rounds": 0, "out": "run"}
    with pytest.raises(robot.RobotError, match=r"seems to have been trained on them.*--test-data"):
        robot.harden(model, (images, labels), **settings)
    assert not Path("run").exists()
    halves = (images[:100], labels[:100]), (images[100:], labels[100:])
    with pytest.raises(robot.RobotError, match="seems to have been trained on them"):
        robot.evaluate(model, halves, require=0.1, **FAST)
    assert not briefed(robot.harden, model, (images, labels), held_out=True, **settings).doubts
