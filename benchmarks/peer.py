"""The peer to race: N-FGSM (de Jorge et al., NeurIPS 2022) in plain PyTorch, on one thread.

As published, it uses SGD with momentum, a triangular schedule, batches of 128, flips, and shifts of
four pixels.
"""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from twin import Twin

from robot.data.dataset import Split

BATCH, MARGIN, PEAK_RATE, PEAK_AT = 128, 4, 0.1, 0.4


def augmented_batches(train: Split, seed: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    rng, (height, width, _) = np.random.default_rng(seed), train.shape
    padded = np.pad(train.stored[:], [(0, 0), (MARGIN,) * 2, (MARGIN,) * 2, (0, 0)], "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (1, 2))
    while True:
        for rows in rng.permutation(len(train))[: len(train) // BATCH * BATCH].reshape(-1, BATCH):
            images = windows[rows, *rng.integers(2 * MARGIN + 1, size=(2, BATCH))]
            images[::2] = images[::2, :, :, ::-1]
            batch = torch.from_numpy(images).contiguous(memory_format=torch.channels_last)
            yield batch / 255, torch.from_numpy(train.labels[rows].astype(np.int64))


def train_peer(
    model: Any, train: Split, eps: float, seconds: float, seed: int = 0, bfloat16: bool = False
) -> float:
    """Train the Keras `model` in place for so many processor seconds. Returns images a second."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    twin, batches = Twin(model).train(), augmented_batches(train, seed)
    optimiser = torch.optim.SGD(twin.parameters(), PEAK_RATE, momentum=0.9, weight_decay=5e-4)

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return cross_entropy(twin(images), labels)

    loss(*next(batches)).backward()  # Padding the data and warming up are not charged.
    began, images_seen = time.process_time(), 0
    while (done := (time.process_time() - began) / seconds) < 1:
        optimiser.param_groups[0]["lr"] = PEAK_RATE * np.interp(done, (0, PEAK_AT, 1), (0, 1, 0))
        images, labels = next(batches)
        noisy = (images + torch.empty_like(images).uniform_(-2 * eps, 2 * eps)).clamp(0, 1)
        [gradient] = torch.autograd.grad(loss(noisy.requires_grad_(), labels), noisy)
        optimiser.zero_grad()
        loss((noisy.detach() + eps * gradient.sign()).clamp(0, 1), labels).backward()
        optimiser.step()
        images_seen += BATCH
    twin.write_back()
    return images_seen / (done * seconds)
