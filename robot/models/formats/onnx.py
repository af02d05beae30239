"""ONNX files, run by ONNX Runtime."""

import hashlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from robot.base.errors import RobotError, check_extra
from robot.base.files import sha256_of
from robot.base.records import Array
from robot.data import limits
from robot.models.deployed import PASSES_ON, Deployed, Port
from robot.models.inputs import InputConvention

_RANGES = {"nominalrange_0_255": (0, 255), "normalized_0_1": (0, 1), "normalized_1_1": (-1, 1)}
_KEEPS_IMAGES_APART = re.compile(
    r"conv|gemm|matmul|add|sub|mul|div|\w*relu|clip|sigmoid|tanh|\w+pool|pad|(log)?softmax|cast"
    "|batchnormalization|constant|shape|gather|slice|concat|reshape|flatten|(un)?squeeze"
    "|transpose|identity"
)
_WITH_A_SCALE = ("DequantizeLinear", "QLinearConv", "QLinearMatMul", "QuantizeLinear")
_SMALL_IMAGE = 10_000
"""On an image with more values, a batch saves no time."""


class OnnxFile(Deployed):
    signature = rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]"  # A version, and then any field.
    suffix, kind, package, modules = ".onnx", "ONNX", "onnxruntime", ("onnxruntime", "onnx")
    graph: Any
    """The file's `ModelProto`, with all its external data read in."""

    @classmethod
    def read_notes(cls, path: Path, names: tuple[str, ...]) -> dict[str, str | bytes]:
        check_extra(path, "deploy", *cls.modules)
        return {one.key: one.value for one in _parsed(path).metadata_props if one.key in names}

    def start(self) -> tuple[list[Port], list[Port]]:
        """The runtime gets the graph as bytes, and so reads no file itself."""
        import onnx
        import onnxruntime

        self.graph = _parsed(self.path)
        self._other_files = _read_external_data(self.graph, self.path)
        nodes = self.graph.graph.node
        self.made_by = {to: (one.op_type.lower(), one.input) for one in nodes for to in one.output}
        # The scores behind a ZipMap become a further output: joined messages are merged.
        listed = [one.name for one in self.graph.graph.output]
        self._maps = [one for one in nodes if one.op_type == "ZipMap"]
        more = [{"name": one.input[0]} for one in self._maps if one.input[0] not in listed]
        parts = self.graph, onnx.ModelProto(graph={"output": more})
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        content = b"".join(one.SerializeToString() for one in parts)
        self._session = onnxruntime.InferenceSession(
            content, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        inputs, outputs = self._session.get_inputs(), self._session.get_outputs()
        said = {one.key.lower(): one.value.lower() for one in self.graph.metadata_props}
        if bounds := _RANGES.get(said.get("image.nominalpixelrange", "")):
            self.declared = InputConvention(low=bounds[0], high=bounds[1])
        self.declares_bgr = said.get("image.bitmappixelformat") == "bgr8"
        inputs = list(map(self._port, inputs))
        values = sum(math.prod(side or math.inf for side in one.shape[1:]) for one in inputs)
        self.takes_batches = values <= _SMALL_IMAGE and all(
            _KEEPS_IMAGES_APART.fullmatch(one.op_type.lower()) for one in nodes
        )
        return inputs, list(map(self._port, outputs))

    def _port(self, node: Any) -> Port:
        name = node.type.removeprefix("tensor(").removesuffix(")")
        name = name if re.fullmatch(r"float\d*|double|u?int\d+", name) else "object"
        dtype = np.dtype("float32" if name == "float" else name)
        shape = tuple(side if isinstance(side, int) and side > 0 else None for side in node.shape)
        scale, zero = self._quantiser_of(node.name) if dtype.kind in "iu" else (0.0, 0)
        return Port(shape, dtype, scale, zero, node.name, node.name)

    def _quantiser_of(self, tensor: str) -> tuple[float, int]:
        """Return the scale and zero of the node that reads an integer input or writes an output."""
        from onnx import numpy_helper

        nodes, same = self.graph.graph.node, {tensor}
        constants = {one.name: one for one in self.graph.graph.initializer}
        constants |= {
            one.output[0]: one.attribute[0].t for one in nodes if one.op_type == "Constant"
        }
        for node in (*nodes, *reversed(nodes)):
            if node.op_type in _WITH_A_SCALE:
                ends = node.output if node.op_type == "QuantizeLinear" else node.input
                found = [constants[name] for name in node.input[1:3] if name in constants]
                if ends[0] in same and found and math.prod(found[0].dims) == 1:
                    scale, zero, *_ = *(numpy_helper.to_array(one).item() for one in found), 0
                    return scale, zero
            elif node.op_type != "Cast" and PASSES_ON.fullmatch(node.op_type.lower()):
                same |= link if same & (link := {node.input[0], node.output[0]}) else set()
        return 0.0, 0

    def run(self, batch: Array) -> Array:
        return np.asarray(self._session.run([self.output.name], {self.input.name: batch})[0])

    def label_lists(self) -> Iterator[tuple[str, bytes]]:
        for field in (field for one in self._maps for field in one.attribute):
            yield "its ZipMap", b"\n".join([*field.strings, *(b"%d" % one for one in field.ints)])
        yield from super().label_lists()

    def file_sha256(self) -> str:
        """Return a hash of the file, and of any other files in which it keeps its weights."""
        hashes = [sha256_of(self.path), *map(sha256_of, self._other_files)]
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes[1:] else hashes[0]


def _parsed(path: Path) -> Any:
    import onnx

    limits.check_model_size(path.stat().st_size, path)
    return onnx.load(path, "protobuf", load_external_data=False)


def _read_external_data(graph: Any, path: Path) -> list[Path]:
    """Move external data into the graph, and return the files that it came from."""
    from onnx.external_data_helper import ExternalDataInfo

    folder, total, files = path.parent.resolve(), path.stat().st_size, {}
    for tensor in _external_tensors(graph):
        place = ExternalDataInfo(tensor)
        name, start = Path(place.location), place.offset or 0
        file = files[place.location] = (folder / name).resolve()
        if name.anchor or ".." in name.parts or not file.is_relative_to(folder):
            raise RobotError(
                f"{path} keeps weights in {name}, and robot reads them only from beside the file: "
                "by a relative path without '..', and through no link that leads elsewhere."
            )
        if not file.is_file() or file.stat().st_size < start + (place.length or 0):
            raise RobotError(f"{path} keeps weights in {name}, which is missing or truncated.")
        length = file.stat().st_size - start if place.length is None else place.length
        limits.check_model_size(total := total + length, path)
        tensor.raw_data = np.fromfile(file, np.uint8, length, offset=start).tobytes()
        del tensor.external_data[:]
        tensor.ClearField("data_location")
    return [files[name] for name in sorted(files)]


def _external_tensors(message: Any) -> Iterator[Any]:
    """Yield the tensors with external data. onnx's own walk is private, and skips sparse ones."""
    from onnx import TensorProto

    if isinstance(message, TensorProto):
        yield from [message] if message.data_location == TensorProto.EXTERNAL else ()
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _external_tensors(inner)
