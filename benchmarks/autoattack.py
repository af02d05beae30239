"""The strong suite beside its authors' AutoAttack, on a PyTorch copy of a LeNet-5.

uv run --with torch --with pyautoattack python benchmarks/autoattack.py MODEL DATA --eps 0.3
"""

import argparse
import time
from typing import Any

import numpy as np
import pyautoattack
import torch
from torch.nn import functional

from robot.classifier.adapter import Classifier
from robot.classifier.inputs import InputConvention
from robot.classifier.loading import load_model
from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.splits import three_splits
from robot.evaluation.measure import Examiner
from robot.evaluation.sequences import run_standard, run_strong
from robot.threat import Threat


class LeNet5(torch.nn.Module):
    def __init__(self, keras_model: Any) -> None:
        super().__init__()
        weights = [torch.tensor(weight) for weight in keras_model.get_weights()]
        self.layers = list(zip(weights[::2], weights[1::2], strict=True))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for kernel, bias in self.layers[:2]:
            x = functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, padding=2)
            x = functional.max_pool2d(x.relu(), 2)
        x = x.permute(0, 2, 3, 1).flatten(1)
        for kernel, bias in self.layers[2:-1]:
            x = (x @ kernel + bias).relu()
        return x @ self.layers[-1][0] + self.layers[-1][1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", type=float, required=True)
    parser.add_argument("--norm", choices=["linf", "l2"], default="linf")
    parser.add_argument("--samples", type=int, default=200)
    options = parser.parse_args()

    model = load_model(options.model).model
    classifier, twin = Classifier(model, InputConvention(), "softmax"), LeNet5(model).eval()
    test = three_splits(load_dataset(options.data, Request()))["test"].sample(options.samples)
    images, labels = torch.tensor(test.images()).permute(0, 3, 1, 2), torch.tensor(test.labels)
    np.testing.assert_allclose(twin(images), classifier.predict_logits(test.images()), atol=1e-3)

    began = time.perf_counter()
    trial = Examiner(classifier, Threat(options.norm, options.eps)).trial(test)
    run_standard(trial)
    run_strong(trial)
    middle = time.perf_counter()
    norm = options.norm.capitalize()
    suite = pyautoattack.AutoAttack(twin, norm=norm, eps=options.eps, seed=0, device="cpu")
    attacked, _ = suite.run_standard_evaluation(images.contiguous(), labels, batch_size=250)
    theirs = (twin(attacked).argmax(1) == labels).numpy()
    print(
        f"{len(test)} images: robot {trial.robustness:.1%} in {middle - began:.0f} s, AutoAttack "
        f"{theirs.mean():.1%} in {time.perf_counter() - middle:.0f} s, "
        f"both {np.mean(theirs & trial.robust):.1%}"
    )


if __name__ == "__main__":
    main()
