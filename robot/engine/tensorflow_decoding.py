"""Image files, decoded as Keras' `image_dataset_from_directory` decodes them."""

import numpy as np
import tensorflow as tf

from robot.base.records import Array


def decode(content: bytes, channels: int) -> Array | None:
    """Return the first frame as uint8, or `None` for a file that TensorFlow does not read."""
    try:
        with tf.device("CPU"):
            frame = tf.raw_ops.DecodeImage(
                contents=content, channels=channels, expand_animations=False
            )
    except tf.errors.InvalidArgumentError:
        return None
    return np.asarray(frame)
