"""A result says which images it describes, and every doubtful guess reaches its verdict."""

import functools
import json
import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import robot
from robot import cli
from robot.engine import keras, ops
from tests.data.test_layouts import picture
from tests.helpers import QUICK, SHAPE, blobs, fragile_model, linear_model, mnist, rng

layers, BLOBS, TEST = keras.layers, blobs(), mnist(100)
TOY = {"eps": 0.034, "attack": "standard", "input_range": (0, 1), "verbose": False}


def without(*splits):
    return {key: value for key, value in BLOBS.items() if key.partition("_")[2] not in splits}


def test_evaluate_scores_the_whole_of_a_given_test_split_and_says_where_it_came_from(briefed):
    result = robot.evaluate(fragile_model(), without("val"), **TOY)
    control = robot.evaluate(fragile_model(), without("val", "train"), **TOY)
    assert (result.split, result.samples, result.robustness) == ("test", 120, control.robustness)
    assert "x_test" in result.data.splits[result.data.scored].source
    assert "x_test" in result.understood["scored"]
    named = briefed(robot.evaluate, fragile_model(), without("val"), split="test", **TOY)
    assert named.data.splits["test"].images == 60


def test_training_images_are_never_scored_as_if_held_out():
    result = robot.evaluate(fragile_model(), without("val", "test"), **TOY)
    assert (result.split, result.data.scored) == ("train", "train")
    assert "train images" in result.verdict
    assert "Only training images" in result.warnings[0]


@pytest.mark.parametrize("data", [without("val"), (BLOBS["x_train"], BLOBS["y_train"])])
def test_a_hardened_model_is_scored_on_images_that_it_neither_learned_nor_was_chosen_on(data):
    run = robot.harden(fragile_model(), data, 0.5, max_rounds=1, **QUICK | TOY)
    for model in (run.model, run.paths["model"]):
        again = robot.evaluate(model, data, **TOY)
        assert (again.samples, again.robustness) == (run.after.samples, run.after.robustness)


def test_a_class_that_goes_untested_is_named(briefed):
    labels = BLOBS["y_train"]
    keep = (labels < 2) | (np.arange(len(labels)) >= len(labels) - 2)
    data, names = (BLOBS["x_train"][keep], labels[keep]), "ant,bee,rare"
    run = briefed(robot.harden, fragile_model(), data, 0.5, classes=names, **QUICK | TOY)
    lacking = [warning.split()[1] for warning in run.warnings if warning.endswith(": rare.")]
    assert lacking == ["validation", "test"]
    two = {**BLOBS, "x_test": BLOBS["x_test"][:80], "y_test": BLOBS["y_test"][:80]}
    [warning] = briefed(robot.evaluate, fragile_model(), two, classes=names, **TOY).warnings
    assert warning.endswith(": rare.")


@functools.cache
def digits_model(mean=0.0, std=1.0, last="softmax"):
    keras.utils.set_random_seed(0)
    parts = [layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(10, last)]
    model = keras.Sequential([keras.Input((28, 28, 1)), *parts])
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    images, labels = mnist(3000, "train")
    model.fit((images - mean) / std, labels, epochs=3, batch_size=64, verbose=0)
    return model


def score(model, data=TEST, **settings):
    return robot.evaluate(model, data, eps=0.05, attack="standard", **{"verbose": False} | settings)


def test_standardised_pixels_are_found_and_said_to_be_a_guess(capsys, briefed):
    digits_model(0.1307, 0.3081).save("m.keras")
    np.savez("test.npz", x=mnist(500)[0], y=mnist(500)[1])
    stated = score("m.keras", "test.npz", mean=0.1307, std=0.3081)
    flags = [
        "--model",
        "m.keras",
        "--data",
        "test.npz",
        "--eps",
        "0.05",
        "--attack",
        "standard",
        "--out",
        "e",
    ]
    assert cli.run(["evaluate", *flags]) == 0
    found = json.loads(Path("e/summary.json").read_text())
    assert (found["robustness"], found["rests_on_a_guess"]) == (stated.robustness, True)
    assert "guess about the input convention" in found["verdict"]
    for shown in (found["warnings"][0], capsys.readouterr().out, Path("e/report.html").read_text()):
        assert "--mean 0.1307 --std 0.3081" in shown
    assert (stated.warnings, stated.rests_on_a_guess) == ((), False)
    kept = briefed(score, "m.keras", "test.npz", guess_standardisation=False)
    assert "mean" not in kept.lines["input"]
    assert "--mean 0.1307" in kept.warnings[0]


def test_a_plain_model_draws_no_warning():
    result = score(digits_model())
    assert ("range 0..1 (" in result.understood["input"], result.warnings) == (True, ())


@pytest.mark.parametrize(
    ("convert", "flags"),
    [
        (lambda x: (x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], "--mean 0.485,0.456,0.406"),
        (lambda x: 255 * x[..., ::-1] - [103.939, 116.779, 123.68], "123.68 --channel-order bgr"),
    ],
)
def test_the_conventions_of_imagenet(briefed, convert, flags):
    """Each class is a colour, and the model answers with the nearest of them."""
    colours, labels = rng().uniform(0.05, 0.6, (12, 1, 1, 3)), np.arange(240) % 12
    images = (colours[labels] + rng(1).normal(0, 0.02, (240, 2, 2, 3))).clip(0, 1)
    centres = convert(np.tile(colours, (1, 2, 2, 1))).reshape(12, -1)
    weights, bias = centres.T / centres.var(), -(centres**2).sum(axis=1) / 2 / centres.var()
    result = briefed(score, linear_model(weights, bias, (2, 2, 3)), (images, labels))
    assert float(result.lines["accuracy"].partition("%")[0]) > 90
    assert flags in result.warnings[0].split(", and robustness")[0]


class AlwaysNoisy(keras.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.seeds = keras.random.SeedGenerator(0)

    def call(self, images):
        return images + keras.random.normal(ops.shape(images), stddev=0.5, seed=self.seeds)


def test_a_wide_range_does_not_win_by_drowning_a_models_own_noise(briefed):
    result = briefed(
        score, keras.Sequential([keras.Input((28, 28, 1)), AlwaysNoisy(), digits_model()])
    )
    assert "range 0..1 (" in result.lines["input"]
    assert "random" in result.warnings[0]
    assert "--input-range 0 255" in result.warnings[0]


def test_two_swapped_classes_of_ten_are_a_warning():
    images, labels = mnist(200)
    result = score(digits_model(), (images, np.array([*range(8), 9, 8])[labels]))
    assert "--classes 0,1,2,3,4,5,6,7,9,8" in result.warnings[0]
    assert "class order" in result.verdict


@pytest.mark.parametrize("sharpness", [1, 100])
def test_sigmoid_units_are_judged_by_the_largest_output(sharpness):
    parts = [digits_model(last=None), layers.Rescaling(sharpness), layers.Activation("sigmoid")]
    model = keras.Sequential([keras.Input((28, 28, 1)), *parts])
    parts[0].set_weights(digits_model().get_weights())
    answers = model.predict(TEST[0], verbose=0).argmax(axis=1)
    result = score(model, input_range=(0, 1))
    assert result.clean_accuracy == np.mean(answers == TEST[1])
    assert result.robustness <= score(digits_model()).robustness + 0.02
    assert "largest output" in result.warnings[0]


def test_a_radius_beyond_the_diameter_is_refused_and_one_within_it_breaks_all():
    for eps, cause in ((1e30, "limit"), (6.1, "exceeds 6,")):
        with pytest.raises(robot.RobotError, match=cause):
            robot.evaluate(fragile_model(), BLOBS, norm="l2", **TOY | {"eps": eps})
    assert robot.evaluate(fragile_model(), BLOBS, norm="l2", **TOY | {"eps": 6}).robustness == 0


def test_names_that_are_not_utf_8(command):
    odd = os.fsdecode(b"caf\xe9")
    for at, (image, label) in enumerate(zip(BLOBS["x_train"], BLOBS["y_train"], strict=True)):
        picture(f"{odd}/{['a', 'b', odd][label]}/{odd}{at}.png", image)
    fragile_model().save("m.keras")
    flags = ["--model", Path("m.keras").rename(f"{odd}.keras"), "--data", odd, "--eps", 0.1]
    status, result, _ = command("evaluate", *flags, "--attack", "standard", "--out", f"{odd}-e")
    assert (status, result["classes"][2]["name"]) == (0, "caf\\xe9")
    run = [
        "--out",
        f"{odd}-h",
        "--no-confirm",
        "--no-audit",
        "--set",
        "round_seeds=64",
        "--max-rounds",
    ]
    assert command("harden", *flags, "--input-range", 0, 1, *run, 0)[0] == 3
    assert command("harden", "--resume", *run, 1)[0] in (0, 3)
    assert command("report", f"{odd}-h")[0] == 0


def test_nan_weights_are_named_by_their_layer():
    parts = [layers.Flatten(), layers.Dense(4, "relu", name="hidden"), layers.Dense(3)]
    model = keras.Sequential([keras.Input(SHAPE), *parts])
    parts[1].kernel.assign(parts[1].kernel * np.nan)
    with pytest.raises(robot.RobotError, match="layer 'hidden' has NaN"):
        score(model, BLOBS)


def test_custom_layers_in_a_module_whose_name_begins_with_keras():
    code = "import keras\nclass Same(keras.Layer):\n    def call(self, x):\n        return x\n"
    Path("keras_blocks.py").write_text(code)
    exec(code, made := {"__name__": "elsewhere"})
    keras.Sequential([keras.Input(SHAPE), made["Same"](), fragile_model()]).save("m.keras")
    assert robot.evaluate("m.keras", BLOBS, imports="keras_blocks.py", **TOY).clean_accuracy == 1


def swollen_archive(member):
    with zipfile.ZipFile("m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member, "{}")
        archive.filelist[0].file_size = 2**30


def swollen_hdf5():
    with h5py.File("m.keras", "w") as file:
        file.create_dataset("weights", (2**20, 2**10), "f4", compression="gzip")


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: swollen_archive("config.json"), "config.json unpacks to 1,024 MiB"),
        (lambda: swollen_archive("model.weights.h5"), "limit is 200 times its size"),
        (swollen_hdf5, "limit is 200 times its size"),
        (lambda: Path("m.keras").write_text('{"modelTopology": {}}'), "TensorFlow.js.*converter"),
        (lambda: Path("m.keras").write_text(fragile_model().to_json()), "without weights"),
    ],
)
def test_files_that_are_refused_from_what_they_declare(write, message):
    write()
    with pytest.raises(robot.RobotError, match=message):
        score("m.keras", BLOBS)
