"""TFLite files, run by LiteRT."""

from typing import Any

import numpy as np

from robot.base.records import Array
from robot.models.deployed import Deployed, Port


class TFLiteFile(Deployed):
    signature, suffix = b"....TFL3", ".tflite"
    kind, package, modules = "TFLite", "ai-edge-litert", ("ai_edge_litert",)

    def start(self, threads: int) -> tuple[list[Port], list[Port]]:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=self.path.read_bytes(), num_threads=threads)
        inputs = self._interpreter.get_input_details()
        outputs = self._interpreter.get_output_details()
        self._indices, self._shape = (inputs[0]["index"], outputs[0]["index"]), tuple[int, ...]()
        return list(map(_port, inputs)), list(map(_port, outputs))

    def run(self, batch: Array) -> Array:
        interpreter, (first, last) = self._interpreter, self._indices
        if batch.shape != self._shape:
            interpreter.resize_tensor_input(first, batch.shape)
            interpreter.allocate_tensors()
            self._shape = batch.shape
        interpreter.set_tensor(first, batch)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(last))


def _port(details: dict[str, Any]) -> Port:
    shape = tuple(int(side) if side > 0 else None for side in details["shape_signature"])
    return Port(shape, np.dtype(details["dtype"]), *details["quantization"])
