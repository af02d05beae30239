"""robot's attacks beside the authors' AutoAttack, on a PyTorch copy of a CNN.

uv run --with torch --with pyautoattack python benchmarks/autoattack.py MODEL DATA --eps 0.3
"""

import argparse
import time

import numpy as np
import pyautoattack
import torch
from twin import Twin

from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.splits import three_splits
from robot.evaluation.levels import LEVELS, run_standard
from robot.evaluation.measure import Evaluator
from robot.models.adapter import Classifier
from robot.models.inputs import InputConvention
from robot.models.loading import load_model
from robot.threats.balls import Ball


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
    twin.requires_grad_(False)
    np.testing.assert_allclose(twin(images), classifier.predict_logits(test.images()), atol=1e-3)

    began = time.perf_counter()
    trial = Evaluator(classifier, Ball(options.norm, options.eps)).trial(test)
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
