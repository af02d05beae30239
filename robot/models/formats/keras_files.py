"""Keras' own files, `.keras` and `.h5`. They run no code unless the user trusts them."""

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robot.base.errors import RobotError, blame, brief, check_extra
from robot.base.files import writing
from robot.data import limits
from robot.engine import keras
from robot.engine.keras_internals import all_layers, operation_classes
from robot.models import hub
from robot.models.custom import lend_to_lambdas
from robot.models.formats.foreign import FACTORY, PICKLE
from robot.models.formats.legacy import changed_meanings, mend, objects_in, with_single_outputs
from robot.models.model import Source, Trainable

_CORRUPT = "The file may be corrupt or truncated."
_RUNS_CODE = ("Lambda", "TFSMLayer", "__lambda__")
_UNKNOWN_OBJECT = ("could not locate", "unknown layer", "unknown activation", "could not interpret")


class KerasFile(Trainable):
    signature = b"PK"

    @classmethod
    def check(cls, source: Source) -> None:
        _architecture(source)

    @classmethod
    def open(cls, source: Source) -> Trainable:
        config, by_keras_2 = _architecture(source)
        advice = (
            "Keras 3 cannot read this .keras file of Keras 2. In Keras 2 (pip install tf-keras), "
            "load it and call model.save('model.h5'); then pass model.h5."
        )
        with _loading(source, "keras", config, advice if by_keras_2 else "") as copy:
            model = load(_mended(copy, config, by_keras_2), source.custom, source.trusted)
        notes = changed_meanings(config) if by_keras_2 else ()
        compiling = config.get("compile_config") or {}
        return cls(model, source.name, source.path, notes, compile_config=compiling)


class HDF5File(KerasFile):
    signature = b"\x89HDF"

    @classmethod
    def open(cls, source: Source) -> Trainable:
        import h5py

        config, by_keras_2 = _architecture(source)
        # Keras 3 writes `keras.ops` calls into these files, but cannot read them back.
        operations = {k: v for k, v in operation_classes().items() if not hasattr(keras.layers, k)}
        with _loading(source, "h5", config) as copy:
            with h5py.File(copy, "r+") as file:
                file.attrs["model_config"] = json.dumps(mend(config, by_keras_2))
            model = load(copy, {**operations, **source.custom}, source.trusted)
        notes = changed_meanings(config) if by_keras_2 else ()
        return cls(model, source.name, source.path, notes, h5_file=source.path)

    @classmethod
    def read_notes(cls, path: Path, names: tuple[str, ...]) -> dict[str, str | bytes]:
        import h5py

        with h5py.File(path) as file:
            return {name: file.attrs[name] for name in names if name in file.attrs}


def _mended(archive: Path, config: Any, by_keras_2: bool) -> Path:
    """Unpack a copy of a `.keras` file, and mend what older versions of Keras wrote otherwise."""
    import h5py

    shutil.unpack_archive(archive, folder := archive.with_suffix(""), "zip")
    mended = mend(config, by_keras_2) if by_keras_2 else with_single_outputs(config)
    (folder / "config.json").write_text(json.dumps(mended))
    for weights in folder.glob("*.h5"):
        with h5py.File(weights, "r+") as file:
            for name in sorted(name for name in file if "\\" in name):  # It was saved on Windows.
                file.move(name, name.replace("\\", "/"))
    return folder


def _architecture(source: Source) -> tuple[Any, bool]:
    """Return a file's description of its model, if that is safe, and whether Keras 2 wrote it."""
    check_sizes(path := source.path)
    with blame(f"{path} cannot be read", _CORRUPT):
        config, version = _read_archive(path) if source.start[:2] == b"PK" else _read_hdf5(path)
    for entry in objects_in(config):
        kind, options = entry["class_name"], entry.get("config")
        name = options.get("name", "unnamed") if isinstance(options, dict) else "unnamed"
        if kind == "TorchModuleWrapper":
            raise RobotError(f"{path}: the layer '{name}' {PICKLE}")
        if kind in _RUNS_CODE and not source.trusted:
            raise RobotError(
                f"{path} has the {kind.strip('_')} layer '{name}', which runs code stored in the "
                "file. Pass --trust-model if you trust whoever made it."
            )
    if _needs_hub(config):
        check_extra(path, "hub", "keras_hub")
    version = version.decode() if isinstance(version, bytes) else version
    return config, str(version).startswith("2.")


def _needs_hub(config: Any) -> bool:
    return any(str(entry.get("module")).startswith("keras_hub") for entry in objects_in(config))


def _read_archive(path: Path) -> tuple[Any, object]:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        if "config.json" in names:
            about = json.loads(archive.read("metadata.json")) if "metadata.json" in names else {}
            return json.loads(archive.read("config.json")), about.get("keras_version")
    if any(name.endswith(".pkl") for name in names):
        raise RobotError(f"{path} {PICKLE}")
    raise RobotError(f"{path} is a zip archive, but not a Keras model. Data goes in --data.")


def _read_hdf5(path: Path) -> tuple[Any, object]:
    import h5py

    with h5py.File(path, "r") as file:
        if "model_config" in file.attrs:
            return json.loads(file.attrs["model_config"]), file.attrs.get("keras_version")
        if "layer_names" in file.attrs or "vars" in file or "layers" in file:
            raise RobotError(
                f"{path} holds weights only, without an architecture. To use it, {FACTORY} "
                f"--weights {path}."
            )
    raise RobotError(f"{path} is an HDF5 file, but not a Keras model. Data goes in --data.")


def check_sizes(path: Path) -> None:
    """Refuse a model or its weights by the sizes that the file declares, before any is read."""
    import h5py

    with blame(f"{path} cannot be read", _CORRUPT):
        if h5py.is_hdf5(path):
            sizes: list[int] = []
            with h5py.File(path, "r") as file:
                file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
            limits.check_swelling(sum(sizes), path)
        elif zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.check_model_archive(archive, path)


@contextmanager
def _loading(source: Source, suffix: str, config: Any, advice: str = "") -> Iterator[Path]:
    """Yield a copy of the file with the suffix that Keras needs, and explain a failure to load."""
    path = source.path
    if _needs_hub(config):
        hub.library()
    with tempfile.TemporaryDirectory() as folder:
        with writing(copy := Path(folder, f"model.{suffix}")):
            shutil.copyfile(path, copy)
        try:
            yield copy
        except RobotError as error:
            raise RobotError(f"{path}: {error}") from None
        except Exception as error:
            cause = brief(error).replace(str(copy), str(path)).rstrip(".")
            advice = advice or _explain(cause, config, bool(source.custom))
            raise RobotError(f"{path} does not load: {advice}") from error


def _explain(cause: str, config: Any, has_imports: bool) -> str:
    if any(phrase in cause.lower() for phrase in _UNKNOWN_OBJECT):
        other = ", or build the model with --model module:function" if has_imports else ""
        cause = cause.split(". ")[0]
        return f"{cause}. Name the module that defines it with --import MODULE{other}."
    has_lambda = any(entry["class_name"] == "Lambda" for entry in objects_in(config))
    why = " A Lambda layer loads only under the Python that saved it." if has_lambda else ""
    return (
        f"{cause}.{why} If the file is whole, build the model in a function and pass "
        "--model module:function --weights FILE."
    )


def load(path: Path, custom: Mapping[str, Any], trusted: bool) -> Any:
    if trusted:
        lend_to_lambdas(custom)
    callables = {name: value for name, value in custom.items() if callable(value)}
    with warnings.catch_warnings(action="ignore"):
        model = keras.saving.load_model(path, callables, compile=False, safe_mode=not trusted)
    return finalised(model)


def finalised(model: Any) -> Any:
    """Make nested Normalization layers use their weights, which Keras' `.h5` loader forgets."""
    for layer in all_layers(model):
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
    return model
