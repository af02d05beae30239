"""The patch search, beside long PGD at every place, which shares no code with robot's attacks.

    uv run python benchmarks/patch.py MODEL.keras DATA IMAGES [SPLIT] [STEPS]

The model must take pixels in 0..1, and end in a dense layer. Both attacks leave an image as soon as
it falls, and a gradient counts as two passes.
"""

import math
import sys
import time

import numpy as np
from opened import opened

from robot.evaluation.levels import level_named

SHARE = 0.05
path, data, count, name, steps = [*sys.argv[1:], *["test", "100"][len(sys.argv) - 4 :]]
call, subject = opened("evaluate", model=path, data=data, threat=f"patch={SHARE}", split=name)
split = subject.scored.sample(int(count))

import keras  # noqa: E402  robot has set the engine's switches by now.
import tensorflow as tf  # noqa: E402

model = keras.saving.load_model(subject.loaded.file, compile=False)
model.layers[-1].activation = keras.activations.linear
if isinstance(model.layers[-1], keras.layers.Softmax):
    model = keras.Model(model.inputs[0], model.layers[-1].input)
height, width, _ = split.shape
side = math.isqrt(int(SHARE * height * width))
masks = np.zeros((height - side + 1, width - side + 1, height, width, 1), np.float32)
for row, column in np.ndindex(masks.shape[:2]):
    masks[row, column, row : row + side, column : column + side] = 1
masks = masks.reshape(-1, height, width, 1)


@tf.function(reduce_retracing=True)
def step(points, mask, label, size):
    """Climb the margin of Carlini and Wagner."""
    with tf.GradientTape() as tape:
        tape.watch(points)
        logits = model(points)
        margin = tf.reduce_max(logits - 1e9 * tf.one_hot(label, logits.shape[1]), 1)
        margin -= logits[:, label]
    moved = points + size * mask * tf.sign(tape.gradient(margin, points))
    return tf.clip_by_value(moved, 0, 1), tf.reduce_max(margin)


def exhaustive(image, label, rng):
    """Return whether the image holds, and the passes that it took."""
    spent = 0
    for mask in np.array_split(rng.permutation(masks), math.ceil(len(masks) / 64)):
        points = image * (1 - mask) + mask * rng.random((len(mask), *image.shape), np.float32)
        for size in np.geomspace(0.5, 0.01, int(steps), dtype=np.float32):
            points, margin = step(points, mask, tf.constant(label), tf.constant(size))
            spent += 2 * len(mask)
            if margin > 0:
                return False, spent
    return True, spent


trials, evaluator = {}, call.settings.attacker.evaluator(subject)
for level in (level_named(one, subject.threat) for one in ("cascade", "strong")):
    earlier = subject.classifier.passes
    trials[level.label] = evaluator.measure(split, level).trial, subject.classifier.passes - earlier
clean, began, rng = trials[level.label][0].clean, time.process_time(), np.random.default_rng(0)
holds, passes = np.transpose(
    [
        exhaustive(image, label, rng) if is_right else (False, 0)
        for image, label, is_right in zip(split.images(), split.labels, clean, strict=True)
    ]
)
print(
    f"exhaustive: {holds.mean():.1%} of {len(split)} (clean {clean.mean():.1%}), "
    f"{passes.mean():,.0f} passes an image, {time.process_time() - began:.0f} CPU seconds"
)
for label, (trial, spent) in trials.items():
    print(
        f"{label}: {trial.robustness:.1%} (short {trial.standard_robustness:.1%}), "
        f"{spent / len(split):,.0f} passes an image; it misses {(trial.robust > holds).sum()} "
        f"images, and breaks {(trial.robust < holds).sum()} more"
    )
