"""The TensorFlow engine. `startup.Engine` says what each name must do."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from robot.base.records import Array, Tensor
from robot.engine.internals import call_unchecked
from robot.engine.resampling import resizing_by_products
from robot.engine.startup import Activation
from robot.engine.tensorflow_convolution import with_fast_gradient

# Users put these operations between a softmax and the output. They keep the classes' order.
_PASSED_THROUGH = frozenset(["Identity", "Reshape", "Squeeze", "Cast", "Log"])
_GUARDS = frozenset(["AddV2", "ClipByValue", "Maximum", "Minimum"])


def _first_gpu() -> str | None:
    for device in tf.config.get_visible_devices("GPU"):
        # TensorFloat-32 keeps ten bits, which would make every verdict a 16-bit one.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        return str(tf.config.experimental.get_device_details(device).get("device_name", "GPU"))
    return None


def _fused_batchnorm(
    features: Tensor, scale: Tensor, offset: Tensor, epsilon: float
) -> tuple[Tensor, ...]:
    """oneDNN does in one operation what takes Keras many passes over the features."""
    normalised, mean, unbiased = tf.raw_ops.FusedBatchNormV3(
        x=features, scale=scale, offset=offset, mean=[], variance=[], epsilon=epsilon
    )[:3]
    count = tf.cast(tf.reduce_prod(tf.shape(features)[:3]), tf.float32)
    return normalised, mean, unbiased * (count - 1) / count


library, tensor_type, gpu, fixed_shapes = tf, tf.Tensor, _first_gpu(), False
narrow_convolution = None if gpu else with_fast_gradient
fused_batchnorm = None if gpu else _fused_batchnorm
kernel_errors = TypeError, ValueError, AssertionError, NotImplementedError, tf.errors.OpError


def compile_kernel(
    function: Callable[..., Any], examples: Sequence[Any], accelerate: bool, notes: list[str]
) -> Callable[..., Any]:
    signature = [
        tf.TensorSpec((None, *value.shape[1:]) if value.ndim else (), value.dtype)
        for value in examples
    ]

    def trace(with_xla: bool) -> Any:
        graph = tf.function(function, autograph=False, jit_compile=with_xla or None)
        with resizing_by_products(every_kind=with_xla):
            return graph.get_concrete_function(*signature)

    compiled = trace(accelerate)

    def call(*values: Any) -> Any:
        nonlocal compiled, accelerate
        try:
            return call_unchecked(compiled, list(map(tf.constant, values)))
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if not accelerate:
                raise
            note = _without_xla(error.message)
        compiled, accelerate = trace(False), False
        results = call(*values)  # If this fails too, the fault was not XLA's.
        if note not in notes:
            notes.append(note)
        return results

    return call


def _without_xla(message: str) -> str:
    named = re.search(r"No registered '(\w+)'", message) or re.search(r"node \S*?(\w+)}}", message)
    return (
        f"XLA cannot compile {named[1] if named else 'an operation'} in this model, so the steps "
        "that need it run without XLA. The figures are the same, but those steps lose all of "
        "XLA's speed-up, and each batch goes through the CPU if the operation has no GPU kernel."
    )


def fetch(tensors: Sequence[Tensor]) -> list[Array]:
    return [np.asarray(tensor) for tensor in tensors]


def masked(mask: Tensor, values: Tensor) -> Tensor:
    """`tf.where` takes ten times as long over a batch of images."""
    values = tf.convert_to_tensor(values)
    return tf.math.multiply_no_nan(values, tf.cast(mask, values.dtype))


def gradients(function: Any, at: Tensor, variables: Sequence[Any]) -> tuple[Any, ...]:
    tape = tf.GradientTape(watch_accessed_variables=bool(variables))
    without_images = tf.GradientTape()
    with tape, without_images if variables else nullcontext():
        tape.watch(at)
        values, extra = function(at)
    try:
        weights, found = tape.gradient(values, (variables, at))
    except LookupError:  # An operation has no derivative, and a tape runs back over all it saw.
        weights, found = without_images.gradient(values, variables) if variables else [], None
    return values, extra, None if found is None else tf.convert_to_tensor(found), weights


def pull_back(function: Any, at: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        output = function(*at)
    found = tape.gradient(output, list(at), upstream, unconnected_gradients="zero")
    return list(map(tf.convert_to_tensor, found))


def _has_constant_bounds(operation: Any) -> bool:
    """Recognise `p + 1e-7`. An operand that depends on the image is a second branch."""
    if operation.type not in _GUARDS:
        return False
    values = [tf.get_static_value(operand) for operand in list(operation.inputs)[1:]]
    return all(value is not None and np.size(value) == 1 for value in values)


def with_final_activation(model: Any, inputs: Tensor) -> tuple[Tensor, Activation | None]:
    """Reading the graph finds the activation however it is spelled or nested."""
    output = model(inputs)
    operation = output.op
    while operation.type in _PASSED_THROUGH or _has_constant_bounds(operation):
        operation = operation.inputs[0].op
    if operation.type == "RealDiv" and operation.inputs[0].op.type == "Exp":
        operation = operation.inputs[0].op
    name = {"Softmax": "softmax", "Exp": "softmax", "Sigmoid": "sigmoid"}.get(operation.type)
    return output, (name, operation.inputs[0]) if name else None


def call_on_host(function: Any, batch: Tensor, shape: tuple[int, ...]) -> Tensor:
    rows = tf.numpy_function(function, [tf.stop_gradient(batch)], tf.float32)
    return tf.stop_gradient(tf.ensure_shape(rows, (None, *shape)))


def is_readable(tensor: Tensor) -> bool:
    return bool(tf.executing_eagerly() or tensor.graph is tf.compat.v1.get_default_graph())


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, tf.errors.ResourceExhaustedError | MemoryError)
