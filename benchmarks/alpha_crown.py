"""auto_LiRPA's alpha-CROWN on a published network, as the baseline of `proofs.py`.

python benchmarks/alpha_crown.py CHECKOUT mnist_cnn_a_adv|cifar_cnn_a_mix IMAGES [STEPS]

Run it in an environment of its own, with PyTorch and auto_LiRPA. It takes one thread, skips
misclassified images, tries CROWN first, and stops an image's steps once it is proved.
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from auto_LiRPA.utils import stop_criterion_all
from torch import nn

checkout, name, count, *steps = sys.argv[1:]
torch.set_num_threads(1)
root, kind = Path(checkout, "complete_verifier"), name.split("_")[0]
images = torch.tensor(np.load(root / f"datasets/sdp/{kind}/X_sdp.npy")).float().permute(0, 3, 1, 2)
labels, (channels, side) = np.load(root / f"datasets/sdp/{kind}/y_sdp.npy"), images.shape[1:3]
eps, mean, deviation = 0.3, 0.0, 1.0
if kind == "cifar":
    both = torch.tensor([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]]) / 255
    eps, (mean, deviation) = 2 / 255, both[:, :, None, None]
model = nn.Sequential(
    *(nn.Conv2d(channels, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(2 * side**2, 100), nn.ReLU(), nn.Linear(100, 10)),
)
model.load_state_dict(torch.load(root / f"models/sdp/{name}.model", "cpu", weights_only=True))
options = {"iteration": int(*steps or [100]), "lr_alpha": 0.1}
options["stop_criterion_func"] = stop_criterion_all(0)
bounded = BoundedModule(model, images[:1], bound_opts={"optimize_bound_args": options})
began, proved = time.process_time(), []
for row, (image, label) in enumerate(zip(images[: int(count), None], labels, strict=False)):
    low, middle, high = (((image + by).clip(0, 1) - mean) / deviation for by in (-eps, 0, eps))
    if model(middle).argmax() != label:
        continue
    ball = BoundedTensor(middle, PerturbationLpNorm(x_L=low, x_U=high))
    margins = (torch.eye(10)[int(label)] - torch.eye(10))[None, np.arange(10) != label]
    for method in ("CROWN", "CROWN-Optimized"):
        least = bounded.compute_bounds((ball,), C=margins, method=method, bound_upper=False)[0]
        if least.min() > 0:
            proved.append(row)
            break
    print(f"{time.process_time() - began:.1f} s: image {row}, {least.min():.3f}", flush=True)
print(f"It proves {len(proved)} of {count}: {proved}")
