"""A Keras model as a SavedModel, a TFLite or an ONNX file.

Each takes what `model.predict` takes, and is kept only if it gives the same answers.
"""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame, check_extra
from robot.base.files import muted_stderr, write_file
from robot.base.intervals import interval
from robot.base.records import Array, Tensor
from robot.engine import keras
from robot.models import hub
from robot.models.adapter import Classifier
from robot.models.deployed import LEAST_AGREEMENT
from robot.models.faithfulness import agrees, as_predict_takes, own_noise, predicted, rounding_of
from robot.models.formats.onnx import OnnxFile
from robot.models.formats.tflite import TFLiteFile
from robot.models.notes import notes_of, with_notes
from robot.models.outputs import call_model
from robot.models.tracing import in_precision

FILES = {"tflite": "model.tflite", "tflite-int8": "model-int8.tflite", "onnx": "model.onnx"}
SAVED_MODEL = "savedmodel"

_ADVICE = "Try another format."
_INT8_TIE = 4 / 255
"""A lead below this share of the scores' range is a few levels of an int8 output."""


def check_convertible(kind: str) -> None:
    """Refuse an export whose libraries are missing, before the engine starts."""
    if not engine.is_installed("tensorflow"):
        raise RobotError(f"The export to {kind} needs TensorFlow installed.")
    if kind in FILES:
        modules = ("tf2onnx", *OnnxFile.modules) if kind == "onnx" else TFLiteFile.modules
        check_extra(f"The export to {kind}", "deploy", *modules)


def export_file(classifier: Classifier, kind: str, path: Path, images: Array) -> None:
    """Write an export, and check it on `images` in [0, 1], which also calibrate an int8 file.

    `path` belongs in a scratch folder, since an export that raises `RobotError` may lie there.
    """
    if kind == SAVED_MODEL:
        export = _saved_model(classifier, path, images)
    else:
        write_file(path, _converted(classifier, kind, images))
        try:
            export = OnnxFile(path) if kind == "onnx" else TFLiteFile(path)
        except RobotError as error:
            raise RobotError(str(error).replace(str(path), f"The {kind} export")) from None
    with _converting(kind):
        fault = _fault_of(export, classifier, kind == "tflite-int8", images)
    if fault:
        raise RobotError(
            f"The {kind} export does not answer as model.predict does, and is not kept: {fault}. "
            + _ADVICE
        )


def _converted(classifier: Classifier, kind: str, images: Array) -> bytes:
    if engine.start().__name__ != "tensorflow":
        raise RobotError(
            f"The export to {kind} runs on TensorFlow. Use robot export with --backend tensorflow."
        )
    from robot.engine.tensorflow_conversion import to_onnx, to_tflite

    def network(batch: Tensor) -> Tensor:
        with in_precision(classifier.model, "float32"):  # The runtimes lack most 16-bit kernels.
            return call_model(classifier.model, batch, training=False)

    # One more image spans the range, so that the file can take every pixel value.
    spanning = images[:1].copy()
    spanning[0, 0, 0], spanning[0, -1, -1] = 0, 1
    examples = classifier.inputs.fed(np.concatenate([images, spanning]))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with _converting(kind):
        if kind == "onnx":
            return to_onnx(network, examples, notes_of(classifier))
        return with_notes(to_tflite(network, examples, kind == "tflite-int8"), classifier)


def _saved_model(classifier: Classifier, folder: Path, images: Array) -> Callable[[Array], Array]:
    """Write a SavedModel with robot's notes in `assets.extra/`, and return its signature.

    `model.export` leaves `training` to each layer's default, and omits a task's preprocessor.
    """
    from robot.engine.tensorflow_conversion import served

    model, example = classifier.model, classifier.inputs.fed(images[:1])
    declared = next(iter(getattr(model, "inputs", None) or ()), example)
    sides = declared.shape[1:]
    if hub.resizing_of(model):  # JAX cannot crop an image whose size is left open.
        sides = example.shape[1:] if engine.current().fixed_shapes else (None, None, sides[-1])
    name = getattr(declared, "name", None)
    spec = keras.InputSpec(str(declared.dtype), (None, *sides), name=name)
    layout = predicted(classifier, example)

    def serve(inputs: Any) -> Any:
        [batch] = engine.flatten(inputs)
        return engine.pack(layout, [call_model(model, batch, training=False)])

    with _converting(SAVED_MODEL):
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serve", serve, [as_predict_takes(model, spec)])
        archive.write_out(str(folder), verbose=False)
        for name, note in notes_of(classifier).items():
            write_file(folder / "assets.extra" / name, note)
        return served(folder)


@contextmanager
def _converting(kind: str) -> Iterator[None]:
    with (
        blame(f"The model cannot be converted to {kind}", _ADVICE),
        muted_stderr(),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _fault_of(
    export: Callable[[Array], Array], classifier: Classifier, is_int8: bool, images: Array
) -> str | None:
    """Say how the export's answers differ from those of `model.predict`, if they do."""
    fed = classifier.inputs.fed(images[: 64 if is_int8 else 8])
    [scores] = engine.flatten(predicted(classifier, np.concatenate([fed, fed])))
    expected, again = np.asarray(scores, np.float32).reshape(2, len(fed), -1)
    found, noise = export(fed).reshape(expected.shape), own_noise(expected, again)
    if not is_int8:
        if agrees(found, expected, again, rounding_of(classifier.model, 1e-3), least=0):
            return None
        return f"scores differ by up to {np.abs(found - expected).max():.3g}"
    if expected.shape[1] == 1:
        threshold = np.full_like(expected, 0 if classifier.head == "one logit" else 0.5)
        found, expected = np.hstack([threshold, found]), np.hstack([threshold, expected])
    picked = expected[np.arange(len(found)), found.argmax(axis=1)]
    is_changed = expected.max(axis=1) - picked > _INT8_TIE * np.ptp(expected) + noise
    if interval(1 - is_changed.mean(), len(found))[1] >= LEAST_AGREEMENT:
        return None
    return f"{is_changed.sum()} of {len(found)} images get another class"
