"""Cut the bundled sample from all of MNIST: python scripts/cut_mnist_sample.py mnist.npz"""

import sys
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parents[1] / "robot" / "data" / "sample" / "mnist.npz"


def main(source: str) -> None:
    mnist = np.load(source)
    rng = np.random.default_rng(0)
    arrays = {}
    for origin, cuts in {
        "train": {"train": slice(0, 1000)},
        "test": {"val": slice(0, 200), "test": slice(200, 400)},
    }.items():
        images, labels = mnist[f"x_{origin}"], mnist[f"y_{origin}"]
        by_digit = [rng.permutation(np.flatnonzero(labels == digit)) for digit in range(10)]
        for name, cut in cuts.items():
            rows = rng.permutation(np.concatenate([members[cut] for members in by_digit]))
            arrays[f"x_{name}"], arrays[f"y_{name}"] = images[rows], labels[rows]
    np.savez_compressed(SAMPLE, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
