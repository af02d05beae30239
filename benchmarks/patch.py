"""The patch search, beside long PGD at every place, which shares no code with robot's attacks.

    uv run python benchmarks/patch.py MODEL.keras DATA IMAGES FIRST_STEP

PGD starts from grey, and its first step is a share of the pixel range. The model must take
pixels in 0..1, and end in a dense layer. Both attacks leave an image as soon as it falls, and
a gradient counts as two passes.
"""

import math
import sys

import numpy as np
from opened import opened

from robot.evaluation.levels import level_named

SHARE, STEPS = 0.05, 100
path, data, count, first_step = sys.argv[1:]
call, subject = opened("evaluate", model=path, data=data, threat=f"patch={SHARE}")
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
def step(points, velocity, mask, label, size):
    """Climb the margin of Carlini and Wagner, with momentum."""
    with tf.GradientTape() as tape:
        tape.watch(points)
        logits = model(points)
        margin = tf.reduce_max(logits - 1e9 * tf.one_hot(label, logits.shape[1]), 1)
        margin -= logits[:, label]
    gradient = mask * tape.gradient(margin, points)
    velocity = 0.8 * velocity + tf.math.l2_normalize(gradient, (1, 2, 3))
    return (
        tf.clip_by_value(points + size * tf.sign(velocity), 0, 1),
        velocity,
        tf.reduce_max(margin),
    )


def exhaustive(image, label, rng):
    """Return whether the image holds, and the passes that it took."""
    spent = 0
    for mask in np.array_split(rng.permutation(masks), math.ceil(len(masks) / 64)):
        points, velocity = image * (1 - mask) + mask / 2, np.zeros((len(mask), *image.shape), "f")
        for size in np.linspace(1, 0.1, STEPS, dtype=np.float32) * float(first_step):
            points, velocity, margin = step(
                points, velocity, mask, *map(tf.constant, (label, size))
            )
            spent += 2 * len(mask)
            if margin > 0:
                return False, spent
    return True, spent


earlier, level = subject.classifier.passes, level_named("cascade", subject.threat)
trial = call.settings.attacker.evaluator(subject).measure(split, level).trial
clean, spent, rng = trial.clean, subject.classifier.passes - earlier, np.random.default_rng(0)
holds, passes = np.transpose(
    [
        exhaustive(image, label, rng) if is_right else (False, 0)
        for image, label, is_right in zip(split.images(), split.labels, clean, strict=True)
    ]
)
print(f"exhaustive: {holds.mean():.1%} of {len(split)}, {passes.mean():,.0f} passes an image")
print(
    f"robot: {trial.robustness:.1%} (quick {trial.standard_robustness:.1%}), "
    f"{spent / len(split):,.0f} passes an image; it misses {(trial.robust > holds).sum()} images, "
    f"and breaks {(trial.robust < holds).sum()} more"
)
