"""TFLite and ONNX files, run by LiteRT and ONNX Runtime as they are where they ship.

Each image goes through by itself. Dynamic quantisation would otherwise make an answer depend on
the rest of the batch.
"""

import hashlib
import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from robot.base.errors import RobotError, blame
from robot.base.files import muted_stderr, sha256_of
from robot.base.records import Array

_VALUES_FOR_THREADS = 10_000
"""On a smaller image, threads spend more time waiting for each other than they save."""
_FREE_SIDE = 224
_USUAL_RANGES = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))


class Port(NamedTuple):
    """An input or an output. A quantised one stands for (value - zero) * scale."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    scale: float = 0.0
    zero: int = 0

    def stored(self, values: Array) -> Array:
        if self.dtype.kind == "f":
            return values.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        levels = np.rint(values / np.float32(self.scale or 1)) + self.zero
        return np.asarray(levels.clip(limits.min, limits.max), self.dtype)

    def real(self, values: Array) -> Array:
        return np.asarray((values.astype(np.float32) - self.zero) * np.float32(self.scale or 1))


def check_installed(what: object, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise RobotError(
            f"{what} needs robot's extra deploy. Install it: pip install 'robot-dl[deploy]'."
        )


class DeployedFile(ABC):
    kind: ClassVar[str]
    runtime: ClassVar[str]
    package: ClassVar[str]
    modules: ClassVar[tuple[str, ...]]

    def __init__(self, path: Path) -> None:
        self.path = path
        advice = f"It may be corrupt, or use an operation that {self.runtime} lacks."
        with blame(f"{path} does not run as {self.kind}", advice), muted_stderr():
            inputs, outputs = self._open()
            self.input, self.output = self._only(inputs, "inputs"), self._only(outputs, "outputs")
            if len(self.input.shape) < 2 or self.input.dtype.kind not in "fiu":
                raise RobotError(f"{path} takes no batch of images, but {self.input.dtype} values.")
            sides = [side or _FREE_SIDE for side in self.input.shape[1:]]
            self.output_shape = self(np.zeros((1, *sides), np.float32)).shape[1:]
        if self.output.dtype.kind != "f" and self.output.dtype.itemsize > 2:
            raise RobotError(
                f"{path} returns the number of a class, and no scores. Convert the model without "
                "its final argmax."
            )

    @abstractmethod
    def _open(self) -> tuple[list[Port], list[Port]]: ...

    @abstractmethod
    def _run(self, batch: Array) -> Array: ...

    def _only(self, ports: Sequence[Port], what: str) -> Port:
        if len(ports) != 1:
            raise RobotError(
                f"{self.path} has {len(ports)} {what}; robot needs one image in and one set of "
                "class scores out."
            )
        return ports[0]

    def __call__(self, inputs: Array) -> Array:
        """From real values to real values. A batch of fixed size is filled with copies."""
        copies, stored = self.input.shape[0] or 1, self.input.stored(np.asarray(inputs))
        outputs = [self._run(np.repeat(one[None], copies, axis=0)) for one in stored]
        rows = [one[0] if one.ndim > 1 else one[: len(one) // copies] for one in outputs]
        return self.output.real(np.stack(rows))

    @property
    def input_range(self) -> tuple[float, float] | None:
        """The pixel range that an integer input implies, if it spans a usual one."""
        if self.input.dtype.kind == "f" or self.input.dtype.itemsize > 1:
            return None
        limits = np.iinfo(self.input.dtype)
        low, high = self.input.real(np.array([limits.min, limits.max])).tolist()
        usual = (
            one for one in _USUAL_RANGES if np.allclose(one, (low, high), 0, 0.01 * np.ptp(one))
        )
        return next(usual, None if self.input.scale else (low, high))

    def describe(self) -> str:
        return f"{self.kind} with {self.input.dtype} input and {self.output.dtype} output"

    def versions(self) -> dict[str, str]:
        return {self.package: version(self.package)}

    def fingerprint(self) -> str:
        return sha256_of(self.path)


def _threads(shape: Sequence[int | None]) -> int:
    values = math.prod(side or _FREE_SIDE for side in shape[1:])
    return 1 if values < _VALUES_FOR_THREADS else min(os.cpu_count() or 1, 8)


class TFLiteFile(DeployedFile):
    kind, runtime, package, modules = "TFLite", "LiteRT", "ai-edge-litert", ("ai_edge_litert",)

    def _open(self) -> tuple[list[Port], list[Port]]:
        from ai_edge_litert.interpreter import Interpreter

        content = self.path.read_bytes()
        declared = Interpreter(model_content=content)
        inputs, outputs = declared.get_input_details(), declared.get_output_details()
        ports = [list(map(self._port, details)) for details in (inputs, outputs)]
        threads = _threads(ports[0][0].shape)
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._indices, self._shape = (inputs[0]["index"], outputs[0]["index"]), tuple[int, ...]()
        return ports[0], ports[1]

    @staticmethod
    def _port(details: dict[str, Any]) -> Port:
        shape = tuple(int(side) if side > 0 else None for side in details["shape_signature"])
        return Port(shape, np.dtype(details["dtype"]), *details["quantization"])

    def _run(self, batch: Array) -> Array:
        interpreter, (first, last) = self._interpreter, self._indices
        if batch.shape != self._shape:
            interpreter.resize_tensor_input(first, batch.shape)
            interpreter.allocate_tensors()
            self._shape = batch.shape
        interpreter.set_tensor(first, batch)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(last))


class OnnxFile(DeployedFile):
    kind, runtime, package, modules = "ONNX", "ONNX Runtime", "onnxruntime", ("onnxruntime", "onnx")

    def _open(self) -> tuple[list[Port], list[Port]]:
        import onnxruntime

        def session(threads: int) -> Any:
            options = onnxruntime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = 4, threads
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            return onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])

        self._session = session(1)
        inputs = list(map(self._port, self._session.get_inputs()))
        if (threads := _threads(inputs[0].shape)) > 1:
            self._session = session(threads)
        self._name = self._session.get_inputs()[0].name
        return inputs, list(map(self._port, self._session.get_outputs()))

    def _port(self, node: Any) -> Port:
        if not node.type.startswith("tensor(") or node.type == "tensor(string)":
            raise RobotError(f"{self.path}: '{node.name}' is a {node.type}, not images or scores.")
        name = node.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(side if isinstance(side, int) and side > 0 else None for side in node.shape)
        return Port(shape, np.dtype("float32" if name == "float" else name))

    def _run(self, batch: Array) -> Array:
        return np.asarray(self._session.run(None, {self._name: batch})[0])

    def fingerprint(self) -> str:
        """Of the file, and of any others in which it keeps its weights."""
        others = set(_external_files(_onnx_model(self.path)))
        hashes = [sha256_of(self.path), *(sha256_of(self.path.parent / n) for n in sorted(others))]
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if others else hashes[0]


def _onnx_model(path: Path) -> Any:
    import onnx

    return onnx.load(path, "protobuf", load_external_data=False)


def _external_files(message: Any) -> Iterator[str]:
    """Named by any tensor, at any depth. onnx's own walk is private, and skips sparse tensors."""
    from onnx import TensorProto, external_data_helper

    if isinstance(message, TensorProto):
        if external_data_helper.uses_external_data(message):
            yield external_data_helper.ExternalDataInfo(message).location
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(inner)


def onnx_note(path: Path, name: str) -> Any:
    """The JSON that the file's metadata holds under `name`, if any."""
    notes = {entry.key: entry.value for entry in _onnx_model(path).metadata_props}
    return json.loads(notes.get(name, "null"))


def deployed_kind(path: Path) -> type[DeployedFile] | None:
    """By the file's first bytes, or else by its suffix."""
    if not os.path.isfile(path):
        return None
    with blame(f"{path} cannot be read"), path.open("rb") as file:
        start, suffix = file.read(8), path.suffix.lower()
    if start.startswith((b"PK\x03\x04", b"\x89HDF", b"version ")):
        return None
    if start[4:8] == b"TFL3":
        return TFLiteFile
    if re.match(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]", start):  # A version, then a field.
        return OnnxFile
    return {".tflite": TFLiteFile, ".onnx": OnnxFile}.get(suffix)
