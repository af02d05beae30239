"""From a deployed file to its twin. A TFLite file is first converted to ONNX."""

import logging
import sys
import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from robot.base.errors import RobotError, brief
from robot.base.files import muted_stderr
from robot.base.records import Array
from robot.engine import keras
from robot.models.adapter import Classifier
from robot.models.deployed import Deployed, Port
from robot.models.fitting import fit_head
from robot.models.formats.onnx import OnnxFile
from robot.models.formats.tflite import TFLiteFile
from robot.models.twin.graph import NoTwinError, walk
from robot.models.twin.quantised import dequantise, quantise
from robot.models.twin.values import Build, Value


class Graph(NamedTuple):
    """An ONNX `ModelProto`, with the way in which one image enters it and its scores leave it."""

    proto: Any
    first: Port
    last: Port
    sides: tuple[int, ...]
    has_batch_axis: bool
    unfolds: bool = False
    """Whether its twin gets BatchNorm back, for training."""

    @classmethod
    def of(cls, file: Deployed, sides: tuple[int, ...]) -> Self:
        """`sides` is the shape of one image as it is fed, which the file may leave open."""
        if isinstance(file, OnnxFile):
            return cls(file.graph, file.input, file.output, sides, file.has_batch_axis)
        if not isinstance(file, TFLiteFile):
            raise NoTwinError(f"a {file.kind} file has no gradients")
        if file.subgraph:
            raise NoTwinError("its scores come from another subgraph than the first")
        tensors = file.graph.subgraphs[0].tensors
        first, last = (
            port._replace(tensor=tensors[port.tensor].name.decode())
            for port in (file.input, file.output)
        )
        return cls(_converted(file), first, last, sides, file.has_batch_axis)

    def twin(self, rounds: bool = False) -> tuple[Any, Build]:
        """Build a Keras model that takes and gives real values, as a `Deployed` file does.

        The quantisers at the end of the graph are left out, so the logits neither tie nor
        saturate, and a final softmax is the model's last operation.
        """
        build, images = Build("round" if rounds else "clip", self.unfolds), keras.Input(self.sides)
        shape = (1,) * self.has_batch_axis + self.sides
        value = Value(build, images, shape, tuple(range(self.has_batch_axis, len(shape))))
        build.is_exact = self.first.dtype == self.last.dtype == np.float32
        if self.first.dtype.kind != "f":
            value = quantise(value, *_scale_and_zero(self.first))
        ends = {str(self.first.tensor): value}, [str(self.last.tensor)]
        [scores] = walk(self.proto, *ends, build, keeps_logits=True)
        if not isinstance(scores, Value):
            raise NoTwinError("its output does not depend on the image")
        scores = dequantise(scores, *_scale_and_zero(self.last)).reshape((1, -1))
        # Keras walks its graph by recursion.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + 4 * len(self.proto.graph.node)))
        return keras.Model(images, scores.laid((1,)), name="twin"), build

    def beside(
        self, file: Classifier, images: Array, rounds: bool = False
    ) -> tuple[Classifier, bool]:
        """Return a twin that is fed and counted as the file is, and whether it is exact."""
        model, build = self.twin(rounds)
        try:
            twin = fit_head(model, file.inputs, images).classifier
        except RobotError as error:
            raise NoTwinError(f"its graph does not run in Keras ({brief(error, 160)})") from error
        twin.runner, twin.upright = file.runner, file.upright
        twin.mixed_precision, twin.class_order = file.mixed_precision, file.class_order
        return twin, build.is_exact


def _scale_and_zero(port: Port) -> tuple[Array, Array]:
    return np.array(port.scale or 1, np.float32), np.array(port.zero, port.dtype)


def _converted(file: TFLiteFile) -> Any:
    """Convert the graph to ONNX, without tf2onnx's slow optimisers. Unknown operators stay."""
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    try:
        with muted_stderr(), warnings.catch_warnings(action="ignore"):
            from tf2onnx.tfonnx import process_tf_graph

            graph = process_tf_graph(None, True, opset=18, tflite_path=str(file.path))
            return graph.make_model("")
    except Exception as error:
        raise NoTwinError(f"tf2onnx cannot read it ({brief(error, 80)})") from error
