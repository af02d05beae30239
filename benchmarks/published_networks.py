"""Read the CNN-A networks of Verified-Intelligence/alpha-beta-CROWN, and their 200 images each."""

import pickletools
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from robot.engine import keras

_MEAN, _DEVIATION = np.array([125.3, 123.0, 113.9]) / 255, np.array([63.0, 62.1, 66.7]) / 255


def radius_of(name: str) -> float:
    return 0.3 if name.startswith("mnist") else 2 / 255


def images_of(checkout: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    folder = Path(checkout, "complete_verifier/datasets/sdp", name.split("_")[0])
    return np.load(folder / "X_sdp.npy").astype("f"), np.load(folder / "y_sdp.npy").astype(int)


def weights_of(checkout: str, name: str) -> list[np.ndarray]:
    """A PyTorch archive holds raw arrays, which its pickle names in the order of the layers."""
    with zipfile.ZipFile(Path(checkout, "complete_verifier/models/sdp", f"{name}.model")) as file:
        words = (word for _, word, _ in pickletools.genops(file.read("archive/data.pkl")))
        paths = (f"archive/data/{word}" for word in words if isinstance(word, str))
        return [np.frombuffer(file.read(one), "<f4") for one in paths if one in file.namelist()]


def model_of(checkout: str, name: str) -> Any:
    layers, shape = keras.layers, images_of(checkout, name)[0].shape[1:]
    scaling = [layers.Normalization(mean=_MEAN, variance=_DEVIATION**2)] if shape[2] == 3 else []
    convolutions = [layers.Conv2D(size, 4, 2, "same", activation="relu") for size in (16, 32)]
    dense = [layers.Dense(100, "relu"), layers.Dense(10)]
    flatten = [layers.Permute((3, 1, 2)), layers.Flatten()]
    model = keras.Sequential([keras.Input(shape), *scaling, *convolutions, *flatten, *dense])
    stored = iter(weights_of(checkout, name))
    for layer in convolutions + dense:
        *window, inputs, outputs = layer.kernel.shape
        kernel = next(stored).reshape(outputs, inputs, *window)
        layer.set_weights([kernel.transpose(2, 3, 1, 0) if window else kernel.T, next(stored)])
    return model
