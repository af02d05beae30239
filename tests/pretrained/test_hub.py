"""KerasHub's tasks and `keras.applications`: the figure is that of the user's own pipeline."""

import json
import socket
from pathlib import Path

import keras_hub
import numpy as np
import pytest
from PIL import Image

import robot
from robot import engine
from robot.engine import keras
from robot.engine.keras_internals import is_from_applications
from robot.hardening.fine_tuning import is_deep
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.converting import export_file
from robot.models.fitting import as_classifier
from robot.models.formats.preset import add_published_converter
from robot.models.formats.tflite import TFLiteFile
from robot.models.heads import fit_linear
from robot.models.inputs import InputConvention
from robot.models.loading import load_model
from tests.helpers import rng

SCALING = {"scale": [1 / 58.4, 1 / 57.1, 1 / 57.4], "offset": [-2.12, -2.04, -1.8]}
STANDARD = {"attack": "standard", "verbose": False}
CLASSES = ("blue", "green", "red")


def task(kind="resnet", classes=3, size=16, **converter):
    keras.utils.set_random_seed(0)
    models, options = keras_hub.models, {"image_size": (size, size), **SCALING, **converter}
    if kind == "vit":
        backbone = models.ViTBackbone((size, size, 3), (8, 8), 1, 2, 8, 8)
        converter = keras_hub.layers.ViTImageConverter(**options)
        preprocessor = models.ViTImageClassifierPreprocessor(converter)
        return models.ViTImageClassifier(backbone, classes, preprocessor)
    backbone = models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter(**options)
    preprocessor = models.ResNetImageClassifierPreprocessor(converter)
    return models.ResNetImageClassifier(backbone, classes, preprocessor)


def photographs(count, shape=(10, 12), seed=0):
    """Noise, with a faint tint that tells the class. They are floats, as Keras' loaders give."""
    labels = np.arange(count) % 3
    tint = 12 * np.eye(3)[2 - labels][:, None, None]
    return (rng(seed).uniform(40, 200, (count, *shape, 3)) + tint).round().astype(
        np.float32
    ), labels


def write_folders(split, images, labels):
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path("photos", split, CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint8)).save(f"photos/{split}/{CLASSES[label]}/{at}.png")


def with_fitted_head(model, inputs, labels, last):
    features = keras.Model(model.input, last.input).predict_on_batch(inputs)
    last.set_weights(fit_linear(features, labels, 3))
    return model


def fitted(**converter):
    model, (images, labels) = task(**converter), photographs(150, seed=1)
    return with_fitted_head(model, model.preprocessor(images), labels, model.output_dense)


@pytest.mark.parametrize(
    ("kind", "converter"),
    [
        ("resnet", {"interpolation": "bicubic"}),
        ("resnet", {"crop_to_aspect_ratio": False, "pad_to_aspect_ratio": True, "antialias": True}),
        ("vit", {}),
    ],
)
def test_a_task_is_fed_through_its_preprocessor(kind, converter):
    model, (images, _) = task(kind, **converter), photographs(8)
    logits = as_classifier(model, images / np.float32(255)).predict_logits(images / np.float32(255))
    np.testing.assert_allclose(logits, model.predict_on_batch(images), atol=1e-4)


@pytest.mark.usefixtures("_no_short_searches")
def test_the_figures_are_those_of_predict_on_the_same_files():
    model, (images, labels) = fitted(interpolation="bicubic"), photographs(90)
    write_folders("test", images, labels)
    model.save("task.keras")
    result = robot.evaluate("task.keras", "photos", eps="2/255", out="run", **STANDARD)
    assert 0.5 < result.clean_accuracy < 1
    assert result.clean_accuracy == np.mean(model.predict_on_batch(images).argmax(1) == labels)
    assert result.robustness < result.clean_accuracy
    assert result.understood["input"].startswith("10x12x3, range 0..255")
    with np.load("run/evidence.npz") as failures:  # Each failure also fools the user's pipeline.
        assert np.abs(failures["tests"] - failures["seeds"]).max() < 2.001 / 255
        assert (
            model.predict_on_batch(255 * failures["tests"]).argmax(1) != failures["labels"]
        ).all()


@pytest.mark.usefixtures("_no_short_searches")
def test_files_of_many_sizes_are_cropped_and_resized_as_the_preprocessor_does():
    model, parts = fitted(), [photographs(30, shape) for shape in ((8, 30), (30, 8))]
    write_folders("test", [*parts[0][0], *parts[1][0]], np.r_[parts[0][1], parts[1][1]])
    result = robot.evaluate(model, "photos", eps=0, **STANDARD)
    right = [model.predict_on_batch(images).argmax(1) == labels for images, labels in parts]
    assert result.clean_accuracy == pytest.approx(np.mean(right), abs=1 / 60)  # For the rounding.
    assert "resized to 16x16 as the model's preprocessor resizes" in result.warnings[0]


def test_a_preprocessor_that_cannot_be_followed_is_refused():
    class Jittery(keras_hub.layers.ImageConverter):
        def call(self, images):
            return super().call(images) + keras.random.normal(())

    model = task()
    model.preprocessor = Jittery(image_size=(16, 16), scale=1 / 255)
    with pytest.raises(robot.RobotError, match="preprocessor is random"):
        as_classifier(model, photographs(8)[0] / np.float32(255))
    with pytest.raises(robot.RobotError, match="cannot see into the model's preprocessor"):
        robot.metrics.lipschitz(task())


@pytest.mark.usefixtures("_no_short_searches")
def test_a_preset_gets_a_head_and_the_result_is_a_task_with_its_preprocessor(command):
    task(classes=7, size=32).save_to_preset("preset")
    write_folders("train", *photographs(150, seed=1))
    write_folders("test", *(test := photographs(90)))
    flags = ["--model", "preset", "--data", "photos", "--image-size", 16, "--eps", "2/255"]
    assert "robot harden fits one" in command("evaluate", *flags)[1]["error"]
    short = ["--max-rounds", 1, "--no-audit", "--max-accuracy-drop", 1, "--set", "round_seeds=64"]
    _, result, shown = command("harden", *flags, *short, "--target", 0.9, "--out", "run")
    assert "Fitted a new head for 3 classes" in shown
    assert result["before"]["clean_accuracy"] > 0.6
    saved = keras.saving.load_model("run/model.keras")
    assert isinstance(saved, keras_hub.models.ResNetImageClassifier)
    assert tuple(saved.preprocessor.image_size) == (16, 16)
    whole = np.mean(saved.predict_on_batch(test[0]).argmax(1) == test[1])
    validation = result["history"][result["best_round"]]["clean_accuracy"]
    assert whole == pytest.approx((validation + result["after"]["clean_accuracy"]) / 2)


def test_logistic_regression_agrees_with_scikit_learn(monkeypatch):
    from sklearn.linear_model import LogisticRegression

    monkeypatch.setattr("robot.models.heads._PENALTIES", (0.1,))
    labels = np.arange(90) % 3
    features = 5 * (rng().normal(size=(90, 6)) + np.eye(6)[labels]) + 3
    kernel, bias = fit_linear(features, labels, 3)
    strength = 0.1 * 90 * features.std(axis=0).mean() ** 2
    theirs = LogisticRegression(C=1 / strength, tol=1e-8).fit(features, labels)
    np.testing.assert_allclose(kernel.T, theirs.coef_, atol=1e-3)
    np.testing.assert_allclose(bias - bias.mean(), theirs.intercept_, atol=1e-2)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "densenet", "efficientnet"])
def test_each_preprocess_input_is_stored_as_a_convention(name):
    """These have the conventions caffe, tf, torch and none."""
    preprocess, (images, _) = getattr(keras.applications, name).preprocess_input, photographs(4)
    given = InputConvention(high=255, preprocess=preprocess)
    assert is_from_applications(preprocess)
    for convention in (given, InputConvention.from_stored(given.as_stored())):
        found = engine.Compiler()(convention.apply, images / np.float32(255))
        np.testing.assert_allclose(found, preprocess(images.copy()), atol=1e-3)


@pytest.mark.usefixtures("_no_short_searches")
def test_preprocess_input_gives_the_same_figures_inside_and_outside_the_model():
    preprocess, layers = keras.applications.resnet50.preprocess_input, keras.layers
    keras.utils.set_random_seed(0)
    raw = keras.Input((10, 12, 3))
    last, hidden = layers.Dense(3), layers.Conv2D(8, 3, activation="relu")(raw)
    model = keras.Model(raw, last(layers.GlobalAveragePooling2D()(hidden)))
    images, labels = photographs(90)
    fed = np.asarray(preprocess(images.astype(np.float32)))
    expected = np.mean(
        with_fitted_head(model, fed, labels, last).predict_on_batch(fed).argmax(1) == labels
    )
    outside = robot.evaluate(model, (images, labels), preprocess=preprocess, eps=0.01, **STANDARD)
    keras.Model(raw := keras.Input((10, 12, 3)), model(preprocess(raw))).save("inside.keras")
    inside = robot.evaluate("inside.keras", (images, labels), eps=0.01, **STANDARD)
    assert outside.clean_accuracy == inside.clean_accuracy == expected
    assert outside.robustness == pytest.approx(inside.robustness, abs=0.03)


def test_a_missing_extra_is_named(command, monkeypatch):
    task().save("task.keras")
    monkeypatch.setattr("robot.base.errors.find_spec", lambda name: None)
    for model in ("task.keras", "hf://timm/resnet18.a1_in1k"):
        status, result, _ = command("harden", "--model", model)
        assert (status, "extra hub" in result["error"]) == (2, True)


def test_an_unreachable_hub_gets_one_message(command, monkeypatch, caplog):
    with socket.socket() as closed:  # Bound and not listening, so it refuses every connection.
        closed.bind(("127.0.0.1", 0))
        address = (
            f"http://127.0.0.1:{closed.getsockname()[1]}/{{repo_id}}/{{revision}}/{{filename}}"
        )
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "cache")
        monkeypatch.setattr("time.sleep", lambda _: None)
        status, _, shown = command("harden", "--model", "hf://timm/resnet18.a1_in1k")
    [line] = shown.splitlines()
    assert (status, "cannot be reached" in line, caplog.text) == (2, True, "")
    assert not Path("runs").exists()


@pytest.mark.slow
def test_the_real_resnet_18():
    try:
        loaded = load_model("hf://timm/resnet18.a1_in1k", image_size=(64, 64))
    except robot.RobotError as error:
        if "The hub" not in str(error):
            raise
        pytest.skip(str(error))
    model, images = loaded.model, photographs(4, (32, 32))[0]
    logits = as_classifier(model, images / np.float32(255)).predict_logits(images / np.float32(255))
    assert (loaded.has_head, logits.shape, is_deep(model)) == (True, (4, 1000), True)
    np.testing.assert_allclose(logits, model.predict_on_batch(images), atol=2e-3)


@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear"])
def test_a_tflite_file_includes_the_preprocessor(interpolation):
    model, (images, _) = task(interpolation=interpolation), photographs(6)
    classifier = Classifier(model, InputConvention(high=255.0), "logits")
    export_file(classifier, "tflite", Path("m.tflite"), images / 255)
    expected = model.predict(images, verbose=0)
    np.testing.assert_allclose(TFLiteFile(Path("m.tflite"))(images), expected, atol=1e-3)


def test_a_transformers_model_gets_the_preprocessing_that_it_publishes():
    model = task("vit")
    model.preprocessor.image_converter = None
    with pytest.raises(robot.RobotError, match="does not say how its images are prepared"):
        add_published_converter(model, ".")
    Path("preprocessor_config.json").write_text('{"image_mean": [0.5], "image_std": [0.25]}')
    add_published_converter(model, ".")
    prepared = np.asarray(model.preprocess_samples(np.full((1, 9, 9, 3), 255, np.float32)))
    np.testing.assert_allclose(prepared, np.full((1, 16, 16, 3), 2), rtol=1e-5)


def test_a_saved_model_includes_the_preprocessor_and_takes_any_size():
    import tensorflow as tf

    model, (images, _) = task(interpolation="bicubic"), photographs(4)
    classifier = Classifier(model, InputConvention(high=255.0), "logits")
    export_file(classifier, "savedmodel", Path("s"), images / 255)
    others = photographs(4, (30, 20))[0]
    loaded = tf.saved_model.load("s")
    np.testing.assert_allclose(loaded.serve(others), model.predict_on_batch(others), atol=1e-4)


def transformers_task(**published):
    """It starts with a converter of KerasHub's own, as a Swin preset does."""
    model = task("vit")
    Path("config.json").write_text('{"model_type": "vit"}')
    Path("preprocessor_config.json").write_text(json.dumps(published))
    add_published_converter(model, ".")
    return model


@pytest.mark.parametrize(
    ("published", "resized", "resample"),
    [
        ({"size": 16}, (16, 16), 2),
        ({"size": 16, "do_rescale": False, "image_mean": 127.5, "image_std": 127.5}, (16, 16), 2),
        ({"size": {"shortest_edge": 20}, "do_center_crop": True, "crop_size": 16}, (20, 30), 2),
        (
            {"size": 48, "crop_size": 16, "feature_extractor_type": "DeiTFeatureExtractor"},
            (48, 48),
            3,
        ),
    ],
)
def test_a_transformers_model_gets_the_pixels_of_pillow(published, resized, resample):
    model, (images, _) = transformers_task(**published), photographs(2, (40, 60))
    images[:, 16:20], images[:, 20:24] = 0, 255  # An edge, at which a bicubic filter overshoots.
    top, left = ((side - 16) // 2 for side in resized)
    expected = [
        np.asarray(Image.fromarray(image).resize(resized[::-1], resample))[top:, left:][:16, :16]
        for image in images.astype(np.uint8)
    ]
    for found in (model.preprocess_samples(images), hub.preprocessed(model, images)):
        found = 127.5 * (np.asarray(found) + 1)
        np.testing.assert_allclose(found, expected, atol=1.5)
    assert hub.takes_8_bit_range(model)


def test_a_task_that_crops_is_saved_in_stock_layers_and_followed():
    transformers_task(size=20, crop_size=16, do_center_crop=True, resample=3).save("task.keras")
    model, (images, _) = keras.saving.load_model("task.keras"), photographs(4)
    logits = as_classifier(model, images / np.float32(255)).predict_logits(images / np.float32(255))
    np.testing.assert_allclose(logits, model.predict_on_batch(images), atol=1e-4)
    assert hub.describe_preprocessor(model).endswith("to 20x20, cropped to 16x16")
    with pytest.raises(robot.RobotError, match="cannot follow its crop_pct"):
        transformers_task(size=16, crop_pct=0.875)
