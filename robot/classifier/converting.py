"""A Keras model as a TFLite or an ONNX file, which takes the inputs that the model takes."""

import io
import logging
import warnings
from contextlib import redirect_stdout

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.files import muted_stderr
from robot.base.records import Array, Tensor
from robot.classifier import hub, runtimes
from robot.classifier.adapter import Classifier
from robot.classifier.notes import notes_of, with_notes
from robot.classifier.outputs import call_model

FILES = {"tflite": "model.tflite", "tflite-int8": "model-int8.tflite", "onnx": "model.onnx"}
SAVED_MODEL = "savedmodel"


def check_convertible(kind: str) -> None:
    """What can be refused before the engine starts."""
    if not engine.is_installed("tensorflow"):
        raise RobotError(f"--export {kind} needs TensorFlow installed.")
    if kind in FILES:
        modules = ("tf2onnx", "onnxruntime") if kind == "onnx" else ("ai_edge_litert",)
        runtimes.check_installed(f"--export {kind}", *modules)


def converted(classifier: Classifier, kind: str, images: Array) -> bytes:
    """The file, with the input convention in it. `images` calibrate an int8 one."""
    if engine.start().__name__ != "tensorflow":
        raise RobotError(
            f"--export {kind} runs on TensorFlow. Harden without it, and then add "
            f"--resume --backend tensorflow --export {kind}"
        )
    from robot.engine.tensorflow_conversion import to_onnx, to_tflite

    resized = hub.resizing_in_products(classifier.model, images.shape[1:3])

    def network(batch: Tensor) -> Tensor:
        return call_model(classifier.model, resized(batch), training=False)

    # With one image that spans the range, so that the file can take every pixel value.
    spanning = images[:1].copy()
    spanning[0, 0, 0], spanning[0, -1, -1] = 0, 1
    examples = np.asarray(classifier.inputs.apply(np.concatenate([images, spanning])), np.float32)
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with (
        blame(f"The model cannot be converted to {kind}", "Try another kind of --export."),
        muted_stderr(),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        if kind == "onnx":
            return to_onnx(network, examples, notes_of(classifier))
        return with_notes(to_tflite(network, examples, kind == "tflite-int8"), classifier)
