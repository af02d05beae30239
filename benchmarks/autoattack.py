"""robot's attacks beside the authors' AutoAttack, on a PyTorch copy of a plain CNN.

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
from robot.evaluation.levels import LEVELS, run_standard
from robot.evaluation.measure import Evaluator
from robot.threats.balls import Threat


class Twin(torch.nn.Module):
    """A chain of Keras layers up to its logits. `main` checks that the two agree."""

    def __init__(self, keras_model: Any) -> None:
        super().__init__()
        self.steps = [
            (type(layer).__name__, layer.get_config(), *map(torch.tensor, layer.get_weights()))
            for layer in keras_model.layers
        ]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for kind, options, *weights in self.steps:
            if kind == "Conv2D":
                x = convolve(x, options, *weights)
            elif kind == "Dense":
                x = functional.linear(x, weights[0].T, *weights[1:])
            elif kind == "BatchNormalization":
                x = functional.batch_norm(x, *weights[2:], *weights[:2], eps=options["epsilon"])
            elif kind == "MaxPooling2D":
                x = functional.max_pool2d(x, options["pool_size"])
            elif kind == "Flatten" and x.ndim == 4:
                x = x.permute(0, 2, 3, 1).flatten(1)
            elif kind == "Rescaling":
                x = x * options["scale"] + options["offset"]
            activation = "relu" if kind == "ReLU" else options.get("activation")
            x = getattr(x, activation)() if activation in ("relu", "sigmoid") else x
        return x


def convolve(x: torch.Tensor, options: Any, kernel: torch.Tensor, bias: Any = None) -> Any:
    size, stride = kernel.shape[0], options["strides"][0]
    if options["padding"] == "same":  # Keras puts an odd pixel of padding at the end.
        margin = size - (x.shape[2] % stride or stride)
        x = functional.pad(x, [margin // 2, margin - margin // 2] * 2)
    return functional.conv2d(x, kernel.permute(3, 2, 0, 1), bias, stride)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", type=float, required=True)
    parser.add_argument("--norm", choices=["linf", "l2"], default="linf")
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--attack", choices=["standard", "cascade", "strong"], default="strong")
    parser.add_argument("--only", nargs="+", help="Some of apgd-ce, apgd-t, fab-t and square.")
    parser.add_argument("--targets", type=int, default=9, help="Of AutoAttack's apgd-t.")
    options = parser.parse_args()

    model = load_model(options.model).model
    classifier, twin = Classifier(model, InputConvention(), "softmax"), Twin(model).eval()
    test = three_splits(load_dataset(options.data, Request()))["test"].sample(options.samples)
    images, labels = torch.tensor(test.images()).permute(0, 3, 1, 2), torch.tensor(test.labels)
    np.testing.assert_allclose(twin(images), classifier.predict_logits(test.images()), atol=1e-3)

    began = time.perf_counter()
    trial = Evaluator(classifier, Threat(options.norm, options.eps)).trial(test)
    run_standard(trial)
    LEVELS[options.attack].run(trial)
    middle = time.perf_counter()
    norm = options.norm.capitalize()
    suite = pyautoattack.AutoAttack(twin, norm=norm, eps=options.eps, seed=0, device="cpu")
    suite.attacks_to_run = options.only or suite.attacks_to_run
    suite.apgd_targeted.n_target_classes = options.targets
    attacked, _ = suite.run_standard_evaluation(images.contiguous(), labels, batch_size=250)
    theirs = (twin(attacked).argmax(1) == labels).numpy()
    print(
        f"{len(test)} images: robot {trial.robustness:.1%} in {middle - began:.0f} s, AutoAttack "
        f"{theirs.mean():.1%} in {time.perf_counter() - middle:.0f} s, "
        f"both {np.mean(theirs & trial.robust):.1%}"
    )


if __name__ == "__main__":
    main()
