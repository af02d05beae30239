"""Load the user's model as a private copy, without running code from its file."""

import hashlib
import io
import json
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from robot import engine
from robot.base import usercode
from robot.base.errors import RobotError, blame, brief, missing
from robot.base.files import sha256_of, writing
from robot.base.resources import bundled
from robot.engine import keras
from robot.engine.keras_internals import all_layers, save_to_buffer
from robot.models import hub
from robot.models.architectures import ARCHITECTURES
from robot.models.custom import (
    check_faithful,
    lend_to_lambdas,
    objects_in_modules,
    objects_of_model,
    operations,
)
from robot.models.deployed import as_keras_model
from robot.models.legacy import changed_meanings, mend
from robot.models.recognise import ModelFile, check_sizes, objects_in, recognise, refuse_code
from robot.models.runtimes import DeployedFile, check_installed, deployed_kind

BUNDLED_MODEL = "lenet5-mnist"
BUNDLED_MODELS = {
    BUNDLED_MODEL: "LeNet-5 trained on the MNIST sample, bundled.",
    "mnist-best": "Hardened on MNIST by the preset of that name, bundled.",
    "mnist-proved": "Trained against bounds on MNIST by the preset of that name, bundled.",
    "mnist-strided": "Hardened on MNIST by the preset of that name; release 1's mnist-best.",
    "fashion-best": "Hardened on Fashion-MNIST by the preset of that name, bundled.",
}

_UNKNOWN_OBJECT = ("could not locate", "unknown layer", "unknown activation", "could not interpret")


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    name: str
    file: Path | None = None
    """The `.keras` or deployed file that it came from."""
    h5_file: Path | None = None
    """The Keras 2 file that it, or its weights, came from."""
    rebuild: Callable[[], Any] | None = None
    """Its factory: the way to a second copy when Keras cannot reload it."""
    custom: Mapping[str, Any] = field(default_factory=dict)
    """What `--import` brought."""
    notes: tuple[str, ...] = ()
    has_head: bool = True
    """False for a preset of a backbone alone, whose last layer is random."""
    deployed: DeployedFile | None = None
    """The TFLite or ONNX file that `model` calls."""


def check_model_source(
    source: object, weights: str | None, trusted: bool, may_be_deployed: bool = False
) -> None:
    """Every refusal that needs no engine, which takes seconds to start."""
    if is_architecture(source):
        raise RobotError(
            f"{source} is an architecture, which only robot harden trains from the start. "
            "Pass --model with a trained model."
        )
    if weights and not os.path.isfile(weights):
        raise RobotError(f"The weights file {weights} does not exist.")
    if weights:
        check_sizes(Path(weights))
    if hub.is_preset(source):
        hub.check_installed(source)
    elif path := file_of(source):
        if not os.path.exists(path):
            raise missing("model", str(path), [*BUNDLED_MODELS, *ARCHITECTURES])
        if kind := deployed_kind(path):
            _check_deployed(path, kind, weights, may_be_deployed)
            return
        refuse_code(config := recognise(path).config, path, trusted)
        if _needs_hub(config):
            hub.check_installed(path)


def _check_deployed(path: Path, kind: type[DeployedFile], weights: object, allowed: bool) -> None:
    if not allowed:
        raise RobotError(
            f"{path} is a deployed {kind.kind} file, which has no gradients. Pass the Keras model "
            "that it was converted from, as a .keras or .h5 file. robot evaluate takes the file "
            "itself, and robot harden --export writes a hardened one."
        )
    if weights:
        raise RobotError(f"{path} holds its own weights. Leave out --weights.")
    check_installed(path, *kind.modules)


def is_deployed(source: object) -> bool:
    return bool((path := file_of(source)) and deployed_kind(path))


def _needs_hub(config: Any) -> bool:
    return any(str(entry.get("module")).startswith("keras_hub") for entry in objects_in(config))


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


def load_model(
    source: Any,
    weights: str | None = None,
    imports: Sequence[str] = (),
    trusted: bool = False,
    image_size: tuple[int, int] | None = None,
) -> LoadedModel:
    """From a file, a KerasHub preset, a `module:function`, a function, or a copy of a model.

    A preset's preprocessor is set to resize to `image_size`.
    """
    engine.start()  # Before any code of the user imports Keras with other switches.
    custom = objects_in_modules([usercode.import_module(name) for name in imports])
    h5_weights = Path(weights) if weights and _is_keras_2_weights(Path(weights)) else None
    if hub.is_preset(source):
        task, has_head = hub.load_preset(str(source), image_size)
        loaded = LoadedModel(task, str(source), has_head=has_head or bool(weights))
    elif (path := file_of(source)) and (kind := deployed_kind(path)):
        file = kind(path)
        loaded = LoadedModel(as_keras_model(file), str(path), path, deployed=file)
    elif path := file_of(source):
        found = recognise(path)
        refuse_code(found.config, path, trusted)
        if _needs_hub(found.config):
            hub.library()
        model = load_file(path, found, custom, trusted)
        name = f"{source} (bundled)" if is_bundled(source) else str(path)
        is_h5 = found.kind == "h5"
        loaded = LoadedModel(model, name, None if is_h5 else path, path if is_h5 else h5_weights)
        loaded = replace(loaded, notes=changed_meanings(found.config) if found.by_keras_2 else ())
    elif isinstance(source, keras.Model):
        loaded = LoadedModel(_copy(source), f"{source.name} (in memory)", h5_file=h5_weights)
    else:
        loaded = _from_factory(source, h5_weights)
    if weights and loaded.model.built:
        load_weights(loaded.model, Path(weights))
    return replace(loaded, custom=custom)


def _from_factory(source: Any, h5_weights: Path | None) -> LoadedModel:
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

    return LoadedModel(build(), name, h5_file=h5_weights, rebuild=build)


def load_file(path: Path, found: ModelFile, custom: dict[str, Any], trusted: bool) -> Any:
    """Keras goes by the file's suffix, and mending must spare the original: so load a copy."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        copy = Path(folder, f"model.{found.kind}")
        with writing(copy):
            shutil.copyfile(path, copy)
        try:
            if found.kind == "h5":
                _replace_config(copy, mend(found.config, found.by_keras_2))
            return _load(copy, (operations() if found.kind == "h5" else {}) | custom, trusted)
        except RobotError as error:
            raise RobotError(f"{path}: {error}") from None
        except Exception as error:
            cause = brief(error).replace(str(copy), str(path)).rstrip(".")
            raise RobotError(f"{path} does not load: {_explain(cause, found, custom)}") from error


def _load(path: Path, custom: dict[str, Any], trusted: bool) -> Any:
    if trusted:
        lend_to_lambdas(custom)
    callables = {name: value for name, value in custom.items() if callable(value)}
    return _finalised(
        keras.saving.load_model(path, callables, compile=False, safe_mode=not trusted)
    )


def _finalised(model: Any) -> Any:
    """From an `.h5` file, Keras leaves a nested Normalization layer at mean 0 and variance 1."""
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
    return model


def _explain(cause: str, found: ModelFile, custom: dict[str, Any]) -> str:
    if found.kind == "keras" and found.by_keras_2:
        return (
            "Keras 3 cannot read this .keras file of Keras 2. In Keras 2 (pip install tf-keras), "
            "load it and call model.save('model.h5'); then pass model.h5."
        )
    if any(phrase in cause.lower() for phrase in _UNKNOWN_OBJECT):
        return f"{cause.split('. ')[0]}. Name the module that defines it with --import MODULE" + (
            ", or build the model with --model module:function." if custom else "."
        )
    has_lambda = any(entry["class_name"] == "Lambda" for entry in objects_in(found.config))
    why = " A Lambda layer loads only under the Python that saved it." if has_lambda else ""
    return (
        f"{cause}.{why} If the file is whole, build the model in a function and pass "
        "--model module:function --weights FILE."
    )


def _replace_config(path: Path, config: Any) -> None:
    import h5py

    with h5py.File(path, "r+") as file:
        file.attrs["model_config"] = json.dumps(config)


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
    _finalised(model)


def _copy(model: Any) -> Any:
    """The caller's model is never trained, reseeded or unfrozen."""
    if not model.built:
        raise RobotError("The model has no weights yet. Train it, or load its weights, first.")
    advice = "Give it a get_config method, or pass a function that builds it with its weights."
    with blame("The model cannot be copied", advice):
        copy = model_from_bytes(model_to_bytes(model), objects_of_model(model))
    check_faithful(model, copy)
    return copy


def model_to_bytes(model: Any) -> bytes:
    """The `.keras` file, built in memory so that a full disk cannot leave HDF5 half closed."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        save_to_buffer(model, buffer)
    return buffer.getvalue()


def model_from_bytes(content: bytes, custom: dict[str, Any]) -> Any:
    """Only for a model that is already running, here or in the process that sent it."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        (path := Path(folder, "model.keras")).write_bytes(content)
        return _load(path, custom, trusted=True)


def fingerprint(model: Any) -> str:
    """A hash of the weights, the same for every format that they are stored in."""
    digest = hashlib.sha256()
    for weight in model.weights:
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def hashes(loaded: LoadedModel, prefix: str = "") -> dict[str, str]:
    """Of its weights, and of its file as `sha256sum` gives it; and the version of its runtime."""
    file, deployed = loaded.file or loaded.h5_file, loaded.deployed
    found = {"file_sha256": sha256_of(file)} if file else {}
    found["weights_sha256"] = deployed.fingerprint() if deployed else fingerprint(loaded.model)
    versions = deployed.versions() if deployed else {}
    return versions | {prefix + name: value for name, value in found.items()}


def layer_fingerprint(model: Any) -> str:
    """A hash of the kinds of its layers and their activations, whatever they are named."""
    kinds = [
        (type(layer).__name__, getattr(getattr(layer, "activation", None), "__name__", ""))
        for layer in all_layers(model)
    ]
    return hashlib.sha256(repr(kinds).encode()).hexdigest()
