"""A Keras model as a SavedModel, a TFLite or an ONNX file.

Each takes what `model.predict` takes, and is kept only if it gives the same answers.
"""

import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np

from robot import engine
from robot.base.errors import RobotError, blame
from robot.base.files import PARTIAL_PREFIX, muted_stderr, replacing, writing
from robot.base.intervals import interval
from robot.base.records import Array, Tensor
from robot.engine import keras
from robot.engine.keras_internals import all_layers
from robot.models import hub, runtimes
from robot.models.adapter import Classifier
from robot.models.faithfulness import as_predict_takes, predicted
from robot.models.notes import notes_of, with_notes
from robot.models.outputs import call_model
from robot.models.tracing import in_precision

FILES = {"tflite": "model.tflite", "tflite-int8": "model-int8.tflite", "onnx": "model.onnx"}
SAVED_MODEL = "savedmodel"

_ADVICE = "Try another kind of --export."
_CHECKED_IMAGES, _CHECKED_IMAGES_INT8 = 8, 64
_ROUNDING, _ROUNDING_16_BITS = 1e-3, 0.05
"""As shares of the largest score."""
_INT8_TIE = 4 / 255
"""A lead below this share of the scores' range is a few levels of an int8 output."""
_INT8_AGREEMENT = 0.85
"""Below this, `evaluate --source` takes the source for another model."""


def check_convertible(kind: str) -> None:
    """What can be refused before the engine starts."""
    if not engine.is_installed("tensorflow"):
        raise RobotError(f"--export {kind} needs TensorFlow installed.")
    if kind in FILES:
        modules = ("tf2onnx", "onnxruntime") if kind == "onnx" else ("ai_edge_litert",)
        runtimes.check_installed(f"--export {kind}", *modules)


def export_file(classifier: Classifier, kind: str, path: Path, images: Array) -> None:
    """Write one of the `FILES`, or raise `RobotError` and leave none. `images` are in [0, 1]."""
    content = converted(classifier, kind, images)
    with replacing(path) as partial:
        partial.write_bytes(content)
        try:
            file = (runtimes.OnnxFile if kind == "onnx" else runtimes.TFLiteFile)(partial)
        except RobotError as error:
            raise RobotError(str(error).replace(str(partial), f"The {kind} export")) from None
        _check_answers(file, classifier, kind, images)


def converted(classifier: Classifier, kind: str, images: Array) -> bytes:
    """The file, with robot's notes in it, and not yet checked. `images` calibrate an int8 one."""
    if engine.start().__name__ != "tensorflow":
        raise RobotError(
            f"--export {kind} runs on TensorFlow. Harden without it, and then add "
            f"--resume --backend tensorflow --export {kind}"
        )
    from robot.engine.tensorflow_conversion import to_onnx, to_tflite

    def network(batch: Tensor) -> Tensor:
        with in_precision(classifier.model, "float32"):  # The runtimes lack most 16-bit kernels.
            return call_model(classifier.model, batch, training=False)

    # With one image that spans the range, so that the file can take every pixel value.
    spanning = images[:1].copy()
    spanning[0, 0, 0], spanning[0, -1, -1] = 0, 1
    examples = _fed(classifier, np.concatenate([images, spanning]))
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with _converting(kind):
        if kind == "onnx":
            return to_onnx(network, examples, notes_of(classifier))
        return with_notes(to_tflite(network, examples, kind == "tflite-int8"), classifier)


def export_saved_model(classifier: Classifier, folder: Path, images: Array) -> None:
    """Write a SavedModel, with robot's notes in `assets.extra/`, and nothing outside `folder`.

    It is checked on `images`, which are in [0, 1]. If that raises `RobotError`, nothing is left.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=PARTIAL_PREFIX, dir=folder))
        try:
            with _converting(SAVED_MODEL):
                from robot.engine.tensorflow_conversion import served

                _archive(classifier, images).write_out(str(partial), verbose=False)
                _check_answers(served(partial), classifier, SAVED_MODEL, images)
            (extra := partial / "assets.extra").mkdir()
            for name, note in notes_of(classifier).items():
                (extra / name).write_text(note, "utf-8")
            for part in partial.iterdir():
                shutil.rmtree(folder / part.name, ignore_errors=True)
                part.replace(folder / part.name)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            with suppress(OSError):
                folder.rmdir()  # Only if it is empty.


def _archive(classifier: Classifier, images: Array) -> Any:
    """`model.export` leaves `training` to each layer's default, and omits a task's preprocessor."""
    model, example = classifier.model, _fed(classifier, images[:1])
    declared = next(iter(getattr(model, "inputs", None) or ()), example)
    sides = declared.shape[1:]
    if hub.size_after_preprocessing(model):  # JAX cannot crop an image whose size is left open.
        sides = example.shape[1:] if engine.current().fixed_shapes else (None, None, sides[-1])
    name = getattr(declared, "name", None)
    spec = keras.InputSpec(str(declared.dtype), (None, *sides), name=name)
    layout = predicted(classifier, example)

    def serve(inputs: Any) -> Any:
        [batch] = engine.flatten(inputs)
        return engine.pack(layout, [call_model(model, batch, training=False)])

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve, [as_predict_takes(model, spec)])
    return archive


@contextmanager
def _converting(kind: str) -> Iterator[None]:
    with (
        blame(f"The model cannot be converted to {kind}", _ADVICE),
        muted_stderr(),
        redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _fed(classifier: Classifier, images: Array) -> Array:
    return np.asarray(classifier.inputs.apply(images.copy()), np.float32)


def _check_answers(
    export: Callable[[Array], Array], classifier: Classifier, kind: str, images: Array
) -> None:
    """Raise `RobotError` unless the export answers as `model.predict` does."""
    is_int8 = kind == "tflite-int8"
    fed = _fed(classifier, images[: _CHECKED_IMAGES_INT8 if is_int8 else _CHECKED_IMAGES])
    [scores] = engine.flatten(predicted(classifier, np.concatenate([fed, fed])))
    expected, again = np.asarray(scores, np.float32).reshape(2, len(fed), -1)
    found = export(fed).reshape(expected.shape)
    # A model that is random at inference cannot agree more closely than with itself.
    noise = 4 * np.nanmax(np.abs(again - expected))
    if is_int8:
        fault = _changed_classes(found, expected, noise, classifier)
    else:
        is_coarse = any("16" in layer.compute_dtype for layer in all_layers(classifier.model))
        slack = (_ROUNDING_16_BITS if is_coarse else _ROUNDING) * np.nanmax(np.abs(expected))
        is_close = np.allclose(found, expected, 0, slack + noise, equal_nan=True)
        fault = "" if is_close else f"scores differ by up to {np.abs(found - expected).max():.3g}"
    if fault:
        raise RobotError(
            f"The {kind} export does not answer as model.predict does, and is not kept: {fault}. "
            + _ADVICE
        )


def _changed_classes(found: Array, expected: Array, noise: float, classifier: Classifier) -> str:
    """Empty unless significantly too many classes change. Near ties do not count as changes."""
    if expected.shape[1] == 1:
        threshold = np.full_like(expected, 0 if classifier.head == "one logit" else 0.5)
        found, expected = np.hstack([threshold, found]), np.hstack([threshold, expected])
    picked = expected[np.arange(len(found)), found.argmax(axis=1)]
    is_changed = expected.max(axis=1) - picked > _INT8_TIE * np.ptp(expected) + noise
    if interval(1 - is_changed.mean(), len(found))[1] >= _INT8_AGREEMENT:
        return ""
    return f"{is_changed.sum()} of {len(found)} images get another class"
