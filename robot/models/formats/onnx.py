"""ONNX files, run by ONNX Runtime."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError
from robot.base.files import sha256_of
from robot.base.records import Array
from robot.models.deployed import Deployed, Port, check_installed


class OnnxFile(Deployed):
    signature = rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]"  # A version, and then any field.
    suffix, kind, package, modules = ".onnx", "ONNX", "onnxruntime", ("onnxruntime", "onnx")

    @classmethod
    def read_notes(cls, path: Path, names: tuple[str, ...]) -> dict[str, str | bytes]:
        check_installed(path, *cls.modules)
        return {one.key: one.value for one in _parsed(path).metadata_props if one.key in names}

    def start(self, threads: int) -> tuple[list[Port], list[Port]]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(self.path, options, ["CPUExecutionProvider"])
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        self._input_name = inputs[0].name
        return list(map(self._port, inputs)), list(map(self._port, outputs))

    def _port(self, node: Any) -> Port:
        if not node.type.startswith("tensor(") or node.type == "tensor(string)":
            raise RobotError(f"{self.path}: '{node.name}' is a {node.type}, not images or scores.")
        name = node.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(side if isinstance(side, int) and side > 0 else None for side in node.shape)
        return Port(shape, np.dtype("float32" if name == "float" else name))

    def run(self, batch: Array) -> Array:
        return np.asarray(self._session.run(None, {self._input_name: batch})[0])

    def weights_sha256(self) -> str:
        """Return a hash of the file, and of any other files in which it keeps its weights."""
        others = sorted(set(_external_files(_parsed(self.path))))
        hashes = [sha256_of(self.path), *(sha256_of(self.path.parent / name) for name in others)]
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if others else hashes[0]


def _parsed(path: Path) -> Any:
    import onnx

    return onnx.load(path, "protobuf", load_external_data=False)


def _external_files(message: Any) -> Iterator[str]:
    """Yield the files that tensors name. onnx's own walk is private, and skips sparse tensors."""
    from onnx import TensorProto, external_data_helper

    if isinstance(message, TensorProto):
        if external_data_helper.uses_external_data(message):
            yield external_data_helper.ExternalDataInfo(message).location
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(inner)
