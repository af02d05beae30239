"""Images that stay on the device while NumPy code chooses among them.

A `Resident` stands in for an array. It is a block of images and some row numbers, so that indexing
costs the device nothing. Joining and `per_row` run there. Whatever else NumPy is asked to do with
one, it does on a copy on the host: more slowly, but never wrongly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from robot.base.records import Array, Tensor
from robot.engine.kernels import Compiler, flatten, pack
from robot.engine.startup import current, ops

_SMALLEST_BLOCK = 32
_compiler = Compiler()


def padded_size(count: int) -> int:
    """XLA compiles anew for each number of rows, so only powers of two are used."""
    return max(1 << (count - 1).bit_length(), _SMALLEST_BLOCK)


def _padded(count: int) -> Array:
    return np.arange(padded_size(count)).clip(max=count - 1)


class _Block:
    """Images that never change, and cross to the other side once, if they are needed there."""

    def __init__(self, host: Array | None = None, device: Tensor = None) -> None:
        self._host, self._device = host, device
        self.image_shape = tuple((device if host is None else host).shape[1:])

    @property
    def is_on_device(self) -> bool:
        return self._device is not None

    def host(self) -> Array:
        if self._host is None:
            [self._host] = current().fetch([self._device])
        return self._host

    def device(self) -> Tensor:
        if self._device is None:
            self._device = current().send(self.for_one_use())
        return self._device

    def for_one_use(self) -> Tensor:
        """A kernel sends its own arguments faster than `send` does."""
        if self._device is not None:
            return self._device
        host = self.host()
        return host if len(host) == padded_size(len(host)) else host[_padded(len(host))]


class Resident(NDArrayOperatorsMixin):
    """Images in float32. It cannot be changed in place."""

    dtype = np.dtype(np.float32)

    def __init__(self, block: _Block, rows: Array) -> None:
        self._block, self._rows = block, rows

    @classmethod
    def of_tensor(cls, tensor: Tensor, count: int) -> Array:
        """The first `count` rows of a kernel's result."""
        return cast(Array, cls(_Block(device=tensor), np.arange(count)))

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._rows), *self._block.image_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Array]:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or getattr(key, "ndim", None) == 1:
            return Resident(self._block, self._rows[key])
        return np.asarray(self)[key]

    def copy(self) -> "Resident":
        return self

    def tensor(self) -> Tensor:
        """Exactly these rows, for a kernel."""
        block = self._block.device()
        if block.shape[0] == len(self) and (self._rows == np.arange(len(self))).all():
            return block
        return _compiler.launch(_gather, (block,), self._rows.astype(np.int32))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self._block.host().take(self._rows, axis=0), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Resident) for target in options.get("out", ())):
            return NotImplemented  # The result would go to a copy, and be lost.
        return getattr(ufunc, method)(*_on_host(inputs), **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.shape:
            return self.shape
        joins_rows = function is np.concatenate and len(arguments) == 1 and not options
        if joins_rows and all(map(self._is_like, arguments[0])):
            return _on_device_or_host(_joined, np.concatenate, arguments[0])
        return function(*_on_host(arguments), **_on_host(options))

    def _is_like(self, part: Any) -> bool:
        return is_array(part) and (part.shape[1:], part.dtype) == (self.shape[1:], self.dtype)


def as_resident(images: Array) -> Array:
    """The images, which go to the device at their first use. Nothing may change them afterwards."""
    return cast(Array, Resident(_Block(np.asarray(images, np.float32)), np.arange(len(images))))


def is_resident(value: object) -> bool:
    return isinstance(value, Resident)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | Resident)


def as_images(values: Any) -> Array:
    """In float32, and wherever they are."""
    return cast(Array, values) if is_resident(values) else np.asarray(values, np.float32)


def as_tensors(arguments: Sequence[Any]) -> list[Any]:
    """A kernel's arguments, with a tensor for each `Resident`."""
    return [one.tensor() if isinstance(one, Resident) else one for one in arguments]


def per_row(formula: Callable[..., Any], *arguments: Any) -> Array:
    """`formula(library, *arguments)`, where the images are: with `numpy`, or with `keras.ops`.

    It treats each row by itself, and gives images, which stay there, or a number for each.
    """

    def on_host(values: Sequence[Any]) -> Array:
        return np.asarray(formula(np, *values))

    def on_device(values: Sequence[Any]) -> Array:
        rows = _padded(count)
        padded = as_tensors([one[rows] if is_array(one) else one for one in values])
        result = _compiler.launch(_with_ops, formula, *padded)
        if len(result.shape) > 1:
            return Resident.of_tensor(result, count)
        return np.array(current().fetch([result])[0][:count])

    if not any(map(is_resident, arguments)):
        return on_host(arguments)
    if not (count := len(next(filter(is_array, arguments)))):
        return on_host(
            [np.empty(one.shape, one.dtype) if is_array(one) else one for one in arguments]
        )
    return _on_device_or_host(on_device, on_host, arguments)


def _with_ops(formula: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return formula(ops, *arguments)


def _gather(blocks: Sequence[Tensor], rows: Tensor) -> Tensor:
    return ops.take(ops.concatenate(list(blocks)), rows, axis=0)


def _on_device_or_host(
    on_device: Callable[[Any], Array], on_host: Callable[[Any], Array], values: Sequence[Any]
) -> Array:
    try:
        return on_device(values)
    except Exception as error:
        if not current().is_out_of_memory(error):
            raise
    return on_host(_on_host(values))


def _on_host(nested: Any) -> Any:
    return pack(nested, [np.asarray(one) if is_resident(one) else one for one in flatten(nested)])


def _joined(parts: Sequence[Any]) -> Array:
    """What is still on the host crosses in one piece. Blocks then merge two at a time."""
    groups: dict[_Block | None, tuple[list[Array], list[Array]]] = {}
    count = 0
    for part in filter(len, parts):
        block = part._block if is_resident(part) and part._block.is_on_device else None
        places, sources = groups.setdefault(block, ([], []))
        places.append(np.arange(count, count := count + len(part)))
        sources.append(part._rows if block else np.asarray(part))
    rows, merged = np.zeros(count, np.int32), None
    for block, (places, sources) in groups.items():
        at, taken = np.concatenate(places), np.concatenate(sources)
        if block is None:
            block, taken = _Block(taken), np.arange(len(taken))
        if merged is None:
            merged, rows[at] = block, taken
            continue
        both = merged.for_one_use(), block.for_one_use()
        rows[at] = both[0].shape[0] + taken
        merged = _Block(device=_compiler.launch(_gather, both, rows[_padded(count)]))
        rows = np.arange(count, dtype=np.int32)
    return cast(Array, Resident(merged, rows) if merged else next(filter(is_resident, parts)))
