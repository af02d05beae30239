"""fuzz, select, retrain, evaluate --suite and coverage."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import robot
from robot.engine import keras
from robot.evaluation.suites.suite_file import read_suite
from robot.evaluation.suites.suite_images import to_8_bit
from robot.methods.attacks.gradient import FGSM
from robot.threats.balls import Ball
from tests.helpers import blobs, fragile_model, linear_model, rng

EVALUATE = "evaluate", "--attack", "standard"


def wrong(model, images, labels):
    return np.argmax(model(images), axis=1) != labels


def test_the_steps_in_a_row(command, toy):
    status, made, _ = command("fuzz", *toy, "--generator", "fgsm+pgd", "--samples", 300)
    assert (status, made["tests"], made["seeds_broken"], made["outside_ball"]) == (0, 600, 300, 0)
    with np.load("suite.npz") as suite:
        assert set(suite) == {
            "header", "tests", "seeds", "seed_indices", "labels", "predictions",
            "zol", "fol", "gini",
        }  # fmt: skip
        assert (
            made["format_version"] == json.loads(suite["header"].tobytes())["format_version"] == 2
        )
        assert np.abs(suite["tests"] - suite["seeds"][suite["seed_indices"]]).max() < 0.1001
        assert wrong(fragile_model(), suite["tests"], suite["labels"]).sum() == made["failures"]
        assert not wrong(
            fragile_model(), suite["seeds"][suite["seed_indices"]], suite["labels"]
        ).any()
        highest = np.sort(suite["zol"])[300:]

    assert command("select", "suite.npz", "--selector", "zol", "--keep", "50%")[1]["tests"] == 300
    np.testing.assert_array_equal(np.sort(read_suite(Path("selected.npz")).suite.zol), highest)

    _, trained, _ = command(
        "retrain", "selected.npz", *toy[:4], "--learning-rate", 0.05, "--epochs", 5
    )
    assert trained["eps"] == 0.1
    assert (trained["suite_before"]["accuracy"], trained["before"]["robustness"]) == (0, 0)
    assert trained["after"]["frozen_accuracy"] > 0.9

    _, replayed, _ = command(*EVALUATE, "--model", "retrained.keras", "--suite", "suite.npz")
    with np.load("suite.npz") as suite:
        failing = wrong(keras.saving.load_model("retrained.keras"), suite["tests"], suite["labels"])
    assert (replayed["suite"]["tests"], replayed["suite"]["failures"]) == (600, failing.sum())
    assert (replayed["samples"], replayed["eps"]) == (300, 0.1)
    assert "seeds stand in" in replayed["warnings"][-1]

    _, covered, _ = command("coverage", "suite.npz", *toy[:4], "--sections", 10)
    assert (covered["samples"], covered["neurons"], covered["seed_coverage"]["nbc"]) == (600, 3, 0)
    assert covered["coverage"]["nbc"] > 0
    assert covered["dsa"]["median"] > 0

    for arguments, message in (
        (["fuzz", *toy], "never overwritten"),
        (["fuzz", *toy, "--out", "x.csv"], ".npz file"),
        (["fuzz", *toy, "--out", "x.npz", "--export-images", "."], "empty folder"),
        (["select", "suite.npz", "--out", "x.npz", "--selector", "surprise"], "--data"),
        (["select", "blobs.npz", "--out", "x.npz"], "not a suite"),
        (["select", "fragile.keras", "--out", "x.npz"], "not a suite"),
        (["select", "--out", "x.npz"], "--suite"),
        (["retrain", "suite.npz", "--out", "x.keras"], "--model and --data"),
        (["evaluate", "--suite", "suite.npz"], "Pass --model"),
        (["coverage", "suite.npz"], "--model and --data"),
        (["coverage", *toy[:4], "--layer", "x"], "no neurons in a layer"),
    ):
        status, _, shown = command(*arguments)
        assert status == 2
        assert message in shown
    assert not list(Path().glob("x.*"))


def test_a_suite_from_test_seeds_is_not_trained_on(command, toy):
    command("fuzz", *toy, "--generator", "fgsm", "--split", "test")
    assert "All of the suite's seeds are test images" in command("retrain", "suite.npz", *toy)[2]


LAYOUTS = {
    "one-hot": lambda x, y: {"advs": x.astype(np.float64), "labels": np.eye(3)[y]},
    "batches of one": lambda x, y: {"advs": x[:, None], "labels": np.eye(3)[y][:, None]},
    "8-bit": lambda x, y: {"advs": np.rint(x[..., 0] * 255).astype(np.uint8), "labels": y},
    "unclipped levels": lambda x, y: {"x": np.where(x == 0, -6, x * 255), "y": y},
    "unclipped": lambda x, y: {"advs": np.where(x == 1, 1.4, x), "labels": y[:, None]},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_suites_of_other_tools(layout):
    images, labels = rng().integers(0, 256, (30, 6, 6, 1)) / np.float32(255), np.arange(30) % 3
    np.savez("theirs.npz", **LAYOUTS[layout](images, labels))
    suite = read_suite(Path("theirs.npz")).suite
    np.testing.assert_allclose(suite.tests, images, atol=1e-6)
    np.testing.assert_array_equal(suite.labels, labels)


def test_a_foreign_suite_is_scored_and_keeps_its_own_fol(command, toy):
    images, labels = rng().random((30, 6, 6, 1), np.float32), np.arange(30) % 3
    np.savez("theirs.npz", advs=images, labels=labels, fols=np.arange(30.0))
    assert "needs the model" in command("select", "theirs.npz")[2]
    _, kept, _ = command("select", "theirs.npz", *toy[:4], "--count", 4)
    assert kept["seeds_broken"] is None
    assert sorted(read_suite(Path("selected.npz")).suite.fol) == [0, 1, 28, 29]
    replayed = command(*EVALUATE, *toy, "--suite", "theirs.npz")[1]["suite"]
    assert replayed["failures"] == wrong(fragile_model(), images, labels).sum()
    np.savez("wide.npz", advs=images * 7 - 3, labels=labels, header="theirs")
    scales = ["--suite-range", -3, 4, "--data-range", 0, 255]
    assert command(*EVALUATE, *toy, "--suite", "wide.npz", *scales)[1]["suite"] == replayed
    assert "with --data" in command(*EVALUATE, *toy[:2], "--suite", "theirs.npz")[2]
    for arrays, message in (
        ({"advs": images[:, :5], "labels": labels}, "5x6x1"),
        ({"advs": images, "labels": labels + 1}, "label 3"),
        ({"advs": images, "labels": labels[:9]}, "30 images but 9 labels"),
        ({"advs": images * np.nan, "labels": labels}, "NaN"),
        ({"advs": images[:0], "labels": labels[:0]}, "no tests"),
        ({"advs": np.array([None]), "labels": labels}, "Python objects"),
        ({"advs": images * 7 - 3, "labels": labels}, "--suite-range LOW HIGH"),
    ):
        np.savez("bad.npz", **arrays)
        status, _, shown = command(*EVALUATE, *toy, "--suite", "bad.npz")
        assert status == 2
        assert message in shown


def test_exported_failures_are_those_of_the_files(command, toy):
    model = fragile_model()
    model.set_weights([model.get_weights()[0], np.array([0, 1e-4, 2e-4])])  # No exact ties.
    model.save("fragile.keras")
    _, result, _ = command(
        "fuzz", *toy, "--eps", "9.9/255", "--generator", "pgd", "--export-images", "png"
    )
    with Path("png/index.csv").open() as index:
        rows = list(csv.DictReader(index))
    images = np.stack([Image.open(Path("png", row["file"])) for row in rows])[
        ..., None
    ] / np.float32(255)
    failing = wrong(model, images, [int(row["label"]) for row in rows])
    assert failing.tolist() == [row["fails"] == "1" for row in rows]
    assert 0 < failing.sum() == result["failures"] < result["failures_before_rounding"]
    np.testing.assert_allclose(read_suite(Path("suite.npz")).suite.tests, images, atol=1e-6)


@pytest.mark.parametrize("threat", [Ball("linf", 0.3), Ball("linf", 8 / 255), Ball("l2", 0.5)])
def test_rounding_never_leaves_the_ball(threat):
    seeds = (rng().integers(0, 256, (200, 6, 6, 1)) / 255).astype(np.float32)
    tests = np.asarray(
        threat.project(seeds + rng(1).normal(size=seeds.shape).astype(np.float32), seeds)
    )
    rounded = to_8_bit(tests, seeds, threat) / np.float32(255)
    assert not threat.excludes(rounded, seeds).any()
    assert np.abs(rounded - tests).max() < 1 / 255


def test_peer_models(command, toy):
    sturdy = linear_model(np.eye(36, 3, dtype=np.float32) * 9, np.zeros(3))
    sturdy.save("peer.keras")
    flags = [*toy, "--input-range", 0, 1, "--generator", "deepxplore", "--protocol", "paper"]
    _, result, _ = command(
        "fuzz", *flags, "--peer-model", "peer.keras", "--peer-model", "fragile.keras"
    )
    assert result["failures"] > 100
    suite = read_suite(Path("suite.npz")).suite
    assert not wrong(sturdy, suite.tests, suite.labels).any()
    linear_model(np.eye(36, 4, dtype=np.float32), np.zeros(4)).save("four.keras")
    assert "4 classes" in command("fuzz", *flags, "--peer-model", "four.keras", "--out", "x.npz")[2]
    assert "deepxplore" in command("harden", *toy, "--peer-model", "peer.keras")[2]
    in_python = robot.fuzz(
        fragile_model(), blobs(), generator="deepxplore", protocol="paper", eps=0.1,
        peer_models=[sturdy, fragile_model()], input_range=(0, 1), verbose=False,
    )  # fmt: skip
    np.testing.assert_array_equal(in_python.suite.tests, suite.tests)


def test_steps_chain_in_python_on_a_single_split():
    single, quiet = (blobs()["x_train"], blobs()["y_train"]), {"verbose": False}
    made = robot.fuzz(fragile_model(), single, generator=FGSM, eps=0.1, **quiet)
    kept = robot.select(made, "all", **quiet)
    result = robot.retrain(fragile_model(), single, kept, epochs=1, learning_rate=0.01, **quiet)
    assert (made.tests, result.suite_after.tests, result.eps) == (360, 324, 0.1)


def test_a_lone_hard_seed_is_replayed_in_the_range_that_it_was_made_in(command, toy):
    data = blobs()
    data["y_train"][0] = 1
    np.savez("blobs.npz", **data)
    _, made, _ = command("fuzz", *toy, "--generator", "fgsm", "--eps", 1e-6)
    assert (made["failures"], made["seeds_already_wrong"]) == (1, 1)
    command("select", "suite.npz", "--selector", "zol", "--count", 1)
    _, result, _ = command(*EVALUATE, *toy[:2], "--suite", "selected.npz")
    assert result["suite"]["failures"] == 1
    assert "0..1 (stored in the suite)" in result["understood"]["input"]
    linear_model(np.eye(36, 3, dtype=np.float32), np.zeros(3)).save("other.keras")
    assert (
        "too few seeds"
        in command(*EVALUATE, "--model", "other.keras", "--suite", "selected.npz")[2]
    )
