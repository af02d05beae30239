"""Kernels, which are functions in `keras.ops` that are compiled once, and their gradients."""

import copy
import functools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from robot.base.records import Array, Tensor
from robot.engine.startup import current, is_accelerated, keras, ops


def flatten(nested: Any) -> list[Any]:
    return list(keras.tree.flatten(nested))


def pack(layout: Any, leaves: list[Any]) -> Any:
    return keras.tree.pack_sequence_as(layout, leaves)


@functools.cache
def _name(dtype: Any) -> str:
    """An array and a tensor give the same name. It is cached because NumPy is slow to tell it."""
    return str(dtype.name)


class _Traced(threading.local):
    passes = 0
    """The passes of each image through a model, in the kernel that is being traced."""


_traced = _Traced()


def count_passes(passes: int) -> None:
    """Record forward passes. Taking a gradient then doubles the passes that it runs back over."""
    _traced.passes += passes


@contextmanager
def counted(times: int) -> Iterator[None]:
    """Count each pass inside the block so many times."""
    earlier = _traced.passes
    try:
        yield
    finally:
        _traced.passes = earlier + times * (_traced.passes - earlier)


class NoGradientError(Exception):
    """The function has no derivative: its input is cut off, or an operation lacks one."""


def input_gradient(
    function: Callable[[Tensor], tuple[Tensor, Any]], images: Tensor, *, required: bool = False
) -> tuple[Tensor, Tensor, Any]:
    """Return `(values, gradient, extra)` for a function that gives `(values, extra)`.

    Calls may nest, for second derivatives. A missing derivative raises `NoGradientError` if
    `required`, and is otherwise zero, which the evaluation's self-checks report.
    """
    with counted(2):
        values, extra, gradient, _ = current().gradients(function, images, [])
    if gradient is None and required:
        raise NoGradientError
    return values, _or_zeros(gradient, images), extra


def descend(
    loss: Callable[[Tensor], Tensor], images: Tensor, variables: Sequence[Any], optimizer: Any
) -> tuple[Tensor, Tensor]:
    """Take a step of `optimizer` on `variables`. Return the loss, and its gradient at the images.

    The engine drops that gradient's last layer from a kernel that does not use it.
    """
    with counted(2):
        value, _, slope, found = current().gradients(lambda at: (loss(at), None), images, variables)
    optimizer.apply(list(map(_or_zeros, found, variables)), variables)
    return value, _or_zeros(slope, images)


def _or_zeros(gradient: Tensor | None, like: Tensor) -> Tensor:
    return ops.zeros_like(like) if gradient is None else gradient


class Sized:
    """A hashable value whose `eps` enters kernels as a tensor, so it can change without a trace."""

    eps: float

    def with_size(self, eps: float) -> Self:
        resized = copy.copy(self)
        object.__setattr__(resized, "eps", eps)
        return resized


class Compiler:
    """Runs kernels compiled.

    Arguments may nest in tuples. Arrays and floats among them become tensors; anything else that
    is no tensor is fixed in the kernel and must be hashable.
    """

    def __init__(self, notes: list[str] | None = None) -> None:
        self._notes = [] if notes is None else notes
        self._compiled: dict[object, tuple[Any, int]] = {}
        self.passes_per_image = 0
        """The passes that the latest call made."""
        self.compile_seconds = 0.0
        """The time spent on the first call of each kernel."""

    def __call__(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Return the results as arrays."""
        results = self.launch(kernel, *arguments)
        return pack(results, list(map(np.array, current().fetch(flatten(results)))))

    def launch(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        """Return the results as tensors, which stay on the device and are not waited for."""
        leaves, kinds = flatten(arguments), (np.ndarray, np.floating, float, current().tensor_type)
        sized = {at: one.with_size(0) for at, one in enumerate(leaves) if isinstance(one, Sized)}
        leaves = [float(one.eps) if at in sized else one for at, one in enumerate(leaves)]
        traced: dict[int, Any] = {
            place: np.float32(leaf) if isinstance(leaf, float) else leaf
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, kinds)
        }
        fixed = tuple(sized.get(at) if at in traced else leaf for at, leaf in enumerate(leaves))
        shapes = tuple(
            (one.ndim, *tuple(one.shape)[1:], _name(one.dtype)) for one in traced.values()
        )
        key = (kernel, fixed, shapes)
        began, is_new = time.perf_counter(), key not in self._compiled
        if is_new:
            places, layout = list(traced), pack(arguments, [0] * len(leaves))

            def function(*tensors: Tensor) -> Any:
                _traced.passes = 0
                filled: dict[int, Any] = dict(enumerate(fixed))
                filled |= zip(places, tensors, strict=True)
                filled |= {at: one.with_size(filled[at]) for at, one in sized.items()}
                return kernel(*pack(layout, list(filled.values())))

            compiled = current().compile_kernel(
                function, list(traced.values()), is_accelerated(), self._notes
            )
            self._compiled[key] = compiled, _traced.passes
        compiled, self.passes_per_image = self._compiled[key]
        results = compiled(*traced.values())
        self.compile_seconds += is_new * (time.perf_counter() - began)
        return results


class Reader:
    """Copies variables in one call. One by one, that takes a tenth of a small model's cycle."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._variables, self._compiler = list(variables), Compiler()

    def _values(self) -> list[Tensor]:
        return [ops.convert_to_tensor(variable.value) for variable in self._variables]

    def __call__(self) -> list[Array]:
        """On a GPU the copies stay there, until NumPy asks for one."""
        read = self._compiler.launch if is_accelerated() else self._compiler
        return list(read(self._values))
