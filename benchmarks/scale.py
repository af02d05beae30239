"""Time for each image, and private memory, at the usual size of data and at ten times it."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from processes import measure

from robot.base.resources import bundled
from robot.engine import keras

HELD_OUT = {"digits": 300, "photos": 8}
HARDEN = ["harden", "--max-rounds", "1", "--no-audit", "--target", "0.1", "--learning-rate", "1e-4"]


def digits(folder: Path, count: int) -> list[str]:
    """The bundled sample over and over, with a little noise so that no two are alike."""
    sample = np.load(bundled("models").parent / "robot/data/sample/mnist.npz")
    rng = np.random.default_rng(0)
    for split, size in (
        ("train", count),
        ("val", HELD_OUT["digits"]),
        ("test", HELD_OUT["digits"]),
    ):
        images = sample[f"x_{split}"]
        rows = rng.integers(len(images), size=size)
        noise = rng.integers(0, 4, (size, 28, 28), np.uint8)
        np.save(folder / f"x_{split}.npy", images[rows] ^ noise)
        np.save(folder / f"y_{split}.npy", sample[f"y_{split}"][rows])
    return ["--data", str(folder), "--eps", "0.3"]


def photos(folder: Path, count: int) -> list[str]:
    """JPEG files in two classes, told apart by their tint, and a MobileNet that knows it."""
    rng = np.random.default_rng(0)
    for split, size in (
        ("train", count),
        ("val", HELD_OUT["photos"]),
        ("test", HELD_OUT["photos"]),
    ):
        for at in range(size):
            coarse = rng.integers(60, 180, (28, 28, 3), np.uint8)
            coarse[..., at % 2] += 8
            (own := folder / "images" / split / str(at % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(coarse).resize((224, 224)).save(own / f"{at}.jpg")
    layers, images = keras.layers, keras.Input((224, 224, 3))
    features = keras.applications.MobileNet(weights=None, include_top=False, pooling="avg")(images)
    head = layers.Dense(2, "softmax")
    tint = layers.GlobalAveragePooling2D()(images)
    model = keras.Model(images, head(layers.Concatenate()([tint, features])))
    head.kernel.assign(np.concatenate([100 * np.eye(3, 2), head.kernel.numpy()[3:]]))
    model.save(folder / "model.keras")
    data = ["--data", str(folder / "images"), "--input-range", "0", "1"]
    return ["--model", str(folder / "model.keras"), *data]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["digits", "photos"])
    kind = parser.parse_args().kind
    print("| Images | Command | Seconds | Milliseconds for each | Private MB |")
    for count in (60_000, 600_000) if kind == "digits" else (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["ROBOT_CACHE"] = str(Path(scratch, "cache"))
            (folder := Path(scratch, "data")).mkdir()
            if kind == "digits":
                flags = digits(folder, count)
                commands = [["fuzz", "--generator", "fgsm", "--samples", str(count)], HARDEN]
            else:
                flags = photos(folder, count)
                commands = [["coverage"], [*HARDEN, "--set", "round_seeds=128"]]
            for command in commands:
                seconds, megabytes, _ = measure([*command, *flags], scratch)
                figures = f"{seconds:.0f} | {1000 * seconds / count:.2f} | {megabytes:,.0f}"
                print(f"| {count:,} | {command[0]} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
