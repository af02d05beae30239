"""The rules for max pooling, which lay out each window for `Maximum`."""

import math

import numpy as np

from robot.base.records import Tensor
from robot.bounds.operations import Maximum, Operation
from robot.engine import ops
from robot.models.graphs import Call


def max_pooling(call: Call, shape: tuple[int, ...]) -> list[Operation]:
    pool = call.operation
    sizes, strides = (
        np.broadcast_to(v, 2) for v in (pool.pool_size, pool.strides or pool.pool_size)
    )
    axes = (2, 3) if pool.data_format == "channels_first" else (1, 2)

    def along(x: Tensor, axis: int, size: int, stride: int) -> Tensor:
        """Padding repeats the edge, which is in the window anyway."""
        length = x.shape[axis]
        count = math.ceil((length if pool.padding == "same" else length - size + 1) / stride)
        extra = max((count - 1) * stride + size - length, 0)

        def cut(*place: int | None) -> Tensor:
            return x[(slice(None),) * axis + (slice(*place),)]

        if extra:
            edges = [cut(1)] * (extra // 2), [cut(-1, None)] * (extra - extra // 2)
            x = ops.concatenate([*edges[0], x, *edges[1]], axis)
        if size == stride:
            split = (-1, *x.shape[1:axis], count, size, *x.shape[axis + 1 :])
            return ops.moveaxis(ops.reshape(cut(count * size), split), axis + 1, -1)
        return ops.stack([cut(at, at + (count - 1) * stride + 1, stride) for at in range(size)], -1)

    def windows(x: Tensor) -> Tensor:
        for axis, size, stride in zip(axes, sizes.tolist(), strides.tolist(), strict=True):
            x = along(x, axis, size, stride)
        return ops.reshape(x, (-1, *x.shape[1:4], math.prod(x.shape[4:])))

    return [Maximum(call.on, windows)]


def global_max_pooling(call: Call, shape: tuple[int, ...]) -> list[Operation]:
    def windows(x: Tensor) -> Tensor:
        are_first = call.operation.data_format == "channels_first"
        planes = x if are_first else ops.transpose(x, (0, 3, 1, 2))
        return ops.reshape(planes, (-1, *call.on(x).shape[1:], math.prod(planes.shape[2:])))

    return [Maximum(call.on, windows)]
