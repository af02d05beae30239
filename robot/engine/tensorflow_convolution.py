"""A convolution whose input gradient is fast on a CPU, for images of one to four channels.

oneDNN computes sixteen channels at a time, so the gradient for a grey image wastes fifteen
sixteenths of its work. Here a block of neighbouring pixels takes the place of those channels.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from robot.base.records import Array, Tensor


def with_fast_gradient(images: Tensor, kernel: Tensor, stride: int, padding: str) -> Tensor:
    """Apply `tf.nn.conv2d` to channels-last images of a known size, with a stride of 1 or 2."""

    def convolve(images: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[..., Tensor]]:
        def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            of_kernel = tf.raw_ops.Conv2DBackpropFilter(
                input=images, filter_sizes=kernel.shape, out_backprop=upstream,
                strides=[1, stride, stride, 1], padding=padding,
            )  # fmt: skip
            return _input_gradient(upstream, kernel, images.shape, stride, padding), of_kernel

        return tf.nn.conv2d(images, kernel, stride, padding), gradients

    return tf.custom_gradient(convolve)(images, tf.convert_to_tensor(kernel))


def _axis(
    pixels: int, outputs: int, size: int, stride: int, block: int, padding: str
) -> tuple[Array, list[int]]:
    """Return how the outputs along one axis reach a block of pixels, and the outputs' padding.

    The first is the kernel index from each nearby output to each pixel, or `size` for none.
    """
    margin = max((outputs - 1) * stride + size - pixels, 0) // 2 if padding == "SAME" else 0
    before = (size - 1 - margin) // stride
    nearby = np.arange(-before, (block - 1 + margin) // stride + 1)
    taps = np.arange(block) + margin - stride * nearby[:, None]
    needed = (math.ceil(pixels / block) - 1) * (block // stride) + len(nearby)
    after = max(needed - before - outputs, 0)
    return np.where((taps >= 0) & (taps < size), taps, size), [before, after]


def _input_gradient(
    upstream: Tensor, kernel: Tensor, shape: tuple[int, ...], stride: int, padding: str
) -> Tensor:
    """Convolve `upstream` once, so that the output channels are the pixels of a block."""
    (_, height, width, channels), filters = shape, kernel.shape[3]
    block = 4 if channels == 1 else 2
    (down, above_below), (across, left_right) = (
        _axis(shape[axis], upstream.shape[axis], kernel.shape[axis - 1], stride, block, padding)
        for axis in (1, 2)
    )
    with_zeros = tf.pad(kernel, [[0, 1], [0, 1], [0, 0], [0, 0]])
    spread = tf.gather(tf.gather(with_zeros, across, axis=1), down, axis=0)
    spread = tf.transpose(spread, (0, 2, 5, 1, 3, 4))
    spread = tf.reshape(spread, (len(down), len(across), filters, -1))
    edges = [[0, 0], above_below, left_right, [0, 0]]
    blocks = tf.nn.conv2d(upstream, spread, block // stride, edges)
    # This does what `depth_to_space` does, but faster.
    _, rows, columns, _ = blocks.shape
    blocks = tf.transpose(tf.reshape(blocks, (-1, columns, block, block * channels)), (0, 2, 1, 3))
    return tf.reshape(blocks, (-1, rows * block, columns * block, channels))[:, :height, :width]
