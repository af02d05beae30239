"""Small models and data with known answers."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import robot
from robot.base.randomness import image_keys
from robot.data.dataset import Split
from robot.engine import keras
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests/fixtures"
SAMPLE = ROOT / "robot/data/sample/mnist.npz"
BUNDLED = ROOT / "models/lenet5-mnist.keras"
SHAPE = (6, 6, 1)

QUICK = {"audit": False, "confirm": False, "verbose": False, "round_seeds": 256, "cycle_seeds": 64}
"""Settings under which a run on `blobs` takes a second or two."""


def rng(seed=0):
    return np.random.default_rng(seed)


def flat(settings):
    """All sections together, under the keys that users write."""
    return settings._keys


def wrap(model, head="logits"):
    return Classifier(model, InputConvention(), head)


def split_of(images, labels):
    return Split(images, labels, image_keys(images))


def linear_model(weights, bias, shape=SHAPE, *after):
    dense = keras.layers.Dense(len(bias))
    model = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), dense, *after])
    dense.set_weights([weights, bias])
    return model


class Linear:
    """A linear classifier on mid-grey images, whose nearest boundary has a closed form."""

    def __init__(self, classes, count=64, shape=SHAPE):
        random = rng(classes)
        self.weights = random.normal(size=(int(np.prod(shape)), classes)).astype(np.float32)
        self.bias = -0.5 * self.weights.sum(axis=0)
        self.images = random.uniform(0.35, 0.65, (count, *shape)).astype(np.float32)
        self.logits = self.images.reshape(count, -1) @ self.weights + self.bias
        self.labels = self.logits.argmax(axis=1)
        self.classifier = wrap(linear_model(self.weights, self.bias, shape))

    def distances(self, norm):
        """To the nearest boundary: the lead over each class by the dual norm of their weights."""
        normals = self.weights.T[self.labels][:, None] - self.weights.T[None]
        duals = np.linalg.norm(normals, 1 if norm == "linf" else 2, axis=2)
        leads = self.logits.max(axis=1, keepdims=True) - self.logits
        return np.where(duals > 0, leads / np.maximum(duals, 1e-12), np.inf).min(axis=1)


linear = functools.cache(Linear)


def smooth_model(classes=4, scale=1.0):
    keras.utils.set_random_seed(1)
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input(SHAPE), layers.Flatten(), layers.Dense(12, "tanh"), layers.Dense(classes)]
    )
    model.layers[-1].kernel.assign(model.layers[-1].kernel * scale)
    return model


def blobs(per_class=(120, 40, 40)):
    """Three classes, told apart by one bright pixel, and more sharply by many faint ones."""
    random, data = rng(5), {}
    for name, count in zip(("train", "val", "test"), per_class, strict=True):
        labels = np.repeat(np.arange(3), count)
        images = random.uniform(0.4, 0.5, (len(labels), 36)) + 0.08 * _faint().T[labels]
        images[:, :3] = np.eye(3)[labels] * 0.9 + 0.05
        data[f"x_{name}"] = np.rint(images * 255).astype(np.uint8).reshape(-1, 6, 6)
        data[f"y_{name}"] = labels
    return data


def _faint():
    pixels = np.arange(36)[:, None]
    return ((pixels % 3 == np.arange(3)) & (pixels >= 3)).astype(np.float32)


def fragile_model():
    """Right on every clean image of `blobs`, by the faint pixels: broken at radius 0.1."""
    layers = keras.layers
    # Centred, so that a few steps of Adam can move it to the bright pixels.
    parts = [layers.Rescaling(1, -0.47), layers.Flatten(), layers.Dense(3), layers.Softmax()]
    model = keras.Sequential([keras.Input(SHAPE), *parts])
    model.set_weights([_faint() - _faint().mean(axis=1, keepdims=True), np.zeros(3)])
    return model


def harden(model=None, data=None, **settings):
    """Harden the fragile model on `blobs`, which takes three short rounds."""
    usual = {"eps": 0.1, "learning_rate": 0.05, "input_range": (0, 1)}
    return robot.harden(model or fragile_model(), data or blobs(), **usual | QUICK | settings)


def weights(result):
    """Return the weights of a run's saved model, as one vector."""
    saved = keras.saving.load_model(result.paths["model"])
    return np.concatenate([one.ravel() for one in saved.get_weights()])


def copy_stored(path):
    """Copy a fixture such as `release-1/harden` here, with the files that it was made from."""
    source = FIXTURES / path
    for file in (*FIXTURES.glob("*.*"), *source.parent.glob("*.keras")):
        if file.suffix != ".md":
            shutil.copy(file, file.name)
    (shutil.copytree if source.is_dir() else shutil.copy)(source, source.name)
    return Path(source.name)


def mnist(count, split="test"):
    with np.load(SAMPLE) as sample:
        rows = rng().permutation(len(sample[f"y_{split}"]))[:count]
        images = sample[f"x_{split}"][rows, ..., None] / np.float32(255)
        return images, sample[f"y_{split}"][rows].astype(np.int64)


def art_classifier(model):
    """ART's wrapper around a model that ends in a Softmax layer, by its logits."""
    from art.estimators.classification import TensorFlowV2Classifier

    logits = keras.Model(model.inputs[0], model.layers[-1].input)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return TensorFlowV2Classifier(logits, 10, (28, 28, 1), loss_object=loss, clip_values=(0, 1))


def start(*arguments, cwd, **options):
    command = [sys.executable, "-m", "robot", *map(str, arguments)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=cwd, text=True, env=environment, **pipes, **options)


def run(*arguments, cwd, **options):
    """`(status, standard output, standard error)` of the command in a process of its own."""
    process = start(*arguments, cwd=cwd, **options)
    output, errors = process.communicate(timeout=600)
    return process.returncode, output, errors
