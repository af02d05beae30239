"""Open the user's model as a private copy, whatever it is stored in."""

import hashlib
import io
import os
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from robot import engine
from robot.base import usercode
from robot.base.errors import RobotError, blame, missing
from robot.base.resources import bundled
from robot.engine import keras
from robot.engine.keras_internals import all_layers, save_to_buffer
from robot.models import hub
from robot.models.architectures import ARCHITECTURES
from robot.models.custom import check_faithful, objects_in_modules, objects_of_model
from robot.models.deployed import Deployed
from robot.models.formats import identify, keras_files
from robot.models.formats.tflite import TFLiteFile
from robot.models.model import Model, Source, Trainable

BUNDLED_MODEL = "lenet5-mnist"
BUNDLED_MODELS = {
    BUNDLED_MODEL: "LeNet-5 trained on the MNIST sample, bundled.",
    "mnist-best": "Hardened on MNIST by the preset of that name, bundled.",
    "mnist-proved": "Trained against bounds on MNIST by the preset of that name, bundled.",
    "mnist-strided": "Hardened on MNIST by the preset of that name, bundled.",
    "fashion-best": "Hardened on Fashion-MNIST by the preset of that name, bundled.",
}


def is_architecture(source: object) -> bool:
    return isinstance(source, str) and source in ARCHITECTURES and not Path(source).is_file()


def is_bundled(source: object) -> bool:
    return isinstance(source, str) and source in BUNDLED_MODELS


def file_of(source: object) -> Path | None:
    if is_bundled(source):
        return bundled("models") / f"{source}.keras"
    if isinstance(source, str) and usercode.is_reference(source) and not os.path.exists(source):
        return None
    return Path(source) if isinstance(source, str | os.PathLike) else None


def is_deployed(source: object) -> bool:
    return bool((path := file_of(source)) and issubclass(identify(path)[0], Deployed))


def check_model_source(
    source: object, weights: str | None, trusted: bool, may_be_deployed: bool = False
) -> None:
    """Refuse whatever can be refused without the engine, which takes seconds to start."""
    if is_architecture(source):
        raise RobotError(
            f"{source} is an architecture, which only robot harden trains from the start. "
            "Pass --model with a trained model."
        )
    if weights and not os.path.isfile(weights):
        raise RobotError(f"The weights file {weights} does not exist.")
    if weights:
        keras_files.check_sizes(Path(weights))
    if not (path := file_of(source)):
        return
    if identify(path)[0] is TFLiteFile and not may_be_deployed:
        raise RobotError(
            f"Only robot evaluate, without --metrics, takes {path}, since it is a TFLite file. "
            "Pass the Keras model or the float ONNX file that it came from."
        )
    if is_deployed(source) and weights:
        raise RobotError(f"{path} holds its own weights. Leave out --weights.")
    _checked(source, path, trusted=trusted)


def _checked(given: object, path: Path, **options: Any) -> tuple[type[Model], Source]:
    if hub.is_preset(given):
        name = str(given)
    elif os.path.exists(path):
        name = f"{given} (bundled)" if is_bundled(given) else str(path)
    else:
        raise missing("model", str(path), [*BUNDLED_MODELS, *ARCHITECTURES])
    kind, source = identify(path, name, **options)
    kind.check(source)
    return kind, source


def load_model(
    source: Any,
    weights: str | None = None,
    imports: Sequence[str] = (),
    trusted: bool = False,
    image_size: tuple[int, int] | None = None,
) -> Model:
    """Open a file in any of the `FORMATS`, call a factory, or copy a Keras model."""
    engine.start()  # The user's code must not import Keras first, with other switches.
    custom = objects_in_modules([usercode.import_module(name) for name in imports])
    if path := file_of(source):
        kind, found = _checked(source, path, trusted=trusted, custom=custom, image_size=image_size)
        loaded = kind.open(found)
    elif isinstance(source, keras.Model):
        loaded = Trainable(_copy(source), f"{source.name} (in memory)")
    else:
        loaded = _from_factory(source)
    if isinstance(loaded, Trainable):
        loaded.custom, loaded.has_head = custom, loaded.has_head or bool(weights)
        if weights and not loaded.h5_file and _is_keras_2_weights(Path(weights)):
            loaded.file, loaded.h5_file = loaded.file or Path(weights), Path(weights)
        if weights and loaded.model.built:
            load_weights(loaded.model, Path(weights))
    return loaded


def _from_factory(source: Any) -> Trainable:
    factory = usercode.import_object(source) if isinstance(source, str) else source
    name = source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__)

    def build() -> Any:
        model = factory
        if not hasattr(factory, "trainable_weights"):
            with blame(f"Calling {name}() to get a Keras model failed"):
                model = factory()
        if not isinstance(model, keras.Model):
            kind = f"{type(model).__module__}.{type(model).__name__}"
            raise RobotError(
                f"{name} gives a {kind}, not a Keras 3 model. Save a Keras 2 model with "
                "model.save('model.h5') and pass that file."
            )
        return model

    return Trainable(build(), name, rebuild=build)


def _is_keras_2_weights(path: Path) -> bool:
    import h5py

    if not h5py.is_hdf5(path):
        return False
    with blame(f"{path} cannot be read"), h5py.File(path, "r") as file:
        return "layer_names" in file.attrs or "model_weights" in file


def load_weights(model: Any, path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(4)
    if start not in (b"\x89HDF", b"PK\x03\x04"):
        raise RobotError(f"{path} is not a Keras weights file (.weights.h5, .h5 or .keras).")
    suffix = "keras" if start[:2] == b"PK" else "h5" if _is_keras_2_weights(path) else "weights.h5"
    with tempfile.TemporaryDirectory() as folder, blame(f"{path} does not fit the model"):
        model.load_weights(shutil.copyfile(path, Path(folder, f"model.{suffix}")))
    keras_files.finalised(model)


def _copy(model: Any) -> Any:
    """Return a copy, so that the caller's model is never trained, reseeded or unfrozen."""
    if not model.built:
        raise RobotError("The model has no weights yet. Train it, or load its weights, first.")
    advice = "Give it a get_config method, or pass a function that builds it with its weights."
    with blame("The model cannot be copied", advice):
        copy = model_from_bytes(model_to_bytes(model), objects_of_model(model))
    check_faithful(model, copy)
    return copy


def model_to_bytes(model: Any) -> bytes:
    """Build the `.keras` file in memory, where a full disk cannot leave HDF5 half closed."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        save_to_buffer(model, buffer)
    return buffer.getvalue()


def model_from_bytes(content: bytes, custom: dict[str, Any]) -> Any:
    """Load trusted bytes: those of a model that already runs, here or in the sending process."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.keras")).write_bytes(content)
        return keras_files.load(path, custom, trusted=True)


def layer_fingerprint(model: Any) -> str:
    """Return a hash of the kinds of its layers and their activations, whatever they are named."""
    kinds = [
        (type(layer).__name__, getattr(getattr(layer, "activation", None), "__name__", ""))
        for layer in all_layers(model)
    ]
    return hashlib.sha256(repr(kinds).encode()).hexdigest()
