"""From a traced function to the bytes of a TFLite or an ONNX file."""

import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from robot.base.records import Array, Tensor


def _traced(network: Callable[[Tensor], Tensor], shape: tuple[int | None, ...]) -> tuple[Any, Any]:
    signature = [tf.TensorSpec(shape, name="images")]
    return tf.function(network, input_signature=signature, autograph=False), signature


def to_tflite(network: Callable[[Tensor], Tensor], examples: Array, int8: bool) -> bytes:
    """For one image at a time. Under `int8`, the `examples` set the range of every tensor."""
    function, _ = _traced(network, (1, *examples.shape[1:]))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
    if int8:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([one[None]] for one in examples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    try:
        return bytes(converter.convert())
    except Exception as error:
        if lacking := dict.fromkeys(re.findall(r"'tf\.(\w+)' op is neither", str(error))):
            raise ValueError(f"TFLite has no operation {', '.join(lacking)}") from None
        raise


def to_onnx(network: Callable[[Tensor], Tensor], examples: Array, notes: dict[str, str]) -> bytes:
    """For batches of any size."""
    import onnx
    import tf2onnx

    model, _ = tf2onnx.convert.from_function(
        *_traced(network, (None, *examples.shape[1:])), opset=18
    )
    onnx.helper.set_model_props(model, notes)
    return bytes(model.SerializeToString())
