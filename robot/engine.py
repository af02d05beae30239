"""Gradients, compilation and start-up switches: the only importer of TensorFlow.

`keras` and `ops` here load on first use. Any module can therefore be imported in milliseconds,
and the switches are always set before TensorFlow reads them.
"""

import functools
import importlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robot.errors import RobotError
from robot.records import Array, Tensor


@contextmanager
def _muted_stderr() -> Iterator[None]:
    """TensorFlow's native code logs to the descriptor before it reads any log level."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@functools.cache
def _tensorflow() -> Any:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # Off by default on some processors.
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = "tensorflow"
    with _muted_stderr():
        import keras
        import tensorflow

        tensorflow.config.list_physical_devices()
    if keras.backend.backend() != "tensorflow":
        raise RobotError(
            f"Keras is running on {keras.backend.backend()}, and robot needs TensorFlow. "
            "Set KERAS_BACKEND=tensorflow before importing Keras."
        )
    for logger in ("tensorflow", "absl"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    return tensorflow


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)
        _tensorflow()
        return getattr(importlib.import_module(self._name), attribute)


keras: Any = _LazyModule("keras")
ops: Any = _LazyModule("keras.ops")


def start() -> Any:
    """Start the engine, and return its module."""
    return _tensorflow()


def versions() -> dict[str, str]:
    return {"keras": keras.__version__, "tensorflow": _tensorflow().__version__}


def flatten(nested: Any) -> list[Any]:
    return list(_tensorflow().nest.flatten(nested))


def pack(layout: Any, leaves: list[Any]) -> Any:
    """The inverse of `flatten`."""
    return _tensorflow().nest.pack_sequence_as(layout, leaves)


class _Traced(threading.local):
    passes = 0
    """Through a model, for each image, in the kernel that is being traced."""


_traced = _Traced()


def count_passes(passes: int) -> None:
    """Record forward passes. Taking a gradient then doubles the passes that it runs back over."""
    _traced.passes += passes


def in_this_graph(tensor: Tensor) -> bool:
    """False for a tensor from inside a loop or a branch, which cannot be read outside it."""
    tf = _tensorflow()
    return bool(tf.executing_eagerly() or tensor.graph is tf.compat.v1.get_default_graph())


class Compiler:
    """Runs kernels as graphs, tracing each once for all batch sizes.

    Arguments may nest in tuples. Arrays and floats among them become tensors; anything else is
    fixed in the graph and must be hashable. Results come back as arrays.
    """

    def __init__(self) -> None:
        self._graphs: dict[object, tuple[Any, int]] = {}
        self.passes_per_image = 0
        """Of the latest call."""

    def __call__(self, kernel: Callable[..., Any], *arguments: Any) -> Any:
        tf = _tensorflow()
        leaves = tf.nest.flatten(arguments)
        traced = {
            place: np.float32(leaf) if isinstance(leaf, float) else leaf
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, np.ndarray | np.floating | float)
        }
        fixed = tuple(None if place in traced else leaf for place, leaf in enumerate(leaves))
        shapes = tuple(
            ((None, *value.shape[1:]) if value.ndim else (), value.dtype)
            for value in traced.values()
        )
        key = (kernel, fixed, shapes)
        if key not in self._graphs:
            places = list(traced)
            layout = tf.nest.map_structure(lambda _: 0, arguments)

            def graph(*tensors: Tensor) -> Any:
                filled = dict(enumerate(fixed)) | dict(zip(places, tensors, strict=True))
                return kernel(*tf.nest.pack_sequence_as(layout, list(filled.values())))

            signature = [tf.TensorSpec(*shape) for shape in shapes]
            _traced.passes = 0
            compiled = tf.function(graph, autograph=False).get_concrete_function(*signature)
            self._graphs[key] = compiled, _traced.passes
        compiled, self.passes_per_image = self._graphs[key]
        tensors = list(map(tf.constant, traced.values()))
        # The public call spends a millisecond on matching a signature that the key has settled.
        results = compiled._call_flat(tensors, compiled.captured_inputs)
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), results)


class Reader:
    """Copies variables out in one call. One by one, that takes a tenth of a small model's cycle."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._variables, self._compiler = list(variables), Compiler()

    def _values(self) -> list[Tensor]:
        return [ops.convert_to_tensor(variable.value) for variable in self._variables]

    def __call__(self) -> list[Array]:
        return [np.asarray(value) for value in self._compiler(self._values)]


class NoGradientError(Exception):
    """The function has no derivative: its input is cut off, or an operation lacks one."""


def input_gradient(
    function: Callable[[Tensor], tuple[Tensor, Any]], images: Tensor, *, required: bool = False
) -> tuple[Tensor, Tensor, Any]:
    """`(values, gradient, extra)` of a function that returns one value per image, and `extra`.

    Calls may nest, for second derivatives. A missing derivative raises `NoGradientError` if
    `required`, and is otherwise zero, which the evaluation's self-checks report.
    """
    tf, earlier = _tensorflow(), _traced.passes
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        values, extra = function(images)
    count_passes(_traced.passes - earlier)
    try:
        gradient = tape.gradient(values, images)
    except LookupError:
        gradient = None
    if gradient is None and required:
        raise NoGradientError
    gradient = tf.zeros_like(images) if gradient is None else tf.convert_to_tensor(gradient)
    return values, gradient, extra


def descend(loss: Callable[[], Tensor], variables: Sequence[Any], optimizer: Any) -> Tensor:
    """One step of `optimizer` on `variables`, inside a kernel. Returns the loss."""
    tf, earlier = _tensorflow(), _traced.passes
    with tf.GradientTape() as tape:
        value = loss()
    count_passes(_traced.passes - earlier)
    gradients = tape.gradient(value, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    optimizer.apply(gradients, variables)
    return value


# Operations that users put between a softmax and the output, and that keep the classes' order.
_PASSED_THROUGH = frozenset(["Identity", "Reshape", "Squeeze", "Cast", "Log"])
_GUARDS = frozenset(["AddV2", "ClipByValue", "Maximum", "Minimum"])


def _has_constant_bounds(operation: Any) -> bool:
    """As in `p + 1e-7`. An operand that depends on the image is a second branch of the model."""
    if operation.type not in _GUARDS:
        return False
    operands = list(operation.inputs)[1:]
    values = [_tensorflow().get_static_value(operand) for operand in operands]
    return all(value is not None and np.size(value) == 1 for value in values)


def final_activation(output: Tensor) -> tuple[str, Tensor] | None:
    """`("softmax" | "sigmoid", its input)` if a traced output ends in one.

    Reading the graph finds the activation however it is spelled or nested. It is a candidate
    only: the caller checks it against the model's outputs.
    """
    operation = output.op
    while operation.type in _PASSED_THROUGH or _has_constant_bounds(operation):
        operation = operation.inputs[0].op
    if operation.type == "RealDiv" and operation.inputs[0].op.type == "Exp":
        operation = operation.inputs[0].op
    if operation.type in ("Softmax", "Exp"):
        return "softmax", operation.inputs[0]
    if operation.type == "Sigmoid":
        return "sigmoid", operation.inputs[0]
    return None
