"""Processor seconds of each command, from a shell and from Python, on little data and on much.

uv run python benchmarks/commands.py cifar10.npz TRAINING_IMAGES [COMMAND...]

A fifth as many images again are held out. If the file has too few, their mirror images are added.
The Python calls share one process, so they pay for no start-up.
"""

import contextlib
import resource
import sys
import tempfile
import time

import numpy as np
from processes import measure

import robot

GIVEN = {"model": "model.keras", "data": "data.npz"}
ATTACKED = GIVEN | {"eps": 0.008}
SETTINGS = {
    "train": {"data": "data.npz", "architecture": "strided-cnn", "epochs": 3, "out": "model.keras"},
    "evaluate": ATTACKED,
    "certify": ATTACKED | {"proof_seconds": 10},
    "harden": ATTACKED | {"max_rounds": 2, "out": "run"},
    "export": {"model": "run", "format": "int8", "out": "model.tflite"},
    "fuzz": ATTACKED | {"out": "suite.npz"},
    "select": {"suite": "suite.npz", "out": "selected.npz"},
    "retrain": GIVEN | {"suite": "selected.npz", "epochs": 1, "out": "retrained.keras"},
    "coverage": GIVEN | {"suite": "selected.npz"},
    "compare": ATTACKED | {"methods": "adapt/all", "seeds": 1, "passes": 20_000, "out": "grid"},
}
POSITIONAL = {"export": "model", "select": "suite", "retrain": "suite", "coverage": "suite"}


def splits(path: str, count: int) -> dict[str, np.ndarray]:
    given = np.load(path)
    images, labels = (np.r_[given[f"{key}_train"], given[f"{key}_test"]] for key in "xy")
    images, labels = np.r_[images, images[:, :, ::-1]], np.r_[labels, labels]
    held = count // 10
    rows = {"train": slice(2 * held, count + 2 * held), "val": slice(held, 2 * held)}
    rows["test"] = slice(held)
    return {f"x_{k}": images[v] for k, v in rows.items()} | {
        f"y_{k}": labels[v] for k, v in rows.items()
    }


def from_a_shell(command: str, folder: str) -> tuple[float, float]:
    """Return the processor seconds, and the peak of private megabytes."""
    settings = dict(SETTINGS[command])
    words = [settings.pop(POSITIONAL[command])] if command in POSITIONAL else []
    words += [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    _, megabytes, _ = measure([command, *words], folder)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, megabytes


def from_python(command: str, folder: str) -> float:
    function = getattr(robot, command)
    with contextlib.chdir(folder):
        began = time.process_time()
        function(**SETTINGS[command], verbose=False)
    return time.process_time() - began


def main() -> None:
    path, count, *commands = sys.argv[1:]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        for folder in (first, second):
            np.savez(f"{folder}/data.npz", **splits(path, int(count)))
        print("| Command | Shell | Python | Private MB |")
        for command in commands or SETTINGS:
            (shell, megabytes), python = from_a_shell(command, first), from_python(command, second)
            print(f"| `{command}` | {shell:.0f} | {python:.0f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
