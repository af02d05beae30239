"""The search under `--threat rotate=30,shift=0.1`, beside a grid that is built on SciPy.

uv run python benchmarks/natural.py MODEL.keras [IMAGES]
"""

import itertools
import sys
import time

import numpy as np
from opened import opened
from scipy import ndimage

from robot.evaluation.levels import level_named

call, subject = opened("evaluate", model=sys.argv[1], threat="rotate=30,shift=0.1")
evaluator = call.settings.attacker.evaluator(subject)
split = subject.scored.sample(int(sys.argv[2]) if sys.argv[2:] else 200)
images, side = split.images(), split.shape[0]
holds, shifts = np.ones(len(split), bool), np.linspace(-0.1, 0.1, 5) * side
for angle, down, right in itertools.product(np.radians(np.linspace(-30, 30, 31)), shifts, shifts):
    if not holds.any():
        break
    back = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    offset = (side - 1) / 2 - back @ ((side - 1) / 2 + np.array([down, right]))
    moved = [
        ndimage.affine_transform(image[..., 0], back, offset, order=1, mode="grid-constant")
        for image in images[holds]
    ]
    answers = subject.classifier.model.predict_on_batch(np.stack(moved)[..., None]).argmax(axis=1)
    holds[holds] = answers == split.labels[holds]
print(f"SciPy, 31 x 5 x 5: {holds.mean():.1%}")
for level in (level_named(name, subject.threat) for name in ("cascade", "strong")):
    began, earlier = time.perf_counter(), subject.classifier.passes
    trial = evaluator.measure(split, level).trial
    print(
        f"{level.label}: {trial.robustness:.1%} (coarse {trial.standard_robustness:.1%}), "
        f"{(subject.classifier.passes - earlier) / len(split):.0f} passes an image, "
        f"{time.perf_counter() - began:.0f} s; SciPy breaks {(trial.robust & ~holds).sum()} more"
    )
