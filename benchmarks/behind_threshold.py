"""An attack made for `threshold-cnn`, in plain Keras and TensorFlow. robot only reads the data.

uv run python benchmarks/behind_threshold.py MODEL.keras DATA --samples 1000

The network's first sigmoid is flat for most pixel values, which could hide gradients. It rises in
each pixel by itself, so it maps the ball onto a box. This searches that box, behind the sigmoid,
towards each wrong class from several starts; maps each point back to an image within the ball; and
asks the whole model. The images are those that `robot evaluate` takes.
"""

import argparse

import keras
import numpy as np
import tensorflow as tf

from robot.data.dataset import Request
from robot.data.loading import load_dataset
from robot.data.splits import three_splits


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--eps", type=float, default=0.3)
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--restarts", type=int, default=3)
    options = parser.parse_args()
    model, splits = keras.saving.load_model(options.model), load_dataset(options.data, Request())
    test = three_splits(splits)["test"].sample(options.samples)
    images, labels = test.images(), test.labels
    _, scaling, sigmoid, *_ = model.layers
    behind = keras.Model(sigmoid.output, model.layers[-1].input)
    darkest, brightest = ((images + sign * options.eps).clip(0, 1) for sign in (-1, 1))
    low, high = (np.asarray(sigmoid(scaling(end))) for end in (darkest, brightest))

    @tf.function(reduce_retracing=True)
    def search(low, high, direction, share):
        best, most, momentum = share, tf.fill([tf.shape(low)[0]], -np.inf), tf.zeros_like(share)
        for step in tf.range(options.steps, dtype=tf.float32):
            with tf.GradientTape() as tape:
                tape.watch(share)
                lead = tf.reduce_sum(behind(low + share * (high - low)) * direction, 1)
            best = tf.where((lead > most)[:, None, None, None], share, best)
            most = tf.maximum(most, lead)
            momentum = 0.6 * momentum + tape.gradient(lead, share)
            size = 0.02 + 0.6 * (1 + tf.cos(np.pi * step / options.steps)) / 2
            share = tf.clip_by_value(share + size * tf.sign(momentum), 0, 1)
        return low + best * (high - low), most

    random, logits = np.random.default_rng(0), model.predict(images, verbose=0)
    robust, nearest = logits.argmax(1) == labels, np.full((len(labels), 10), -np.inf)
    print(f"clean {robust.mean():.2%}")
    for restart in range(options.restarts):
        # The first round tries every class. Later ones take the nearest tenth of all pairs.
        is_open = robust[:, None] & (np.arange(10) != labels[:, None])
        pairs = np.argwhere(
            is_open & (nearest >= np.quantile(nearest[is_open], 0.9) if restart else True)
        )
        for rows, targets in (some.T for some in np.array_split(pairs, -(-len(pairs) // 200))):
            direction = np.eye(10, dtype="f")[targets] - np.eye(10, dtype="f")[labels[rows]]
            start = random.random(low[rows].shape, "f")
            start = start.round() if restart % 2 else start
            found, lead = map(np.asarray, search(low[rows], high[rows], direction, start))
            found = found.astype(float).clip(1e-12, 1 - 1e-12)
            pixels = (np.log(found / (1 - found)) - scaling.offset) / scaling.scale
            pixels = pixels.clip(darkest[rows], brightest[rows]).astype("f")
            robust[rows[np.argmax(model(pixels), 1) != labels[rows]]] = False
            nearest[rows, targets] = np.maximum(nearest[rows, targets], lead)
        print(f"after start {restart + 1}: {robust.mean():.2%} of {len(labels):,}", flush=True)


if __name__ == "__main__":
    main()
