"""Tell a model file's kind from its content, and whether loading it would run code."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from robot.base.errors import RobotError, blame
from robot.data import limits

_FACTORY = "write a function that builds the Keras model, and pass --model module:function"
_PYTORCH = (
    "is a PyTorch file or another pickle, which could run code and is never loaded. robot needs a "
    f"Keras model: {_FACTORY}, setting the weights in that function."
)
_CONVERTED = "Pass the Keras model that it was converted from, as a .keras or .h5 file."
_DEEPEST = 200
_RUNS_CODE = ("Lambda", "TFSMLayer", "__lambda__")


class ModelFile(NamedTuple):
    kind: Literal["keras", "h5"]
    config: Any
    by_keras_2: bool


def recognise(path: Path) -> ModelFile:
    """A loadable file's kind and architecture; for any other, an error with the next step."""
    if (path / "saved_model.pb").exists() or path.name == "saved_model.pb":
        folder = str(path if path.is_dir() else path.parent)
        raise RobotError(
            f"{folder} is a TensorFlow SavedModel, which Keras 3 cannot retrain. If Keras 2 wrote "
            f'it: pip install tf-keras, then python -c "import tf_keras; tf_keras.models.'
            f"load_model({folder!r}).save('model.h5')\", and pass model.h5. If model.export() "
            "wrote it, pass the .keras file of that model."
        )
    if not path.exists():
        raise RobotError(f"The model {path} does not exist.")
    if (path / "model.json").is_file():
        return recognise(path / "model.json")
    if path.is_dir():
        raise RobotError(f"{path} is a folder. Pass a .keras or .h5 file.")
    with blame(f"{path} cannot be read", "The file may be corrupt or truncated."):
        with path.open("rb") as file:
            start = file.read(8)
        check_sizes(path)
        if start.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"{"):
            _refuse_json(path)
        if start.startswith(b"PK"):
            return _from_zip(path)
        if start.startswith(b"\x89HDF"):
            return _from_hdf5(path)
    suffix = path.suffix.lower()
    if start.startswith(b"\x80") or suffix in (".pt", ".pth", ".pkl"):
        raise RobotError(f"{path} {_PYTORCH}")
    if start == b"version ":
        raise RobotError(f"{path} is a Git LFS pointer. Run 'git lfs pull' to fetch the model.")
    raise RobotError(f"{path} is not a Keras model (.keras or .h5), or it is corrupt.")


def check_sizes(path: Path) -> None:
    """Refuse a model or its weights by the sizes that the file declares, before any is read."""
    import h5py

    with blame(f"{path} cannot be read", "The file may be corrupt or truncated."):
        if h5py.is_hdf5(path):
            sizes: list[int] = []
            with h5py.File(path, "r") as file:
                file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
            limits.check_swelling(sum(sizes), path)
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_model_archive(archive, path)


def _refuse_json(path: Path) -> None:
    with path.open("rb") as file:
        text = file.read(limits.MAX_JSON_BYTES)
    if b'"modelTopology"' in text or b'"weightsManifest"' in text:
        is_graph = b'"graph-model"' in text
        convert = (
            " Or make one: pip install tensorflowjs, then tensorflowjs_converter --input_format "
            f"tfjs_layers_model --output_format keras {path} model.h5"
        )
        raise RobotError(f"{path} is a TensorFlow.js model. {_CONVERTED}{convert * (not is_graph)}")
    if b'"class_name"' in text:
        raise RobotError(
            f"{path} holds an architecture without weights. To use it, {_FACTORY} --weights FILE. "
            "The function can call keras.models.model_from_json."
        )


def _is_2(version: object) -> bool:
    return (version.decode() if isinstance(version, bytes) else str(version)).startswith("2.")


def _from_zip(path: Path) -> ModelFile:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "config.json" in names:
            about = json.loads(archive.read("metadata.json")) if "metadata.json" in names else {}
            config = json.loads(archive.read("config.json"))
            return ModelFile("keras", config, _is_2(about.get("keras_version")))
    if any(name.endswith(".pkl") for name in names):
        raise RobotError(f"{path} {_PYTORCH}")
    raise RobotError(f"{path} is a zip archive, but not a Keras model. Data goes in --data.")


def _from_hdf5(path: Path) -> ModelFile:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" in file.attrs:
            config = json.loads(file.attrs["model_config"])
            return ModelFile("h5", config, _is_2(file.attrs.get("keras_version")))
        if "layer_names" in file.attrs or "vars" in file or "layers" in file:
            raise RobotError(
                f"{path} holds weights only, without an architecture. To use it, {_FACTORY} "
                f"--weights {path}."
            )
    raise RobotError(f"{path} is an HDF5 file, but not a Keras model. Data goes in --data.")


def objects_in(config: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Every serialised object of a configuration, at any depth, parents first."""
    if depth > _DEEPEST:
        raise RobotError(f"The model's description is nested more than {_DEEPEST} levels deep.")
    if isinstance(config, dict):
        if isinstance(config.get("class_name"), str):
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from objects_in(item, depth + 1)


def refuse_code(config: Any, path: Path, trusted: bool) -> None:
    for entry in objects_in(config):
        kind = entry["class_name"]
        inner = entry.get("config")
        name = inner.get("name", "unnamed") if isinstance(inner, dict) else "unnamed"
        if kind == "TorchModuleWrapper":
            raise RobotError(f"{path}: the layer '{name}' {_PYTORCH}")
        if kind in _RUNS_CODE and not trusted:
            raise RobotError(
                f"{path} has the {kind.strip('_')} layer '{name}', which runs code stored in the "
                "file. Pass --trust-model if you trust whoever made it."
            )
