"""Convert a traced function to TFLite or ONNX, and run a SavedModel."""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from robot.base.records import Array, Tensor
from robot.engine.internals import frozen
from robot.engine.resampling import resizing_by_products

_INPUT = "images"
_LACKING_IN_ONNX = {
    "Erfc": ("Sub", 1, ("Erf", "x")),
    "Expm1": ("Sub", ("Exp", "x"), 1),
    "Log1p": ("Log", ("Add", "x", 1)),
}
"""Activations such as GELU use these operations. Each has a formula in those that ONNX has."""


def _frozen(network: Callable[[Tensor], Tensor], shape: tuple[int | None, ...]) -> Any:
    """Trace a graph of constants, since tf2onnx takes a tensor that a layer holds for an input."""
    function, was_eager = tf.function(network, autograph=False), tf.config.functions_run_eagerly()
    # This inlines the XLA function in which Keras wraps a grouped convolution. Freezing does not.
    tf.config.run_functions_eagerly(True)
    try:
        with resizing_by_products():
            traced = function.get_concrete_function(tf.TensorSpec(shape, name=_INPUT))
    finally:
        tf.config.run_functions_eagerly(was_eager)
    return frozen(traced)


def to_tflite(network: Callable[[Tensor], Tensor], examples: Array, int8: bool) -> bytes:
    """Convert for one image at a time. Under `int8`, the `examples` set the tensors' ranges."""
    graph = _frozen(network, shape := (1, *examples.shape[1:]))
    if int8 and any(one.type.endswith("While") for one in graph.graph.get_operations()):
        # The calibrator would end the process with a segmentation fault.
        raise ValueError("TFLite cannot calibrate a loop. Give each recurrent layer unroll=True")
    function = tf.function(lambda images: graph(images)[0], autograph=False)
    serve = function.get_concrete_function(tf.TensorSpec(shape, name=_INPUT))
    with tempfile.TemporaryDirectory() as folder:  # Only a SavedModel gives the file a signature.
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(tf.Module(), folder, serve, options)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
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
    """Convert for batches of any size."""
    import onnx
    import tf2onnx

    graph = _frozen(network, (None, *examples.shape[1:]))
    first, last = graph.inputs[0].name, graph.outputs[0].name
    model, _ = tf2onnx.convert.from_graph_def(
        graph.graph.as_graph_def(add_shapes=True),
        name="network",
        input_names=[first],
        output_names=[last],
        tensors_to_rename={first: _INPUT},
        custom_op_handlers={
            name: (_spell_out, list(terms)) for name, terms in _LACKING_IN_ONNX.items()
        },
        opset=18,
    )
    onnx.helper.set_model_props(model, notes)
    return bytes(model.SerializeToString())


def _spell_out(graph: Any, node: Any, _name: str, terms: list[Any]) -> None:
    """Give `node` the operands of its formula. tf2onnx has already set the outer operation."""
    from tf2onnx import utils

    def tensor(term: Any) -> Any:
        if term == "x":
            return node.input[0]
        if isinstance(term, tuple):
            return graph.make_node(term[0], list(map(tensor, term[1:]))).output[0]
        dtype = utils.map_onnx_to_numpy_type(graph.get_dtype(node.output[0]))
        return graph.make_const(utils.make_name("constant"), np.array(term, dtype)).output[0]

    graph.replace_inputs(node, list(map(tensor, terms)))


def served(folder: Path) -> Callable[[Array], Array]:
    """Return the default signature of a SavedModel, as TensorFlow Serving would run it."""
    loaded = tf.saved_model.load(str(folder))

    def serve(batch: Array) -> Array:
        signature = loaded.signatures["serving_default"]
        [(name, spec)] = signature.structured_input_signature[1].items()
        [scores] = signature(**{name: tf.cast(batch, spec.dtype)}).values()
        return np.asarray(scores, np.float32)

    return serve
