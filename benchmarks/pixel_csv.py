"""A pixel CSV of MNIST's size: robot's whole loading beside `pandas.read_csv` alone.

uv run python benchmarks/pixel_csv.py
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from robot.data import named
from robot.data.dataset import Request
from robot.data.loading import load_dataset

ROWS, REPEATS = 60_000, 9


def seconds(work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    sample = load_dataset(named.SAMPLE, Request()).given["train"]
    rows = np.arange(ROWS) % len(sample)
    frame = pd.DataFrame(sample.stored[rows].reshape(ROWS, -1)).add_prefix("pixel")
    frame.insert(0, "label", sample.labels[rows])
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "mnist.csv"), index=False)
        pairs = [
            (seconds(lambda: load_dataset(path, Request())), seconds(lambda: pd.read_csv(path)))
            for _ in range(REPEATS)
        ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"robot {ours:.2f} s, pandas.read_csv {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
