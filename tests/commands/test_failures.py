"""`images.csv` and `failures/`, checked against plain Keras."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import robot
from robot.engine import keras
from robot.evaluation.measure import Evaluator
from robot.evaluation.outcomes import outcomes_of
from robot.report import failures, image_files
from robot.runs.rundir import RunFolder
from robot.threats.balls import Ball
from tests.helpers import blobs, fragile_model, linear, linear_model, split_of, wrap


def listed(folder):
    with Path(folder, "images.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def loaded(path):
    if path.endswith(".npy"):
        return np.load(path)
    return keras.utils.img_to_array(keras.utils.load_img(path, color_mode="grayscale")) / 255


def answer(model, image, names="012"):
    return names[np.argmax(model(np.reshape(image, (1, 6, 6, 1)).astype(np.float32)))]


def test_a_hardening_lists_each_test_image_before_and_after(unfinished):
    rows, model = listed("run"), keras.saving.load_model("run/model.keras")
    for column, figures in (("outcome", unfinished.after), ("outcome_before", unfinished.before)):
        assert np.mean([row[column] == "robust" for row in rows]) == figures.robustness
    removed = Counter(row["broken_by"] for row in rows)
    assert all(removed[step.attack] == step.removed for step in unfinished.after.steps)
    saved, images = [row for row in rows if row["failure_file"]], blobs()["x_test"] / 255
    assert len(saved) == len(list(Path("run/failures").iterdir())) > 0
    for row in saved[:10]:
        seed, test = images[int(row["image"].split()[-1])], loaded(row["failure_file"])
        assert row["class"] == answer(model, seed) != answer(model, test)
        scores = np.asarray(model(test[None]))[0]  # The two wrong classes may tie.
        assert scores[int(row["attacked_answer"])] == pytest.approx(scores.max(), abs=1e-5)
        assert np.abs(test[..., 0] - seed).max() <= 0.1 + 1e-6


@pytest.mark.usefixtures("unfinished")
@pytest.mark.parametrize("name", ["images.csv", "failures/mine.txt"])
def test_a_resumed_run_replaces_nothing_that_the_user_changed(name):
    Path("run", name).write_text("My notes.")
    with pytest.raises(robot.RobotError, match="never overwritten"):
        robot.harden(out="run", resume=True, max_rounds=2, verbose=False)
    assert Path("run", name).read_text() == "My notes."


def test_the_paths_of_photographs_open_and_a_smaller_radius_keeps_its_failures(tmp_path):
    names, data, model = ["<b>, a", "=b", "é"], blobs((1, 1, 4)), fragile_model()
    for at, (image, label) in enumerate(zip(data["x_test"], data["y_test"], strict=True)):
        (folder := Path("-photos", names[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{at}.png")
    settings = {"eps": [0.09, 0.1], "attack": "standard", "input_range": (0, 1), "verbose": False}
    robot.evaluate(model, tmp_path / "-photos", out=tmp_path / "run", **settings)
    assert str(tmp_path) not in Path("run/images.csv").read_text()
    assert str(tmp_path) not in Path("run/report.html").read_text()
    rows = listed("run")
    assert len(rows) == 12
    assert {row["broken_by"] for row in rows} == {"smaller radii"}
    for row in rows:
        for file, column in (("file", "clean_answer"), ("failure_file", "attacked_answer")):
            assert answer(model, loaded(row[file]), ["<b>, a", "'=b", "é"]) == row[column]
        assert float(row["clean_margin"]) > 0 > float(row["attacked_margin"])


def saved(classifier, split, threat, attacked=None):
    measured = Evaluator(classifier, threat).measure(split.sample(attacked), probe=False)
    image_files.save(RunFolder(Path()), outcomes_of(split, measured), tuple("012"), {})
    return listed(".")


@pytest.mark.parametrize(("levels", "suffix"), [(1.6, ".npy"), (2.6, ".png")])
def test_a_test_is_rounded_only_if_it_then_still_fails_within_the_ball(levels, suffix):
    """The model is wrong once every pixel is 1.5 levels brighter."""
    model = linear_model(np.tile([0.0, 1.0], (36, 1)), np.array([36 * 101.5 / 255, 0]))
    seeds = np.full((1, 6, 6, 1), 100 / 255, np.float32)
    [row] = saved(wrap(model), split_of(seeds, np.zeros(1, int)), Ball("linf", levels / 255))
    test = loaded(row["failure_file"])
    assert (Path(row["failure_file"]).suffix, answer(model, test)) == (suffix, "1")
    assert np.abs(test - seeds).max() <= levels / 255 + 1e-6
    margin = 36 * 101.5 / 255 - test.sum()
    assert float(row["attacked_margin"]) == pytest.approx(margin, abs=1e-3)


def test_the_worst_of_each_class_are_kept_and_images_beyond_the_sample_say_so(monkeypatch):
    monkeypatch.setattr("robot.evaluation.answers._MOST_TESTS", 3)
    monkeypatch.setattr("robot.evaluation.portions._VALUES_PER_CHUNK", 36 * 16)
    problem = linear(3)
    rows = saved(problem.classifier, split_of(problem.images, problem.labels), Ball("l2", 0.5), 48)
    assert [row["outcome"] == "not attacked" for row in rows] == [False] * 48 + [True] * 16
    assert not any(row["tested_by"] or row["clean_answer"] for row in rows[48:])
    broken = [row for row in rows if row["outcome"] == "broken"]
    worst = {r["class"]: r for r in sorted(broken, key=lambda row: -float(row["attacked_margin"]))}
    assert [row for row in rows if row["failure_file"]] == [r for r in rows if r in worst.values()]


def test_an_unchanged_image_is_shown_with_the_reason_that_the_baseline_gets_it_right():
    problem = linear(3)
    split = split_of(problem.images, np.r_[(problem.labels[0] + 1) % 3, problem.labels[1:]])
    measured = Evaluator(problem.classifier, Ball("l2", 0.5)).measure(split, probe=False)
    found = outcomes_of(split, measured._replace(regressions=[0]))
    gallery = failures.gallery(found.evidence(), "012")
    assert gallery.note.startswith("First come unchanged images")
    first, *rest = (one.remark for one in gallery.exhibits)
    assert (first, set(rest)) == ("without any change; the baseline gets it right", {""})
